"""Tables as the parts of one corpus: with the columns of all parts, and one that names each row's source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from wavefeed.corpus.columns import ABSENT, Column, Constant
from wavefeed.corpus.table import Table
from wavefeed.storage.cache import key_of

_Value = TypeVar("_Value")


def aligned(tables: Sequence[Table], last: str | None = None) -> list[Table]:
    """The tables, each with the columns of all, in one order. `last` comes last, unless a table had it already."""
    names = (column for table in tables for column in table.columns)
    columns = tuple(dict.fromkeys([*names, *([last] if last else [])]))
    cleared = frozenset(columns).difference([last], *(table.listed for table in tables))
    return [_with_columns(table, columns, cleared) for table in tables]


def making_room(table: Table, column: str) -> Table:
    """`table` with its own `column` renamed `original_NAME`, unless that already names the sources of a mixture."""
    if column not in table.columns or column in table.labels:
        return table
    new = f"original_{column}"
    names = {name: new if own == column else own for name, own in table.names.items()}
    return replace(
        table,
        values=_renamed(table.values, column, new),
        columns=tuple(dict.fromkeys(new if own == column else own for own in table.columns)),
        names=names | {new: new},
        own_roots=_renamed(table.own_roots, column, new),
        prepared=_renamed(table.prepared, column, new),
    )


def labelled(table: Table, column: str, label: str | None) -> Table:
    """`table` with `label` in `column`. In a mixture within a mixture, it goes before the label that is there."""
    values = table.values[column]
    if column not in table.labels:
        values = Constant(label)
    elif label is not None:
        values = _Prefixed(label, values)
    return replace(
        table,
        values={**table.values, column: values},
        labels=table.labels | {column},
        content=table.content and key_of(table.content, column, label),
    )


@dataclass(frozen=True, eq=False)
class _Prefixed(Column):
    prefix: str
    inner: Column

    def at(self, number: int) -> str:
        return f"{self.prefix}/{self.inner.at(number)}"


def _with_columns(table: Table, columns: tuple[str, ...], cleared: frozenset[str]) -> Table:
    if table.columns == columns and table.cleared == cleared:
        return table
    added = [column for column in columns if column not in table.columns]
    return replace(
        table,
        values=dict.fromkeys(added, ABSENT) | dict(table.values),  # a role that no column fills is there already
        columns=columns,
        names={**table.names, **{column: column for column in added}},
        cleared=cleared,
        content=table.content and key_of(table.content, columns),
    )


def _renamed(by_column: Mapping[str, _Value], old: str, new: str) -> dict[str, _Value]:
    renamed = dict(by_column)
    if old in renamed:
        renamed[new] = renamed.pop(old)
    return renamed
