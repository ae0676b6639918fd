"""A polyphase filter as a matrix product: neighbouring outputs in the lanes, and eight periods at once."""

import numpy as np
from numpy.typing import NDArray

from wavefeed.kernels.compiling import compiled
from wavefeed.kernels.lanes import LANES, load, multiply_add, splat, store

Floats = NDArray[np.float32]


@compiled
def filtered(table: Floats, starts: NDArray[np.int64], step: int, samples: Floats, out: Floats) -> int:
    """Filter `samples` into `out`, shaped (periods, 16 * blocks). The periods must be a multiple of eight.

    `table` is shaped (blocks, taps, 16). Block b of period p weights the samples from `p * step + starts[b]` on.
    """
    (blocks, taps, width), across = table.shape, out.shape[1] // LANES
    parts = width // LANES
    for period in range(0, len(out), 8):
        for vector in range(blocks * parts):
            a = b = c = d = e = f = g = h = splat(0)
            block, part = divmod(vector, parts)
            for tap in range(taps):
                weights, at = load(table, (block * taps + tap) * parts + part), period * step + starts[block] + tap
                a = multiply_add(weights, splat(samples[np.uintp(at)]), a)
                b = multiply_add(weights, splat(samples[np.uintp(at + step)]), b)
                c = multiply_add(weights, splat(samples[np.uintp(at + 2 * step)]), c)
                d = multiply_add(weights, splat(samples[np.uintp(at + 3 * step)]), d)
                e = multiply_add(weights, splat(samples[np.uintp(at + 4 * step)]), e)
                f = multiply_add(weights, splat(samples[np.uintp(at + 5 * step)]), f)
                g = multiply_add(weights, splat(samples[np.uintp(at + 6 * step)]), g)
                h = multiply_add(weights, splat(samples[np.uintp(at + 7 * step)]), h)
            for row, total in enumerate((a, b, c, d, e, f, g, h)):
                store(out, (period + row) * across + vector, total)
    return 0
