"""A row that is independent of its index, so that a job can send it to a machine without the index."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from wavefeed.index.schema import KEY, IndexSummary
from wavefeed.manifests.chunk import GROUP
from wavefeed.tables.column import ABSENT, Constant
from wavefeed.tables.field import ROOT
from wavefeed.tables.measure import Measure
from wavefeed.tables.observed_row import ALL_NAMES, FOLLOWS, HAS, INDEX
from wavefeed.tables.roots import Root
from wavefeed.tables.row import Row
from wavefeed.tables.table import Table

_NO_FILE = Path("/dev/null/durations.npy")  # cannot exist, so a missing duration is probed each time


def outline_of(table: Table) -> Table:
    """Return a table of one row that has the same fields, but no values and no files."""
    summary = IndexSummary(overshoot_seconds=table.origin.summary.overshoot_seconds)
    fields = {
        name: field._replace(column=ABSENT, roots=None, timeline=None, former=None, measure=None)
        for name, field in table.fields.items()
    }
    fields["duration"] = fields["duration"]._replace(measure=Measure(_NO_FILE, 1))
    return Table(1, replace(table.origin, summary=summary, files=(), is_slow=True), fields)


class Detached(NamedTuple):
    """All the data that is needed to rebuild one row."""

    outline: Table
    position: int
    roots: dict[str, Root]
    """The row's root, and the roots of the columns that have a different one."""
    cells: dict[str, Any]

    @classmethod
    def of(cls, row: Row, outline: Table) -> "Detached":
        fields = row.table.fields
        roots = {name: row.table.roots(name).at(row.number) for name in fields if name == ROOT or fields[name].roots}
        return cls(
            outline, row.index, roots, {name: row.stated(name) for name in fields if name not in (ROOT, KEY, GROUP)}
        )

    def row(self) -> Row:
        """Rebuild the row, in a table of one row."""
        fields = {
            name: field._replace(column=Constant(self.cells.get(name)), roots=self.roots.get(name))
            for name, field in self.outline.fields.items()
        }
        fields[ROOT] = fields[ROOT]._replace(column=self.roots[ROOT])
        return Row(Table(1, self.outline.origin, fields), 0, self.position)

    def root_of(self, column: str) -> Root:
        return self.roots.get(self.outline.names.get(column, column), self.roots[ROOT])

    def value_of(self, name: str) -> Any:
        """Return this row's value for a name in `ObservedRow.read`. The name may come from a row of another corpus."""
        table = self.outline
        if name in (ALL_NAMES, INDEX):
            return table.columns if name == ALL_NAMES else self.position
        if name.startswith(HAS):
            return name.removeprefix(HAS) in table.names
        if name.startswith(FOLLOWS):
            field = table.fields.get(name.removeprefix(FOLLOWS))
            return field and [field.is_whole, field.frame_rate]
        return self.cells.get(table.names.get(name, name))
