"""Columns for users: as Arrow's arrays, as counts, and as a pandas frame."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from wavefeed.corpus.column_values import as_arrow, as_python, whole_column
from wavefeed.corpus.view import View
from wavefeed.errors import SettingError
from wavefeed.index.values import JSON


def values_of(view: View, name: object) -> pa.ChunkedArray:
    """A column as it is stored, with every duration probed."""
    column = view.column_named(name)
    return pa.chunked_array([view.durations()]) if column == "duration" else whole_column(view, column)


def column_of(view: View, name: str) -> pa.ChunkedArray:
    return as_arrow(values_of(view, name), name)


def counts_of(view: View, name: str) -> dict[Any, dict[str, float]]:
    """`Corpus.counts`. A row whose audio cannot be read counts, with no hours."""
    table = pa.table({"value": values_of(view, name), "seconds": np.nan_to_num(view.readable_durations())})
    totals = table.group_by("value", use_threads=False).aggregate([("seconds", "count"), ("seconds", "sum")])
    totals = totals.sort_by([("seconds_sum", "descending"), ("seconds_count", "descending")])
    counts: dict[Any, dict[str, float]] = {}
    each = zip(
        as_python(totals["value"]), totals["seconds_count"].to_pylist(), totals["seconds_sum"].to_pylist(), strict=True
    )
    for value, rows, seconds in each:
        if isinstance(value, list | dict):
            raise SettingError(f"the column {name!r} holds lists or dicts. Count one of texts or numbers.")
        own = counts.setdefault(value, {"rows": 0, "hours": 0.0})
        own["rows"] += rows
        own["hours"] += seconds / 3600
    return counts


def as_frame(view: View, names: Iterable[str]) -> Any:
    """Texts stay in Arrow's memory. Nested values are Python's, so that they are just as in the rows."""
    try:
        import pandas as pd
    except ImportError:
        raise SettingError("to_pandas needs another package. Install pandas.") from None
    columns = {}
    for name in names:
        values = values_of(view, name)
        if values.type == JSON:
            columns[name] = pd.Series(as_python(values), dtype=object)
        elif values.type == pa.string() or (values.null_count and values.type != pa.float64()):
            columns[name] = pd.Series(pd.arrays.ArrowExtensionArray(values))
        else:
            columns[name] = values.to_pandas()
    return pd.DataFrame(columns, copy=False)
