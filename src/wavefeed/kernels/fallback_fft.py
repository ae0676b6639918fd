"""The NumPy fallback for `smooth_transform` in `fft.py`.

Each value goes through the same float32 operations in the same order, so the results are bit-identical. The last axis
of every array is the frames, which correspond to the kernel's lanes.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


class ComplexArray(NamedTuple):
    """Complex numbers as two real arrays. NumPy's complex type fuses its products on some processors."""

    re: Floats
    im: Floats

    def plus(self, other: "ComplexArray") -> "ComplexArray":
        return ComplexArray(self.re + other.re, self.im + other.im)

    def minus(self, other: "ComplexArray") -> "ComplexArray":
        return ComplexArray(self.re - other.re, self.im - other.im)

    def plus_i_times(self, other: "ComplexArray") -> "ComplexArray":
        return ComplexArray(self.re - other.im, self.im + other.re)

    def minus_i_times(self, other: "ComplexArray") -> "ComplexArray":
        return ComplexArray(self.re + other.im, self.im - other.re)

    def scaled(self, factor: np.float32) -> "ComplexArray":
        return ComplexArray(factor * self.re, factor * self.im)

    def rotated(self, roots: Floats) -> "ComplexArray":
        """Multiply each point by its root. `roots` is shaped (points, 2), and the points are on axis -2."""
        cos = roots[:, :1]
        sin = roots[:, 1:]
        return ComplexArray(self.re * cos - self.im * sin, self.re * sin + self.im * cos)


def _two(terms: list[ComplexArray], roots: Floats) -> list[ComplexArray]:
    a, b = terms
    return [a.plus(b), a.minus(b)]


def _three(terms: list[ComplexArray], roots: Floats) -> list[ComplexArray]:
    a, b, c = terms
    cos, sin = roots[len(roots) // 3]
    total = b.plus(c)
    even = a.plus(total.scaled(cos))
    odd = b.minus(c).scaled(sin)
    return [a.plus(total), even.plus_i_times(odd), even.minus_i_times(odd)]


def _four(terms: list[ComplexArray], roots: Floats) -> list[ComplexArray]:
    a, b, c, d = terms
    even_sum = a.plus(c)
    even_difference = a.minus(c)
    odd_sum = b.plus(d)
    odd_difference = b.minus(d)
    return [
        even_sum.plus(odd_sum),
        even_difference.minus_i_times(odd_difference),
        even_sum.minus(odd_sum),
        even_difference.plus_i_times(odd_difference),
    ]


def _five(terms: list[ComplexArray], roots: Floats) -> list[ComplexArray]:
    a, b, c, d, e = terms
    cos1, sin1 = roots[len(roots) // 5]
    cos2, sin2 = roots[2 * len(roots) // 5]
    outer_sum = b.plus(e)
    outer_difference = b.minus(e)
    inner_sum = c.plus(d)
    inner_difference = c.minus(d)
    even1 = a.plus(outer_sum.scaled(cos1)).plus(inner_sum.scaled(cos2))
    odd1 = outer_difference.scaled(sin1).plus(inner_difference.scaled(sin2))
    even2 = a.plus(outer_sum.scaled(cos2)).plus(inner_sum.scaled(cos1))
    odd2 = outer_difference.scaled(sin2).minus(inner_difference.scaled(sin1))
    return [
        a.plus(outer_sum).plus(inner_sum),
        even1.plus_i_times(odd1),
        even2.plus_i_times(odd2),
        even2.minus_i_times(odd2),
        even1.minus_i_times(odd1),
    ]


def _seven(terms: list[ComplexArray], roots: Floats) -> list[ComplexArray]:
    sums = [terms[n].plus(terms[-n]) for n in (1, 2, 3)]
    differences = [terms[n].minus(terms[-n]) for n in (1, 2, 3)]
    outputs = [reduce(ComplexArray.plus, sums, terms[0])] * 7
    for output in (1, 2, 3):
        cosines, sines = roots[[n * output % 7 * (len(roots) // 7) for n in (1, 2, 3)]].T
        even = terms[0].plus(reduce(ComplexArray.plus, map(ComplexArray.scaled, sums, cosines)))
        odd = reduce(ComplexArray.plus, map(ComplexArray.scaled, differences, sines))
        outputs[output] = even.plus_i_times(odd)
        outputs[-output] = even.minus_i_times(odd)
    return outputs


_Butterfly = Callable[[list[ComplexArray], Floats], list[ComplexArray]]
_BUTTERFLIES: dict[int, _Butterfly] = {2: _two, 3: _three, 4: _four, 5: _five, 7: _seven}
"""For each radix, the discrete Fourier transform of that many terms."""


def transform(data: ComplexArray, passes: NDArray[np.int64], roots: Floats) -> ComplexArray:
    """Return the FFT of `data`, shaped (points, frames), with its frequencies in the kernel's order."""
    size, frames = data.re.shape
    blocks = 1
    for radix in passes.tolist():
        gap = size // (blocks * radix)
        re = data.re.reshape(blocks, radix, gap, frames)
        im = data.im.reshape(blocks, radix, gap, frames)
        terms = [ComplexArray(re[:, term], im[:, term]) for term in range(radix)]
        outputs = _BUTTERFLIES[radix](terms, roots)
        if gap > 1:  # otherwise every root is 1
            for output in range(1, radix):
                outputs[output] = outputs[output].rotated(roots[output * blocks * np.arange(gap)])
        data = ComplexArray(
            np.stack([output.re for output in outputs], axis=1).reshape(size, frames),
            np.stack([output.im for output in outputs], axis=1).reshape(size, frames),
        )
        blocks *= radix
    return data
