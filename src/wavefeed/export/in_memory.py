"""Converting a corpus to objects that `wavefeed.open` can open again: a pandas frame, and rows as dicts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from wavefeed.columns.reading import probed_values
from wavefeed.errors import SettingError
from wavefeed.export.portable import portable_batches
from wavefeed.export.standalone import for_storing, hidden_columns
from wavefeed.index.values import JSON, as_python, of_one_type
from wavefeed.tables.row import Row
from wavefeed.tables.stored_fields import PART, Parts
from wavefeed.tables.view import View

FRAME_ROOT = "wavefeed:root"
"""The key in a frame's `attrs` for the folder that its relative paths start from."""


def as_frame(view: View, names: Sequence[str] | None) -> Any:
    """Return the frame for `Corpus.to_pandas`. Texts stay in Arrow's memory, and nested values are Python objects."""
    try:
        import pandas as pd
    except ImportError:
        raise SettingError("to_pandas needs pandas. Install it with `pip install pandas`.") from None
    view = for_storing(view) if names is None else view
    arrays = {name: probed_values(view, name) for name in (view.columns if names is None else names)}
    arrays |= {name: view.values(name) for name in (hidden_columns(*view.tables) if names is None else ())}
    roots = [table.roots(name) for table in view.tables for name in table.listed]
    folders = {root.at(0).folder if root.is_constant else None for root in roots}
    if names is None and (len(folders) > 1 or None in folders) and len(view):
        batches = list(portable_batches(view, None))
        arrays = {name: pa.chunked_array(of_one_type([batch[name] for batch in batches])) for name in arrays}
    columns = {}
    for name, values in arrays.items():
        if values.type == JSON:
            columns[name] = pd.Series(as_python(values), dtype=object)
        elif values.type == pa.string() or (values.null_count and values.type != pa.float64()):
            columns[name] = pd.Series(pd.arrays.ArrowExtensionArray(values))
        else:
            columns[name] = values.to_pandas()
    if names is None and (parts := Parts(view)):
        texts, codes = np.unique(parts.texts, return_inverse=True)
        columns[PART] = pd.Series(pd.Categorical.from_codes(codes[parts.slots(np.arange(len(view)))], texts))
    frame = pd.DataFrame(columns, copy=False)
    if len(folders) == 1 and None not in folders:
        frame.attrs[FRAME_ROOT] = folders.pop()
    return frame


def as_dicts(given: Sequence[Any], view: View | None = None) -> list[Any]:
    """Return `given` with each `Row` as a dict with its hidden columns, and with the weights of their `view`."""
    indexes = [index for index, row in enumerate(given) if isinstance(row, Row)]
    if view is None:
        tables = {table: index for index, table in enumerate(dict.fromkeys(given[index].table for index in indexes))}
        starts = View(list(tables)).slots.starts
        view = View(list(tables), np.array([starts[tables[given[i].table]] + given[i].number for i in indexes]))
    view = for_storing(view)
    parts = Parts(view)
    part_values = parts.column(np.arange(len(view)), set())
    rows = list(given)
    for position, index in enumerate(indexes):
        row = view.row(position, given[index].offset)
        hidden = {name: row.stated(name) for name in hidden_columns(row.table)}
        rows[index] = {**given[index], **hidden, **({PART: part_values[position]} if parts else {})}
    return rows
