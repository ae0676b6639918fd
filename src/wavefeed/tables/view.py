"""A view: selected rows of one or more tables, in some order. `Corpus` is the public wrapper of a view."""

import copy
import hashlib
import os
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from operator import and_
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from wavefeed.errors import ColumnError
from wavefeed.hints import nearest
from wavefeed.index.column_file import write_columns
from wavefeed.index.values import flags_in, in_positions, numbers_in, of_one_type
from wavefeed.problems import BadRows, Place, Problem
from wavefeed.storage.cache import is_another_users, key_of, made_once
from wavefeed.storage.checksums import checksum_matches
from wavefeed.storage.readers import Readers, readers_of
from wavefeed.tables.column import BLOCK_ROWS, ArrowFile, Column, Flags, Numbers, Seconds
from wavefeed.tables.mapper import Mapper
from wavefeed.tables.mixture import Mixture, Quota
from wavefeed.tables.probed_files import record_file_sizes
from wavefeed.tables.row import Row, blame
from wavefeed.tables.selection import RowRun, Selection, TableSlots
from wavefeed.tables.table import Table

_Result = TypeVar("_Result")
_NAMED_TABLES = 3
_LARGE_ROWS = 1 << 19
PASS_ROWS = 1 << 22
"""The number of rows that a pass over a large corpus holds in memory at once."""

ColumnSpec = str | Column | Callable[[Table], Column]
"""A column's name, a column of the view's one table, or a function that makes a column of a table."""
ColumnBatch = dict[str, pa.Array]


class Part(NamedTuple):
    """The rows of a view that are in one table."""

    table: Table
    positions: Numbers | slice
    numbers: Numbers
    """The rows' numbers in the table."""

    def rows(self) -> "View":
        """Return these rows once each, in the table's order."""
        numbers = self.numbers
        if not (numbers[1:] > numbers[:-1]).all():
            numbers = np.flatnonzero(np.bincount(numbers))
        return View([self.table], None if len(numbers) == self.table.size else numbers)


class SourceRows(NamedTuple):
    """The rows of a view that come from one source of its mixture."""

    name: str
    view: "View"
    positions: range | Numbers


