"""The NumPy fallback for the kernel `resampling.py`, which is also its reference in tests. It gives the same values."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from wavefeed.kernels.fallback_fft import ComplexArray, transform

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]

_BLOCKS_AT_ONCE = 64  # so that the arrays stay in the processor's cache


class ResamplingTables(NamedTuple):
    """The kernel's first arguments, which are the same for every clip. The kernel says what they mean."""

    hop: int
    passes: Integers
    roots: Floats
    new_hop: int
    new_passes: Integers
    new_roots: Floats
    sources: Integers
    gains: Floats
    kept: Integers


def blocks(tables: ResamplingTables, count: int, samples: Floats, out: Floats) -> None:
    """Fill `out` from `count` blocks, rounded up to an even number."""
    count += count % 2
    old_blocks = sliding_window_view(samples, len(tables.roots))[:: tables.hop][:count]
    new_blocks = out.reshape(-1, tables.new_hop)[:count]
    gains = tables.gains[:, None]
    for first in range(0, count, _BLOCKS_AT_ONCE):
        even = slice(first, first + _BLOCKS_AT_ONCE, 2)
        odd = slice(first + 1, first + _BLOCKS_AT_ONCE, 2)
        with np.errstate(all="ignore"):  # as in the kernel, an overflow gives infinity
            old = transform(ComplexArray(old_blocks[even].T, old_blocks[odd].T), tables.passes, tables.roots)
            swapped = ComplexArray(old.im[tables.sources] * gains, old.re[tables.sources] * gains)
            new = transform(swapped, tables.new_passes, tables.new_roots)
        new_blocks[even] = new.im[tables.kept].T
        new_blocks[odd] = new.re[tables.kept].T
