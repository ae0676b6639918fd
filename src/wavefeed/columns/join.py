"""`Corpus.join`: looking up a corpus's rows in another table."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.columns.updating import Update
from wavefeed.errors import Error, SettingError, is_list
from wavefeed.index.schema import LINE
from wavefeed.index.values import JSON, as_python, numbers_in
from wavefeed.manifests import conversations
from wavefeed.manifests.formats.in_memory import batches_of
from wavefeed.problems import Problem
from wavefeed.storage.addresses import is_command, is_relative, parse, protocol_of
from wavefeed.storage.pipes import parse_pipe
from wavefeed.tables import file_names, prepared
from wavefeed.tables.column import ABSENT, BLOCK_ROWS, Column, Numbers, as_stored, with_replaced
from wavefeed.tables.roots import Root
from wavefeed.tables.row import Row
from wavefeed.tables.table import Table
from wavefeed.tables.view import Part, View

_SAMPLED_PATHS = 32


class Gathered(list[tuple[str, Any]]):
    """A list of each row's id and result. `marks` has `mark_of(row)` for each, for corpora in which ids repeat."""

    marks: Sequence[str] = ()


def mark_of(row: Row) -> str:
    """Return a text that distinguishes a row from others with the same id, by its sources, line and audio."""
    table = row.table
    columns = [LINE, "start", *(name for name, field in table.fields.items() if field.names_source)]
    return ascii([row.id, table.full_paths().at(row.number), *(table.column(name).at(row.number) for name in columns)])


def joined(view: View, other: Any, on: str, missing: str) -> View:
    """Return `view` with the columns of `other`: a view, whose columns keep their roots, or an in-memory table."""
    other = other.gather() if callable(getattr(other, "gather", None)) else other
    columns = _columns_of_view(other, on) if isinstance(other, View) else _columns_of(other)
    if on not in columns:
        raise SettingError(f"the table to join has no column {on!r}. Its columns are {', '.join(map(repr, columns))}.")
    picks = _matches(view, on, columns.pop(on), getattr(other, "marks", ()) if on == "id" else ())
    if missing == "drop":
        view, picks = view.where(picks >= 0), picks[picks >= 0]
    if missing == "raise" and (picks < 0).any():
        row = view.row(int(picks.argmin()))
        cause = f"the table to join has no row whose {on} is {row[on]!r}. Add one, or pass missing='keep' or 'drop'."
        raise Problem(row.place, cause).as_error()
    arrays = {name: _array(values) for name, values in columns.items() if name != "id"}
    rooted = [name for name in arrays if isinstance(other, View) and _keeps_root(view, other, name, arrays[name])]
    roots = {name: other.gathered(partial(_roots_of, name), object) for name in rooted}
    codecs = {name: _codec_of(other, name) for name in arrays if isinstance(other, View)}

    def updated(part: Part) -> Table:
        table, rows = part.table, part.rows()
        by_number = np.zeros(table.size, np.int64)
        by_number[part.numbers] = picks[part.positions]
        chosen = by_number[rows.numbers()]
        is_unmatched = chosen < 0
        update = Update(table, lambda: rows)
        for given, values in arrays.items():
            name = table.names.get(given, given)
            old = rows.where(is_unmatched).values(_stated(name, table))
            values = with_replaced(values.take(pa.array(chosen, mask=is_unmatched)), is_unmatched, old.combine_chunks())
            new_roots = None
            if given in roots:
                pairs = zip(chosen.tolist(), rows.numbers().tolist(), strict=True)
                new_roots = [
                    _with_access(roots[given][pick], table) if pick >= 0 else table.roots(name).at(number)
                    for pick, number in pairs
                ]
            elif is_unmatched.any() and name in table.names and table.fields[name].roots:
                pairs = zip(is_unmatched.tolist(), rows.numbers().tolist(), strict=True)
                new_roots = [table.roots(name if is_old else "").at(number) for is_old, number in pairs]
            update.store(name, values, new_roots, facts=codecs.get(given))
        return update.table()

    if isinstance(other, View):
        view = view.over(table.with_sources_of(other.tables) for table in view.tables)
    return view.over(map(updated, view.parts()))


