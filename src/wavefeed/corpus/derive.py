"""Adding and replacing columns. The new table shares the old one's index."""

import hashlib
import os
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, BinaryIO, NamedTuple

import cloudpickle
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.corpus import expressions, prepared
from wavefeed.corpus.columns import ABSENT, ArrowFile, Column, Constant, Numbers, PickedRoots, Root, Roots, Stored
from wavefeed.corpus.measure import Measure
from wavefeed.corpus.new_roles import END_CORRECTION, NewRoles
from wavefeed.corpus.noting import NotingRow
from wavefeed.corpus.predicates import read_by
from wavefeed.corpus.row import Row
from wavefeed.corpus.table import Facts, Table
from wavefeed.corpus.view import View
from wavefeed.errors import SettingError
from wavefeed.index import urls
from wavefeed.index.values import to_array
from wavefeed.manifests import conversations
from wavefeed.manifests.chunk import Column as Values
from wavefeed.storage.addresses import protocol_of
from wavefeed.storage.cache import key_of, made_once, share

_CLIP_COLUMNS = ("audio", "start", "duration", "channel")
_ROOT_OF = "wavefeed:root:"  # before a column's name, for a stored column that picks each row's root


class NewColumn(NamedTuple):
    """A column that is to be added, or is to replace another."""

    value_of: Callable[[Row], Any] | None
    """Is called with a row as it was before. It may be None where there is `values_of`."""
    constant: Constant | None = None
    """The column itself, if its value is the same for all rows and can be fingerprinted."""
    root_of: Callable[[Row], Root] | None = None
    """Gives the root of the row's value, where that may be another than the table's."""
    facts: Facts | None = None
    """What is recorded about it, if it holds prepared arrays."""
    values_of: Callable[[Table, Numbers], pa.Array | None] | None = None
    """Gives the values of many rows at once, or None if they must go one by one."""
    expression: pc.Expression | None = None


def with_columns(view: View, given: Mapping[str, Any]) -> View:
    """`Corpus.with_columns`. Only the columns that say which row or which audio it is are computed now."""
    has_own_roots = any(table.own_roots for table in view.tables)
    columns = {
        name: _of_expression(view, name, value)
        if isinstance(value, pc.Expression)
        else _new_column(value, has_own_roots)
        for name, value in given.items()
    }
    return derived(view, columns, store_all=False)


def derived(view: View, columns: Mapping[str, NewColumn], *, store_all: bool) -> View:
    """The same rows with these columns."""
    parts = cache(lambda: list(view.parts()))  # as long as the corpus, and needed only for columns that are stored

    def numbers_in(which: int) -> Numbers:
        return parts()[which].numbers

    tables = enumerate(view.tables)
    return view.over([_derived(table, partial(numbers_in, which), columns, store_all) for which, table in tables])


def _of_expression(view: View, name: str, expression: pc.Expression) -> NewColumn:
    """Paths that are made from a column with a root of its own keep that."""
    read = list(dict.fromkeys(column for table in view.tables for column in read_by(expression, table).values()))
    if "duration" in read:
        view.durations()
    rooted = [column for column in read if any(column in table.own_roots for table in view.tables)]
    root_of = partial(_root_of, "audio" if "audio" in read else rooted[0]) if rooted else None
    values_of = partial(expressions.computed, expression, view.tables[0].names.get(name, name))
    return NewColumn(None, root_of=root_of, values_of=values_of, expression=expression)


def _root_of(column: str, row: Row) -> Root:
    return row._table.root(row._number, column)


def _new_column(given: Any, has_own_roots: bool) -> NewColumn:
    if callable(given):
        return NewColumn(given, root_of=partial(_root_taken_over, given) if has_own_roots else None)
    if hasattr(given, "__len__") and not isinstance(given, str):
        raise SettingError(
            "with_columns takes constants, Arrow expressions and functions of a row. "
            "For a value for each row, use join."
        )
    is_plain = type(given) in (str, int, float, bool, type(None))
    return NewColumn(lambda row: given, Constant(given) if is_plain else None)


