"""A complex FFT of any size over lanes: one transform in each lane, in place, by decimation in frequency.

Point k of the data has its real part in vector 2k and its imaginary part in vector 2k + 1.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.compiling import compiled
from wavefeed.lanes import load, splat, store


def radices(size: int) -> NDArray[np.int64]:
    """The radix of each pass: fours where possible, and primes for the rest."""
    found = []
    for radix in (4, *range(2, size + 1)):
        while size % radix == 0:
            found.append(radix)
            size //= radix
    return np.array(found, np.int64)


def unit_roots(size: int) -> NDArray[np.float32]:
    """exp(-2πik / size) for each k, shaped (size, 2)."""
    angles = -2 * np.pi * np.arange(size) / size
    return np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)


def places(size: int) -> NDArray[np.int64]:
    """The point at which `transform` leaves each frequency."""
    rest, place = np.arange(size), np.zeros(size, np.int64)
    for radix in radices(size):
        size //= radix
        place += rest % radix * size
        rest //= radix
    return place


@compiled
def point(data: NDArray[np.float32], k: int) -> tuple[Any, Any]:
    return load(data, 2 * k), load(data, 2 * k + 1)


@compiled
def _put(data: NDArray[np.float32], k: int, re: Any, im: Any) -> None:
    store(data, 2 * k, re)
    store(data, 2 * k + 1, im)


@compiled
def rotated(re: Any, im: Any, roots: NDArray[np.float32], k: int) -> tuple[Any, Any]:
    cos, sin = splat(roots[np.uintp(k), 0]), splat(roots[np.uintp(k), 1])
    return re * cos - im * sin, re * sin + im * cos


@compiled
def _radix_four(data: NDArray[np.float32], roots: NDArray[np.float32], gap: int, blocks: int) -> None:
    for block in range(blocks):
        for j in range(gap):
            k = 4 * gap * block + j
            (ar, ai), (br, bi) = point(data, k), point(data, k + gap)
            (cr, ci), (dr, di) = point(data, k + 2 * gap), point(data, k + 3 * gap)
            ar, ai, cr, ci = ar + cr, ai + ci, ar - cr, ai - ci
            br, bi, dr, di = br + dr, bi + di, br - dr, bi - di
            _put(data, k, ar + br, ai + bi)
            first, second, third = (cr + di, ci - dr), (ar - br, ai - bi), (cr - di, ci + dr)
            if j:
                first = rotated(*first, roots, j * blocks)
                second = rotated(*second, roots, 2 * j * blocks)
                third = rotated(*third, roots, 3 * j * blocks)
            _put(data, k + gap, *first)
            _put(data, k + 2 * gap, *second)
            _put(data, k + 3 * gap, *third)


@compiled
def _radix_two(data: NDArray[np.float32], roots: NDArray[np.float32], gap: int, blocks: int) -> None:
    for block in range(blocks):
        for j in range(gap):
            k = 2 * gap * block + j
            (ar, ai), (br, bi) = point(data, k), point(data, k + gap)
            _put(data, k, ar + br, ai + bi)
            _put(data, k + gap, *rotated(ar - br, ai - bi, roots, j * blocks))


@compiled
def _any_radix(
    data: NDArray[np.float32], roots: NDArray[np.float32], gap: int, blocks: int, radix: int, spare: NDArray[np.float32]
) -> None:
    for j in range(gap):
        for block in range(blocks):
            k = radix * gap * block + j
            for term in range(radix):
                _put(spare, term, *point(data, k + term * gap))
            for output in range(radix):
                re, im = point(spare, 0)
                turn = 0
                for term in range(1, radix):
                    turn += output - (radix if turn + output >= radix else 0)
                    more_re, more_im = rotated(*point(spare, term), roots, turn * gap * blocks)
                    re, im = re + more_re, im + more_im
                _put(data, k + output * gap, *rotated(re, im, roots, output * j * blocks))


@compiled
def transform(
    data: NDArray[np.float32], passes: NDArray[np.int64], roots: NDArray[np.float32], spare: NDArray[np.float32]
) -> None:
    """Transform `data`. `passes` and `roots` come from `radices` and `unit_roots`; `spare` is as large as `data`."""
    gap, blocks = len(roots), 1
    for radix in passes:
        gap //= radix
        if radix == 4:
            _radix_four(data, roots, gap, blocks)
        elif radix == 2:
            _radix_two(data, roots, gap, blocks)
        else:
            _any_radix(data, roots, gap, blocks, radix, spare)
        blocks *= radix
