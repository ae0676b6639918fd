"""The decoder of one container's track. A segment's packets are found in a table, and go straight to the codec."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from wavefeed.audio.decoders.decoder import Damaged, Decoder
from wavefeed.audio.decoders.pyav.collector import Collector
from wavefeed.audio.decoders.pyav.packet_table import GROUP_PACKETS, UNTRIMMED, PacketEntry, PacketRange, TrackSummary
from wavefeed.audio.decoders.pyav.scan import scan_track
from wavefeed.audio.decoders.pyav.track import ContainerFormat, open_track
from wavefeed.audio.decoders.seek_table import SeekTable, seek_table
from wavefeed.audio.samples import Samples
from wavefeed.storage.blobs import Blob

_SHORT_SAMPLES = 1 << 20
_MAX_READ_BYTES = 1 << 23
_MAX_FETCHED_BYTES = 1 << 25  # a remote blob caches little more than this


class _SegmentPackets(NamedTuple):
    """The packets that are decoded for a segment."""

    packets: list[PacketEntry]
    warm_up_packets: int
    """The number of leading packets that only prepare the decoder."""
    restarts: range
    """The indices of the packets at which a new decoder takes over."""
    first_sample: int
    """The index of the first sample after the warm-up packets."""


class TrackDecoder(Decoder):
    """A container's first audio track. Without a `summary` from its header, its table is built at once.

    If a codec uses noise, its samples depend on where decoding started. A segment must equal that slice of the whole
    file, so every read restarts the decoder at the same packets: at the first packet of each group, or, in a short
    track, only at the start.
    """

    slack_seconds = 0.1

    def __init__(self, blob: Blob, file_format: ContainerFormat, summary: TrackSummary | None = None) -> None:
        self._blob = blob
        self._format = file_format
        self._kept_frames: list[Any] = []
        self._from_header = summary is not None
        self.rate, self.channels, self.length, self._codec = summary or self._scanned
        self._is_short = self.length <= _SHORT_SAMPLES

    def read(self, first: int, count: int) -> Samples:
        count = max(0, min(count, self.length - first))
        run = self._run_for(first, count)
        if run and not (self._kept_frames and self._decodes_from_start(first)):
            samples = self._decode_run(run, first, count)
            if samples is not None:
                return samples
        if self._kept_frames:
            return self._collect(self._kept_frames, first, count)
        with open_track(self._blob, self._format) as track:
            return self._collect(track.frames(), first, count)

    def fetch(self, first: int, count: int) -> None:
        run = self._run_for(first, max(0, min(count, self.length - first)))
        byte_ranges = _byte_ranges(run.packets) if run else [(0, self._blob.size, [])]
        allowed = _MAX_FETCHED_BYTES
        for start, end, _ in byte_ranges:
            if allowed > 0:
                self._blob.read_range(start, min(end - start, allowed))
            allowed -= end - start

    def reaches(self, end: int) -> bool:
        return True  # truncation is found when the file is opened

    def first_gap(self) -> float | None:
        gap: float | None = self._table.metadata["gap"]
        return gap

    def drop_slack(self) -> None:
        """Limit the length to the samples that the packets give. This is needed if other audio follows."""
        if self._scanned.codec.warm_up is not None:
            self.length = min(self.length, int(self._table.samples[-1]))

    @cached_property
    def _table(self) -> SeekTable:
        kind = f"{self._format.kind} packets"
        return seek_table(self._blob, kind, lambda blob: scan_track(blob, self._format, self._kept_frames))

    @cached_property
    def _scanned(self) -> TrackSummary:
        return TrackSummary.from_json(self._table.metadata["summary"])

    def _decodes_from_start(self, first: int) -> bool:
        """Return whether a read from sample `first` must decode the track from its start."""
        return self._is_short if self._codec.uses_noise else first == 0

    def _run_for(self, first: int, count: int) -> _SegmentPackets | None:
        """Return the packets for these samples, or None if the demuxer should read from the start."""
        if self._from_header and self._decodes_from_start(first):  # this avoids building the table
            return None
        warm_up = self._scanned.codec.warm_up
        if warm_up is None:
            return None
        earliest = 0 if self._decodes_from_start(first) else first
        before, after = self._table.around(earliest - warm_up, first + count)
        packets = PacketRange(self._table, max(0, before - 1), after)  # a warm-up packet may be in the previous group

        begin = packets.index_at(earliest) if earliest else 0
        stop = max(begin, packets.index_at(first + count - 1)) + 1
        restarts = range(0)
        if self._codec.restarts:
            begin -= begin % GROUP_PACKETS
            warm_up_packets = min(begin, 1)
            if not self._is_short:
                restarts = range(warm_up_packets + GROUP_PACKETS, warm_up_packets + stop - begin, GROUP_PACKETS)
        elif warm_up:
            warm_up_packets = begin - max(0, packets.index_at(packets.first_sample(begin) - warm_up) - 1)
        else:
            warm_up_packets = 0
        return _SegmentPackets(
            packets.between(begin - warm_up_packets, stop), warm_up_packets, restarts, packets.first_sample(begin)
        )

    def _decode_run(self, run: _SegmentPackets, first: int, count: int) -> Samples | None:
        """Return the samples, or None if a packet does not give as many as the table says. Then the demuxer decides."""
        import av

        codec = self._scanned.codec
        extradata = self._table.arrays["extradata"].tobytes()
        collector = Collector(self._blob, self.rate, self.channels, first - run.first_sample, count)
        previous = None
        try:
            decoder = codec.new_decoder(extradata)
            for index, (data, samples, trimmed) in enumerate(self._contents(run.packets)):
                packet = av.Packet(len(data))  # this has the zero padding that decoders need
                packet.update(data)
                if index in run.restarts:
                    decoder = codec.new_decoder(extradata)
                    decoder.decode(previous)
                previous = packet
                if index < run.warm_up_packets:
                    with suppress(av.InvalidDataError):  # it may depend on earlier packets
                        decoder.decode(packet)
                elif not _add_frames(collector, decoder.decode(packet), samples, trimmed):
                    return None
        except (av.FFmpegError, Damaged, ValueError):
            return None
        return collector.samples()

    def _contents(self, packets: list[PacketEntry]) -> Iterator[tuple[memoryview, int, int]]:
        """Yield each packet's bytes, its samples, and the samples trimmed off its end."""
        for start, end, within in _byte_ranges(packets):
            data = memoryview(self._blob.read_range(start, end - start))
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
    """Add what the container keeps of one packet's frames. Return whether they had the expected samples."""
    decoded = 0
    for frame in frames:
        decoded += frame.samples
    if decoded == samples:
        for frame in frames:
            collector.add(frame)
        return True
    if not samples:
        return True
    if trimmed == UNTRIMMED or decoded < samples + trimmed:
        return False
    collector.add_part(frames, decoded - trimmed - samples, decoded - trimmed)
    return True


def _byte_ranges(packets: list[PacketEntry]) -> Iterator[tuple[int, int, list[PacketEntry]]]:
    """Yield the start, end and packets of each byte range to read. A segment usually needs only one."""
    first = 0
    start = end = packets[0][0]
    for index, (offset, size, _, _) in enumerate(packets):
        if index > first and not start <= offset <= start + _MAX_READ_BYTES:
            yield start, end, packets[first:index]
            first = index
            start = end = offset
        end = max(end, offset + size)
    yield start, end, packets[first:]
