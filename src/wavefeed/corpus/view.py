"""A view: some rows of some tables, in some order. `Corpus` is its public face."""

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from wavefeed.corpus.columns import Numbers, Seconds
from wavefeed.corpus.mapper import Mapper
from wavefeed.corpus.mixture import Mixture, Quota
from wavefeed.corpus.row import Row, probed_duration
from wavefeed.corpus.selection import Run, Selection
from wavefeed.corpus.table import Table
from wavefeed.errors import ColumnError
from wavefeed.faults import Fault, Faults, Place
from wavefeed.hints import nearest

_Result = TypeVar("_Result")
_NAMED_TABLES = 3
_LARGE_ROWS = 1 << 19
STRETCH_ROWS = 1 << 22
"""The rows that a pass over a large corpus holds at once."""


class Part(NamedTuple):
    """The rows of a view that lie in one table."""

    table: Table
    places: Numbers | slice
    """Where they are in the view."""
    numbers: Numbers
    """Their numbers in the table."""
    start: int
    """The view's number for the table's first row."""


class SourceRows(NamedTuple):
    """The rows of a view that are of one source of its mixture."""

    name: str
    view: "View"
    """Those rows alone, in the same tables."""
    places: range | Numbers
    """Where they are in the whole view."""


class View:
    """Rows are numbered through all the tables, which list the same columns. Most views have one table.

    A row's **number** is where it lies in the tables, and its **place** is where it comes in the view.

    Args:
        selection: The number of the row at each place. None stands for all rows in turn.
        mixture: The shares in which a loader draws them, if they are of `wavefeed.mix`.
        thorough: Whether a pass over the rows goes on after a bad one, to raise `Faults` with them all.
    """

    def __init__(
        self,
        tables: Sequence[Table],
        selection: Selection | Numbers | None = None,
        mixture: Mixture | None = None,
        *,
        thorough: bool = False,
    ) -> None:
        self.tables = tuple(tables)
        self.mixture = mixture
        self.thorough = thorough
        self._starts = list(accumulate((table.size for table in tables), initial=0))
        self._probed = False
        if selection is None and mixture is not None:
            selection = Selection([Run(source.start, source.stop) for source in mixture.sources()])
        elif not isinstance(selection, Selection):
            selection = Selection([Run(0, self.table_rows, selection)])
        self.selection = selection

    @property
    def name(self) -> str:
        """How messages name it."""
        names = list(dict.fromkeys(table.name for table in self.tables))
        return " + ".join(names) if len(names) <= _NAMED_TABLES else f"{names[0]} and {len(names) - 1:,} more"

    @property
    def columns(self) -> tuple[str, ...]:
        return self.tables[0].listed

    def column_named(self, name: object) -> str:
        """The column that a name stands for in any of its tables, such as "text" for a manifest's own "txt"."""
        for table in self.tables:
            if isinstance(name, str) and name in table.names:
                return table.names[name]
        raise ColumnError(
            f"there is no column {name!r}.{nearest(name, self.columns)} The columns are "
            f"{', '.join(map(repr, self.columns))}."
        )

    @property
    def table_rows(self) -> int:
        """The rows of all its tables, whether it has them or not."""
        return self._starts[-1]

    @property
    def slow(self) -> bool:
        """Whether any of its files may be worth fetching before they are needed."""
        return any(table.slow for table in self.tables)

    @property
    def has_random_starts(self) -> bool:
        """Whether any of its rows may be random chunks."""
        return any(table.starts for table in self.tables)

    @property
    def engine(self) -> str:
        """Where a pass over many of its rows runs."""
        return "ray" if any(table.engine == "ray" for table in self.tables) else "local"

    def __len__(self) -> int:
        return len(self.selection)

    # Other views

    def at(self, places: Numbers) -> "View":
        """The rows at these places."""
        return View(self.tables, self.numbers(places), self.mixture, thorough=self.thorough)

    def where(self, kept: NDArray[np.bool_]) -> "View":
        return self.at(np.flatnonzero(kept))

    def over(self, tables: Sequence[Table]) -> "View":
        """The same rows of other tables, which are as long as its own."""
        return View(tables, self.selection, self.mixture, thorough=self.thorough)

    def of_runs(self, runs: Sequence[Run]) -> "View":
        return View(self.tables, Selection(runs), self.mixture, thorough=self.thorough)

    def stretches(self, rows: int | None = None) -> Iterator["View"]:
        """Its rows in turn, so many at a time that arrays of them stay small."""
        rows = rows or STRETCH_ROWS
        for first in range(0, len(self), rows):
            yield self.at(np.arange(first, min(first + rows, len(self))))
            for table in self.tables if len(self) > rows else ():
                table.release_pages()

    def sources(self) -> list[SourceRows]:
        """Its rows by source. A view that is no mixture is its own one source."""
        if self.mixture is None:
            return [SourceRows(self.name, self, range(len(self)))]
        runs = self.selection.runs
        starts = [run.start for run in runs]
        all_numbers = cache(self.numbers)
        sources = []
        for source in self.mixture.sources():
            places: range | Numbers
            first = bisect_left(starts, source.start)
            last = bisect_left(starts, source.stop)
            own = runs[first:last]
            if own and (own[0].start, own[-1].stop) == (source.start, source.stop):
                places = range(self.selection.firsts[first], self.selection.firsts[last])
            else:
                numbers = all_numbers()
                places = np.flatnonzero((source.start <= numbers) & (numbers < source.stop))
                own = (Run(source.start, source.stop, numbers[places] - source.start),)
            sources.append(SourceRows(source.name, View(self.tables, Selection(own)), places))
        return sources

    def own_tables(self) -> "View":
        """The same rows, without the tables that lie outside its runs."""
        runs = self.selection.runs
        tables = self.tables[bisect_left(self._starts, runs[0].start) : bisect_left(self._starts, runs[-1].stop)]
        return View(tables, Selection([run.shifted(-runs[0].start) for run in runs]))

    def on_engine(self, engine: str) -> "View":
        return self.over([replace(table, engine=engine) for table in self.tables])

    def thoroughly(self) -> "View":
        return View(self.tables, self.selection, self.mixture, thorough=True)

    def unselected(self) -> "View":
        """All rows of its tables. That is quick to send to a worker, which is then given rows by their numbers."""
        return View(self.tables)

    # Rows

    def numbers(self, places: Numbers | None = None) -> Numbers:
        """The numbers of the rows at `places`, or of all its rows."""
        return self.selection.numbers(places)

    def row(self, place: int, offset: float | None = None) -> Row:
        """A row as users get it, which probes the view's durations when it is asked for one that is missing.

        `offset` is where in its recording a visit found it, if it is a random chunk.
        """
        table, number = self._table_with(self.selection.number(place))
        return Row(table, number, place, offset=offset, probe_corpus=self._probe_once)

    def numbered(self, number: int, place: int, variant: int | None = None, draw: float | None = None) -> Row:
        """A row by its number, which knows of no other row. `variant` and `draw` are those of a visit."""
        table, number = self._table_with(number)
        offset = None if draw is None or table.starts is None else next(table.starts.offsets(number, draw))
        return Row(table, number, place, variant=variant, offset=offset)

    def place(self, place: int) -> Place:
        """Where in its manifest the row at `place` stands."""
        table, number = self._table_with(self.selection.number(place))
        return table.place(number)

    def each(self, function: Callable[[Row], _Result]) -> Iterator[_Result]:
        """`function` of each row, in this process. A thorough view raises `Faults` after the last."""
        numbers = self.numbers()
        mapper = Mapper(function, lambda number, place: self.row(place), keep_faults=self.thorough)
        faults = {}
        for place, result in enumerate(mapper.here(numbers)):
            if isinstance(result, Fault):
                faults[int(numbers[place])] = result
            else:
                yield result
        if faults:
            raise Faults(faults)

    # Whole columns

    def parts(self) -> Iterator[Part]:
        """Its rows by table. A part may be empty."""
        numbers = self.numbers()
        if len(self.tables) == 1:
            yield Part(self.tables[0], slice(None), numbers, 0)
            return
        which = np.searchsorted(self._starts, numbers, side="right") - 1
        order = np.argsort(which, kind="stable")
        bounds = np.searchsorted(which[order], np.arange(len(self._starts)))
        for table, start, first, last in zip(self.tables, self._starts, bounds, bounds[1:], strict=False):
            places = order[first:last]
            yield Part(table, places, numbers[places] - start, start)

    def gathered(self, values_of: Callable[[Table, Numbers], Any], dtype: DTypeLike) -> NDArray[Any]:
        """One value for each row, from a function of a table and of some of its rows."""
        values = np.empty(len(self), dtype)
        for part in self.parts():
            if len(part.numbers):
                values[part.places] = values_of(part.table, part.numbers)
        return values

    def durations(self) -> Seconds:
        """Each row's duration. Those that no manifest states are probed the first time, and kept."""
        if faults := self.probe(keep_faults=self.thorough):
            raise Faults(faults)
        return self.known_durations()

    def readable_durations(self) -> Seconds:
        """The same, but with NaN for each row whose audio is at fault."""
        self.probe(keep_faults=True)
        return self.known_durations()

    def known_durations(self) -> Seconds:
        """The durations that are stated or have been probed, and NaN for the others."""
        return self.gathered(lambda table, numbers: table.durations.at(numbers), float)

    def stated_durations(self) -> Seconds | None:
        """The durations if the manifests state them all, for rows whose audio is not read and may not exist."""
        seconds = self.gathered(lambda table, numbers: table.durations.stated_at(numbers), float)
        return None if np.isnan(seconds).any() else seconds

    def probe(self, *, keep_faults: bool) -> dict[int, Fault]:
        """Probe the durations that are not known. With `keep_faults`, give the bad rows' faults by their numbers."""
        faults: dict[int, Fault] = {}
        for part in self.parts():
            if part.table.durations.all_stated or not len(part.numbers):
                continue  # `fill` would find nothing to do, but a view and a mapper for each of many tables take time
            mapper = Mapper(probed_duration, View([part.table]).numbered, keep_faults, threads=True)
            find = partial(mapper.spread, label="Probing durations", engine=self.engine)
            own = part.table.durations.fill(part.numbers, find)
            faults |= {part.start + number: fault for number, fault in own.items()}
        return faults

    def quotas(self, seconds: Seconds | None) -> list[Quota]:
        """The rows that an epoch takes from each source. A mixture that `needs_seconds` must be given the durations."""
        if self.mixture is None:
            return [Quota(self.name, np.arange(len(self)), len(self))]
        return self.mixture.quotas(self.numbers(), seconds)

    # Identity

    def fingerprint(self) -> str:
        """Stands for the ids and their order, wherever the corpus lies. Saved loader states hold it."""
        return hashlib.sha256(self.keys().astype("<u4").data).hexdigest()[:16]

    def keys(self) -> NDArray[np.uint32]:
        """A checksum of each row's name."""
        return self.gathered(Table.keys, np.uint32)

    def content(self) -> str | None:
        """Stands for every cell of these rows, unless a function computes some."""
        tables = [table.content for table in self.tables]
        if None in tables:
            return None
        return f"{tables} {self.selection.key()}"

    def cache_file(self, suffix: str, *key: object) -> Path:
        """As `Table.cache_file`, for something that is derived from all its tables."""
        first, *others = self.tables
        files = (table.durations.file for table in others)
        return first.cache_file(suffix, *(f"{file.parent.name}/{file.name}" for file in files), *key)

    def _table_with(self, number: int) -> tuple[Table, int]:
        """The table that has the row of this number, and its own number for that."""
        which = bisect_right(self._starts, number) - 1
        return self.tables[which], number - self._starts[which]

    def _probe_once(self) -> None:
        if not self._probed:
            self.probe(keep_faults=True)
            self._probed = True


def is_large(view: View) -> bool:
    """Whether what is found for all its rows is worth keeping in the cache, so that no later process makes a pass."""
    return len(view) > _LARGE_ROWS
