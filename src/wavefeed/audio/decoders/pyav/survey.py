"""One pass through a track, which makes its table of packets and shows whether it is whole.

Samples are counted. Timestamps may be rounded or have gaps, so they only show a gap, and tell it from a missing end.
"""

from typing import Any

from wavefeed.audio.decoders.decoder import GAP_SECONDS, REPLACE, changes_midway, cut_short
from wavefeed.audio.decoders.pyav.codecs import codec_of
from wavefeed.audio.decoders.pyav.mp4 import agrees, stated_length
from wavefeed.audio.decoders.pyav.packet_table import WHOLE, PacketList, Summary
from wavefeed.audio.decoders.pyav.track import Format, Track, open_track
from wavefeed.audio.decoders.seek_table import Chunks, SeekTable
from wavefeed.errors import Error
from wavefeed.storage.blobs import Blob

_KEPT_SAMPLES = 1 << 22
_PACKET_HEADER_BYTES = 1 << 10  # the most that lies between where FFmpeg places a packet and its bytes
# By how many seconds a whole track may fall short of the duration that its container declares.
_DECLARED_SLACKS = {"nistsphere": 0.01, "wv": 0.01, "mp4": 0.5, "matroska": 0.5, "asf": 0.5, "avi": 0.5}
_UNKNOWN_AVI_FRAMES = 1 << 30  # as FFmpeg writes to a pipe
_MAY_HAVE_GAPS = ("mp4", "matroska")
_SCATTERS_PACKETS = ("asf", "mpegts", "ogg")


def survey(blob: Blob, form: Format, kept_frames: list[Any]) -> SeekTable:
    """The table of the track in `blob`. If it is short, and had to be decoded, its frames go to `kept_frames`."""
    with open_track(blob, form) as track:
        extradata = track.codec.extradata or b""
        counter = _Counter(blob, track)
        locator = _Locator(blob, form)
        packets = PacketList()
        last = None
        tick = float(track.stream.time_base) if form.kind in _MAY_HAVE_GAPS else 0.0
        origin = max(0, track.stream.start_time or 0)
        gap = None
        for last in track.packets():
            if gap is None and packets.samples and last.pts is not None:
                counted = packets.samples / counter.rate_and_channels[0]
                gap = counted if (last.pts - origin) * tick > counted + GAP_SECONDS else None
            samples, trimmed = counter.count(last)
            packets.add(locator.offset_of(last), last.size, samples, trimmed)
        held_back = counter.finish()
        length = packets.samples + held_back
        if not length:
            raise Error(f"{blob.name} holds no samples. {REPLACE}")

        rate, channels = counter.rate_and_channels
        _check_declared(blob, form, track, length / rate, last)
        if form.kind == "mp4" and agrees(stated_length(track, rate), length, rate, counter.longest):
            length = stated_length(track, rate)
        codec = codec_of(track.codec)
        if held_back or counter.is_reconfigured or not locator.has_found_all:
            codec = codec._replace(warm_up=None)
        kept_frames += counter.frames or []
        table = packets.table(Summary(rate, channels, length, codec), extradata)
        table.facts["gap"] = gap
        return table


