"""Searching a whole blob for a few bytes. In audio data, this is several times as fast as `bytes.find`."""

from collections.abc import Iterator

import numpy as np

from wavefeed.storage.blobs import Blob

_PIECE_BYTES = 1 << 20


def offsets_of(blob: Blob, pattern: bytes, start: int) -> Iterator[int]:
    """Yield each offset of `pattern` from `start` on. The pattern must have at least two bytes."""
    for offset in range(start, blob.size, _PIECE_BYTES):
        piece = np.frombuffer(blob.read(offset, _PIECE_BYTES + len(pattern) - 1), np.uint8)
        count = max(0, len(piece) - len(pattern) + 1)
        matches = piece[:count] == pattern[0]
        matches &= piece[1 : count + 1] == pattern[1]
        positions = np.flatnonzero(matches)
        for index in range(2, len(pattern)):
            positions = positions[piece[positions + index] == pattern[index]]
        for position in positions.tolist():
            yield offset + position
