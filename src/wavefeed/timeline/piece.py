"""The result of cutting or joining rows of one table, and how the results of all tables become one view."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from wavefeed.index.values import numbers_in
from wavefeed.tables.column import Numbers
from wavefeed.tables.table import Table, aligned
from wavefeed.tables.view import View
from wavefeed.timeline.causes import DropCounts
from wavefeed.timeline.spans import CutSpans, positions_in_runs


class Piece(NamedTuple):
    """A new table that is made from rows of another table."""

    table: Table
    parents: Callable[[], Numbers]
    """A function that returns the parent of each new row, or -1 for a row that must not be used."""
    dropped: DropCounts
    is_all_used: bool = True

    @classmethod
    def of(cls, table: Table, spans: CutSpans) -> "Piece":
        return cls(table, lambda: numbers_in(spans.columns["parent"].array, np.int64), spans.dropped)

    @classmethod
    def uncut(cls, rows: View) -> "Piece":
        """Return these rows of a table as they are."""

        def parents() -> Numbers:
            numbers = np.full(rows.table.size, -1)
            numbers[rows.numbers()] = rows.numbers()
            return numbers

        return cls(rows.table, parents, DropCounts(), len(rows) == rows.table.size)


def joined(view: View, pieces: Sequence[Sequence[Piece]]) -> View:
    """Return the rows of the pieces of each of the view's tables, in their parents' order. A mixture stays one."""
    indexed = [
        (index, piece) for index, table_pieces in enumerate(pieces) for piece in table_pieces if piece.table.size
    ]
    if not indexed:
        return view.at(np.zeros(0, np.int64))
    tables = aligned([piece.table for _, piece in indexed])
    numbers = view.numbers()
    is_in_order = (numbers[1:] > numbers[:-1]).all() and len(dict(indexed)) == len(indexed)
    is_in_order &= all(piece.is_all_used for _, piece in indexed)

    def result(old_slots: Numbers, new_tables: list[Table], selection: Numbers | None) -> View:
        starts = np.cumsum([0, *(table.size for table in new_tables)])
        new_starts = starts[np.searchsorted(old_slots, np.arange(len(view.slots.starts)))].tolist()
        mixture = view.mixture and view.mixture.renumbered(dict(zip(view.slots.starts, new_starts, strict=True)))
        return View(new_tables, selection, mixture)

    if is_in_order and len(view.tables) == len(view.slots.tables):
        return result(np.array([index for index, _ in indexed]), tables, None)

    # Each new row's parent, by its number in the view. A new slot is one piece's rows in one old slot.
    parts = view.parts()
    found = []
    for piece_index, (index, piece) in enumerate(indexed):
        in_view = np.full(parts[index].table.size + 1, -1)
        in_view[parts[index].numbers] = numbers[parts[index].positions]
        parents = in_view[piece.parents()]
        rows = np.flatnonzero(parents >= 0)
        found.append((parents[rows], rows, view.slots.of(parents[rows]) * len(indexed) + piece_index))
    parents, rows, codes = map(np.concatenate, zip(*found, strict=True))
    codes, slots = np.unique(codes, return_inverse=True)
    new_tables = [tables[index] for index in (codes % len(indexed)).tolist()]
    rows += np.cumsum([0, *(table.size for table in new_tables)])[slots]
    order = np.argsort(slots if is_in_order else parents, kind="stable")
    if not is_in_order:
        firsts = np.searchsorted(parents[order], numbers)
        counts = np.searchsorted(parents[order], numbers, side="right") - firsts
        order = order[np.repeat(firsts, counts) + positions_in_runs(counts)]
    return result(codes // len(indexed), new_tables, rows[order])
