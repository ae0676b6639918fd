"""Looking a corpus's rows up in another table."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from wavefeed.corpus.row import Row
from wavefeed.errors import Error, SettingError
from wavefeed.manifests.formats.in_memory import batches_of


def columns_of(table: Any) -> dict[str, list[Any]]:
    """A dict of columns, a list of dicts, a pandas frame, an Arrow table or a Hugging Face dataset, by column."""
    if hasattr(table, "iloc"):
        table = pa.Table.from_pandas(table)
    if isinstance(table, Mapping):
        if any(isinstance(values, str) or not hasattr(values, "__len__") for values in table.values()):
            raise SettingError("to join a dict, give it as columns, such as {'id': [...], 'text': [...]}.")
        columns = {
            name: values.tolist() if hasattr(values, "tolist") else list(values) for name, values in table.items()
        }
        if len(set(map(len, columns.values()))) > 1:
            raise SettingError("the columns to join must be equally long.")
        return columns
    if not isinstance(table, Sequence):
        table = [row for batch in batches_of(table) for row in batch.to_pylist()]
    return {name: [row.get(name) for row in table] for name in {name: None for row in table for name in row}}


def lookups(columns: dict[str, list[Any]], on: str, *, keep_unmatched: bool) -> dict[str, Callable[[Row], Any]]:
    """For each column to bring in, a function from a row to its value."""
    if on not in columns:
        raise SettingError(f"the table to join has no column {on!r}. Its columns are {', '.join(map(repr, columns))}.")
    places: dict[str, int] = {}
    for place, key in enumerate(columns[on]):
        if key is not None and places.setdefault(str(key), place) != place:
            raise Error(f"the table to join has {on} {key!r} twice. Keep one row for it.")

    def look_up(name: str, row: Row) -> Any:
        key = row[on]
        if key is not None and str(key) in places:
            return columns[name][places[str(key)]]
        if not keep_unmatched:
            raise Error(f"the table to join has no row whose {on} is {key!r}. Add one, or pass missing='keep'.")
        return row._cell(row._table.stored_names[name]) if name in row else None

    return {name: partial(look_up, name) for name in columns if name not in (on, "id")}
