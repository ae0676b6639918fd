"""Finding the packets in consecutive Ogg pages of one stream, which must be in order and have valid checksums."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.kernels.bits import PADDING, top, word_at
from wavefeed.kernels.compiling import compiled

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]

_MARK = int.from_bytes(b"OggS")
_HEADER_BYTES = 27
_CHECKSUM = 22
_CONTINUES = 1
_FULL_SEGMENT = 255
_UNUSUAL = -1


def _crc_tables() -> NDArray[np.uint32]:
    """Return a table whose row n has the CRC-32 of each byte followed by n zero bytes."""
    crc, rows = np.arange(256) << 24, []
    for _ in range(8):
        for _ in range(8):
            crc = (crc << 1 ^ (crc >> 31) * 0x04C1_1DB7) & 0xFFFF_FFFF
        rows.append(crc)
    return np.array(rows, np.uint32)


_CRC: Any = _crc_tables()


@compiled
def _crc(data: Bytes, first: int, stop: int, crc: int) -> int:
    whole = stop - (stop - first) % 8
    for offset in range(first, whole, 8):
        word, crc = word_at(data, offset) ^ crc << 32, 0
        for n in range(8):
            crc ^= _CRC[n, word >> 8 * n & 255]
    for offset in range(whole, stop):
        crc = (crc << 8 & 0xFFFF_FFFF) ^ _CRC[0, (crc >> 24 ^ data[offset]) & 255]
    return crc


@compiled
def _number(data: Bytes, offset: int, width: int) -> int:
    number = 0
    for n in range(width):
        number |= np.int64(data[offset + n]) << 8 * n  # type: ignore[assignment]
    return number


@compiled
def packets(data: Bytes, pages: Integers, bodies: Bytes, starts: Integers, sizes: Integers) -> int:
    """Join the pages' bodies in `bodies`, and find the packets there. Return the count of pages, or -1 if unusual.

    Each page gets a row of `pages`: its offset, flags, granule position and stream, and the packets that have ended by
    its end. Empty packets are dropped, and so is one that began before the first page.
    """
    end = len(data) - PADDING
    offset = filled = start = page = count = next_number = 0
    has_start = True
    while offset < end:
        body = offset + _HEADER_BYTES
        if body > end or top(word_at(data, offset), 32) != _MARK or body + data[body - 1] > end or page == len(pages):
            return _UNUSUAL
        segments = data[body : body + data[body - 1]]
        body += len(segments)
        flags, stream, number = data[offset + 5], _number(data, offset + 14, 4), _number(data, offset + 18, 4)
        if page == 0:
            has_start = not flags & _CONTINUES
        elif stream != pages[0, 3] or number != next_number or bool(flags & _CONTINUES) != (filled > start):
            return _UNUSUAL
        next_number = number + 1
        size = 0
        for segment in segments:
            size += segment
            if segment != _FULL_SEGMENT:
                if has_start and filled + size > start:
                    if count == len(starts):
                        return _UNUSUAL
                    starts[count], sizes[count] = start, filled + size - start
                    count += 1
                start, has_start = filled + size, True
        if body + size > end:
            return _UNUSUAL
        crc = _crc(data, end, end + 4, _crc(data, offset, offset + _CHECKSUM, 0))  # the checksum counts as zeros
        if _crc(data, offset + _CHECKSUM + 4, body + size, crc) != _number(data, offset + _CHECKSUM, 4):
            return _UNUSUAL
        source, target = data[body : body + size], bodies[filled:]
        for n in range(size):
            target[n] = source[n]
        row = pages[page]
        row[0], row[1], row[2], row[3], row[4] = offset, flags, _number(data, offset + 6, 8), stream, count
        page, filled, offset = page + 1, filled + size, body + size
    return page