def _root_taken_over(function: Callable[[Row], Any], row: Row) -> Root:
    """The root of the column that `function` makes its value from, as `lambda row: row["clean"]` does."""
    table = row._table
    noting = NotingRow(row)
    value = function(noting)
    read = [column for column in table.columns if column in noting.read]
    origins = [column for column in read if isinstance(value, str | list) and row._cell(column) == value]
    if not origins and "audio" not in read:
        origins = [column for column in read if column in table.own_roots]
    return table.root(row._number, origins[0]) if origins else table.roots.at(row._number)


def _derived(table: Table, numbers: Callable[[], Numbers], given: Mapping[str, NewColumn], store_all: bool) -> Table:
    """`table` with new columns. Those that are stored have values only in the rows of these numbers."""
    new = {table.names.get(name, name): column for name, column in given.items()}
    identifying = {"id", table.end, *_locating_columns(table), *_CLIP_COLUMNS}
    if table.starts and not {"start", "duration", table.end}.isdisjoint(new):
        raise SettingError("the times of random chunks are drawn, and cannot be set. Set those of their recordings.")
    now = {
        name: column
        for name, column in new.items()
        if store_all or name in identifying or (column.expression is not None and table.content is None)
    }
    later = {name: column for name, column in new.items() if name not in now}

    result = _with_stored(table, numbers(), now) if now else table
    result = _with_computed(result, table, numbers, later)
    replaced = [name for name in result.values if result.values[name] is not table.values.get(name)]
    added = [name for name in dict.fromkeys([*now, *replaced]) if _is_the_users(name) and name not in table.columns]
    cleared = {"text"} if "text" in new and new["text"].constant == ABSENT else set()  # as columns={"text": None}
    result = replace(
        result,
        columns=(*table.columns, *added),
        names={**table.names, **{name: name for name in added}},
        cleared=table.cleared.difference(new) | cleared,
        prepared={name: facts for name, facts in table.prepared.items() if name not in new}
        | {name: column.facts for name, column in new.items() if column.facts},
        outdated=table.outdated.difference(new),
    )

    kept = [name for name in table.prepared if name not in new]
    may_have_moved = not {*_CLIP_COLUMNS, *_locating_columns(table)}.isdisjoint(replaced)
    if kept and may_have_moved:
        pairs = ((Row(table, number), Row(result, number)) for number in map(int, numbers()))
        if any(prepared.has_other_audio(before, after) for before, after in pairs):
            return prepared.outdated(result, kept)
    return result


def _is_the_users(name: str) -> bool:
    return not name.startswith("wavefeed:")


def _locating_columns(table: Table) -> set[str]:
    """The columns that a probed duration depends on. It is kept under their content, so they must be stored."""
    of_conversations = [*conversations.TURN_COLUMNS, *conversations.CLIP_COLUMNS]
    if not conversations.may_be_among(table.names):
        of_conversations = ["messages", "conversations"]
    locating = {"audio", "duration", "start", *(table.names.get(name, name) for name in of_conversations)}
    if isinstance(table.roots, PickedRoots):
        locating |= {name for name, column in table.values.items() if column is table.roots.picker}
    return locating


