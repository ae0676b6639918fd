"""A row that records which of its values are read, to find what a function's result depends on."""

from collections.abc import Iterator
from typing import Any

from wavefeed.storage.access import Location
from wavefeed.tables.cut import Cut
from wavefeed.tables.row import Row
from wavefeed.tables.table import Table

# The receipts of `prepare` hold these names, so they must never change.
ALL_NAMES = "wavefeed:names"
INDEX = "wavefeed:index"
HAS = "wavefeed:has:"
"""The prefix for the name of a column whose presence was tested."""
FOLLOWS = "wavefeed:follows:"
"""The prefix for the name of a column whose file may have been cut with the row."""


class ObservedRow(Row):
    """A copy of `row` that records each column that is read, in `read`.

    A column that was requested but does not exist counts as read, because it may be added later. With `record_in`, both
    rows share one record.
    """

    __slots__ = ("followed", "read")

    def __init__(self, row: Row, record_in: "ObservedRow | None" = None) -> None:
        super().__init__(row.table, row.number, row._index, offset=row.offset)
        self.read: set[str] = set() if record_in is None else record_in.read
        self.followed: set[str] = set() if record_in is None else record_in.followed
        """The columns whose paths were resolved to files."""

    @property
    def index(self) -> int:
        self.read.add(INDEX)
        return super().index

    def over(self, table: Table) -> "ObservedRow":
        """Return the same row of another table. Each column that differs there counts as read: it may be an input."""
        self.read.update(name for name in self.table.columns if table.fields.get(name) is not self.table.fields[name])
        return ObservedRow(super().over(table), self)

    def get(self, column: str, default: Any = None) -> Any:
        if column not in self.table.names:
            self.read.add(column)
        return super().get(column, default)

    def __getitem__(self, column: str) -> Any:
        if column not in self.table.names:
            self.read.add(f"{HAS}{column}")
        return super().__getitem__(column)

    def __contains__(self, column: object) -> bool:
        self.read.add(f"{HAS}{column}")
        return super().__contains__(column)

    def __iter__(self) -> Iterator[str]:
        self.read.add(ALL_NAMES)
        return super().__iter__()

    def stated(self, column: str) -> Any:
        self.read.add(column)
        return super().stated(column)

    def cut(self, column: str) -> Cut | None:
        self.read.add(f"{FOLLOWS}{column}")
        return super().cut(column)

    def locate(self, path: str, column: str) -> Location:
        self.followed.add(column)
        return super().locate(path, column)
