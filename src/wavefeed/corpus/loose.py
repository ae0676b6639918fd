"""A row that needs no index, so that it can be sent to a machine that has none."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from wavefeed.corpus.durations import Durations, Seconds
from wavefeed.corpus.row import Row
from wavefeed.corpus.table import Table
from wavefeed.storage.access import Access, Location

_NAMES = "wavefeed:names"  # read by listing the columns
_HAS = "wavefeed:has:"  # before the name of a column that was looked for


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
        return _NotingRow(self, 0)

    def value_of(self, name: str) -> Any:
        """For a name that was noted as read, in this row or in one of another corpus."""
        if name == _NAMES:
            return self.columns
        if name.startswith(_HAS):
            return name.removeprefix(_HAS) in self.stored_names
        return self.cells.get(name if name in self.cells else self.stored_names.get(name, name))

    def cell(self, row: int, stored_name: str) -> Any:
        self.read.add(stored_name)
        return self.cells.get(stored_name)

    def place(self, row: int) -> str:
        return self.name

    def resolve(self, row: int, path: str, column: str) -> Location:
        self.followed.add(column)
        return super().resolve(row, path, column)


class _NotingRow(Row):
    """A result also depends on a column that was looked for in vain, as it may be added later."""

    __slots__ = ()
    _table: Loose

    def get(self, column: str, default: Any = None) -> Any:
        if column in self._table.stored_names:
            return default if (value := self[column]) is None else value
        self._table.read.add(column)
        return default

    def __getitem__(self, column: str) -> Any:
        if column not in self._table.stored_names:
            self._table.read.add(f"{_HAS}{column}")
        return super().__getitem__(column)

    def __contains__(self, column: object) -> bool:
        self._table.read.add(f"{_HAS}{column}")
        return super().__contains__(column)

    def __iter__(self) -> Iterator[str]:
        self._table.read.add(_NAMES)
        return super().__iter__()


class _Unknown(Durations):
    """A duration that is not stated is probed whenever it is asked for."""

    def __init__(self) -> None:
        pass

    def known(self) -> Seconds:
        return np.full(1, np.nan)

    def probe_all(self, probe: Callable[[int], float]) -> Seconds:
        return self.known()
