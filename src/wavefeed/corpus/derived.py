"""A table with columns added or replaced, over the same index."""

import hashlib
import math
import os
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import pyarrow as pa

from wavefeed.corpus.durations import Durations, Rows
from wavefeed.corpus.row import Row, blame
from wavefeed.corpus.table import SOURCE, Table
from wavefeed.errors import Error
from wavefeed.index.build import read_index
from wavefeed.index.fields import KEY, SCHEMA, checksum
from wavefeed.index.sealing import Sealer
from wavefeed.index.values import to_array
from wavefeed.manifests import conversations as messages
from wavefeed.storage.cache import key_of, made_once


def locating_columns(table: Table) -> set[str]:
    """The columns that a probed duration depends on. It is kept for their content, so they must be stored."""
    clips = table.stored_names.get(messages.COLUMN, messages.COLUMN)
    return {"audio", "duration", "start", clips, *([SOURCE] if isinstance(table.root, dict) else [])}


@dataclass(frozen=True)
class Constant:
    """A column's function whose value can be fingerprinted."""

    value: str | float | None

    def __call__(self, row: Row) -> str | float | None:
        return self.value


class Stored(NamedTuple):
    """A file of columns that are as long as a table."""

    path: Path
    keys: dict[str, bytes]
    """For those that hold secrets."""
    urls: bool


class Derived(Table):
    """Each of `functions` is called with a row of `parent`."""

    def __init__(self, parent: Table, stored: Stored | None, functions: Mapping[str, Callable[[Row], Any]]) -> None:
        self.__dict__.update(parent.__dict__)
        self._arguments = (parent, stored, functions)
        columns = read_index(stored.path) if stored else pa.table({})
        arrays = dict(zip(columns.column_names, columns.columns, strict=True))
        self._arrays = parent._arrays | arrays
        if stored:
            self._keys = {name: key for name, key in parent._keys.items() if name not in arrays} | stored.keys
            self.slow = parent.slow or stored.urls
        self._functions = {name: function for name, function in parent._functions.items() if name not in arrays}
        self._functions |= {name: partial(_computed, parent, function) for name, function in functions.items()}
        constants = {name: function.value for name, function in functions.items() if isinstance(function, Constant)}
        known = parent.content is not None and len(constants) == len(functions)
        self.content = key_of(parent.content, stored and stored.path.name, constants) if known else None
        self.prepared = {name: facts for name, facts in parent.prepared.items() if name not in (*arrays, *functions)}
        present = {KEY, *parent.stored_names.values()}
        added = [name for name in (*arrays, *functions) if name not in present]
        self.columns = (*parent.columns, *added)
        self.stored_names = parent.stored_names | {name: name for name in added}
        if not locating_columns(parent).isdisjoint(arrays):
            self.durations = Durations(self._arrays["duration"], parent.cache_file(".npy", stored and stored.path.name))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (cloudpickle.dumps(self._arguments),)  # so that lambdas pass plain pickle too


def _restored(arguments: bytes) -> Derived:
    return Derived(*pickle.loads(arguments))


def _computed(parent: Table, function: Callable[[Row], Any], number: int) -> Any:
    return function(Row(parent, number))


def store_columns(table: Table, numbers: Rows, functions: Mapping[str, Callable[[Row], Any]]) -> Stored | None:
    """Evaluate `functions` on the rows `numbers`, into a file that is named after its content."""
    if not functions:
        return None
    columns: dict[str, list[Any]] = {name: [None] * table.size for name in functions}
    for number in numbers.tolist():
        row = Row(table, number)
        with blame(row):
            for name, function in functions.items():
                value = function(row)
                columns[name][number] = _checked(name, value) if name in SCHEMA.names else value
    if "id" in columns:
        columns[KEY] = [checksum(key or "") for key in columns["id"]]
    arrays = {
        name: pa.array(values, SCHEMA.field(name).type) if name in SCHEMA.names else to_array(values)
        for name, values in columns.items()
    }
    sealer = Sealer(lambda: hashlib.sha256(ascii(columns).encode()).digest())
    sink, stored = (
        pa.BufferOutputStream(),
        pa.table({name: sealer.column(name, values) for name, values in arrays.items()}),
    )
    with pa.ipc.new_file(sink, stored.schema) as writer:
        writer.write_table(stored)
    content = sink.getvalue()
    path = made_once(
        table.cache_file(".columns", hashlib.sha256(content).hexdigest()), lambda file: file.write(content)
    )
    return Stored(path, dict.fromkeys(sealer.sealed, sealer.key), sealer.found_urls)


def _checked(role: str, value: Any) -> Any:
    if value is None and role != "id":
        return None
    if role in ("id", "audio", "text"):
        if isinstance(value, str | os.PathLike) or type(value) is int:
            return str(value)
        raise Error(f"the new {role} must be text, not {value!r}.")
    if isinstance(value, Real) and 0 <= float(value) < math.inf and (role != "channel" or value in range(2**16)):
        return math.floor(value) if role == "channel" else float(value)
    raise Error(f"the new {role} must be a number, 0 or more, not {value!r}.")
