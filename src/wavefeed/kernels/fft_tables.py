"""The tables that `fft.py` takes. They are in a separate module, because `fft.py` imports the compiler."""

from itertools import chain, count

import numpy as np
from numpy.typing import NDArray


def radices(size: int) -> NDArray[np.int64]:
    """Return the radix of each pass: fours where possible, and primes for the rest."""
    found = []
    for radix in chain([4], count(2)):
        while size % radix == 0:
            found.append(radix)
            size //= radix
        if size == 1:
            break
    return np.array(found, np.int64)


def unit_roots(size: int) -> NDArray[np.float32]:
    """Return exp(-2πik / size) for each k, shaped (size, 2)."""
    angles = -2 * np.pi * np.arange(size) / size
    return np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)


def fft_order(size: int) -> NDArray[np.int64]:
    """Return the index of each frequency in the output of the FFT, which is in digit-reversed order."""
    rest = np.arange(size)
    position = np.zeros(size, np.int64)
    for radix in radices(size):
        size //= radix
        position += rest % radix * size
        rest //= radix
    return position
