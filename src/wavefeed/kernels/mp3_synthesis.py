"""Computing the samples of an MP3 granule from its lowest lines, by matrix products.

Each subband has 18 lines, which give one sample in each of 18 time slots. There are so few subbands that direct
products are faster than the usual fast transforms. Each product works on six rows at once.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.kernels.compiling import compiled, inlined
from wavefeed.kernels.lanes import LANES, load, multiply_add, splat, store
from wavefeed.kernels.mp3_spectrum import SHORT

Floats = NDArray[np.float32]

SLOTS = 18
ROW = 48
"""The room for a subband's 36 samples: 18 of this granule, and 18 that overlap the next."""
_ROWS = 6
_TAPS = 16
HISTORY = _TAPS - 1 + SLOTS
"""The time slots that the synthesis filter reads for a granule."""


@inlined
def _plus(totals: Any, weights: Any, values: Floats, first: int, stride: int) -> Any:
    """Add to each of six vectors `weights` times one of `values`."""
    a, b, c, d, e, f = totals
    return (
        multiply_add(weights, splat(values[np.uintp(first)]), a),
        multiply_add(weights, splat(values[np.uintp(first + stride)]), b),
        multiply_add(weights, splat(values[np.uintp(first + 2 * stride)]), c),
        multiply_add(weights, splat(values[np.uintp(first + 3 * stride)]), d),
        multiply_add(weights, splat(values[np.uintp(first + 4 * stride)]), e),
        multiply_add(weights, splat(values[np.uintp(first + 5 * stride)]), f),
    )


@inlined
def _zeros() -> Any:
    zero = splat(0)
    return zero, zero, zero, zero, zero, zero


@compiled
def add_to_subbands(
    spectrum: Floats, kind: int, subbands: int, rotations: Floats, bases: Floats, overlapped: Floats
) -> None:
    """Add the inverse MDCT of a spectrum with this block type to `overlapped`, and clear the spectrum."""
    if kind != SHORT:
        for border in range(SLOTS, SLOTS * (subbands + 1), SLOTS):
            for n in range(8):
                below, above = spectrum[np.uintp(border - 1 - n)], spectrum[np.uintp(border + n)]
                spectrum[np.uintp(border - 1 - n)] = below * rotations[0, n] - above * rotations[1, n]
                spectrum[np.uintp(border + n)] = above * rotations[0, n] + below * rotations[1, n]
    across = ROW // LANES
    for subband in range(0, subbands, _ROWS):
        for vector in range(-(-2 * SLOTS // LANES)):
            totals = _zeros()
            for line in range(SLOTS):
                weights = load(bases, (kind * SLOTS + line) * across + vector)
                totals = _plus(totals, weights, spectrum, subband * SLOTS + line, SLOTS)
            for row, total in enumerate(totals):
                index = (subband + row) * across + vector
                store(overlapped, index, load(overlapped, index) + total)
    for line in range(len(spectrum)):
        spectrum[line] = 0


@compiled
def synthesise(
    overlapped: Floats, subbands: int, cosines: Floats, taps: Floats, history: Floats, granule: int, out: Floats
) -> None:
    """Write a granule's samples to `out`, and move the overlap to the front of `overlapped`."""
    across = len(taps) // (_TAPS * LANES)  # the vectors in a time slot's samples
    stride = 64 // LANES
    for first in range(ROW, subbands * ROW, 2 * ROW):  # the format inverts the odd subbands in odd time slots
        for n in range(first + 1, first + SLOTS, 2):
            overlapped[np.uintp(n)] = -overlapped[np.uintp(n)]
    for slot in range(0, SLOTS, _ROWS):
        now = _TAPS - 1 + slot
        for vector in range(2 * across):
            totals = _zeros()
            for subband in range(subbands):
                weights = load(cosines, subband * 2 * across + vector)
                totals = _plus(totals, weights, overlapped, subband * ROW + slot, 1)
            for row, total in enumerate(totals):
                store(history, (now + row) * stride + vector, total)
        for vector in range(across):
            a, b, c, d, e, f = _zeros()
            for tap in range(_TAPS):
                weights = load(taps, tap * across + vector)
                at = (now - tap) * stride + (tap & 1) * across + vector
                a = multiply_add(weights, load(history, at), a)
                b = multiply_add(weights, load(history, at + stride), b)
                c = multiply_add(weights, load(history, at + 2 * stride), c)
                d = multiply_add(weights, load(history, at + 3 * stride), d)
                e = multiply_add(weights, load(history, at + 4 * stride), e)
                f = multiply_add(weights, load(history, at + 5 * stride), f)
            for row, total in enumerate((a, b, c, d, e, f)):
                store(out, (granule * SLOTS + slot + row) * across + vector, total)
    for slot in range(_TAPS - 1):
        for vector in range(2 * across):
            store(history, slot * stride + vector, load(history, (slot + SLOTS) * stride + vector))
    for first in range(0, subbands * ROW, ROW):
        for n in range(first, first + SLOTS):
            overlapped[np.uintp(n)] = overlapped[np.uintp(n + SLOTS)]
            overlapped[np.uintp(n + SLOTS)] = 0
