"""Tests on whole columns, a stretch of rows at a time, so that no table is copied."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wavefeed.corpus.columns import Column, Constant, Numbers, SegmentLists, Stored
from wavefeed.corpus.mapper import Mapper
from wavefeed.corpus.row import stated
from wavefeed.corpus.table import Table
from wavefeed.corpus.view import View
from wavefeed.errors import SettingError
from wavefeed.index.values import flags_in, numbers_in

_PLACE = "wavefeed:place"


def read_by(expression: pc.Expression, table: Table) -> dict[str, str]:
    """The names that `expression` may read, with the columns that they stand for. Arrow lists them only in its text."""
    text = str(expression)
    return {name: column for name, column in table.names.items() if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)}


def matching(expression: pc.Expression, table: Table, numbers: Numbers) -> NDArray[np.bool_]:
    """Whether `expression` is true of each of these rows. Where it is null, it is not."""
    names = read_by(expression, table)
    kept = np.zeros(len(numbers), bool)
    for places in table.stretches(numbers):
        columns = {name: column_of(table, column, numbers[places]) for name, column in names.items()}
        columns[_PLACE] = pa.array(places)
        try:
            kept[pa.table(columns).filter(expression)[_PLACE].to_numpy()] = True
        except (pa.ArrowException, TypeError) as error:
            raise SettingError(
                f"{table.name}: the filter {expression} cannot be applied: {str(error).splitlines()[0][:200]}. "
                f"The columns are {', '.join(map(repr, table.listed))}."
            ) from None
    return kept


def text_lengths(table: Table, numbers: Numbers) -> NDArray[np.int64]:
    """The characters of each of these rows' text, and 0 for a row without one."""
    lengths = np.zeros(len(numbers), np.int64)
    for places in table.stretches(numbers):
        texts = column_of(table, "text", numbers[places]).cast(pa.string())
        lengths[places] = pc.utf8_length(texts).fill_null(0).to_numpy()
    return lengths


def has_values(table: Table, column: str, numbers: Numbers) -> NDArray[np.bool_]:
    """Whether each of these rows has a value in a column."""
    values = table.values[column]
    values = values.lists if isinstance(values, SegmentLists) else values
    if isinstance(values, Stored):
        return flags_in(values.array.is_valid())[numbers]
    if isinstance(values, Constant):
        return np.full(len(numbers), values.value is not None)
    present = np.zeros(len(numbers), bool)
    for places in table.stretches(numbers):
        taken = values.take(numbers[places])
        if taken is None:
            present[places] = list(View([table], numbers[places]).each(lambda row: stated(row, column) is not None))
        else:
            present[places] = flags_in(pa.chunked_array([taken.is_valid()]))
    return present


def floats_of(table: Table, column: str, numbers: Numbers) -> NDArray[np.float64]:
    """The numbers in a column, with NaN where a row has none."""
    floats = np.empty(len(numbers))
    for places in table.stretches(numbers):
        values = column_of(table, column, numbers[places]).cast(pa.float64())
        floats[places] = numbers_in(pa.chunked_array([values]), np.float64, np.nan)
    return floats


def codes_of(table: Table, column: Column, numbers: Numbers) -> Numbers:
    """A number for each of these rows, which is the same for equal values. They count from 0, in the order seen."""
    seen: dict[str | None, int] = {}
    codes = np.empty(len(numbers), np.int64)
    for places in table.stretches(numbers):
        values = column.take(numbers[places])
        if values is None or pa.types.is_nested(values.type):
            values = pa.array([None if own is None else str(own) for own in map(column.at, numbers[places].tolist())])
        coded = values.cast(pa.string()).dictionary_encode(null_encoding="encode")
        known = np.array([seen.setdefault(value, len(seen)) for value in coded.dictionary.to_pylist()])
        codes[places] = known[numbers_in(pa.chunked_array([coded.indices]), np.int32)]
    return codes


def column_of(table: Table, column: str, numbers: Numbers, *, as_text: bool = False) -> pa.Array:
    """The values of rows that are one of the table's stretches. With `as_text`, any value is made into text."""
    if column == "duration":
        return pa.array(table.durations.at(numbers), from_pandas=True)
    stored = table.values[column].take(numbers)
    if stored is not None:
        return stored.cast(pa.string()) if as_text else stored
    values = list(Mapper(lambda row: stated(row, column), View([table]).numbered).here(numbers))
    if as_text:
        return pa.array([None if value is None else str(value) for value in values], pa.string())
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        raise SettingError(
            f"{table.name}: the column {column!r} mixes types. Give it one with with_columns, or filter with a "
            "function of a row."
        ) from None
