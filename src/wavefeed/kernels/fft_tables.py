"""The tables that `fft.py` takes. They are made apart from it, as that imports the compiler."""

from itertools import chain, count

import numpy as np
from numpy.typing import NDArray


def radices(size: int) -> NDArray[np.int64]:
    """The radix of each pass: fours where possible, and primes for the rest."""
    found = []
    for radix in chain([4], count(2)):
        while size % radix == 0:
            found.append(radix)
            size //= radix
        if size == 1:
            break
    return np.array(found, np.int64)


def unit_roots(size: int) -> NDArray[np.float32]:
    """exp(-2πik / size) for each k, shaped (size, 2)."""
    angles = -2 * np.pi * np.arange(size) / size
    return np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)


def places(size: int) -> NDArray[np.int64]:
    """The point at which the FFT leaves each frequency."""
    rest = np.arange(size)
    place = np.zeros(size, np.int64)
    for radix in radices(size):
        size //= radix
        place += rest % radix * size
        rest //= radix
    return place
