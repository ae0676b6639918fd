"""Opus in WebM and Matroska (RFC 9559). Any other codec in them is left to FFmpeg.

Samples are counted packet by packet, because a block's time is only given to the millisecond.
"""

import struct
from contextlib import suppress
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from wavefeed.audio.decoders import ebml, opus
from wavefeed.audio.decoders.decoder import GAP_SECONDS, Decoder, damaged, truncated
from wavefeed.audio.decoders.joined import joined
from wavefeed.audio.decoders.matroska_walk import BLOCKS, DISCARD_PADDING, ENTERED, INFO, MAGIC, TRACKS, ElementWalk
from wavefeed.audio.decoders.packets import PacketDecoder, Packets
from wavefeed.audio.decoders.seek_table import SeekTable, SeekTableBuilder, seek_table
from wavefeed.kernels.kernel import Arguments, Unavailable, call
from wavefeed.storage.blobs import Blob, BlobPart, MemoryBlob

_TICK = 0x2AD7B1
_CLUSTER_TIME = 0xE7
_DURATION = 0x4489
_TRACK_TYPE = 0x83
_CODEC = 0x86
_CODEC_HEADER = 0x63A2
_ENCODINGS = 0x6D80

_AUDIO = 2
_XIPH_LACING = 1
_FIXED_LACING = 2
_MIN_BLOCK_BYTES = 7  # its kind, its size and a packet
_NANOSECONDS = 10**9
_DECLARED_SLACK_SECONDS = 0.5


def open_matroska(blob: Blob, head: bytes) -> Decoder | None:
    """Return a decoder for `blob`, which starts with `head`, or None unless it is Matroska with ordinary Opus."""
    if not head.startswith(MAGIC):
        return None
    parts = []  # one for each concatenated file
    rest = blob
    while rest.size:
        table = seek_table(rest, "matroska", _table_of)
        if "track" not in table.metadata:
            return None
        codec = opus.Opus(blob, table.arrays["header"].tobytes(), wav_order=True)
        packets_in = partial(_packets_in, blob.name, table.metadata["track"])
        parts.append(PacketDecoder(rest, table, packets_in, codec, opus.CLOCK))
        rest = BlobPart(blob, blob.size - rest.size + table.metadata["end"])
    return joined(blob, parts)