class View:
    """Selected rows of tables that list the same columns. Most views have one table.

    A row's **number** is its index in all tables, taken one after another. Its **position** is its index in the view.

    Args:
        tables: The tables. One may be given several times, with different rows selected each time. See `TableSlots`.
        selection: The number of the row at each position. None means all rows in order.
        mixture: The weights by which a loader samples the rows, if they come from `wavefeed.mix`.
    """

    def __init__(
        self, tables: Sequence[Table], selection: Selection | Numbers | None = None, mixture: Mixture | None = None
    ) -> None:
        indexes: dict[Table, int] = {}
        self.slots = TableSlots(
            [table.size for table in tables], [indexes.setdefault(item, len(indexes)) for item in tables]
        )
        self.tables = tuple(indexes)
        self.mixture = mixture
        self.collects_problems = False
        """Whether a pass over the rows continues after a bad row, and then raises `BadRows` with all of them."""
        self._probed = False
        if selection is None and mixture is not None:
            selection = Selection([RowRun(source.start, source.stop) for source in mixture.sources()])
        elif not isinstance(selection, Selection):
            selection = Selection([RowRun(0, self.table_rows, selection)])
        self.selection = selection

    @property
    def name(self) -> str:
        """The view's name in messages."""
        names = list(dict.fromkeys(table.origin.name for table in self.tables))
        return " + ".join(names) if len(names) <= _NAMED_TABLES else f"{names[0]} and {len(names) - 1:,} more"

    @property
    def columns(self) -> tuple[str, ...]:
        return self.tables[0].listed

    def column_named(self, name: object) -> str:
        """Return the column that a name stands for in any of the tables, such as "text" for a manifest's "txt"."""
        for table in self.tables:
            if isinstance(name, str) and name in table.names:
                return table.names[name]
        raise ColumnError(
            f"there is no column {name!r}.{nearest(name, self.columns)} The columns are "
            f"{', '.join(map(repr, self.columns))}."
        )

    @property
    def table(self) -> Table:
        """The table of a view that has only one."""
        (table,) = self.tables
        return table

    @property
    def slot_tables(self) -> list[Table]:
        return [self.tables[index] for index in self.slots.tables]

    @property
    def table_rows(self) -> int:
        """The total number of rows in all slots, whether or not the view selects them."""
        return self.slots.starts[-1]

    @property
    def is_large(self) -> bool:
        """Whether results for all rows are worth caching, to save later processes a pass over the rows."""
        return len(self) > _LARGE_ROWS

    @property
    def is_slow(self) -> bool:
        return any(table.origin.is_slow for table in self.tables)

    @property
    def has_random_starts(self) -> bool:
        return any(table.fields["start"].starts for table in self.tables)

    @property
    def engine(self) -> str:
        return "ray" if any(table.origin.engine == "ray" for table in self.tables) else "local"

    def __len__(self) -> int:
        return len(self.selection)

    # Other views

    def _replace(self, **changes: Any) -> "View":
        view = copy.copy(self)
        vars(view).update(changes, _probed=False)
        return view

    def of_runs(self, runs: Sequence[RowRun]) -> "View":
        return self._replace(selection=Selection(runs))

    def at(self, positions: Numbers) -> "View":
        return self.of_runs([RowRun(0, self.table_rows, self.numbers(positions))])

    def where(self, kept: Flags) -> "View":
        return self.at(np.flatnonzero(kept))

    def over(self, tables: Iterable[Table]) -> "View":
        """Return the same selection of other tables. Each must be as long as the one in `self.tables` it replaces."""
        return self._replace(tables=tuple(tables))

    def with_mixture(self, mixture: Mixture | None) -> "View":
        return self._replace(mixture=mixture)

    def collecting_problems(self) -> "View":
        """Return the same view, set to find all bad rows before it raises an error."""
        return self._replace(collects_problems=True)

    def unselected(self) -> "View":
        """Return all rows of the tables. Such a view is fast to send to a worker, which then gets rows by number."""
        return self._replace(selection=Selection([RowRun(0, self.table_rows)]), mixture=None, collects_problems=False)

    def sample(self, rows: int) -> "View":
        """Return up to `rows` rows, spread evenly from the first to the last."""
        return self.at(np.unique(np.linspace(0, len(self) - 1, min(len(self), rows)).astype(np.int64)))

    def blocks(self, rows: int | None = None) -> Iterator["View"]:
        """Yield the rows in order, in blocks that are small enough to keep their arrays small."""
        rows = rows or PASS_ROWS
        for first in range(0, len(self), rows):
            yield self.at(np.arange(first, min(first + rows, len(self))))
            if len(self) > rows:
                self._release_pages()

    def sources(self) -> list[SourceRows]:
        """Return the rows of each source. A view that is not a mixture is one source."""
        if self.mixture is None:
            return [SourceRows(self.name, self, range(len(self)))]
        runs, firsts = self.selection.runs, self.selection.firsts
        starts = [run.start for run in runs]
        scattered: list[Numbers] = []
        sources = []
        for index, source in enumerate(self.mixture.sources()):
            positions: range | Numbers
            first, last = bisect_left(starts, source.start), bisect_left(starts, source.stop)
            within = runs[first:last]
            if within and (within[0].start, within[-1].stop) == (source.start, source.stop):
                positions = range(firsts[first], firsts[last])
            else:
                scattered = scattered or self.mixture.positions(self.numbers())
                positions = scattered[index]
                within = (RowRun(source.start, source.stop, self.numbers(positions) - source.start),)
            rows = self._replace(selection=Selection(within), mixture=None, collects_problems=False)
            sources.append(SourceRows(source.name, rows, positions))
        return sources

    def trimmed(self) -> "View":
        """Return the same rows, without the tables that are outside its runs."""
        runs, starts = self.selection.runs, self.slots.starts
        indexes = self.slots.tables[bisect_left(starts, runs[0].start) : bisect_left(starts, runs[-1].stop)]
        return View([self.tables[index] for index in indexes], Selection([run.shifted(-runs[0].start) for run in runs]))

    def parts(self, *, by_slot: bool = False) -> list[Part]:
        """Return the rows of each table, or of each slot. A part may be empty."""
        pairs = self.slots.split(self.numbers(), by_slot=by_slot)
        tables = self.slot_tables if by_slot else self.tables
        return [Part(table, *pair) for table, pair in zip(tables, pairs, strict=True)]

    # Rows

    def numbers(self, positions: Numbers | None = None) -> Numbers:
        """Return the numbers of the rows at `positions`, or of all rows."""
        return self.selection.numbers(positions)

    def row(self, position: int, offset: float | None = None, variant: int | None = None) -> Row:
        """Return a row as users get it. `offset` is where a random chunk starts in its recording."""
        table, number = self._table_with(self.selection.number(position))
        return Row(table, number, position, variant=variant, offset=offset, probe_corpus=self.probe_once)

    def rows(self) -> Iterator[Row]:
        return map(self.row, range(len(self)))

    def numbered(self, number: int, position: int, variant: int | None = None, draw: float | None = None) -> Row:
        """Return a row by its number. It probes only its own duration. `variant` and `draw` come from a visit."""
        table, number = self._table_with(number)
        starts = table.fields["start"].starts
        offset = None if draw is None or starts is None else next(starts.offsets(number, draw))
        return Row(table, number, position, variant=variant, offset=offset)

    def place(self, position: int) -> Place:
        """Return the manifest location of the row at `position`."""
        return self.row(position).place

    def each(self, function: Callable[[Row], _Result]) -> Iterator[_Result]:
        """Yield `function(row)` for each row, in this process. With `collects_problems`, errors wait until the end."""
        numbers = self.numbers()
        mapper = Mapper(function, lambda number, position: self.row(position), keep_problems=self.collects_problems)
        problems = {}
        for position, result in enumerate(mapper.in_this_thread(numbers)):
            if isinstance(result, Problem):
                problems[int(numbers[position])] = result
            else:
                yield result
        if problems:
            raise BadRows(problems)

    # Whole columns

    def array(self, spec: ColumnSpec) -> pa.Array:
        """Return a column's values as `Column.values` does. The view should have at most `BLOCK_ROWS` rows."""
        parts = [part for part in self.parts() if len(part.numbers)]
        pieces = [_read(part.table, _column(part.table, spec), part.numbers) for part in parts]
        if len(pieces) < 2:
            return pieces[0] if pieces else pa.nulls(0)
        return in_positions(pieces, np.concatenate([part.positions for part in parts]))

    def values(self, spec: ColumnSpec) -> pa.ChunkedArray:
        """Return a column's values like `array`, for any number of rows. Whole stored columns are not copied."""
        mapped = [_column(table, spec).mapped() for table in self.slot_tables] if self._has_all_rows else [None]
        if any(column is None for column in mapped):
            pieces = [block.array(spec) for block in self.blocks(BLOCK_ROWS)]
        else:
            pieces = [chunk for column in mapped if column is not None for chunk in column.chunks]
        return pa.chunked_array(of_one_type(pieces or [pa.nulls(0)]))

    def has_values(self, name: str) -> Flags:
        """Return whether each row has a value in a column."""
        mapped: dict[Table, Any] = {table: table.column(name).as_written().mapped() for table in self.tables}
        if all(column is not None for column in mapped.values()):
            return self.gathered(lambda table, numbers: flags_in(mapped[table].is_valid())[numbers], bool)
        return flags_in(pa.chunked_array([rows.array(name).is_valid() for rows in self.blocks(BLOCK_ROWS)], pa.bool_()))

    def codes(self, spec: ColumnSpec) -> tuple[Numbers, pa.Array]:
        """Return each row's index among a column's distinct values, and those values as text, by first appearance."""
        coded = self.values(spec).cast(pa.large_string()).dictionary_encode(null_encoding="encode")
        indexes = numbers_in(pa.chunked_array([chunk.indices for chunk in coded.chunks], pa.int32()), np.int32)
        return indexes.astype(np.int64), coded.chunks[-1].dictionary if coded.chunks else pa.array([], pa.string())

    def gathered(self, values_of: Callable[[Table, Numbers], Any], dtype: DTypeLike) -> NDArray[Any]:
        """Return one value for each row. `values_of` is called with each table and the numbers of its rows."""
        values = np.empty(len(self), dtype)
        for part in self.parts():
            if len(part.numbers):
                values[part.positions] = values_of(part.table, part.numbers)
        return values

    def floats(self, name: str) -> Seconds:
        """Return a numeric column, with NaN where a row has no value. No duration is probed."""
        return self.gathered(lambda table, numbers: table.column(name).numbers(numbers), float)

    def durations(self) -> Seconds:
        """Return each row's duration. Those that the manifest lacks are probed the first time, and cached."""
        if problems := self.probe(keep_problems=self.collects_problems):
            raise BadRows(problems)
        return self.floats("duration")

    def readable_durations(self) -> Seconds:
        """Return each row's duration, or NaN if its audio cannot be read."""
        self.probe(keep_problems=True)
        return self.floats("duration")

    def stated_durations(self) -> Seconds | None:
        """Return the durations if the manifests give them all, and otherwise None. The audio need not exist."""
        seconds = self.gathered(lambda table, numbers: table.fields["duration"].column.numbers(numbers), float)
        return None if np.isnan(seconds).any() else seconds

    def probe(self, *, keep_problems: bool) -> dict[int, Problem]:
        """Probe the unknown durations. With `keep_problems`, return the problems of bad rows by row number."""
        problems: dict[int, Problem] = {}
        for part in () if all(table.durations.all_stated for table in self.tables) else self.parts():
            mapper = Mapper(Row.probe_duration, View([part.table]).numbered, keep_problems, threads=True)
            find = partial(mapper.in_parallel, label="Probing durations", engine=self.engine)
            durations = part.table.durations
            unknown = (
                part.numbers[:0] if durations.all_stated else part.numbers[np.isnan(durations.known()[part.numbers])]
            )
            table_problems = durations.fill(part.numbers, find)
            if len(unknown) > len(table_problems) and part.table.origin.access.edition == durations.file.stem:
                record_file_sizes(part.table, unknown)
            if table_problems:
                is_bad = np.isin(part.numbers, list(table_problems))
                pairs = zip(self.numbers()[part.positions][is_bad].tolist(), part.numbers[is_bad].tolist(), strict=True)
                problems |= {in_view: table_problems[in_table] for in_view, in_table in pairs}
        return problems

    def probe_once(self) -> None:
        if not self._probed:
            self.probe(keep_problems=True)
            self._probed = True

    def quotas(self, seconds: Seconds | None) -> list[Quota]:
        """Return the rows that an epoch takes from each source. Give the durations if the mixture `needs_seconds`."""
        if self.mixture is None:
            return [Quota(self.name, np.arange(len(self)), len(self))]
        return self.mixture.quotas(self.numbers(), seconds)

    # Identity and cache

    def keys(self) -> NDArray[np.uint32]:
        """Return a checksum of each row's id."""
        return self.gathered(Table.keys, np.uint32)

    def fingerprint(self) -> str:
        """Return a hash of the ids and their order, for saved states. It does not depend on where the corpus is."""
        return hashlib.sha256(self.keys().astype("<u4").data).hexdigest()[:16]

    def content(self) -> str | None:
        """Return a hash of all values of the view, or None if a function computes some of them."""
        fields = [(name, field) for table in self.tables for name, field in table.fields.items()]
        if any(field.column.identity is None or (field.roots and not field.roots.identity) for _, field in fields):
            return None
        notes = [
            (name, field.aliases, field.visibility.name, field.frame_rate, field.is_whole) for name, field in fields
        ]
        return key_of(notes, self.digest(dict.fromkeys(name for name, _ in fields)))

    def digest(self, names: Iterable[str]) -> str:
        """Return a hash of which rows these are, and of their values and roots in some columns.

        A function's code cannot be hashed, so a column without an identity is computed and its values are hashed.
        """
        durations = [table.durations.identity for table in self.tables]
        digest = hashlib.sha256(ascii([self.selection.key(), self.slots.tables, durations]).encode())
        for spec in (read for name in names for read in (name, partial(Table.roots, name=name))):
            identities = [_column(table, spec).identity for table in self.tables]
            digest.update(ascii(identities).encode())
            for block in self.blocks(BLOCK_ROWS) if None in identities else ():
                digest.update(pa.record_batch({str(len(block)): (values := block.array(spec))}).serialize())
                digest.update(str(values.type).encode())
        return digest.hexdigest()

    def cache_path(self, suffix: str, columns: Iterable[str] | None, *key: object) -> Path:
        """Return the path of a cached file that depends on `key` and on these rows' values in `columns`.

        If `columns` is None, the key alone must identify the file's content.
        """
        return self.tables[0].cache_path(suffix, *([] if columns is None else [self.digest(columns)]), *key)

    def cached(
        self,
        suffix: str,
        columns: Iterable[str] | None,
        key: Sequence[object],
        write: Callable[[BinaryIO], object],
        *,
        private: bool = False,
    ) -> Path:
        """Return the file at `cache_path`. The first process that needs it makes it with `write`.

        A `private` file starts as readable only by its owner, and `write` may then share it.
        """
        path = self.cache_path(suffix, columns, *key)
        if is_another_users(path):
            path = path.with_stem(f"{path.stem}-{os.getuid()}")
        if checksum_matches(path):
            return path
        readers = (readers_of(table.origin.files, path.parent) for table in self.tables)
        return made_once(path, write, private=private, readers=reduce(and_, readers))

    def readers_at(self, copy: Path) -> Readers:
        """Return who may read a file or a folder at this path that is made from these rows."""
        return reduce(and_, (table.origin.readers_at(copy) for table in self.tables))

    def cached_columns(
        self,
        columns: Iterable[str],
        key: Sequence[object],
        batches: Callable[[], Iterable[ColumnBatch]],
        notes: object = None,
    ) -> ArrowFile:
        """Return a cached file of columns. `batches` may add to `notes`, which are stored with the columns."""

        def write(file: BinaryIO) -> None:
            write_columns(file, batches(), notes)

        return ArrowFile(self.cached(".columns", columns, key, write, private=True))

    def table_batches(self, batch_of: Callable[["View"], ColumnBatch], rows: int = BLOCK_ROWS) -> Iterator[ColumnBatch]:
        """Yield columns for the view's whole table, in batches. Rows that are not in the view get nulls.

        `batch_of` returns the values for some of the view's rows. The view must have one table, and be in ascending
        order.
        """
        numbers = self.numbers()
        for first in range(0, self.table.size, rows):
            size = min(rows, self.table.size - first)
            low, high = np.searchsorted(numbers, [first, first + size])
            batch = batch_of(self.at(np.arange(low, high)))
            if high - low < size:
                picks = np.full(size, -1)
                picks[numbers[low:high] - first] = np.arange(high - low)
                batch = {name: values.take(pa.array(picks, mask=picks < 0)) for name, values in batch.items()}
            yield batch
            self._release_pages()

    def _release_pages(self) -> None:
        for table in self.tables:
            for field in table.fields.values():
                field.column.release_pages()

    @property
    def _has_all_rows(self) -> bool:
        return len(self) == self.table_rows and all(run.chosen is None for run in self.selection.runs)

    def _table_with(self, number: int) -> tuple[Table, int]:
        """Return the table that has the row of this number, and the table's number for it."""
        slot = bisect_right(self.slots.starts, number) - 1
        return self.tables[self.slots.tables[slot]], number - self.slots.starts[slot]


def _column(table: Table, spec: ColumnSpec) -> Column:
    return table.column(spec) if isinstance(spec, str) else spec(table) if callable(spec) else spec


def _read(table: Table, column: Column, numbers: Numbers) -> pa.Array:
    """Return `column.values`. After an error, the rows are read one by one, so that the error names its row."""
    try:
        return column.values(numbers)
    except Exception as error:
        failure = error
    for number in numbers.tolist():
        with blame(Row(table, number)):
            column.at(number)
    raise failure
