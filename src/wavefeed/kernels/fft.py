"""A complex FFT of any size over lanes: one transform in each lane, in place, by decimation in frequency.

Point k of the data has its real part in vector 2k and its imaginary part in vector 2k + 1.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.kernels.compiling import compiled, inlined
from wavefeed.kernels.lanes import load, splat, store


@inlined
def point(data: NDArray[np.float32], k: int) -> tuple[Any, Any]:
    return load(data, 2 * k), load(data, 2 * k + 1)


@inlined
def _put(data: NDArray[np.float32], k: int, re: Any, im: Any) -> None:
    store(data, 2 * k, re)
    store(data, 2 * k + 1, im)


@inlined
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
def _radix_five(data: NDArray[np.float32], roots: NDArray[np.float32], gap: int, blocks: int) -> None:
    fifth = gap * blocks
    cos1, sin1, cos2, sin2 = (
        splat(roots[fifth, 0]),
        splat(roots[fifth, 1]),
        splat(roots[2 * fifth, 0]),
        splat(roots[2 * fifth, 1]),
    )
    for block in range(blocks):
        for j in range(gap):
            k = 5 * gap * block + j
            (ar, ai), (br, bi), (cr, ci) = point(data, k), point(data, k + gap), point(data, k + 2 * gap)
            (dr, di), (er, ei) = point(data, k + 3 * gap), point(data, k + 4 * gap)
            br, bi, er, ei = br + er, bi + ei, br - er, bi - ei
            cr, ci, dr, di = cr + dr, ci + di, cr - dr, ci - di
            _put(data, k, ar + br + cr, ai + bi + ci)
            re, im = ar + cos1 * br + cos2 * cr, ai + cos1 * bi + cos2 * ci
            odd_re, odd_im = sin1 * er + sin2 * dr, sin1 * ei + sin2 * di
            _put(data, k + gap, *rotated(re - odd_im, im + odd_re, roots, j * blocks))
            _put(data, k + 4 * gap, *rotated(re + odd_im, im - odd_re, roots, 4 * j * blocks))
            re, im = ar + cos2 * br + cos1 * cr, ai + cos2 * bi + cos1 * ci
            odd_re, odd_im = sin2 * er - sin1 * dr, sin2 * ei - sin1 * di
            _put(data, k + 2 * gap, *rotated(re - odd_im, im + odd_re, roots, 2 * j * blocks))
            _put(data, k + 3 * gap, *rotated(re + odd_im, im - odd_re, roots, 3 * j * blocks))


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
    """Transform `data` in place. `passes` has the radices, `roots` has exp(-2πik / size), and `spare` is scratch.

    `spare` must be as large as `data`.
    """
    gap, blocks = len(roots), 1
    for radix in passes:
        gap //= radix
        if radix == 4:
            _radix_four(data, roots, gap, blocks)
        elif radix == 5:
            _radix_five(data, roots, gap, blocks)
        elif radix == 2:
            _radix_two(data, roots, gap, blocks)
        else:
            _any_radix(data, roots, gap, blocks, radix, spare)
        blocks *= radix


@compiled
def _radix_three(data: NDArray[np.float32], roots: NDArray[np.float32], gap: int, blocks: int) -> None:
    cos = splat(roots[gap * blocks, 0])
    sin = splat(roots[gap * blocks, 1])
    for block in range(blocks):
        for j in range(gap):
            k = 3 * gap * block + j
            (ar, ai), (br, bi), (cr, ci) = point(data, k), point(data, k + gap), point(data, k + 2 * gap)
            br, bi, cr, ci = br + cr, bi + ci, br - cr, bi - ci
            _put(data, k, ar + br, ai + bi)
            re, im = ar + cos * br, ai + cos * bi
            odd_re, odd_im = sin * cr, sin * ci
            _put(data, k + gap, *rotated(re - odd_im, im + odd_re, roots, j * blocks))
            _put(data, k + 2 * gap, *rotated(re + odd_im, im - odd_re, roots, 2 * j * blocks))


@compiled
def _radix_seven(data: NDArray[np.float32], roots: NDArray[np.float32], gap: int, blocks: int) -> None:
    seventh = gap * blocks
    for block in range(blocks):
        for j in range(gap):
            k = 7 * gap * block + j
            (ar, ai), (br, bi), (cr, ci) = point(data, k), point(data, k + gap), point(data, k + 2 * gap)
            (dr, di), (er, ei) = point(data, k + 3 * gap), point(data, k + 4 * gap)
            (fr, fi), (gr, gi) = point(data, k + 5 * gap), point(data, k + 6 * gap)
            br, bi, gr, gi = br + gr, bi + gi, br - gr, bi - gi
            cr, ci, fr, fi = cr + fr, ci + fi, cr - fr, ci - fi
            dr, di, er, ei = dr + er, di + ei, dr - er, di - ei
            _put(data, k, ar + br + cr + dr, ai + bi + ci + di)
            for output in range(1, 4):  # and its mirror image, 7 - output
                one, two, three = output * seventh, 2 * output * seventh, 3 * output % 7 * seventh
                re = ar + _weighted(br, cr, dr, roots, one, two, three, 0)
                im = ai + _weighted(bi, ci, di, roots, one, two, three, 0)
                odd_re = _weighted(gr, fr, er, roots, one, two, three, 1)
                odd_im = _weighted(gi, fi, ei, roots, one, two, three, 1)
                _put(data, k + output * gap, *rotated(re - odd_im, im + odd_re, roots, output * j * blocks))
                _put(data, k + (7 - output) * gap, *rotated(re + odd_im, im - odd_re, roots, (7 - output) * j * blocks))


@inlined
def _weighted(a: Any, b: Any, c: Any, roots: NDArray[np.float32], one: int, two: int, three: int, part: int) -> Any:
    """Return the sum of three vectors, each times the cosine (part 0) or the sine (part 1) of a root."""
    total = a * splat(roots[np.uintp(one), part])
    total = total + b * splat(roots[np.uintp(two), part])
    return total + c * splat(roots[np.uintp(three), part])


@compiled
def smooth_transform(data: NDArray[np.float32], passes: NDArray[np.int64], roots: NDArray[np.float32]) -> None:
    """Do a faster `transform` for a size with no prime factor above 7. It takes longer to compile."""
    gap = len(roots)
    blocks = 1
    for radix in passes:
        gap //= radix
        if radix == 4:
            _radix_four(data, roots, gap, blocks)
        elif radix == 2:
            _radix_two(data, roots, gap, blocks)
        elif radix == 3:
            _radix_three(data, roots, gap, blocks)
        elif radix == 5:
            _radix_five(data, roots, gap, blocks)
        else:
            _radix_seven(data, roots, gap, blocks)
        blocks *= radix