def _packets_in(name: str, track: int, data: bytes) -> Packets:
    padded = np.frombuffer(data + bytes(8), np.uint8)
    starts, sizes = np.empty((2, len(data) // _MIN_BLOCK_BYTES), np.int64)
    with suppress(Unavailable):
        count = call("matroska.packets", Arguments(padded, track, starts, sizes), wait=False)
        if count >= 0:
            return Packets(padded, starts[:count], sizes[:count])
    return _walked(name, track, data)


def _walked(name: str, track: int, data: bytes) -> Packets:
    blob = MemoryBlob(name, data)
    packets = []
    for kind, _, _, body in ebml.elements(blob, ENTERED):
        if kind in BLOCKS:
            number, block_packets = _block(blob, body)
            if number == track:
                packets += block_packets
    return Packets.of(packets)


def _block(blob: Blob, body: bytes) -> tuple[int, list[bytes]]:
    """Return a block's track number and packets. Two bytes of time and one of flags follow the track number."""
    try:
        track, position = ebml.number_at(body, 0)
        lacing = (body[position + 2] >> 1) & 3
        return track, _unlaced(body[position + 3 :], lacing) if lacing else [body[position + 3 :]]
    except IndexError:
        raise damaged(blob, "a block is too short for what it holds") from None


def _unlaced(data: bytes, lacing: int) -> list[bytes]:
    """Split a laced block into packets. The block stores their count, and the sizes of all but the last."""
    count = data[0] + 1
    position = 1
    sizes: list[int] = []
    for _ in range(count - 1):
        if lacing == _FIXED_LACING:
            size = (len(data) - 1) // count
        elif lacing == _XIPH_LACING:  # a sum of bytes, up to the first that is not 255
            size = 0
            while data[position] == 255:
                size += 255
                position += 1
            size += data[position]
            position += 1
        else:  # the first size, and then each size's difference from the previous one, stored with a bias
            size, after = ebml.number_at(data, position)
            if sizes:
                bias = (1 << 7 * (after - position) - 1) - 1
                size += sizes[-1] - bias
            position = after
        sizes.append(size)
    if min(sizes, default=0) < 0 or position + sum(sizes) > len(data):
        raise IndexError(sizes)
    bounds = [*accumulate(sizes, initial=position), len(data)]
    return [data[start:end] for start, end in pairwise(bounds)]


def _table_of(blob: Blob) -> SeekTable:
    """Return the table of the first file in `blob`, with its size as `end`. It is empty if the file needs FFmpeg."""
    try:
        return _TableScan(blob).table()
    except _NeedsFFmpeg:
        return SeekTableBuilder().table({})


class _NeedsFFmpeg(Exception):
    """The audio is in another codec, is compressed or encrypted, or has samples to drop before its end."""


class _TableScan:
    """One pass over a file, which builds its seek table."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._points = SeekTableBuilder()
        self._walk = ElementWalk(blob)
        self._track = 0
        self._header = b""
        self._codec: opus.Opus | None = None
        self._declared_seconds = 0.0
        self._pending: list[bytes] = []
        """The packets since the last point."""
        self._counted = 0
        self._lowest_rate = 0
        self._in_audio = False
        """Whether the last block belonged to the audio track."""
        self._audio_end = 0
        self._padding = 0
        """The samples to drop at the end."""
        self._tick_seconds = 0.001
        self._cluster_time = 0
        self._last_block = (0, b"")
        """The time of the last audio block's cluster, and the block's body."""
        self._time_offset: float | None = None
        """The time of the first audio block, in seconds. Gaps are measured relative to it."""
        self._gap: float | None = None

    def table(self) -> SeekTable:
        for kind, offset, end, body in self._walk:
            if kind in BLOCKS:
                self._add_block(offset, end or 0, body)
            else:
                self._add_element(kind, body)
        if self._codec is None:
            raise damaged(self._blob, "it lists no tracks")
        self._add_point(self._codec, self._audio_end)
        seconds = self._counted / opus.CLOCK
        # Without a size, only the duration can show truncation. But a video may last longer than its audio.
        needs_duration_check = self._walk.segment_end is None and len(self._walk.tracks) == 1
        if needs_duration_check and self._declared_seconds > seconds + _DECLARED_SLACK_SECONDS:
            raise truncated(self._blob, f"it declares {self._declared_seconds:.2f} s, but holds {seconds:.2f} s")
        skip = self._codec.pre_skip
        keep = max(0, self._counted - skip - self._padding)
        end = self._walk.end
        metadata = {"end": end, "track": self._track, "skip": skip, "keep": keep, "lowest_rate": self._lowest_rate}
        return self._points.table(metadata | {"gap": self._gap}, header=np.frombuffer(self._header, np.uint8))

    def _add_element(self, kind: int, body: bytes) -> None:
        """Handle an element that is not a block."""
        if kind == INFO:
            self._read_duration(dict(ebml.children(self._blob, body)))
        elif kind == _CLUSTER_TIME:
            self._cluster_time = int.from_bytes(body[:8])
        elif kind == TRACKS:
            self._choose_track()
        elif kind == DISCARD_PADDING and self._in_audio:
            self._padding = round(int.from_bytes(body[:8], signed=True) * opus.CLOCK / _NANOSECONDS)
            if self._padding < 0:
                raise _NeedsFFmpeg

    def _read_duration(self, info: dict[int, bytes]) -> None:
        duration = info.get(_DURATION, b"")
        self._tick_seconds = (int.from_bytes(info.get(_TICK, b"")[:8]) or 1_000_000) / _NANOSECONDS
        if len(duration) in (4, 8):
            (ticks,) = struct.unpack(">f" if len(duration) == 4 else ">d", duration)
            self._declared_seconds = ticks * self._tick_seconds

    def _choose_track(self) -> None:
        tracks = self._walk.tracks
        self._track = next((n for n in tracks if int.from_bytes(tracks[n].get(_TRACK_TYPE, b"")) == _AUDIO), -1)
        audio = tracks.get(self._track, {})
        if audio.get(_CODEC, b"").rstrip(b"\0") != b"A_OPUS" or _ENCODINGS in audio or _CODEC_HEADER not in audio:
            raise _NeedsFFmpeg
        self._header = audio[_CODEC_HEADER]
        self._codec = opus.Opus(self._blob, self._header)

    def _add_block(self, offset: int, end: int, body: bytes) -> None:
        if self._codec is None:  # the tracks may be listed at the end
            raise _NeedsFFmpeg
        track, packets = _block(self._blob, body)
        self._in_audio = track == self._track
        if not self._in_audio:
            return
        if self._padding:
            raise _NeedsFFmpeg
        if offset >= self._points.next_offset:
            self._add_point(self._codec, offset)
        self._pending += packets
        self._last_block = (self._cluster_time, body)
        if self._time_offset is None:
            self._time_offset = self._last_time()
        self._audio_end = end

    def _add_point(self, codec: opus.Opus, offset: int) -> None:
        before = self._counted / opus.CLOCK
        packets = Packets.of(self._pending)
        self._counted += int(codec.counts(packets).sum())
        if (
            self._gap is None
            and self._time_offset is not None
            and self._last_time() - self._time_offset > self._counted / opus.CLOCK + GAP_SECONDS
        ):
            self._gap = before
        self._lowest_rate = max(self._lowest_rate, codec.lowest_rate(packets))
        self._pending = []
        self._points.add(self._counted, offset)

    def _last_time(self) -> float:
        """Return the start time of the last audio block, in seconds."""
        cluster_time, body = self._last_block
        _, position = ebml.number_at(body, 0)
        return (cluster_time + int.from_bytes(body[position : position + 2], signed=True)) * self._tick_seconds
