"""Ogg's pages (RFC 3533), and the packets that are laid across them."""

import struct
import zlib
from collections.abc import Iterator
from itertools import accumulate, compress, pairwise
from typing import NamedTuple

from wavefeed.audio.decoders.decoder import cut_short, damaged
from wavefeed.audio.decoders.seek_table import Chunks
from wavefeed.storage.blobs import Blob

MARK = b"OggS"
_HEADER = struct.Struct("<4sBBqIIIB")
_CHECKSUM = slice(22, 26)
_LARGEST_PAGE = _HEADER.size + 255 + 255 * 255
_ENDS_PACKET = bytes(size < 255 for size in range(256))  # by a segment's size
_CONTINUES = 1
_BEGINS_STREAM = 2
_ENDS_STREAM = 4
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
        return bool(self.flags & _BEGINS_STREAM)

    @property
    def ends_stream(self) -> bool:
        return bool(self.flags & _ENDS_STREAM)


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


class Packets:
    """The packets of one stream, put together from its pages in turn. It may begin at any page."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        """Of the packet that the last page left open."""

    def ending_on(self, page: Page) -> list[bytes]:
        """The packets that end on this page, without any that is empty or began before the first page."""
        body = page.body
        ends = compress(accumulate(page.segments), page.segments.translate(_ENDS_PACKET))
        bounds = [0, *ends]
        packets = [body[start:end] for start, end in pairwise(bounds)]
        if packets:
            if self._pieces:
                packets[0] = b"".join([*self._pieces, packets[0]])
                self._pieces = []
            elif page.flags & _CONTINUES:
                del packets[0]
        elif page.flags & _CONTINUES and not self._pieces:
            return []
        if bounds[-1] < len(body):
            self._pieces.append(body[bounds[-1] :])
        return list(filter(None, packets))
