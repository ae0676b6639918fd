"""For each row, the other rows of its speaker that may come before it as a voice prompt.

A budget must hold whichever is drawn. So each row has a few candidates of like length, and costs the longest. Those are
from anywhere among the speaker's lengths, so that a prompt's length tells a model nothing of the answer's.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from wavefeed.columns.split import groups_by
from wavefeed.faults import Faults
from wavefeed.tables.row import Row
from wavefeed.tables.view import View
from wavefeed.tasks.parts.texts import Counts

_CANDIDATES = 8
_GOLDEN_FRACTION = 2_654_435_769  # of 2 ** 32; its multiples spread evenly


class VoicePrompts:
    """The rows are kept in the order of speaker and length, so that a row's candidates are a range of that order.

    Args:
        lengths_of: Gives each row's tokens as a prompt, and its tokens as the row that is prompted.
        most: The tokens that the two may have together.
    """

    def __init__(self, view: View, lengths_of: Callable[[View], tuple[Counts, Counts]], most: int | None) -> None:
        self._rows = view.unselected()
        self._selection = view.selection
        usable, (lengths, own_lengths) = _readable(self._rows.at(np.unique(view.numbers())), lengths_of)
        span = int(lengths.max(initial=0)) + 1
        speakers = _speakers(usable) * span
        order = np.argsort(speakers + lengths, kind="stable")
        keys = (speakers + lengths)[order]
        room = span - 1 if most is None else np.clip(most - own_lengths, -1, span - 1)
        first = np.searchsorted(keys, speakers)
        fitting = np.searchsorted(keys, speakers + room, side="right") - first
        spread = np.argsort(order) * _GOLDEN_FRACTION % 2**32
        end = first + np.minimum(np.maximum((spread * fitting >> 32) + 1, _CANDIDATES), fitting)
        start = np.maximum(end - _CANDIDATES, first)

        self._in_order = usable.numbers()[order]
        is_alone = (end - start == 1) & (self._in_order[end - 1] == usable.numbers())
        end[is_alone] = start[is_alone]
        self._numbers = np.append(usable.numbers(), view.table_rows)  # the last stands for all rows that are not usable
        self._ranges = np.column_stack([np.append(start, 0), np.append(end, 0)])
        self._longest = np.append(np.where(end > start, lengths[order][end - 1], 0), 0)

    def longest(self, view: View) -> Counts:
        """The most tokens that each row's prompt can have. 0 for a row that gets none."""
        return self._longest[self._indexes(view.numbers())]

    def _indexes(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        indexes = np.searchsorted(self._numbers, numbers)
        return np.where(self._numbers[indexes] == numbers, indexes, -1)

    def drawn(self, row: Row, rng: np.random.Generator) -> Row | None:
        """None if the speaker has no other row that fits."""
        number = self._selection.number(row.index)
        start, end = self._ranges[self._indexes(np.array([number]))[0]]
        others = [other for other in self._in_order[start:end].tolist() if other != number]
        if not others:
            return None
        other = others[rng.integers(len(others))]
        return self._rows.numbered(other, other)


def _speakers(view: View) -> NDArray[np.int64]:
    """A number for each row's speaker. Two manifests may well use one name for two people, so each has its own."""
    names = groups_by(view, "speaker") + view.slots.of(view.numbers()) * len(view)
    return np.asarray(np.unique(names, return_inverse=True)[1], np.int64)


def _readable(view: View, lengths_of: Callable[[View], tuple[Counts, Counts]]) -> tuple[View, tuple[Counts, Counts]]:
    """The rows whose lengths can be found, and those. The loader meets the others' faults when it finds the costs."""
    view = view.thoroughly()
    while True:
        try:
            return view, lengths_of(view)
        except Faults as faults:
            is_bad = np.isin(view.numbers(), list(faults.by_number))
            if is_bad.all() or not is_bad.any():
                raise
            view = view.where(~is_bad)
