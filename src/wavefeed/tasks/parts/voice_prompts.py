"""Choosing another row of the same speaker as a row's voice prompt.

The budget must allow for whichever prompt is chosen. So each row has a few candidates of similar length, and costs as
much as the longest. The candidates may come from anywhere in the speaker's range of lengths, so that a prompt's length
tells the model nothing about the answer's length.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from wavefeed.columns.split import groups_by
from wavefeed.problems import BadRows
from wavefeed.tables.row import Row
from wavefeed.tables.view import View
from wavefeed.tasks.parts.texts import RowCounts

_CANDIDATES = 8
_GOLDEN_FRACTION = 2_654_435_769  # of 2 ** 32; its multiples spread evenly


class VoicePrompts:
    """The candidate voice prompts of each row.

    The rows are sorted by speaker and length, so a row's candidates are one range of that order.

    Args:
        view: The rows.
        lengths_of: A function that returns each row's tokens when it is a prompt, and when it follows a prompt.
        max_tokens: The maximum number of tokens in a prompt and its row together.
    """

    def __init__(
        self, view: View, lengths_of: Callable[[View], tuple[RowCounts, RowCounts]], max_tokens: int | None
    ) -> None:
        self._rows = view.unselected()
        self._selection = view.selection
        usable, (lengths, row_lengths) = _readable(self._rows.at(np.unique(view.numbers())), lengths_of)
        span = int(lengths.max(initial=0)) + 1
        speakers = _speakers(usable) * span
        order = np.argsort(speakers + lengths, kind="stable")
        keys = (speakers + lengths)[order]
        room = span - 1 if max_tokens is None else np.clip(max_tokens - row_lengths, -1, span - 1)
        first = np.searchsorted(keys, speakers)
        fitting = np.searchsorted(keys, speakers + room, side="right") - first
        spread = np.argsort(order) * _GOLDEN_FRACTION % 2**32
        end = first + np.minimum(np.maximum((spread * fitting >> 32) + 1, _CANDIDATES), fitting)
        start = np.maximum(end - _CANDIDATES, first)

        self._in_order = usable.numbers()[order]
        is_alone = (end - start == 1) & (self._in_order[end - 1] == usable.numbers())
        end[is_alone] = start[is_alone]
        self._numbers = np.append(usable.numbers(), view.table_rows)  # the last entry is for all unusable rows
        self._ranges = np.column_stack([np.append(start, 0), np.append(end, 0)])
        self._longest = np.append(np.where(end > start, lengths[order][end - 1], 0), 0)

    def longest(self, view: View) -> RowCounts:
        """Return the tokens of each row's longest candidate, or 0 for a row without any."""
        return self._longest[self._indexes(view.numbers())]

    def _indexes(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        indexes = np.searchsorted(self._numbers, numbers)
        return np.where(self._numbers[indexes] == numbers, indexes, -1)

    def choose(self, row: Row, rng: np.random.Generator) -> Row | None:
        """Return a random candidate, or None if the speaker has no other row that fits."""
        number = self._selection.number(row.index)
        start, end = self._ranges[self._indexes(np.array([number]))[0]]
        others = [other for other in self._in_order[start:end].tolist() if other != number]
        if not others:
            return None
        other = others[rng.integers(len(others))]
        return self._rows.numbered(other, other)


def _speakers(view: View) -> NDArray[np.int64]:
    """Return a number for each row's speaker. Manifests are kept separate, as two may use one name for two people."""
    names = groups_by(view, "speaker") + view.slots.of(view.numbers()) * len(view)
    return np.asarray(np.unique(names, return_inverse=True)[1], np.int64)


def _readable(
    view: View, lengths_of: Callable[[View], tuple[RowCounts, RowCounts]]
) -> tuple[View, tuple[RowCounts, RowCounts]]:
    """Return the rows whose lengths can be measured, and their lengths.

    The loader reports the other rows when it computes the costs.
    """
    view = view.collecting_problems()
    while True:
        try:
            return view, lengths_of(view)
        except BadRows as bad_rows:
            is_bad = np.isin(view.numbers(), list(bad_rows.by_number))
            if is_bad.all() or not is_bad.any():
                raise
            view = view.where(~is_bad)
