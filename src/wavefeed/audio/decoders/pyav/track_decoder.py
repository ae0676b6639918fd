"""The decoder of one container's track. A segment's packets are found in a table, and go straight to the codec."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from wavefeed.audio.decoders.decoder import Damaged, Decoder
from wavefeed.audio.decoders.pyav.collector import Collector
from wavefeed.audio.decoders.pyav.packet_table import GROUP_PACKETS, WHOLE, Packet, Packets, Summary
from wavefeed.audio.decoders.pyav.survey import survey
from wavefeed.audio.decoders.pyav.track import Format, open_track
from wavefeed.audio.decoders.seek_table import SeekTable, seek_table
from wavefeed.audio.samples import Samples
from wavefeed.storage.blobs import Blob

_SHORT_SAMPLES = 1 << 20
_STRETCH_BYTES = 1 << 23
_MOST_FETCHED_BYTES = 1 << 25  # a remote blob keeps little more


class _Run(NamedTuple):
    """The packets that are decoded for a segment."""

    packets: list[Packet]
    warming: int
    """How many of them only prepare the decoder."""
    restarts: range
    """Those among them at which a new decoder takes over."""
    first_sample: int
    """Of the first packet after those that warm."""


class TrackDecoder(Decoder):
    """A container's first audio track. Without a `summary` from its header, its table is made at once.

    A noisy codec's samples depend on where its decoder began. So that a segment equals that slice of the whole, every
    read begins anew at the same packets: at the first of each group, or in a short track only at the top.
    """

    slack_seconds = 0.1

    def __init__(self, blob: Blob, form: Format, summary: Summary | None = None) -> None:
        self._blob = blob
        self._form = form
        self._kept_frames: list[Any] = []
        self._from_header = summary is not None
        self.rate, self.channels, self.length, self._codec = summary or self._surveyed
        self._is_short = self.length <= _SHORT_SAMPLES

    def read(self, first: int, count: int) -> Samples:
        count = max(0, min(count, self.length - first))
        run = self._run_for(first, count)
        if run and not (self._kept_frames and self._equals_top(first)):
            samples = self._decode_run(run, first, count)
            if samples is not None:
                return samples
        if self._kept_frames:
            return self._collect(self._kept_frames, first, count)
        with open_track(self._blob, self._form) as track:
            return self._collect(track.frames(), first, count)

    def fetch(self, first: int, count: int) -> None:
        run = self._run_for(first, max(0, min(count, self.length - first)))
        stretches = _stretches(run.packets) if run else [(0, self._blob.size, [])]
        allowed = _MOST_FETCHED_BYTES
        for start, end, _ in stretches:
            if allowed > 0:
                self._blob.stretch(start, min(end - start, allowed))
            allowed -= end - start

    def reaches(self, end: int) -> bool:
        return True  # a cut is found when it is opened

    def first_gap(self) -> float | None:
        gap: float | None = self._table.facts["gap"]
        return gap

    def drop_slack(self) -> None:
        """Make its length no more than its packets give, as it must be where other audio follows."""
        if self._surveyed.codec.warm_up is not None:
            self.length = min(self.length, int(self._table.samples[-1]))

    @cached_property
    def _table(self) -> SeekTable:
        kind = f"{self._form.kind} packets"
        return seek_table(self._blob, kind, lambda blob: survey(blob, self._form, self._kept_frames))

    @cached_property
    def _surveyed(self) -> Summary:
        return Summary.from_json(self._table.facts["summary"])

    def _equals_top(self, first: int) -> bool:
        """Whether a run from sample `first` would be decoded just as the track is from its top."""
        return self._is_short if self._codec.is_noisy else first == 0

    def _run_for(self, first: int, count: int) -> _Run | None:
        """The packets for these samples, or None if the demuxer should read them from the top."""
        if self._from_header and self._equals_top(first):  # then no table need be made
            return None
        warm_up = self._surveyed.codec.warm_up
        if warm_up is None:
            return None
        earliest = 0 if self._equals_top(first) else first
        before, after = self._table.around(earliest - warm_up, first + count)
        packets = Packets(self._table, max(0, before - 1), after)  # a packet that warms may lie in the group before

        begin = packets.number_at(earliest) if earliest else 0
        stop = max(begin, packets.number_at(first + count - 1)) + 1
        restarts = range(0)
        if self._codec.restarts:
            begin -= begin % GROUP_PACKETS
            warming = min(begin, 1)
            if not self._is_short:
                restarts = range(warming + GROUP_PACKETS, warming + stop - begin, GROUP_PACKETS)
        elif warm_up:
            warming = begin - max(0, packets.number_at(packets.first_sample(begin) - warm_up) - 1)
        else:
            warming = 0
        return _Run(packets.between(begin - warming, stop), warming, restarts, packets.first_sample(begin))

    def _decode_run(self, run: _Run, first: int, count: int) -> Samples | None:
        """The samples, or None unless each packet gives as many as the table says. The demuxer then has the say."""
        import av

        codec = self._surveyed.codec
        extradata = self._table.arrays["extradata"].tobytes()
        collector = Collector(self._blob, self.rate, self.channels, first - run.first_sample, count)
        previous = None
        try:
            decoder = codec.new_decoder(extradata)
            for number, (data, samples, trimmed) in enumerate(self._contents(run.packets)):
                packet = av.Packet(len(data))  # this has the zeros after its end on which decoders rely
                packet.update(data)
                if number in run.restarts:
                    decoder = codec.new_decoder(extradata)
                    decoder.decode(previous)
                previous = packet
                if number < run.warming:
                    with suppress(av.InvalidDataError):  # it may lack what came before it
                        decoder.decode(packet)
                elif not _add_frames(collector, decoder.decode(packet), samples, trimmed):
                    return None
        except (av.FFmpegError, Damaged, ValueError):
            return None
        return collector.samples()

    def _contents(self, packets: list[Packet]) -> Iterator[tuple[memoryview, int, int]]:
        """Each packet's bytes, with its samples and those trimmed off its end."""
        for start, end, within in _stretches(packets):
            data = memoryview(self._blob.stretch(start, end - start))
            for offset, size, samples, trimmed in within:
                yield data[offset - start : offset - start + size], samples, trimmed

    def _collect(self, frames: Iterable[Any], first: int, count: int) -> Samples:
        collector = Collector(self._blob, self.rate, self.channels, first, count)
        for frame in frames:
            collector.add(frame)
            if collector.is_full:
                break
        return collector.samples()


def _add_frames(collector: Collector, frames: list[Any], samples: int, trimmed: int) -> bool:
    """Add what the container keeps of one packet's frames, and say whether they had that many samples."""
    decoded = 0
    for frame in frames:
        decoded += frame.samples
    if decoded == samples:
        for frame in frames:
            collector.add(frame)
        return True
    if not samples:
        return True
    if trimmed == WHOLE or decoded < samples + trimmed:
        return False
    collector.add_part(frames, decoded - trimmed - samples, decoded - trimmed)
    return True


def _stretches(packets: list[Packet]) -> Iterator[tuple[int, int, list[Packet]]]:
    """The start and the end of each stretch of bytes to read, and the packets in it. A segment mostly needs one."""
    first = 0
    start = end = packets[0][0]
    for number, (offset, size, _, _) in enumerate(packets):
        if number > first and not start <= offset <= start + _STRETCH_BYTES:
            yield start, end, packets[first:number]
            first = number
            start = end = offset
        end = max(end, offset + size)
    yield start, end, packets[first:]
