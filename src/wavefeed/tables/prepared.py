"""Columns of arrays that `wavefeed.prepare` made, and their metadata."""

from collections.abc import Collection

import numpy as np

from wavefeed.errors import SettingError, log_note
from wavefeed.manifests.roles import role_of
from wavefeed.tables.column import ABSENT, Numbers
from wavefeed.tables.field import Field, PreparedFacts
from wavefeed.tables.table import Table
from wavefeed.tables.view import View

FEATURES = "features"
CODES = "codes"
_DEFAULT_FIX = "Prepare the corpus again, or set that column to None in the same call."


def column_for(name: str) -> str:
    """Return the column for a result of this name. An array called "audio" must not replace the audio."""
    return f"{name}_prepared" if role_of(name) else name


def length_column(column: str) -> str:
    """Return the name of the column that holds the number of frames of each row's array."""
    return f"{column}_length"


def distinct_facts(view: View, column: str) -> list[PreparedFacts]:
    """Return the distinct metadata of a prepared column among the view's rows. Rows without any give {}."""
    distinct: list[PreparedFacts] = []
    for part in view.parts():
        facts = part.table.prepared.get(column, {})
        if len(part.numbers) and facts not in distinct:
            distinct.append(facts)
    return distinct


def lengths(view: View, column: str) -> Numbers:
    """Return the number of frames of each row's array, without reading it. A row without a prepared array gets 0."""

    def lengths_in(table: Table, numbers: Numbers) -> Numbers | int:
        return table.column(length_column(column)).numbers(numbers, np.int64, 0) if column in table.prepared else 0

    return view.gathered(lengths_in, np.int64)


def check_column_not_outdated(view: View, column: str) -> None:
    """Raise an error if the column's arrays were dropped as outdated, so that no task silently reads the audio."""
    if any(column in table.fields and table.fields[column].is_outdated for table in view.tables):
        raise SettingError(
            f"the corpus's {column!r} was prepared from other audio than its rows have now. Prepare it again, or read "
            f"the audio with corpus.with_columns({column}=None)."
        )


def outdated(table: Table, columns: Collection[str], fix: str = _DEFAULT_FIX) -> Table:
    """Return `table` with these prepared columns emptied, because they were not made from its rows' audio."""
    if not columns:
        return table
    log_note(
        f"{table.origin.name}: the rows' audio has changed, so the prepared {', '.join(map(repr, columns))} can no "
        f"longer be used. {fix}"
    )
    emptied = {name: Field(ABSENT) for name in map(length_column, columns) if name in table.fields}
    return table.with_fields(emptied | dict.fromkeys(columns, Field(ABSENT, is_outdated=True)))