def _with_stored(table: Table, numbers: Numbers, new: Mapping[str, NewColumn]) -> Table:
    """`table` with these columns computed now, and stored in a file that is named after its content."""
    rows = View([table], numbers)
    values = {name: _values_of(column, rows) for name, column in new.items()}
    roles = NewRoles(table, numbers, values)
    arrays = {name: to_array(own) for name, own in values.items() if name not in roles.arrays} | roles.arrays

    roots: dict[str, list[Root]] = {}
    for name, column in new.items():
        if column.root_of:
            picks: dict[Root, int] = {}
            picked = [picks.setdefault(root, len(picks)) for root in rows.each(column.root_of)]
            arrays[_ROOT_OF + name] = pa.array(picked, pa.int64())
            roots[name] = list(picks)
    file = _stored(table, numbers, arrays)
    stored = file.columns()

    own_roots = {name: own for name, own in table.own_roots.items() if name not in new}
    for name, choices in roots.items():
        by_pick = {str(pick): root for pick, root in enumerate(choices)}
        own_roots[name] = PickedRoots(stored.pop(_ROOT_OF + name), by_pick)
    folders = {name: [root.folder for root in choices] for name, choices in roots.items()}
    remote = any(protocol_of(folder) for own in folders.values() for folder in own)
    result = replace(
        table,
        values={**table.values, **stored},
        roots=_picked_anew(table, stored),
        own_roots=own_roots,
        slow=table.slow or remote or any(map(urls.has_urls, arrays.values())),
        corrections=(*table.corrections, END_CORRECTION) if roles.ended else table.corrections,
        content=table.content and key_of(table.content, file.path.name, folders),
    )
    if _locating_columns(table).isdisjoint(stored):
        return result
    durations = result.values["duration"]
    assert isinstance(durations, Stored)
    return replace(result, durations=Measure(table.cache_file(".npy", file.path.name, folders), table.size, durations))


def _values_of(column: NewColumn, rows: View) -> Values:
    values = column.values_of and column.values_of(rows.tables[0], rows.numbers())
    if values is None:
        assert column.value_of
        return list(rows.each(column.value_of))
    return values


def _picked_anew(table: Table, stored: Mapping[str, Column]) -> Roots:
    """The table's roots, which follow a new value of the column that picks them."""
    if isinstance(table.roots, PickedRoots):
        for name, column in stored.items():
            if table.values.get(name) is table.roots.picker:
                return replace(table.roots, picker=column)
    return table.roots


def _stored(table: Table, numbers: Numbers, arrays: Mapping[str, pa.Array]) -> ArrowFile:
    """A file of columns that are as long as `table`, from their values in the rows of these numbers."""
    columns = pa.table(dict(arrays))
    if len(numbers) != table.size or (np.diff(numbers) != 1).any():
        places = np.full(table.size, -1)
        places[numbers] = np.arange(len(numbers))
        columns = columns.take(pa.array(places, mask=places < 0))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, columns.schema) as writer:
        writer.write_table(columns)
    content = sink.getvalue()
    secret = any(map(urls.has_secrets, arrays.values()))

    def write(file: BinaryIO) -> None:
        if not secret:
            share(file)
        file.write(content)

    path = table.cache_file(".columns", hashlib.sha256(content).hexdigest(), os.getuid() if secret else None)
    return ArrowFile(made_once(path, write, private=True))


def _with_computed(table: Table, before: Table, numbers: Callable[[], Numbers], new: Mapping[str, NewColumn]) -> Table:
    """`table` with columns that follow from the rows of `before`. A function is called whenever its column is read."""
    values: dict[str, Column] = {}
    known: dict[str, Any] = {}  # what stands for each column that is no function's
    for name, column in new.items():
        if column.expression is not None:
            values[name] = expressions.cached(column.expression, name, before, numbers())
            known[name] = [values[name].identity]
        elif column.constant:
            values[name] = column.constant
            known[name] = column.constant.value
        else:
            assert column.value_of
            values[name] = Computed(before, column.value_of)
    own_roots = {name: own for name, own in table.own_roots.items() if name not in new}
    own_roots |= {name: Computed(before, column.root_of) for name, column in new.items() if column.root_of}
    content = key_of(table.content, known) if table.content and len(known) == len(new) else None
    return replace(table, values={**table.values, **values}, own_roots=own_roots, content=content)


@dataclass(frozen=True, eq=False)
class Computed(Column):
    """The values that a function gives for the rows of a table."""

    table: Table
    function: Callable[[Row], Any]

    def at(self, number: int) -> Any:
        return self.function(Row(self.table, number))

    def drawn(self, number: int, offset: float) -> Any:
        return self.function(Row(self.table, number, offset=offset))

    def __reduce__(self) -> tuple[Any, ...]:
        return _computed_again, (self.table, cloudpickle.dumps(self.function))  # so that lambdas pass plain pickle too


def _computed_again(table: Table, function: bytes) -> Computed:
    return Computed(table, pickle.loads(function))
