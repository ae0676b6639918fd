"""The first rows of a table, which are searched for misreadings."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from wavefeed.audio.clip import Clip
from wavefeed.audio.load import Inspection
from wavefeed.errors import Error
from wavefeed.index.role_values import number_in
from wavefeed.index.values import JSON
from wavefeed.storage.addresses import is_command
from wavefeed.tables.row import Row
from wavefeed.tables.table import Table

_ROWS = 2048


@dataclass(frozen=True)
class Misreading:
    """A sign that a manifest was misread. `cause` names a fix. `columns` and `time_rate` hold an evident correction."""

    kind: str
    cause: str
    columns: dict[str, str | None] = field(default_factory=dict)
    time_rate: float | None = None

    @property
    def is_evident(self) -> bool:
        return bool(self.columns or self.time_rate)


class Sample:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.summary = table.origin.summary
        self.others = [name for name in table.listed if name not in ("id", "audio", "text", "start", "duration")]

    def name_of(self, role: str) -> str | None:
        """Return the manifest's name for the column that has a role."""
        return next(iter(self.summary.roles.get(role, ())), None)

    def values(self, name: str | None) -> list[Any]:
        """Return a column's first values, or [] if the column is missing, holds JSON, or is computed by a function."""
        column = self.table.fields[name].column.mapped() if name and name in self.table.fields else None
        return [] if column is None or column.type == JSON else list(column[:_ROWS].to_pylist())

    def numbers(self, name: str | None) -> list[float]:
        """Return a column's first values as numbers, with 0 if missing. Return [] unless all are numbers or clock
        times.
        """
        numbers = []
        for value in self.values(name):
            numbers.append(value if type(value) is float else number_in(value or 0))
            if not abs(numbers[-1]) < float("inf"):
                return []
        return numbers

    def header(self, number: int) -> Inspection | None:
        """Return the header of a row's whole audio file, or None if it cannot be read."""
        with suppress(Error):
            location = Row(self.table, number).clip().location
            return None if is_command(location) else Clip(location).inspected()
        return None
