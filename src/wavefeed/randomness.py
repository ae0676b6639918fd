"""All randomness, as hashes of the seed, the epoch and the thing being drawn. There is no global generator.

Saved loader states rely on `shuffled`, so it is spelt out here: NumPy may change its own shuffles between releases.
"""

import hashlib

import numpy as np
from numpy.typing import NDArray


def _hash(parts: tuple[int | str, ...], size: int) -> int:
    return int.from_bytes(hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=size).digest(), "little")


def shuffled(count: int, *key: int | str) -> NDArray[np.intp]:
    """A permutation of `range(count)` that depends on `key` alone."""
    # SplitMix64. Each step is invertible, so no two values tie and every sorting algorithm gives one order.
    values = np.arange(count, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(_hash(key, 8))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(factor)
    values ^= values >> np.uint64(31)
    return np.argsort(values)


def row_generator(seed: int, epoch: int, row: int, repeat: int = 0) -> np.random.Generator:
    """The generator for one visit to one row."""
    return np.random.Generator(np.random.PCG64(_hash(("row", seed, epoch, row, repeat), 16)))