def _matches(view: View, on: str, given: pa.Array | list[Any], marks: Sequence[str]) -> Numbers:
    """Return, for each row, the index of the other table's row that has the same key, or -1."""
    if not isinstance(given, list) or not set(map(type, given)) <= {str}:
        given = [None if key is None else str(key) for key in (given if isinstance(given, list) else as_python(given))]
    keys = view.values(view.column_named(on))
    if keys.type not in (pa.string(), pa.int64()):
        keys = pa.chunked_array([[None if key is None else str(key) for key in as_python(keys)]], pa.string())
    keys, other_keys = keys.cast(pa.string()), pa.array(given, pa.string())
    repeat = _first_repeat(given)
    if len(marks) == len(given) > 0 and (repeat is not None or len(keys.unique()) < len(keys)):
        by_mark = defaultdict(list)
        for index, mark in enumerate(marks):
            by_mark[mark].append(index)
        seen = Counter[str]()
        picks = []
        for mark in view.each(mark_of):  # rows with equal marks get their results in order
            picks.append(by_mark[mark][seen[mark] % len(by_mark[mark])] if mark in by_mark else -1)
            seen[mark] += 1
        return np.array(picks, np.int64)
    if repeat is not None:
        raise Error(f"the table to join has {on} {repeat!r} twice. Keep one row for it.")
    if not keys.null_count and keys.equals(pa.chunked_array([other_keys])):  # the usual case for results
        return np.arange(len(keys))
    return numbers_in(pc.index_in(keys, other_keys, skip_nulls=True), np.int32, -1).astype(np.int64)


def _first_repeat(keys: list[Any]) -> Any:
    """Return the first key that repeats, or None. Comparing hashes first is several times faster than a set."""
    hashes = np.fromiter(map(hash, keys), np.int64, len(keys))
    ascending = np.sort(hashes)
    candidates = Counter(
        keys[index] for index in np.flatnonzero(np.isin(hashes, ascending[1:][ascending[1:] == ascending[:-1]]))
    )
    return next((key for key, count in candidates.items() if count > 1 and key is not None), None)


def _stated(name: str, table: Table) -> Column:
    """Return a column without any probed durations."""
    return table.fields[name].column if name in table.names else ABSENT


def _roots_of(name: str, table: Table, numbers: Numbers) -> list[Root]:
    return table.roots(name).each(numbers)


def _array(values: pa.Array | list[Any]) -> pa.Array:
    return as_stored(values) if isinstance(values, list) else values


def _with_access(root: Root, table: Table) -> Root:
    """Return a joined root. A local one without storage options gets the access settings of the corpus."""
    has_access = root.access.options or root.access.allow_commands or protocol_of(root.folder)
    return root if has_access else Root(root.folder, table.origin.access)


def _keeps_root(view: View, other: View, name: str, values: pa.Array) -> bool:
    """Return whether a joined column holds paths that start from the root of `other`.

    This is true unless the column's first paths lead to no file from that root, but to some from the corpus's root. The
    reason is that a table of labels may be stored anywhere, and still name files as the corpus does.
    """
    cells = as_python(values.drop_null()[:BLOCK_ROWS] if values.type != JSON else values.drop_null()[:_SAMPLED_PATHS])
    pairs = zip(pc.indices_nonzero(values.is_valid())[: len(cells)].to_pylist(), cells, strict=True)
    paths = list(islice(((other.row(row), path) for row, cell in pairs for path in _paths(cell)), _SAMPLED_PATHS))
    roots = [row.table.roots(name).at(row.number) for row, _ in paths]
    if any(root.access.options or protocol_of(root.folder) for root in roots):
        return True
    relative = [(root, path) for root, (_, path) in zip(roots, paths, strict=True) if is_relative(path)]
    if any(_exists(root, path) for root, path in relative):
        return True
    if not len(view) or not any(file_names.is_file_name(path) for _, path in relative):
        return False
    corpus_root = (first := view.row(0)).table.roots("audio").at(first.number)
    if name != "audio":  # in a column such as `clean`, a row's audio is certainly the wrong file
        audio = set(view.values("audio").to_pylist())
        relative = [(root, path) for root, path in relative if path not in audio]
    return not any(protocol_of(corpus_root.folder) or _exists(corpus_root, path) for _, path in relative)


