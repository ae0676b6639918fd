"""Looking a corpus's rows up in another table."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.corpus import file_names, prepared
from wavefeed.corpus.column_values import whole_column
from wavefeed.corpus.columns import Numbers, Root
from wavefeed.corpus.derive import NewColumn, derived
from wavefeed.corpus.row import Row
from wavefeed.corpus.table import Table
from wavefeed.corpus.view import View
from wavefeed.errors import Error, SettingError, is_list
from wavefeed.index.values import to_array
from wavefeed.manifests import conversations
from wavefeed.manifests.formats.in_memory import batches_of
from wavefeed.manifests.roles import role_of
from wavefeed.storage.addresses import is_command, is_relative, parse, protocol_of
from wavefeed.storage.pipes import understood

_SAMPLED_PATHS = 32
_PLAIN_KINDS = ({str}, {int}, {float}, {bool})
_ROOT_CORRECTION = (
    "A relative path that join brings in now starts from its own manifest's folder, and in release 0.1 from the "
    "corpus's. For that release's rows, join plain values: join([dict(row) for row in other])."
)


def joined(view: View, other: Any, on: str, *, keep_unmatched: bool) -> View:
    """`Corpus.join`. `other` is a view, whose columns keep their roots, or else a table of plain values."""
    columns = _columns_of_view(other, on) if isinstance(other, View) else _columns_of(other)
    match = _Match(columns, on, keep_unmatched)
    new = {
        name: NewColumn(partial(match.value, name), values_of=partial(match.values, name))
        for name in columns
        if name not in (on, "id")
    }
    if isinstance(other, View):
        for name, column in new.items():
            root_of = partial(_root_in, other, match, name) if _keeps_root(view, other, name, columns[name]) else None
            new[name] = column._replace(root_of=root_of, facts=_codec_of(other, name))
    result = derived(view, new, store_all=True)
    if any(column.root_of for column in new.values()):
        return result.over([replace(own, corrections=(*own.corrections, _ROOT_CORRECTION)) for own in result.tables])
    return result


class _Match:
    """Finds the row of the other table that goes with each row of the corpus."""

    def __init__(self, columns: Mapping[str, list[Any]], on: str, keep_unmatched: bool) -> None:
        if on not in columns:
            raise SettingError(
                f"the table to join has no column {on!r}. Its columns are {', '.join(map(repr, columns))}."
            )
        self._columns = columns
        self._on = on
        self._keep_unmatched = keep_unmatched
        keys = columns[on]
        if _types_of(keys) != {str}:
            keys = [None if key is None else str(key) for key in keys]
        self._keys = pa.array(keys, pa.string())
        _refuse_repeats(keys, on)
        self._found: dict[Table, pa.Array] = {}

    @cached_property
    def _places(self) -> dict[str, int]:
        return {key: place for place, key in enumerate(self._keys.to_pylist())}

    def values(self, name: str, table: Table, numbers: Numbers) -> pa.Array | None:
        """`value` for all these rows. None where some are unmatched and may have a value, or are an error."""
        values = self._columns[name]
        if self._on not in table.names or role_of(name) not in (None, "text") or _types_of(values) not in _PLAIN_KINDS:
            return None
        if table not in self._found:
            keys = whole_column(View([table], numbers), table.names[self._on])
            if keys.type != pa.string():
                return None
            if not keys.null_count and keys.equals(pa.chunked_array([self._keys])):  # as results come
                self._found[table] = pa.array(np.arange(len(keys)))
            else:
                self._found[table] = pc.index_in(keys, self._keys, skip_nulls=True).combine_chunks()
        places = self._found[table]
        if places.null_count and (name in table.names or not self._keep_unmatched):
            return None
        return to_array(values).take(places)

    def place(self, row: Row) -> int | None:
        """Where the other table has `row`, or None if it has not and that is allowed."""
        key = row[self._on]
        place = None if key is None else self._places.get(str(key))
        if place is None and not self._keep_unmatched:
            raise Error(f"the table to join has no row whose {self._on} is {key!r}. Add one, or pass missing='keep'.")
        return place

    def value(self, name: str, row: Row) -> Any:
        place = self.place(row)
        return _cell(row, name) if place is None else self._columns[name][place]


def _refuse_repeats(keys: list[Any], on: str) -> None:
    """Only keys that share a hash are compared, which is several times faster than a set of them all."""
    hashes = np.fromiter(map(hash, keys), np.int64, len(keys))
    rising = np.sort(hashes)
    seen = set()
    for place in np.flatnonzero(np.isin(hashes, rising[1:][rising[1:] == rising[:-1]])).tolist():
        if keys[place] is not None and keys[place] in seen:
            raise Error(f"the table to join has {on} {keys[place]!r} twice. Keep one row for it.")
        seen.add(keys[place])


def _types_of(values: Iterable[Any]) -> set[type]:
    return set(map(type, values)) - {NoneType}


def _cell(row: Row, name: str) -> Any:
    column = row._table.names.get(name)
    return None if column is None else row._cell(column)


def _root(row: Row, name: str) -> Root:
    return row._table.root(row._number, row._table.names.get(name, name))


def _root_in(other: View, match: _Match, name: str, row: Row) -> Root:
    """The root of a row's new value. Local files from a table without storage options get the corpus's access."""
    place = match.place(row)
    if place is None:
        return _root(row, name)
    root = _root(other.row(place), name)
    if root.access.options or root.access.allow_commands or protocol_of(root.folder):
        return root
    return Root(root.folder, row._table.access)


def _keeps_root(view: View, other: View, name: str, values: list[Any]) -> bool:
    """Whether a column that is joined holds paths that start from the root of `other`.

    They do, unless the first of them lead to no file there but to some from the corpus's root. A table of labels
    may lie anywhere, and name files as the corpus does.
    """
    paths = list(islice(((place, path) for place, own in enumerate(values) for path in _paths(own)), _SAMPLED_PATHS))
    if not paths:
        return False
    roots = [_root(other.row(place), name) for place, _ in paths]
    if any(root.access.options or protocol_of(root.folder) for root in roots):
        return True
    relative = [(root, path) for root, (_, path) in zip(roots, paths, strict=True) if is_relative(path)]
    if any(_exists(root, path) for root, path in relative):
        return True
    if not len(view) or not any(file_names.is_file_name(path) for _, path in relative):
        return False
    ours = _root(view.row(0), "audio")
    if name != "audio":  # as `clean`, a row's own audio is sure to be the wrong file
        own_audio = set(view.each(lambda row: row._cell("audio")))
        relative = [(root, path) for root, path in relative if path not in own_audio]
    return not any(protocol_of(ours.folder) or _exists(ours, path) for _, path in relative)


def _paths(value: Any) -> list[str]:
    """The texts in a value that could be paths."""
    paths = []
    for text in conversations.clip_paths(value) or file_names.texts_in(value):
        pipe = understood(text) if is_command(text) else None
        paths.append(pipe.file if pipe else text)
    return list(filter(None, paths))


def _exists(root: Root, path: str) -> bool:
    return os.path.exists(parse(os.path.join(root.folder, path)).file)


def _codec_of(other: View, name: str) -> dict[str, Any] | None:
    """What `other` records about a column of a codec's codes, without which they mean nothing."""
    kinds = prepared.kinds_of(other, name)
    return kinds[0] if len(kinds) == 1 and kinds[0].get("kind") == "codes" else None