class _Counter:
    """Finds how many samples each packet gives, by decoding it. Only in AAC do all give as many as the first few."""

    def __init__(self, blob: Blob, track: Track) -> None:
        self._blob = blob
        self._track = track
        self._is_aac = track.codec.name == "aac"
        self._previous = 0
        """The samples of the packet before, or 0 if some may have been trimmed off."""
        self._each = 0
        """The samples of every untrimmed packet, where that is known."""
        self._leading = True
        """Whether the container may still be trimming what precedes the audio."""
        self._total = 0
        self.rate_and_channels = (0, 0)
        self.longest = 0
        self.is_reconfigured = False
        self.frames: list[Any] | None = []
        """All frames so far, unless they are too many or a packet has not been decoded."""

    def count(self, packet: Any) -> tuple[int, int]:
        """The samples that the packet gives, and those trimmed off its end, as a `Packet` has them."""
        trimmed = 0 if self._leading or packet.is_discard else WHOLE
        for side_data in packet.iter_sidedata():
            if side_data.data_type == "skip_samples":
                at_start_and_end = bytes(side_data)
                self._leading |= any(at_start_and_end[:4])
                trimmed = int.from_bytes(at_start_and_end[4:8], "little")
            elif side_data.data_type in ("new_extradata", "param_change"):
                self.is_reconfigured = True
        if self._each and trimmed == WHOLE and not self.is_reconfigured:
            self.frames = None
            return self._each, WHOLE

        samples = self._take(self._track.decode(packet))
        if samples:
            self._leading = False
        if self._is_aac and trimmed == WHOLE and samples == self._previous:
            self._each = samples
        self._previous = samples if trimmed == WHOLE else 0
        return samples, trimmed

    def finish(self) -> int:
        """The samples that the decoder has held back."""
        return self._take(self._track.decode(None))

    def _take(self, frames: list[Any]) -> int:
        samples = 0
        for frame in frames:
            rate_and_channels = (frame.sample_rate, frame.layout.nb_channels)
            if self._total and rate_and_channels != self.rate_and_channels:
                raise changes_midway(self._blob)
            self.rate_and_channels = rate_and_channels
            self._total += frame.samples * frame.layout.nb_channels
            samples += frame.samples
        self.longest = max(self.longest, samples)
        if self._total > _KEPT_SAMPLES:
            self.frames = None
        if self.frames is not None:
            self.frames += frames
        return samples


class _Locator:
    """Finds where each packet's bytes lie. FFmpeg gives the place of what holds them, which may hold several."""

    def __init__(self, blob: Blob, form: Format) -> None:
        self._chunks = Chunks(blob)
        self._is_exact = form.kind in ("mp4", "aac")
        self._end = 0
        self.has_found_all = form.kind not in _SCATTERS_PACKETS

    def offset_of(self, packet: Any) -> int:
        """Its offset, or 0 once any packet has proved not to be one run of the file's bytes."""
        if not self.has_found_all:
            return 0
        if self._is_exact and packet.pos is not None and packet.pos >= self._end:
            offset = packet.pos
        else:
            offset = self._search(bytes(packet), max(packet.pos or 0, self._end))
            if offset is None and packet.pos is not None:  # an edit list may go back
                offset = self._search(bytes(packet), packet.pos)
        if offset is None:
            self.has_found_all = False
            return 0
        self._end = offset + packet.size
        return int(offset)

    def _search(self, wanted: bytes, start: int) -> int | None:
        reach = _PACKET_HEADER_BYTES + len(wanted)
        data, place = self._chunks.at(start, reach)
        found = data.find(wanted, place, place + reach)
        return None if found < 0 else start + found - place


def _check_declared(blob: Blob, form: Format, track: Track, seconds: float, last_packet: Any) -> None:
    """Refuse a track of so many seconds if its container declares more."""
    if form.kind not in _DECLARED_SLACKS:
        return
    stream = track.stream
    origin = stream.start_time or 0
    if form.kind == "avi" and stream.frames >= _UNKNOWN_AVI_FRAMES:
        return
    if form.kind in ("mp4", "avi"):
        declared = float((stream.duration or 0) * stream.time_base)
    elif len(track.container.streams) == 1:
        declared = (track.container.duration or 0) / 1_000_000 - float(origin * stream.time_base)
    else:  # a video may last longer
        return
    reached = seconds
    if form.kind in _MAY_HAVE_GAPS and last_packet is not None and last_packet.pts is not None:
        end = last_packet.pts + (last_packet.duration or 0)
        reached = max(seconds, float((end - origin) * stream.time_base))
    if declared > reached + _DECLARED_SLACKS[form.kind]:
        raise cut_short(blob, f"it declares {declared:.2f} s, but holds {seconds:.2f} s")
