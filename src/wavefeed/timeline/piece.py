"""What comes of some rows of one table, and how the pieces of all tables make a view."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from wavefeed.index.values import numbers_in
from wavefeed.tables.column import Numbers
from wavefeed.tables.table import Table, aligned
from wavefeed.tables.view import View
from wavefeed.timeline.causes import Counts
from wavefeed.timeline.spans import Spans, positions_in_runs


class Piece(NamedTuple):
    """A table that is made of rows of another."""

    table: Table
    parents: Callable[[], Numbers]
    """Gives the row that each of its rows comes from, or -1 for one that is not to be used."""
    dropped: Counts
    is_all_used: bool = True

    @classmethod
    def of(cls, table: Table, spans: Spans) -> "Piece":
        return cls(table, lambda: numbers_in(spans.columns["parent"].array, np.int64), spans.dropped)

    @classmethod
    def uncut(cls, rows: View) -> "Piece":
        """Return these rows of a table as they are."""

        def parents() -> Numbers:
            numbers = np.full(rows.table.size, -1)
            numbers[rows.numbers()] = rows.numbers()
            return numbers

        return cls(rows.table, parents, Counts(), len(rows) == rows.table.size)


def joined(view: View, pieces: Sequence[Sequence[Piece]]) -> View:
    """Return the rows of the pieces of each of the view's tables, in their parents' order. A mixture stays one."""
    each = [(index, piece) for index, of_table in enumerate(pieces) for piece in of_table if piece.table.size]
    if not each:
        return view.at(np.zeros(0, np.int64))
    tables = aligned([piece.table for _, piece in each])
    numbers = view.numbers()
    is_in_order = (numbers[1:] > numbers[:-1]).all() and len(dict(each)) == len(each)
    is_in_order &= all(piece.is_all_used for _, piece in each)

    def result(old_slots: Numbers, new_tables: list[Table], selection: Numbers | None) -> View:
        starts = np.cumsum([0, *(table.size for table in new_tables)])
        new_starts = starts[np.searchsorted(old_slots, np.arange(len(view.slots.starts)))].tolist()
        mixture = view.mixture and view.mixture.renumbered(dict(zip(view.slots.starts, new_starts, strict=True)))
        return View(new_tables, selection, mixture)

    if is_in_order and len(view.tables) == len(view.slots.tables):
        return result(np.array([index for index, _ in each]), tables, None)

    # Each new row's parent, by its number in the view. A new slot is one piece's rows in one old slot.
    parts = view.parts()
    found = []
    for piece_index, (index, piece) in enumerate(each):
        in_view = np.full(parts[index].table.size + 1, -1)
        in_view[parts[index].numbers] = numbers[parts[index].positions]
        parents = in_view[piece.parents()]
        rows = np.flatnonzero(parents >= 0)
        found.append((parents[rows], rows, view.slots.of(parents[rows]) * len(each) + piece_index))
    parents, rows, codes = map(np.concatenate, zip(*found, strict=True))
    codes, slots = np.unique(codes, return_inverse=True)
    new_tables = [tables[index] for index in (codes % len(each)).tolist()]
    rows += np.cumsum([0, *(table.size for table in new_tables)])[slots]
    order = np.argsort(slots if is_in_order else parents, kind="stable")
    if not is_in_order:
        firsts = np.searchsorted(parents[order], numbers)
        counts = np.searchsorted(parents[order], numbers, side="right") - firsts
        order = order[np.repeat(firsts, counts) + positions_in_runs(counts)]
    return result(codes // len(each), new_tables, rows[order])