def _columns_of_view(view: View, key: str) -> dict[str, list[Any]]:
    """Every column that has a value, with nothing probed. `key` may be the manifest's own name for one."""
    key_column = view.tables[0].names.get(key)
    names = [name for name in view.columns if name != key_column]
    if key_column is not None:
        names.append(key)
    columns = {name: list(view.each(partial(_cell, name=name))) for name in names}
    return {name: values for name, values in columns.items() if any(value is not None for value in values)}


def _columns_of(table: Any) -> dict[str, list[Any]]:
    """A dict of columns, a list of dicts, results, a pandas frame, an Arrow table or a dataset, by column."""
    if callable(getattr(table, "gather", None)):
        table = table.gather()
    if is_list(table) and len(table) and set(map(type, table)) == {tuple} and set(map(len, table)) == {2}:
        return _columns_of_results(table)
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
    if not all(isinstance(row, Mapping) for row in table):
        raise SettingError(
            "to join a list, give dicts such as {'id': ..., 'text': ...}, or pairs of an id and a result."
        )
    names = dict.fromkeys(name for row in table for name in row)
    return {name: [row.get(name) for row in table] for name in names}


def _columns_of_results(pairs: Sequence[tuple[Any, Any]]) -> dict[str, list[Any]]:
    """A result that is a dict gives a column for each key, and any other the column `result`."""
    results = [result for _, result in pairs]
    columns = {"result": results}
    if all(issubclass(kind, Mapping) for kind in set(map(type, results))):
        names = dict.fromkeys(name for result in results for name in result)
        columns = {str(name): [result.get(name) for result in results] for name in names}
    for name, values in columns.items():
        if any(hasattr(kind, "tolist") for kind in _types_of(values)):
            columns[name] = [own.tolist() if hasattr(own, "tolist") else own for own in values]
    return columns | {"id": [key for key, _ in pairs]}
