"""Resampling by overlapping blocks: each is transformed, filtered, and transformed back at another size.

The filter is real, so two blocks share a lane as its real and imaginary parts.
"""

import numpy as np
from numpy.typing import NDArray

from wavefeed.kernels.compiling import compiled
from wavefeed.kernels.fft import point, smooth_transform
from wavefeed.kernels.lanes import LANES, splat, store, transpose_square

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]


@compiled
def blocks(
    hop: int,
    passes: Integers,
    roots: Floats,
    new_hop: int,
    new_passes: Integers,
    new_roots: Floats,
    sources: Integers,
    gains: Floats,
    kept: Integers,
    count: int,
    samples: Floats,
    scratch: Floats,
    out: Floats,
) -> int:
    """Resample `count` blocks, which begin every `hop` samples, to `new_hop` samples of `out` each.

    Point k of a new spectrum is point `sources[k]` of the old times `gains[k]`. `kept` are the points that hold a
    block's samples after the second transform. `samples` and `out` have room for whole groups of 32 blocks, and
    `scratch` for four of the widest vectors for each point of the larger transform, and one more.
    """
    size = len(roots)
    span = 2 * LANES * max(size, len(new_roots))
    scratch = scratch[-np.intp(scratch.ctypes.data) // 4 % LANES :]  # a vector that spans two cache lines is slow
    old = scratch[:span]
    new = scratch[span:]
    for block in range(0, count, 2 * LANES):
        for step in range(0, size, LANES):
            n = min(step, size - LANES)  # the last square may overlap the one before
            for part in range(2):
                transpose_square(samples, (block + part) * hop + n, 2 * hop, old, (2 * n + part) * LANES, 2 * LANES)
        smooth_transform(old, passes, roots)
        # With the two parts swapped before and after, a transform is its own inverse.
        for k in range(len(new_roots)):
            re, im = point(old, sources[k])
            store(new, 2 * k, im * splat(gains[k]))
            store(new, 2 * k + 1, re * splat(gains[k]))
        smooth_transform(new, new_passes, new_roots)
        for n in range(new_hop):
            im, re = point(new, kept[n])
            store(old, 2 * n, re)
            store(old, 2 * n + 1, im)
        for step in range(0, new_hop, LANES):
            n = min(step, new_hop - LANES)
            for part in range(2):
                first = (block + part) * new_hop + n
                transpose_square(old, (2 * n + part) * LANES, 2 * LANES, out, first, 2 * new_hop)
    return 0
