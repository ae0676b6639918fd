"""Reading whole columns for users: as Arrow arrays, as stacked NumPy arrays, and as counts."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wavefeed.columns.label_lists import LabelLists
from wavefeed.errors import SettingError
from wavefeed.index.values import JSON, as_python
from wavefeed.problems import Problem
from wavefeed.tables.view import View
from wavefeed.workers.threads import in_threads_if_slow

_ARRAYS_AT_ONCE = 1024


def probed_values(view: View, name: object) -> pa.ChunkedArray:
    """Return a column by any of its names, as it is stored. All durations are probed."""
    column = view.column_named(name)
    return pa.chunked_array([view.durations()]) if column == "duration" else view.values(column)


def as_arrow(values: pa.ChunkedArray, column: str) -> pa.ChunkedArray:
    """Return stored values with Arrow's nested types in place of JSON text."""
    try:
        return pa.chunked_array([pa.array(as_python(values))]) if values.type == JSON else values
    except (pa.ArrowException, OverflowError):
        raise SettingError(
            f"the column {column!r} mixes types. Give it one type with with_columns, or read it row by row."
        ) from None


def stacked_arrays(view: View, name: str) -> NDArray[Any]:
    """Return the arrays of all rows as one, for `Corpus.arrays`."""
    column = view.column_named(name)
    stacked = np.empty(0, np.float32)
    for first in range(0, len(view), _ARRAYS_AT_ONCE):
        rows = list(map(view.row, range(first, min(first + _ARRAYS_AT_ONCE, len(view)))))
        for row, array in zip(rows, in_threads_if_slow(lambda row: row.array(column), rows), strict=True):
            if not row.index:
                stacked = np.empty((len(view), *array.shape), array.dtype)
            if array.shape != stacked.shape[1:]:
                cause = (
                    f"its {name!r} is shaped {array.shape}, but the first row's is {stacked.shape[1:]}. Read arrays of "
                    f"different shapes with row.array({name!r})."
                )
                raise Problem(row.place, cause).as_error()
            stacked = stacked.astype(np.result_type(stacked, array), copy=False)
            stacked[row.index] = array
    return stacked


def counts_of(view: View, name: str) -> dict[Any, dict[str, float]]:
    """Return the result of `Corpus.counts`. A row whose audio cannot be read counts as a row of 0 hours."""
    if lists := LabelLists.of(view, name):
        totals = lists.totals().tolist(), lists.totals(np.nan_to_num(view.readable_durations())).tolist()
        by_label = sorted(
            zip(lists.labels, *totals, strict=True), key=lambda entry: (-entry[2], -entry[1], str(entry[0]))
        )
        return {label: {"rows": int(rows), "hours": seconds / 3600} for label, rows, seconds in by_label}
    table = pa.table({"value": probed_values(view, name), "seconds": np.nan_to_num(view.readable_durations())})
    totals = table.group_by("value", use_threads=False).aggregate([("seconds", "count"), ("seconds", "sum")])
    totals = totals.sort_by([("seconds_sum", "descending"), ("seconds_count", "descending")])
    counts: dict[Any, dict[str, float]] = {}
    for value, rows, seconds in zip(*(as_python(totals[name]) for name in totals.column_names), strict=True):
        if isinstance(value, list | dict):
            raise SettingError(f"the column {name!r} holds lists or dicts. Count a column of texts or numbers.")
        total = counts.setdefault(value, {"rows": 0, "hours": 0.0})
        total["rows"] += rows
        total["hours"] += seconds / 3600
    return counts
