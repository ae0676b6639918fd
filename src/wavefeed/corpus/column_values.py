"""A column's values for many rows at once, as Arrow stores them. Nested and mixed ones are JSON text."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from wavefeed.corpus.columns import Numbers, Stored
from wavefeed.corpus.mapper import Mapper
from wavefeed.corpus.row import stated
from wavefeed.corpus.table import Table
from wavefeed.corpus.view import View
from wavefeed.errors import SettingError
from wavefeed.index.values import JSON, in_places, of_one_type, taken, to_array

ROWS_AT_ONCE = 1 << 18
ValuesOf = Callable[[Table, Numbers], pa.Array]


def stored_values(column: str, table: Table, numbers: Numbers) -> pa.Array:
    """Those of a table's rows, in any order. A duration that has not been probed is null."""
    values = table.values[column]
    if column == "duration":
        return pa.array(table.durations.at(numbers), from_pandas=True)
    if isinstance(values, Stored):
        return taken(values.array, numbers)
    groups = list(table.stretches(numbers))
    pieces = [pa.nulls(0)]
    for places in groups:
        piece = values.take(numbers[places])
        if piece is None:
            each = Mapper(lambda row: stated(row, column), View([table]).numbered).here(numbers[places])
            piece = to_array([own.item() if isinstance(own, np.generic) else own for own in each])
        pieces.append(piece)
    return in_places(pieces, np.concatenate([np.empty(0, np.int64), *groups]))


def gathered_values(view: View, values_of: ValuesOf) -> pa.Array:
    """The values of all a view's rows, of which there should be at most `ROWS_AT_ONCE`."""
    parts = [part for part in view.parts() if len(part.numbers)]
    places = [np.arange(len(view))[part.places] for part in parts]
    pieces = [pa.nulls(0), *(values_of(part.table, part.numbers) for part in parts)]
    return in_places(pieces, np.concatenate([np.empty(0, np.int64), *places]))


def whole_column(view: View, column: str) -> pa.ChunkedArray:
    """Where the view has all rows of a table in turn, their values are mapped and not copied."""
    pieces = []
    for run in view.selection.runs if len(view) else ():
        rows = view.of_runs([run])
        columns = [table.values[column] for table in rows.own_tables().tables]
        stored = [own.array for own in columns if isinstance(own, Stored)]
        if run.chosen is None and len(stored) == len(columns) and column != "duration":
            pieces += [chunk for array in stored for chunk in array.chunks]
        else:
            pieces += [gathered_values(own, partial(stored_values, column)) for own in rows.stretches(ROWS_AT_ONCE)]
    return pa.chunked_array(of_one_type(pieces or [pa.nulls(0)]))


def as_python(values: pa.Array | pa.ChunkedArray) -> list[Any]:
    listed: list[Any] = values.to_pylist()
    return [own and json.loads(own) for own in listed] if values.type == JSON else listed


def as_arrow(values: pa.ChunkedArray, column: str) -> pa.ChunkedArray:
    """The same with Arrow's own nested types in place of JSON text."""
    if values.type != JSON:
        return values
    try:
        return pa.chunked_array([pa.array(as_python(values))])
    except (pa.ArrowException, OverflowError):
        raise SettingError(
            f"the column {column!r} mixes types. Give it one with with_columns, or use corpus.to_pandas()."
        ) from None
