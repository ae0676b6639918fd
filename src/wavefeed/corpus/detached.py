"""A row that needs no index, so that a job can send it to a machine that has none."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from wavefeed.corpus.columns import ABSENT, Column, Constant, Root
from wavefeed.corpus.measure import Measure
from wavefeed.corpus.noting import ALL_NAMES, HAS
from wavefeed.corpus.row import Row
from wavefeed.corpus.table import Facts, Table
from wavefeed.index.schema import CUT, LINE, SCHEMA
from wavefeed.manifests.json_values import plain

_NO_FILE = Path("/dev/null/durations.npy")  # it cannot exist, so a duration that is not stated is probed each time
_ALL_COLUMNS = ""


class Origin(NamedTuple):
    """What the rows of one table share."""

    name: str
    names: Mapping[str, str]
    cleared: frozenset[str]
    prepared: Mapping[str, Facts]
    outdated: frozenset[str]
    overshoot_seconds: float

    @classmethod
    def of(cls, table: Table) -> "Origin":
        return cls(table.name, table.names, table.cleared, table.prepared, table.outdated, table.overshoot_seconds)


class Detached(NamedTuple):
    """All that a row is made of."""

    origin: Origin
    line: int
    roots: dict[str, Root]
    """Under "" the table's root, and those of the columns that have their own."""
    cells: dict[str, Any]

    @classmethod
    def of(cls, row: Row, origins: Mapping[Table, Origin]) -> "Detached":
        """`origins` are those of its corpus's tables."""
        table = row._table
        roots = {column: table.root(row._number, column) for column in (_ALL_COLUMNS, *table.own_roots)}
        cells = {column: row._cell(column) for column in table.columns}
        if cut := row._cut():
            cells[CUT] = cut
        return cls(origins[table], row._cell(LINE), roots, cells)

    def row(self) -> Row:
        """The row again, in a table of its own."""
        values: dict[str, Column] = dict.fromkeys(SCHEMA.names, ABSENT)
        values |= {column: Constant(value) for column, value in self.cells.items()}
        values[LINE] = Constant(self.line)
        root = self.roots[_ALL_COLUMNS]
        table = Table(
            name=self.origin.name,
            size=1,
            values=values,
            columns=self._columns,
            names=self.origin.names,
            cleared=self.origin.cleared,
            access=root.access,
            roots=root,
            own_roots=self.roots,
            slow=True,
            prepared=self.origin.prepared,
            outdated=self.origin.outdated,
            overshoot_seconds=self.origin.overshoot_seconds,
            durations=Measure(_NO_FILE, 1),
            content=None,
        )
        return Row(table, 0)

    @property
    def _columns(self) -> tuple[str, ...]:
        return tuple(column for column in self.cells if column != CUT)

    def as_json(self) -> tuple["Detached", str]:
        """The row with its cells as they come back from JSON, and that JSON."""
        text = json.dumps(self.cells, ensure_ascii=False, default=plain)
        return self._replace(cells=json.loads(text)), text

    def with_duration(self, seconds: float) -> "Detached":
        return self._replace(cells=self.cells | {"duration": seconds})

    def root_of(self, column: str) -> Root:
        return self.roots.get(self.origin.names.get(column, column), self.roots[_ALL_COLUMNS])

    def value_of(self, noted: str) -> Any:
        """The value of something that a `NotingRow` noted as read, in this row or in one of another corpus."""
        if noted == ALL_NAMES:
            return self._columns
        if noted.startswith(HAS):
            return noted.removeprefix(HAS) in self.origin.names
        return self.cells.get(noted if noted in self.cells else self.origin.names.get(noted, noted))
