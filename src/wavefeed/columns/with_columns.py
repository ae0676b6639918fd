"""`Corpus.with_columns`. A function is called at once only for the columns that identify a row or its audio."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import pyarrow.compute as pc

from wavefeed.columns.expressions import Evaluated, read_by
from wavefeed.columns.updating import Update, stored_columns
from wavefeed.errors import SettingError
from wavefeed.tables.column import Column, Constant
from wavefeed.tables.computed import Computed, Positions
from wavefeed.tables.field import ROOT, Visibility
from wavefeed.tables.observed_row import ObservedRow
from wavefeed.tables.roots import Root
from wavefeed.tables.row import Row
from wavefeed.tables.table import Table
from wavefeed.tables.view import View


def with_columns(view: View, given: Mapping[str, Any]) -> View:
    for value in given.values():
        if isinstance(value, pc.Expression):
            if any("duration" in read_by(value, table).values() for table in view.tables):
                view.durations()
        elif hasattr(value, "__len__") and not (isinstance(value, str) or callable(value)):
            raise SettingError(
                "with_columns takes constants, Arrow expressions and functions of a row. "
                "For a value for each row, use join."
            )
    parts = cache(view.parts)  # both are lazy, because they are as long as the corpus and not always needed
    positions = cache(lambda: Positions.of(view))

    def updated(index: int, table: Table) -> Table:
        rows = cache(lambda: parts()[index].rows())
        update = Update(table, rows)
        for name, value in ((table.names.get(name, name), value) for name, value in given.items()):
            is_stored = name in stored_columns(table)
            column: Column = Constant(value)
            roots: Column | None = None
            if isinstance(value, pc.Expression):
                evaluated = Evaluated(value, table, name)
                column = evaluated if is_stored else evaluated.cached(rows())
                roots = _roots_read(list(read_by(value, table).values()), table)
            elif callable(value):
                column = Computed(table, value, partial(positions().find, index))
                if any(field.roots for field in table.fields.values()):
                    roots = Computed(table, partial(_inherited_root, value), column.position_of)
            if is_stored:
                update.store(name, rows().values(column), roots.each(rows().numbers()) if roots else None)
            else:
                visibility = Visibility.CLEARED if name == "text" and value is None else Visibility.LISTED
                update.fields[name] = table.new_field(name, column, roots=roots, visibility=visibility)
        return update.table()

    return view.over(updated(index, table) for index, table in enumerate(view.tables))


def _roots_read(read: list[str], table: Table) -> Column | None:
    """Return the roots for paths made from these columns: the audio's, or else the first column's with custom roots."""
    rooted = [name for name in read if table.fields[name].roots]
    return table.fields["audio" if "audio" in read else rooted[0]].roots if rooted else None


def _inherited_root(function: Callable[[Row], Any], row: Row) -> Root:
    """Return the root of the column that `function` makes its value from, as `lambda row: row["clean"]` does."""
    table = row.table
    observed = ObservedRow(row)
    value = function(observed)
    read = [column for column in table.columns if column in observed.read]
    origins = [column for column in read if isinstance(value, str | list) and row.stated(column) == value]
    if not origins and "audio" not in read:
        origins = [column for column in read if table.fields[column].roots]
    root: Root = table.roots(origins[0] if origins else ROOT).at(row.number)
    return root
