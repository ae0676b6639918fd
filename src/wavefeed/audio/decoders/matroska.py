"""Opus in WebM and Matroska (RFC 9559). Any other codec in them is left to FFmpeg.

Samples are counted packet by packet, because a block's time is only given to the millisecond.
"""

import struct
from contextlib import suppress
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from wavefeed.audio.decoders import ebml, opus
from wavefeed.audio.decoders.decoder import GAP_SECONDS, Decoder, cut_short, damaged
from wavefeed.audio.decoders.joined import joined
from wavefeed.audio.decoders.matroska_walk import BLOCKS, DISCARD_PADDING, ENTERED, INFO, MARK, TRACKS, Walk
from wavefeed.audio.decoders.packets import PacketDecoder, Packets
from wavefeed.audio.decoders.seek_table import Points, SeekTable, seek_table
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
_SMALLEST_BLOCK = 7  # bytes, with its kind, its size and a packet
_NANOSECONDS = 10**9
_DECLARED_SLACK_SECONDS = 0.5


def open_matroska(blob: Blob, head: bytes) -> Decoder | None:
    """A decoder for `blob`, which begins with `head`, or None unless it is a Matroska file of plain Opus."""
    if not head.startswith(MARK):
        return None
    parts = []  # of files that were joined end to end
    rest = blob
    while rest.size:
        table = seek_table(rest, "matroska", _table_of)
        if "track" not in table.facts:
            return None
        codec = opus.Opus(blob, table.arrays["header"].tobytes(), wav_order=True)
        packets_in = partial(_packets_in, blob.name, table.facts["track"])
        parts.append(PacketDecoder(rest, table, packets_in, codec, opus.CLOCK))
        rest = BlobPart(blob, blob.size - rest.size + table.facts["end"])
    return joined(blob, parts)


