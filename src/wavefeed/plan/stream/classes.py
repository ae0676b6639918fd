"""Classes of cost, by which a stream sorts its rows.

A **grade** is a fixed step in the logarithm of a length, and an octave is a doubling of the length. A row's **class**
combines its grades in seconds and in tokens. So classes depend on no budget and no corpus.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from wavefeed import exact
from wavefeed.plan.budget import Costs, RowCosts

Integers = NDArray[np.int64]

BAD = -1
"""The class of rows whose costs cannot be found."""
_GRADES_WITH_ONE_UNIT = 40  # per octave, which makes each grade 1.7% wide
_GRADES_WITH_TWO_UNITS = {"seconds": 24, "tokens": 12}  # wider, or each class would have few rows
_LOWEST_OCTAVE = -10
_HIGHEST_OCTAVE = 30
_GRADES = 2048  # more than any unit has


def grades_per_octave(unit: str, units: Sequence[str]) -> int:
    return _GRADES_WITH_ONE_UNIT if len(units) == 1 else _GRADES_WITH_TWO_UNITS[unit]


def grades_of(lengths: Costs, per_octave: int) -> Integers:
    """Return the grade of each length: an integer that rises with its logarithm, and is 0 only for a length of 0."""
    fractions, octaves = np.frexp(lengths)
    within = np.searchsorted(_edges(per_octave), fractions, side="right")
    whole = np.clip(octaves, _LOWEST_OCTAVE, _HIGHEST_OCTAVE).astype(np.int64) - _LOWEST_OCTAVE
    return np.where(lengths > 0, whole * per_octave + within, 0)


def classes_of(costs: RowCosts, units: Sequence[str], rows: int) -> Integers:
    """Return each row's class: one integer for its grades in these units. Classes sort by the last unit first."""
    classes = np.zeros(rows, np.int64)
    for unit in reversed(units):
        classes *= _GRADES
        if (lengths := getattr(costs, unit)) is not None:
            classes += grades_of(lengths, grades_per_octave(unit, units))
    return classes


@cache
def _edges(per_octave: int) -> Costs:
    """Return where each grade begins, from 0.5 on. NumPy's logarithms would differ between processors."""
    return np.array([exact.power(2, grade / per_octave - 1) for grade in range(per_octave)])
