"""Deterministic arithmetic: the same results on every processor, and with every version of Python and NumPy.

Code that decides the order of rows must use these functions. Adding, multiplying and dividing two floats is safe,
because IEEE 754 fixes the result. Three things are not safe: BLAS, which sums in an order that depends on the
processor; NumPy's powers, which use a different kernel with AVX-512; and the built-in `sum` of floats, which changed in
Python 3.12.
"""

import decimal
from collections.abc import Iterable
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

_DIGITS = 60


def microseconds(seconds: NDArray[np.float64]) -> NDArray[np.int64]:
    """Convert seconds to whole microseconds, whose sum does not depend on the order of addition."""
    return np.rint(seconds * 1e6).astype(np.int64)


def ordered_sum(values: Iterable[float]) -> float:
    """Add the values from left to right."""
    total = 0.0
    for value in values:
        total += value
    return total


def dot(left: Iterable[float], right: Iterable[float]) -> float:
    """Return the exact sum of the products, rounded once."""
    return float(sum(Fraction(one) * Fraction(other) for one, other in zip(left, right, strict=True)))


def power(base: float, exponent: float) -> float:
    """Return a positive `base` to the power of `exponent`, rounded once."""
    return float(decimal.Context(prec=_DIGITS).power(decimal.Decimal(base), decimal.Decimal(exponent)))