def _paths(value: Any) -> list[str]:
    """Return the texts in a value that could be paths."""
    texts = conversations.clip_paths(value) or file_names.texts_in(value)
    pipes = (parse_pipe(text) if is_command(text) else None for text in texts)
    return list(filter(None, (pipe.file if pipe else text for pipe, text in zip(pipes, texts, strict=True))))


def _exists(root: Root, path: str) -> bool:
    return os.path.exists(parse(os.path.join(root.folder, path)).file)


def _codec_of(other: View, name: str) -> dict[str, Any] | None:
    """Return the metadata of a column of codec codes in `other`, which is needed to interpret the codes."""
    distinct = prepared.distinct_facts(other, name)
    return distinct[0] if len(distinct) == 1 and distinct[0].get("kind") == "codes" else None


def _columns_of_view(view: View, key: str) -> dict[str, Any]:
    """Return every column that has a value, with nothing probed. `key` may be the manifest's name for a column."""
    key_column = view.tables[0].names.get(key)
    names = {name: name for name in view.columns if name != key_column} | ({key: key_column} if key_column else {})
    columns = {given: view.values(partial(_stated, name)) for given, name in names.items()}
    return {name: values.combine_chunks() for name, values in columns.items() if values.null_count < len(values)}


def _columns_of(table: Any) -> dict[str, Any]:
    """Return a dict of columns, a list of dicts, results, a pandas frame, an Arrow table or a dataset, by column."""
    if is_list(table) and len(table) and set(map(type, table)) == {tuple} and set(map(len, table)) == {2}:
        return _columns_of_results(table)
    if hasattr(table, "iloc"):
        table = pa.Table.from_pandas(table)
    if isinstance(table, Mapping):
        if any(isinstance(values, str) or not hasattr(values, "__len__") for values in table.values()):
            raise SettingError("to join a dict, give it as columns, such as {'id': [...], 'text': [...]}.")
        if len(set(map(len, table.values()))) > 1:
            raise SettingError("the columns to join must be equally long. Give each column one value for each key.")
        return {name: values.tolist() if hasattr(values, "tolist") else list(values) for name, values in table.items()}
    if not isinstance(table, Sequence):
        table = [row for batch in batches_of(table) for row in batch.to_pylist()]
    if not all(isinstance(row, Mapping) for row in table):
        raise SettingError(
            "to join a list, give dicts such as {'id': ..., 'text': ...}, or pairs of an id and a result."
        )
    return {name: [row.get(name) for row in table] for name in dict.fromkeys(name for row in table for name in row)}


def _columns_of_results(pairs: Sequence[tuple[Any, Any]]) -> dict[str, list[Any]]:
    """Convert results to columns. Dicts give a column for each key, and other results give the column `result`."""
    results = [result for _, result in pairs]
    columns = {"result": results}
    if all(issubclass(kind, Mapping) for kind in set(map(type, results))):
        names = dict.fromkeys(name for result in results for name in result)
        columns = {str(name): [result.get(name) for result in results] for name in names}
    for name, values in columns.items():
        if any(hasattr(kind, "tolist") for kind in set(map(type, values))):
            columns[name] = [value.tolist() if hasattr(value, "tolist") else value for value in values]
    return columns | {"id": [key for key, _ in pairs]}
