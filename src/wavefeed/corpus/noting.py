"""A row that notes what is read of it, to tell what a function's result depends on."""

from collections.abc import Iterator
from typing import Any

from wavefeed.corpus.cut import Cut
from wavefeed.corpus.row import Row
from wavefeed.index.schema import CUT
from wavefeed.storage.access import Location

# Receipts of `prepare` hold these two, so they never change.
ALL_NAMES = "wavefeed:names"
"""Is noted when the columns are listed."""
HAS = "wavefeed:has:"
"""Goes before the name of a column that was looked for."""


class NotingRow(Row):
    """The same row as `row`. A column that was looked for in vain counts too, as it may be added later."""

    __slots__ = ("followed", "read")

    def __init__(self, row: Row) -> None:
        super().__init__(row._table, row._number, row._index, offset=row._offset)
        self.read: set[str] = set()
        self.followed: set[str] = set()
        """The columns whose paths were followed to files."""

    def with_notes_on(self, row: Row) -> "NotingRow":
        """Another row, which goes on with these notes."""
        other = NotingRow(row)
        other.read = self.read
        other.followed = self.followed
        return other

    def get(self, column: str, default: Any = None) -> Any:
        if column not in self._table.names:
            self.read.add(column)
        return super().get(column, default)

    def __getitem__(self, column: str) -> Any:
        if column not in self._table.names:
            self.read.add(f"{HAS}{column}")
        return super().__getitem__(column)

    def __contains__(self, column: object) -> bool:
        self.read.add(f"{HAS}{column}")
        return super().__contains__(column)

    def __iter__(self) -> Iterator[str]:
        self.read.add(ALL_NAMES)
        return super().__iter__()

    def _cell(self, column: str) -> Any:
        self.read.add(column)
        return super()._cell(column)

    def _cut(self) -> Cut | None:
        self.read.add(CUT)
        return super()._cut()

    def _locate(self, path: str, column: str) -> Location:
        self.followed.add(column)
        return super()._locate(path, column)
