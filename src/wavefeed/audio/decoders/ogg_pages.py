"""Ogg pages (RFC 3533), and the packets that they carry."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from wavefeed.audio.decoders.decoder import damaged, truncated
from wavefeed.audio.decoders.packets import Packets
from wavefeed.audio.decoders.seek_table import SequentialReader
from wavefeed.kernels.kernel import Arguments, Unavailable, call
from wavefeed.storage.blobs import Blob

MAGIC = b"OggS"
_HEADER = struct.Struct("<4sBBqIIIB")
_CHECKSUM = slice(22, 26)
_MAX_PAGE_BYTES = _HEADER.size + 255 + 255 * 255
_FULL_SEGMENT = 255  # any other size ends a packet
_CONTINUES = 1
BEGINS_STREAM = 2
ENDS_STREAM = 4
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Page(NamedTuple):
    """One page with a valid checksum."""

    offset: int
    size: int
    flags: int
    granule: int
    """The stream's time, in samples, at the end of the last packet that ends here."""
    stream: int
    number: int
    """The page's sequence number in its stream."""
    segments: bytes
    """The size of each piece of `body`."""
    body: bytes

    @property
    def begins_stream(self) -> bool:
        return bool(self.flags & BEGINS_STREAM)

    @property
    def ends_stream(self) -> bool:
        return bool(self.flags & ENDS_STREAM)


class PageRun(NamedTuple):
    """Consecutive pages of one stream, as one list for each field, and the packets that end on them."""

    offsets: list[int]
    flags: list[int]
    granules: list[int]
    streams: list[int]
    ended: list[int]
    """For each page, how many packets have ended by its end."""
    packets: Packets

    def after(self, pages: int) -> "PageRun":
        """Return the run without its first `pages` pages. `pages` must be at least 1."""
        passed = self.ended[pages - 1]
        ended = [count - passed for count in self.ended[pages:]]
        offsets, flags, granules, streams = (column[pages:] for column in self[:4])
        return PageRun(offsets, flags, granules, streams, ended, self.packets.part(passed))


def run_by_kernel(data: bytes) -> PageRun | None:
    """Parse pages with the kernel. Return None unless it is compiled and all pages are valid and of one stream."""
    table = np.empty((len(data) // _HEADER.size, 5), np.int64)
    bodies = np.empty(len(data), np.uint8)
    starts, sizes = np.empty((2, len(data) // 4), np.int64)
    with suppress(Unavailable):
        arguments = Arguments(np.frombuffer(data + bytes(8), np.uint8), table, bodies, starts, sizes)
        if (count := call("ogg.packets", arguments, wait=False)) > 0:
            offsets, flags, granules, streams, ended = table[:count].T.tolist()
            return PageRun(offsets, flags, granules, streams, ended, Packets(bodies, starts, sizes).part(0, ended[-1]))
    return None


def pages(blob: Blob) -> Iterator[Page]:
    """Yield each page in order. Other bytes, such as tags, are skipped. The page numbers show if a page was lost."""
    reader = SequentialReader(blob)
    offset: int | None = 0
    while offset is not None and offset < blob.size:
        data, position = reader.buffer_at(offset, _MAX_PAGE_BYTES)
        if not data.startswith(MAGIC, position):
            offset = reader.find(MAGIC + b"\0", offset)
            continue
        if position + _HEADER.size > len(data):
            raise truncated(blob, "it ends within a page")
        _, _, flags, granule, stream, number, checksum, segment_count = _HEADER.unpack_from(data, position)
        body = position + _HEADER.size + segment_count
        segments = data[body - segment_count : body]
        end = body + sum(segments)
        if end > len(data):
            raise truncated(blob, "it ends within a page")
        if _checksum(data[position:end]) != checksum:
            raise damaged(blob, "a page fails its checksum")
        yield Page(offset, end - position, flags, granule, stream, number, segments, data[body:end])
        offset += end - position


def _checksum(page: bytes) -> int:
    """Return Ogg's CRC-32. zlib has the same polynomial, but reverses each byte's bits and inverts at both ends."""
    mirrored = bytearray(page.translate(_MIRRORED))
    mirrored[_CHECKSUM] = bytes(4)
    reverse = zlib.crc32(mirrored, 0xFFFF_FFFF) ^ 0xFFFF_FFFF
    return int.from_bytes(reverse.to_bytes(4, "little").translate(_MIRRORED))


class PacketStream:
    """Assembles the packets of one stream from its pages, in order. It may start at any page."""

    def __init__(self) -> None:
        self._open_body = b""
        """The start of the packet that the last page left unfinished. All its segments are full."""
        self._is_open_whole = True

    def ending_on(self, pages: list[Page]) -> PageRun:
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
        return PageRun(offsets, flags, granules, streams, last_segments[kept].searchsorted(page_ends).tolist(), packets)
