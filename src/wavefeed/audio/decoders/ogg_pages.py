"""Ogg's pages (RFC 3533), and the packets that are laid across them."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from wavefeed.audio.decoders.decoder import cut_short, damaged
from wavefeed.audio.decoders.packets import Packets
from wavefeed.audio.decoders.seek_table import Chunks
from wavefeed.kernels.kernel import Arguments, Unavailable, call
from wavefeed.storage.blobs import Blob

MARK = b"OggS"
_HEADER = struct.Struct("<4sBBqIIIB")
_CHECKSUM = slice(22, 26)
_LARGEST_PAGE = _HEADER.size + 255 + 255 * 255
_FULL_SEGMENT = 255  # any other size ends a packet
_CONTINUES = 1
BEGINS_STREAM = 2
ENDS_STREAM = 4
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Page(NamedTuple):
    """One page, whose checksum is right."""

    offset: int
    size: int
    flags: int
    granule: int
    """The stream's time, in samples, at the end of the last packet that ends here."""
    stream: int
    number: int
    """Its place in its stream."""
    segments: bytes
    """The size of each piece of `body`."""
    body: bytes

    @property
    def begins_stream(self) -> bool:
        return bool(self.flags & BEGINS_STREAM)

    @property
    def ends_stream(self) -> bool:
        return bool(self.flags & ENDS_STREAM)


class Run(NamedTuple):
    """Pages of one stream, by column, and the packets that end on them."""

    offsets: list[int]
    flags: list[int]
    granules: list[int]
    streams: list[int]
    ended: list[int]
    """For each page, how many packets have ended by its end."""
    packets: Packets

    def after(self, pages: int) -> "Run":
        """Return the run without its first pages, of which there is at least one."""
        passed = self.ended[pages - 1]
        ended = [count - passed for count in self.ended[pages:]]
        offsets, flags, granules, streams = (column[pages:] for column in self[:4])
        return Run(offsets, flags, granules, streams, ended, self.packets.part(passed))


def ordinary_run(data: bytes) -> Run | None:
    """Read pages by the kernel. Return None unless it is ready, and they are all of one stream with nothing amiss."""
    table = np.empty((len(data) // _HEADER.size, 5), np.int64)
    bodies = np.empty(len(data), np.uint8)
    starts, sizes = np.empty((2, len(data) // 4), np.int64)
    with suppress(Unavailable):
        arguments = Arguments(np.frombuffer(data + bytes(8), np.uint8), table, bodies, starts, sizes)
        if (count := call("ogg.packets", arguments, wait=False)) > 0:
            offsets, flags, granules, streams, ended = table[:count].T.tolist()
            return Run(offsets, flags, granules, streams, ended, Packets(bodies, starts, sizes).part(0, ended[-1]))
    return None


def pages(blob: Blob) -> Iterator[Page]:
    """Each page in turn. Other bytes, such as tags, are passed over: a page that is lost shows in the numbers."""
    chunks = Chunks(blob)
    offset: int | None = 0
    while offset is not None and offset < blob.size:
        data, place = chunks.at(offset, _LARGEST_PAGE)
        if not data.startswith(MARK, place):
            offset = chunks.find(MARK + b"\0", offset)
            continue
        if place + _HEADER.size > len(data):
            raise cut_short(blob, "it ends within a page")
        _, _, flags, granule, stream, number, checksum, segment_count = _HEADER.unpack_from(data, place)
        body = place + _HEADER.size + segment_count
        segments = data[body - segment_count : body]
        end = body + sum(segments)
        if end > len(data):
            raise cut_short(blob, "it ends within a page")
        if _checksum(data[place:end]) != checksum:
            raise damaged(blob, "a page fails its checksum")
        yield Page(offset, end - place, flags, granule, stream, number, segments, data[body:end])
        offset += end - place


def _checksum(page: bytes) -> int:
    """Ogg's CRC-32. zlib's has the same polynomial, but takes each byte's bits in reverse and inverts both ends."""
    mirrored = bytearray(page.translate(_MIRRORED))
    mirrored[_CHECKSUM] = bytes(4)
    reverse = zlib.crc32(mirrored, 0xFFFF_FFFF) ^ 0xFFFF_FFFF
    return int.from_bytes(reverse.to_bytes(4, "little").translate(_MIRRORED))


class PacketStream:
    """The packets of one stream, put together from its pages in turn. It may begin at any page."""

    def __init__(self) -> None:
        self._open_body = b""
        """The start of the packet that the last page left open. Its segments are all full."""
        self._is_open_whole = True

    def ending_on(self, pages: list[Page]) -> Run:
        """Return the packets that end on these pages, without those that are empty or whose start is missing."""
        segments = bytearray([_FULL_SEGMENT]) * (len(self._open_body) // _FULL_SEGMENT)
        without_start = [] if self._is_open_whole else [0]
        page_ends = []
        for page in pages:
            if page.flags & _CONTINUES and (not segments or segments[-1] != _FULL_SEGMENT):
                without_start.append(len(segments))
            segments += page.segments
            page_ends.append(len(segments))
        data = b"".join([self._open_body, *(page.body for page in pages)])
        lengths = np.frombuffer(segments, np.uint8)
        (last_segments,) = (lengths != _FULL_SEGMENT).nonzero()
        ends = lengths.cumsum(dtype=np.int64)[last_segments]
        sizes = np.append(ends, len(data))  # the last is of the packet that stays open
        sizes[1:] -= ends
        self._open_body = data[len(data) - sizes[-1] :]
        sizes[last_segments.searchsorted(without_start)] = 0
        self._is_open_whole = bool(sizes[-1] or not self._open_body)
        (kept,) = sizes[:-1].nonzero()
        packets = Packets(np.frombuffer(data, np.uint8), (ends - sizes[:-1])[kept], sizes[kept])
        offsets, flags = [page.offset for page in pages], [page.flags for page in pages]
        granules, streams = [page.granule for page in pages], [page.stream for page in pages]
        return Run(offsets, flags, granules, streams, last_segments[kept].searchsorted(page_ends).tolist(), packets)
