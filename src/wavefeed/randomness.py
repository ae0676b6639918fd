"""All randomness, as hashes of the seed, the epoch and the item concerned. There is no global generator.

Saved loader states rely on these exact values, so the algorithms are written out here: NumPy may change its shuffles
between releases.
"""

import hashlib
from typing import Any, Self

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence
from numpy.typing import NDArray


def _key_bytes(key: tuple[int | str, ...]) -> bytes:
    return "/".join(map(str, key)).encode()


def _hash(key: tuple[int | str, ...], size: int) -> int:
    """Return a number of `size` bytes that depends only on `key`."""
    digest = hashlib.blake2b(_key_bytes(key), digest_size=size).digest()
    return int.from_bytes(digest, "little")


def scrambled(numbers: NDArray[np.integer], key: tuple[int | str, ...]) -> NDArray[np.uint64]:
    """Hash `numbers` with SplitMix64. Each step is invertible, so different numbers never give equal results."""
    values = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(_hash(key, 8))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(factor)
    values ^= values >> np.uint64(31)
    return values


def shuffled(count: int, *key: int | str) -> NDArray[np.intp]:
    """Return a permutation of `range(count)` that depends only on `key`."""
    return np.argsort(scrambled(np.arange(count), key))  # no ties, so every sorting algorithm gives the same order


def uniform(numbers: NDArray[np.integer], *key: int | str) -> NDArray[np.float64]:
    """Return a random float in [0, 1) for each of `numbers`. Each depends only on its number and `key`."""
    return (scrambled(numbers, key) >> np.uint64(11)) * 2.0**-53


def random_below(limit: int, *key: int | str) -> int:
    """Return a random integer in `range(limit)` that depends only on `key`."""
    return _hash(key, 16) % limit


def row_generator(seed: int, epoch: int, row: int, repeat: int = 0) -> np.random.Generator:
    """Return the random generator for one use of one row."""
    seeds = _Hashed(("row", seed, epoch, row, repeat))
    return np.random.Generator(np.random.PCG64(seeds))  # type: ignore[arg-type]


class _Hashed(ISpawnableSeedSequence):
    """A seed sequence whose state is a hash of its key.

    NumPy's `SeedSequence` would mix the hash again, which takes as long as reading a WAV.
    """

    def __init__(self, key: tuple[int | str, ...]) -> None:
        self._key = key
        self._children = 0

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> NDArray[Any]:
        words = np.dtype(dtype).newbyteorder("<")
        data = hashlib.shake_128(_key_bytes(self._key)).digest(n_words * words.itemsize)
        return np.frombuffer(data, words).astype(dtype)

    def spawn(self, n_children: int) -> list[Self]:
        first = self._children
        self._children += n_children
        return [type(self)((*self._key, child)) for child in range(first, self._children)]
