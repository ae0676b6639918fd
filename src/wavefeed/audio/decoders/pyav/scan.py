"""One pass over a track, which builds its packet table and shows whether it is complete.

Samples are counted, because timestamps may be rounded or have gaps. Timestamps are used only to find a gap, and to tell
a gap from a missing end.
"""

from typing import Any

from wavefeed.audio.decoders.decoder import GAP_SECONDS, REPLACE_FIX, changes_midway, truncated
from wavefeed.audio.decoders.pyav.codecs import codec_of
from wavefeed.audio.decoders.pyav.mp4 import agrees, stated_length
from wavefeed.audio.decoders.pyav.packet_table import UNTRIMMED, PacketTableBuilder, TrackSummary
from wavefeed.audio.decoders.pyav.track import ContainerFormat, OpenTrack, open_track
from wavefeed.audio.decoders.seek_table import SeekTable, SequentialReader
from wavefeed.errors import Error
from wavefeed.storage.blobs import Blob

_MAX_KEPT_SAMPLES = 1 << 22
_PACKET_HEADER_BYTES = 1 << 10  # the maximum distance from FFmpeg's position of a packet to its bytes
# By how many seconds a complete track may be shorter than the duration that its container declares.
_DECLARED_SLACKS = {"nistsphere": 0.01, "wv": 0.01, "mp4": 0.5, "matroska": 0.5, "asf": 0.5, "avi": 0.5}
_UNKNOWN_AVI_FRAMES = 1 << 30  # as FFmpeg writes to a pipe
_MAY_HAVE_GAPS = ("mp4", "matroska")
_SCATTERS_PACKETS = ("asf", "mpegts", "ogg")


def scan_track(blob: Blob, file_format: ContainerFormat, kept_frames: list[Any]) -> SeekTable:
    """Return the table of the track in `blob`. If a short track had to be decoded, add its frames to `kept_frames`."""
    with open_track(blob, file_format) as track:
        extradata = track.codec.extradata or b""
        counter = _SampleCounter(blob, track)
        locator = _PacketLocator(blob, file_format)
        packets = PacketTableBuilder()
        last = None
        tick = float(track.stream.time_base) if file_format.kind in _MAY_HAVE_GAPS else 0.0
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
            raise Error(f"{blob.name} holds no samples. {REPLACE_FIX}")

        rate, channels = counter.rate_and_channels
        _check_declared(blob, file_format, track, length / rate, last)
        if file_format.kind == "mp4" and agrees(stated_length(track, rate), length, rate, counter.longest):
            length = stated_length(track, rate)
        codec = codec_of(track.codec)
        if held_back or counter.is_reconfigured or not locator.has_found_all:
            codec = codec._replace(warm_up=None)
        kept_frames += counter.frames or []
        table = packets.table(TrackSummary(rate, channels, length, codec), extradata)
        table.metadata["gap"] = gap
        return table


class _SampleCounter:
    """Counts each packet's samples by decoding it. AAC packets all have the same count, so only a few are decoded."""

    def __init__(self, blob: Blob, track: OpenTrack) -> None:
        self._blob = blob
        self._track = track
        self._is_aac = track.codec.name == "aac"
        self._previous = 0
        """The samples of the previous packet, or 0 if some may have been trimmed off."""
        self._packet_samples = 0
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
        """Return the samples that the packet gives, and the samples trimmed off its end, as in a `PacketEntry`."""
        trimmed = 0 if self._leading or packet.is_discard else UNTRIMMED
        for side_data in packet.iter_sidedata():
            if side_data.data_type == "skip_samples":
                at_start_and_end = bytes(side_data)
                self._leading |= any(at_start_and_end[:4])
                trimmed = int.from_bytes(at_start_and_end[4:8], "little")
            elif side_data.data_type in ("new_extradata", "param_change"):
                self.is_reconfigured = True
        if self._packet_samples and trimmed == UNTRIMMED and not self.is_reconfigured:
            self.frames = None
            return self._packet_samples, UNTRIMMED

        samples = self._add_frames(self._track.decode(packet))
        if samples:
            self._leading = False
        if self._is_aac and trimmed == UNTRIMMED and samples == self._previous:
            self._packet_samples = samples
        self._previous = samples if trimmed == UNTRIMMED else 0
        return samples, trimmed

    def finish(self) -> int:
        """Flush the decoder, and return the number of samples that it had held back."""
        return self._add_frames(self._track.decode(None))

    def _add_frames(self, frames: list[Any]) -> int:
        samples = 0
        for frame in frames:
            rate_and_channels = (frame.sample_rate, frame.layout.nb_channels)
            if self._total and rate_and_channels != self.rate_and_channels:
                raise changes_midway(self._blob)
            self.rate_and_channels = rate_and_channels
            self._total += frame.samples * frame.layout.nb_channels
            samples += frame.samples
        self.longest = max(self.longest, samples)
        if self._total > _MAX_KEPT_SAMPLES:
            self.frames = None
        if self.frames is not None:
            self.frames += frames
        return samples


class _PacketLocator:
    """Finds each packet's offset. FFmpeg gives only the offset of the enclosing block, which may hold several."""

    def __init__(self, blob: Blob, file_format: ContainerFormat) -> None:
        self._reader = SequentialReader(blob)
        self._is_exact = file_format.kind in ("mp4", "aac")
        self._end = 0
        self.has_found_all = file_format.kind not in _SCATTERS_PACKETS

    def offset_of(self, packet: Any) -> int:
        """Return the packet's offset, or 0 once any packet was found not to be one contiguous range of the file."""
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
        data, position = self._reader.buffer_at(start, reach)
        found = data.find(wanted, position, position + reach)
        return None if found < 0 else start + found - position


def _check_declared(
    blob: Blob, file_format: ContainerFormat, track: OpenTrack, seconds: float, last_packet: Any
) -> None:
    """Raise an error if the container declares a longer duration than `seconds`."""
    if file_format.kind not in _DECLARED_SLACKS:
        return
    stream = track.stream
    origin = stream.start_time or 0
    if file_format.kind == "avi" and stream.frames >= _UNKNOWN_AVI_FRAMES:
        return
    if file_format.kind in ("mp4", "avi"):
        declared = float((stream.duration or 0) * stream.time_base)
    elif len(track.container.streams) == 1:
        declared = (track.container.duration or 0) / 1_000_000 - float(origin * stream.time_base)
    else:  # a video may last longer
        return
    reached = seconds
    if file_format.kind in _MAY_HAVE_GAPS and last_packet is not None and last_packet.pts is not None:
        end = last_packet.pts + (last_packet.duration or 0)
        reached = max(seconds, float((end - origin) * stream.time_base))
    if declared > reached + _DECLARED_SLACKS[file_format.kind]:
        raise truncated(blob, f"it declares {declared:.2f} s, but holds {seconds:.2f} s")
