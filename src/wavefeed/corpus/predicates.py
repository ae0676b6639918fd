"""Tests on whole columns, a stretch of rows at a time, so that no table is copied."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wavefeed.corpus.durations import Rows
from wavefeed.corpus.row import Row, blame
from wavefeed.corpus.table import Table
from wavefeed.errors import SettingError

_PLACE = "wavefeed:place"


def read_by(expression: pc.Expression, table: Table) -> dict[str, str]:
    """The columns that `expression` may read, with their stored names. Arrow lists them only in its text."""
    text = str(expression)
    return {
        name: stored
        for name, stored in table.stored_names.items()
        if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)
    }


def matching(expression: pc.Expression, table: Table, rows: Rows) -> NDArray[np.bool_]:
    """Whether `expression` is true of each of `rows`. Where it is null, it is not."""
    names = read_by(expression, table)
    kept = np.zeros(len(rows), bool)
    for places in table.stretches(rows):
        own, columns = rows[places], {_PLACE: pa.array(places)}
        for name, stored in names.items():
            columns[name] = column_of(table, stored, own)
        try:
            kept[pa.table(columns).filter(expression)[_PLACE].to_numpy()] = True
        except (pa.ArrowException, TypeError) as error:
            raise SettingError(
                f"{table.name}: the filter {expression} cannot be applied: {str(error).splitlines()[0][:200]}. "
                f"The columns are {', '.join(map(repr, table.columns))}."
            ) from None
    return kept


def text_lengths(table: Table, rows: Rows) -> NDArray[np.int64]:
    """In characters, and 0 for a row without text."""
    lengths = np.zeros(len(rows), np.int64)
    for places in table.stretches(rows):
        texts = column_of(table, "text", rows[places]).cast(pa.string())
        lengths[places] = pc.utf8_length(texts).fill_null(0).to_numpy()
    return lengths


def column_of(table: Table, stored_name: str, rows: Rows) -> pa.Array:
    """The values of `rows`, which are one of the table's stretches."""
    if stored_name == "duration":
        return pa.array(table.durations.known()[rows], from_pandas=True)
    if (plain := table.take(stored_name, rows)) is not None:
        return plain
    values = []
    for number in rows.tolist():
        try:
            values.append(table.cell(number, stored_name))
        except Exception:
            with blame(Row(table, number)):
                raise
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        raise SettingError(
            f"{table.name}: the column {stored_name!r} mixes types. Give it one with with_columns, or filter with a "
            "function of a row."
        ) from None
