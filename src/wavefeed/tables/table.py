"""A table: a size, an origin, and fields by name."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.errors import redacted
from wavefeed.index.schema import KEY, LINE, SCHEMA, IndexSummary
from wavefeed.manifests.chunk import GROUP
from wavefeed.manifests.roles import original_name
from wavefeed.problems import Place
from wavefeed.storage.access import Access
from wavefeed.storage.cache import key_of
from wavefeed.storage.readers import EVERYONE, Readers, owner_and_team_at, readers_of
from wavefeed.tables.column import ABSENT, Column, Numbers
from wavefeed.tables.field import ROOT, Field, PreparedFacts, Visibility, hidden
from wavefeed.tables.measure import Measure
from wavefeed.tables.roots import FullPaths, Root

_RESET_BY_NEW_VALUES = dict.fromkeys(["roots", "facts", "timeline", "former"]) | {
    "visibility": Visibility.LISTED,
    "is_outdated": False,
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Origin:
    """The manifest that a table comes from, and how it was opened."""

    name: str
    """The manifest's name in messages."""
    access: Access
    summary: IndexSummary = field(default_factory=IndexSummary)
    files: tuple[Path, ...] = ()
    """The local files that the table was read from."""
    needs_keys: bool = False
    """Whether the manifest or its audio is in remote storage that other users may have no access to."""
    roots_by_source: Mapping[str, Root] = field(default_factory=dict)
    end: str | None = None
    """The column that says where a segment ends, or would if it were added."""
    is_slow: bool = False
    """Whether the audio may be worth fetching before it is needed."""
    opening: str = ""
    """A key that is equal for the tables from one call of `open`."""
    engine: str = "local"
    """Where the rows are probed, measured and checked: "local" or "ray"."""

    def readers_at(self, copy: Path) -> Readers:
        """Return who may read a file at this path that is made from the manifest's rows."""
        return readers_of(self.files, copy) & (owner_and_team_at(copy) if self.needs_keys else EVERYONE)


@dataclass(frozen=True, eq=False)
class Table:
    """The rows of one manifest. A table is immutable, and is pickled as the paths of its files.

    A table has a field for each column of the index's `SCHEMA`, even if the manifest lacks that column.
    """

    size: int
    origin: Origin
    fields: Mapping[str, Field]

    def with_fields(self, changes: Mapping[str, Field | None], *, keep_replaced: bool = False) -> "Table":
        """Return the table with fields added, replaced or, for None, removed.

        With `keep_replaced`, a column that loses its name to a new one stays in its position as `original_NAME`.
        """
        fields: dict[str, Field] = {}
        for name, old in self.fields.items():
            new = changes.get(name, old)
            if name in changes and keep_replaced and old.visibility != Visibility.HIDDEN:
                fields[original_name(name, {*self.fields, *changes})] = old
            elif new is None and name in SCHEMA.names:
                fields[name] = hidden(ABSENT)
            elif new is not None and (old.visibility != Visibility.HIDDEN or new.visibility == Visibility.HIDDEN):
                fields[name] = new
        added = {name: new for name, new in changes.items() if new is not None and name not in fields}
        return Table(self.size, self.origin, fields | added)

    def new_field(self, name: str, column: Column, **attributes: Any) -> Field:
        """Return a field for new values under `name`. It keeps the old attributes that do not depend on the values."""
        old = self.fields.get(name, Field(ABSENT))
        return old._replace(**{**_RESET_BY_NEW_VALUES, "column": column, **attributes})

    def with_origin(self, **changes: Any) -> "Table":
        return Table(self.size, replace(self.origin, **changes), self.fields)

    def with_former_values(self) -> "Table":
        """Return the table with the ids and keys that release 0.2 gave its rows."""
        former = {name: old._replace(column=old.former, former=None) for name, old in self.fields.items() if old.former}
        return self.with_fields(former) if former else self

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The names of all columns that are not hidden."""
        return tuple(name for name, field in self.fields.items() if field.visibility != Visibility.HIDDEN)

    @cached_property
    def listed(self) -> tuple[str, ...]:
        """The columns that a row lists."""
        return tuple(name for name in self.columns if self.fields[name].visibility == Visibility.LISTED)

    @cached_property
    def names(self) -> dict[str, str]:
        """The column for each name that a row accepts, including aliases."""
        aliases = {alias: name for name in self.columns for alias in self.fields[name].aliases}
        return aliases | {name: name for name in self.columns}

    @cached_property
    def prepared(self) -> dict[str, PreparedFacts]:
        """The metadata of each column of prepared arrays."""
        return {name: field.facts for name, field in self.fields.items() if field.facts}

    @cached_property
    def durations(self) -> Measure:
        measure = self.fields["duration"].measure
        assert measure
        return measure

    def column(self, name: str) -> Column:
        """Return a column, or nulls for one that the table lacks. The durations include the probed ones."""
        field = self.fields.get(name)
        return ABSENT if field is None else field.measure or field.column

    def roots(self, name: str) -> Column:
        """Return the roots of the relative paths in a column."""
        field = self.fields.get(name)
        return (field and field.roots) or self.fields[ROOT].column

    def full_paths(self, name: str = "audio") -> Column:
        return FullPaths(self.column(name), self.roots(name))

    def place(self, number: int) -> Place:
        """Return a row's location in its manifest."""
        return Place(self.origin.name, self.column(LINE).at(number), redacted(self.column("id").at(number)))

    def keys(self, numbers: Numbers) -> NDArray[np.uint32]:
        """Return a checksum of the id of each of these rows."""
        return self.column(KEY).numbers(numbers, np.uint32, 0)

    def groups(self, numbers: Numbers) -> Numbers:
        """Return each of these rows' group in its shard, or -1 for a row that is in none."""
        return self.column(GROUP).numbers(numbers, np.int64, -1) if GROUP in self.fields else np.full(len(numbers), -1)

    def with_sources_of(self, others: "Collection[Table]") -> "Table":
        """Return the table with the files of `others` added to its origin, so that their permissions apply too."""
        origins = [self.origin, *(table.origin for table in others)]
        files = (*(file for origin in origins for file in origin.files[:2]), *self.origin.files[2:])
        return self.with_origin(
            files=tuple(dict.fromkeys(files)), needs_keys=any(origin.needs_keys for origin in origins)
        )

    def cache_path(self, suffix: str, *key: object) -> Path:
        """Return the path for a derived file. Its name begins with the index's, so both are removed together."""
        durations = self.durations.file
        return durations.with_name(f"{durations.name.partition('-')[0]}-{key_of(durations.name, *key)}{suffix}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.size, self.origin, self.fields)


def aligned(tables: Sequence[Table]) -> list[Table]:
    """Return the tables, each extended to the columns of all of them, in the same order."""
    columns = tuple(dict.fromkeys(name for table in tables for name in table.columns))
    listed = tuple(filter({name for table in tables for name in table.listed}.__contains__, columns))

    def with_all(table: Table) -> Table:
        fields = {name: table.fields.get(name, Field(ABSENT)) for name in columns}
        if "text" in fields and "text" not in table.columns:  # so that a task can tell that this table has no texts
            fields["text"] = fields["text"]._replace(column=ABSENT)
        fields |= {name: fields[name]._replace(visibility=Visibility.CLEARED) for name in columns}
        fields |= {name: fields[name]._replace(visibility=Visibility.LISTED) for name in listed}
        return table.with_fields(dict.fromkeys(columns)).with_fields(fields)

    return [table if (table.columns, table.listed) == (columns, listed) else with_all(table) for table in tables]
