"""Classes of cost. They are fixed steps in the logarithm of a length, so they depend on no budget and no corpus."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from wavefeed import exact
from wavefeed.plan.budget import Costs, RowCosts

Integers = NDArray[np.int64]

BAD = -1
"""The class of rows whose costs cannot be found."""
_ALONE = 40  # grades to an octave, which makes each 1.7% wide
_TOGETHER = {"seconds": 24, "tokens": 12}  # wider, or each class would have few rows
_LOWEST_OCTAVE = -10
_HIGHEST_OCTAVE = 30
_GRADES = 2048  # more than any unit has


def grades_an_octave(unit: str, units: Sequence[str]) -> int:
    return _ALONE if len(units) == 1 else _TOGETHER[unit]


def grades_of(lengths: Costs, an_octave: int) -> Integers:
    """A whole number that rises with the logarithm of each length. It is 0 only for a length of 0."""
    fractions, octaves = np.frexp(lengths)
    within = np.searchsorted(_edges(an_octave), fractions, side="right")
    whole = np.clip(octaves, _LOWEST_OCTAVE, _HIGHEST_OCTAVE).astype(np.int64) - _LOWEST_OCTAVE
    return np.where(lengths > 0, whole * an_octave + within, 0)


def classes_of(costs: RowCosts, units: Sequence[str], rows: int) -> Integers:
    """One number for each row's grades in these units. Rows are ordered by the last unit first."""
    classes = np.zeros(rows, np.int64)
    for unit in reversed(units):
        classes *= _GRADES
        if (lengths := getattr(costs, unit)) is not None:
            classes += grades_of(lengths, grades_an_octave(unit, units))
    return classes


@cache
def _edges(an_octave: int) -> Costs:
    """Where each grade begins, from 0.5 on. NumPy's logarithms would differ between processors."""
    return np.array([exact.power(2, grade / an_octave - 1) for grade in range(an_octave)])
