"""Searching a whole blob for a few bytes, several times as fast as `bytes.find` does among samples."""

from collections.abc import Iterator

import numpy as np

from wavefeed.storage.blobs import Blob

_PIECE_BYTES = 1 << 20


def offsets_of(blob: Blob, mark: bytes, start: int) -> Iterator[int]:
    """Each offset from `start` on at which `mark` lies. It has at least two bytes."""
    for offset in range(start, blob.size, _PIECE_BYTES):
        piece = np.frombuffer(blob.read(offset, _PIECE_BYTES + len(mark) - 1), np.uint8)
        count = max(0, len(piece) - len(mark) + 1)
        begins = piece[:count] == mark[0]
        begins &= piece[1 : count + 1] == mark[1]
        places = np.flatnonzero(begins)
        for number in range(2, len(mark)):
            places = places[piece[places + number] == mark[number]]
        for place in places.tolist():
            yield offset + place
