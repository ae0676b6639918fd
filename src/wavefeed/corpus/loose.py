"""A row that needs no index, so that it can be sent to a machine that has none."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from wavefeed.corpus.durations import Durations, Seconds
from wavefeed.corpus.row import Row
from wavefeed.corpus.table import Table
from wavefeed.storage.access import Access, Location


class Origin(NamedTuple):
    """What the rows of one table share."""

    names: dict[str, str]
    """Each name that they answer to, and the column that it stands for."""
    access: Access
    prepared: dict[str, dict[str, Any]]

    @classmethod
    def of(cls, table: Table) -> "Origin":
        columns = {table.stored_names[column]: column for column in table.columns}
        names = {name: columns[stored] for name, stored in table.stored_names.items() if stored in columns}
        return cls(names, table._access, table.prepared)


def detached(row: Row) -> tuple[str, str, dict[str, Any]]:
    """What `Loose` needs of it: its place, its root and its cells."""
    table = row._table
    return (
        row._place,
        table._root_of(row._number),
        {name: row._cell(table.stored_names[name]) for name in table.columns},
    )


class Loose(Table):
    """A table of one row. It notes which columns are read, and which are followed to files."""

    def __init__(self, origin: Origin, place: str, root: str, cells: dict[str, Any]) -> None:
        self._arguments = (origin, place, root, cells)
        self.stored_names, self._access, self.prepared = origin
        self.name, self.root, self.cells, self.columns = place, root, dict(cells), tuple(cells)
        self.durations, self.slow = _Unknown(), True
        self.read, self.followed = set[str](), set[str]()

    def __reduce__(self) -> tuple[Any, ...]:
        return Loose, self._arguments

    @property
    def row(self) -> Row:
        return Row(self, 0)

    def cell(self, row: int, stored_name: str) -> Any:
        self.read.add(stored_name)
        return self.cells.get(stored_name)

    def place(self, row: int) -> str:
        return self.name

    def resolve(self, row: int, path: str, column: str) -> Location:
        self.followed.add(column)
        return super().resolve(row, path, column)


class _Unknown(Durations):
    """A duration that is not stated is probed whenever it is asked for."""

    def __init__(self) -> None:
        pass

    def known(self) -> Seconds:
        return np.full(1, np.nan)

    def probe_all(self, probe: Callable[[int], float]) -> Seconds:
        return self.known()
