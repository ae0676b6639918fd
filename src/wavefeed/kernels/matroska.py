"""Finding the packets of one track among Matroska's elements."""

import numpy as np
from numpy.typing import NDArray

from wavefeed.kernels.bits import PADDING, leading_zeros, top, word_at
from wavefeed.kernels.compiling import compiled

_ENTERED = (0x1F43B675, 0xA0)  # a cluster and a block group
_BLOCKS = (0xA3, 0xA1)
_BLOCK_HEADER = 4  # a track number of one byte, two bytes of time, and flags
_LACING = 6
_UNUSUAL = -1


@compiled
def packets(data: NDArray[np.uint8], track: int, starts: NDArray[np.int64], sizes: NDArray[np.int64]) -> int:
    """Fill `starts` and `sizes`, and return the count of packets. Laced blocks and anything unusual give -1."""
    end = len(data) - PADDING
    offset = 0
    count = 0
    while offset < end:
        word = word_at(data, offset)
        width = leading_zeros(word) + 1
        if width > 4 or offset + width >= end:
            return _UNUSUAL
        kind = top(word, 8 * width)
        offset += width
        word = word_at(data, offset)
        width = leading_zeros(word) + 1
        if width > 8 or offset + width > end:
            return _UNUSUAL
        size = top(word << width, 7 * width)
        offset += width
        if kind in _ENTERED:
            continue
        if size > end - offset:
            return _UNUSUAL
        if kind in _BLOCKS:
            if size < _BLOCK_HEADER or data[offset] < 0x80 or data[offset + 3] & _LACING or count == len(starts):
                return _UNUSUAL
            if data[offset] == 0x80 + track and size > _BLOCK_HEADER:
                starts[count] = offset + _BLOCK_HEADER
                sizes[count] = size - _BLOCK_HEADER
                count += 1
        offset += size
    return count
