"""A row that notes what is read of it, to tell what a function's result depends on."""

from collections.abc import Iterator
from typing import Any

from wavefeed.storage.access import Location
from wavefeed.tables.cut import Cut
from wavefeed.tables.row import Row
from wavefeed.tables.table import Table

# The receipts of `prepare` hold these names, so they never change.
ALL_NAMES = "wavefeed:names"
INDEX = "wavefeed:index"
HAS = "wavefeed:has:"
"""Goes before the name of a column that was looked for."""
FOLLOWS = "wavefeed:follows:"
"""Goes before the name of a column whose file may have been cut with the row."""


class NotingRow(Row):
    """The same row as `row`. A column that was looked for in vain counts as read, because it may be added later."""

    __slots__ = ("followed", "read")

    def __init__(self, row: Row, notes_of: "NotingRow | None" = None) -> None:
        super().__init__(row.table, row.number, row._index, offset=row.offset)
        self.read: set[str] = set() if notes_of is None else notes_of.read
        self.followed: set[str] = set() if notes_of is None else notes_of.followed
        """The columns whose paths were followed to files."""

    @property
    def index(self) -> int:
        self.read.add(INDEX)
        return super().index

    def over(self, table: Table) -> "NotingRow":
        """The other table's columns may be made of any of this one's."""
        self.read.update(name for name in self.table.columns if table.fields.get(name) is not self.table.fields[name])
        return NotingRow(super().over(table), self)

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