def _packets_in(name: str, track: int, data: bytes) -> Packets:
    padded = np.frombuffer(data + bytes(8), np.uint8)
    starts, sizes = np.empty((2, len(data) // _SMALLEST_BLOCK), np.int64)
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
            number, own = _block(blob, body)
            if number == track:
                packets += own
    return Packets.of(packets)


def _block(blob: Blob, body: bytes) -> tuple[int, list[bytes]]:
    """A block's track and its packets. After the track come two bytes of time and one of flags."""
    try:
        track, place = ebml.number_at(body, 0)
        lacing = (body[place + 2] >> 1) & 3
        return track, _unlaced(body[place + 3 :], lacing) if lacing else [body[place + 3 :]]
    except IndexError:
        raise damaged(blob, "a block is too short for what it holds") from None


def _unlaced(data: bytes, lacing: int) -> list[bytes]:
    """The packets that share a block. It gives their count, and the sizes of all but the last."""
    count = data[0] + 1
    place = 1
    sizes: list[int] = []
    for _ in range(count - 1):
        if lacing == _FIXED_LACING:
            size = (len(data) - 1) // count
        elif lacing == _XIPH_LACING:  # a sum of bytes, up to the first that is not 255
            size = 0
            while data[place] == 255:
                size += 255
                place += 1
            size += data[place]
            place += 1
        else:  # the first size, and then each one's difference from the last, which is stored with a bias
            size, after = ebml.number_at(data, place)
            if sizes:
                bias = (1 << 7 * (after - place) - 1) - 1
                size += sizes[-1] - bias
            place = after
        sizes.append(size)
    if min(sizes, default=0) < 0 or place + sum(sizes) > len(data):
        raise IndexError(sizes)
    bounds = [*accumulate(sizes, initial=place), len(data)]
    return [data[start:end] for start, end in pairwise(bounds)]


def _table_of(blob: Blob) -> SeekTable:
    """The table of the first file in `blob`, whose size is its fact `end`. It is empty if the file is for FFmpeg."""
    try:
        return _Pass(blob).table()
    except _NotPlainOpus:
        return Points().table({})


class _NotPlainOpus(Exception):
    """The audio is in another codec, is compressed or encrypted, or has samples to drop before its end."""


class _Pass:
    """One pass over a file, and what it has found so far."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._points = Points()
        self._walk = Walk(blob)
        self._track = 0
        self._header = b""
        self._codec: opus.Opus | None = None
        self._declared_seconds = 0.0
        self._waiting: list[bytes] = []
        """The packets since the last point."""
        self._counted = 0
        self._lowest_rate = 0
        self._in_audio = False
        """Whether the last block was of the audio."""
        self._audio_end = 0
        self._padding = 0
        """The samples to drop at the end."""
        self._tick_seconds = 0.001
        self._cluster_time = 0
        self._last_block = (0, b"")
        """The time of its cluster, and its body."""
        self._ahead: float | None = None
        """By how many seconds the blocks' times were first ahead of the samples."""
        self._gap: float | None = None

    def table(self) -> SeekTable:
        for kind, offset, end, body in self._walk:
            if kind in BLOCKS:
                self._add_block(offset, end or 0, body)
            else:
                self._note(kind, body)
        if self._codec is None:
            raise damaged(self._blob, "it lists no tracks")
        self._add_point(self._codec, self._audio_end)
        seconds = self._counted / opus.CLOCK
        # Without a size, only its duration shows a cut. A video may last longer than its sound.
        only_duration_tells = self._walk.segment_end is None and len(self._walk.tracks) == 1
        if only_duration_tells and self._declared_seconds > seconds + _DECLARED_SLACK_SECONDS:
            raise cut_short(self._blob, f"it declares {self._declared_seconds:.2f} s, but holds {seconds:.2f} s")
        skip = self._codec.pre_skip
        keep = max(0, self._counted - skip - self._padding)
        end = self._walk.end
        facts = {"end": end, "track": self._track, "skip": skip, "keep": keep, "lowest_rate": self._lowest_rate}
        return self._points.table(facts | {"gap": self._gap}, header=np.frombuffer(self._header, np.uint8))

    def _note(self, kind: int, body: bytes) -> None:
        """Take in an element that is no block."""
        if kind == INFO:
            self._note_duration(dict(ebml.children(self._blob, body)))
        elif kind == _CLUSTER_TIME:
            self._cluster_time = int.from_bytes(body[:8])
        elif kind == TRACKS:
            self._choose_track()
        elif kind == DISCARD_PADDING and self._in_audio:
            self._padding = round(int.from_bytes(body[:8], signed=True) * opus.CLOCK / _NANOSECONDS)
            if self._padding < 0:
                raise _NotPlainOpus

    def _note_duration(self, info: dict[int, bytes]) -> None:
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
            raise _NotPlainOpus
        self._header = audio[_CODEC_HEADER]
        self._codec = opus.Opus(self._blob, self._header)

    def _add_block(self, offset: int, end: int, body: bytes) -> None:
        if self._codec is None:  # the tracks may be listed at the end
            raise _NotPlainOpus
        track, packets = _block(self._blob, body)
        self._in_audio = track == self._track
        if not self._in_audio:
            return
        if self._padding:
            raise _NotPlainOpus
        if offset >= self._points.due:
            self._add_point(self._codec, offset)
        self._waiting += packets
        self._last_block = (self._cluster_time, body)
        if self._ahead is None:
            self._ahead = self._last_time()
        self._audio_end = end

    def _add_point(self, codec: opus.Opus, offset: int) -> None:
        before = self._counted / opus.CLOCK
        packets = Packets.of(self._waiting)
        self._counted += int(codec.counts(packets).sum())
        if (
            self._gap is None
            and self._ahead is not None
            and self._last_time() - self._ahead > self._counted / opus.CLOCK + GAP_SECONDS
        ):
            self._gap = before
        self._lowest_rate = max(self._lowest_rate, codec.lowest_rate(packets))
        self._waiting = []
        self._points.add(self._counted, offset)

    def _last_time(self) -> float:
        """Return the second at which the last block of audio begins."""
        cluster_time, body = self._last_block
        _, place = ebml.number_at(body, 0)
        return (cluster_time + int.from_bytes(body[place : place + 2], signed=True)) * self._tick_seconds
