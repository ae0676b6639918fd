"""What comes of some rows of one table, and how the pieces of all tables make a view."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from wavefeed.corpus.columns import Numbers
from wavefeed.corpus.labels import aligned
from wavefeed.corpus.table import Table
from wavefeed.corpus.timeline.cached import Notes
from wavefeed.corpus.timeline.stretches import Stretches, places_in_runs
from wavefeed.corpus.view import View
from wavefeed.index.values import numbers_in


class Piece(NamedTuple):
    """A table that is made of rows of another."""

    table: Table
    parents: Callable[[], Numbers]
    """Gives the row that each of its own comes from, or -1 for one that is not to be used."""
    left_out: Notes
    is_all_used: bool = True

    @classmethod
    def of(cls, table: Table, stretches: Stretches) -> "Piece":
        return cls(table, lambda: numbers_in(stretches.columns["parent"].array, np.int64), stretches.left_out)

    @classmethod
    def uncut(cls, table: Table, numbers: Numbers) -> "Piece":
        """These rows of a table, as they are."""

        def parents() -> Numbers:
            own = np.full(table.size, -1)
            own[numbers] = numbers
            return own

        return cls(table, parents, Notes(), len(numbers) == table.size)


def joined(view: View, pieces: Sequence[Sequence[Piece]]) -> View:
    """The rows of the pieces of each of the view's tables, in the order of their parents. A mixture stays one."""
    pieces = [[piece for piece in own if piece.table.size] for own in pieces]
    tables = [piece.table for own in pieces for piece in own]
    if not tables:
        return view.at(np.zeros(0, np.int64))
    old_starts = list(accumulate((table.size for table in view.tables), initial=0))
    new_starts = accumulate((sum(piece.table.size for piece in own) for own in pieces), initial=0)
    mixture = view.mixture and view.mixture.renumbered(dict(zip(old_starts, new_starts, strict=True)))

    numbers = view.numbers()
    is_plain = all(len(own) <= 1 and all(piece.is_all_used for piece in own) for own in pieces)
    if is_plain and (np.diff(numbers) > 0).all():
        return View(aligned(tables), None, mixture)
    parents = np.concatenate(
        [
            np.where((own_parents := piece.parents()) < 0, -1, own_parents + start)
            for own, start in zip(pieces, old_starts, strict=False)
            for piece in own
        ]
    )
    order = np.argsort(parents, kind="stable")
    firsts = np.searchsorted(parents[order], numbers)
    counts = np.searchsorted(parents[order], numbers, side="right") - firsts
    return View(aligned(tables), order[np.repeat(firsts, counts) + places_in_runs(counts)], mixture)
