"""A corpus: some rows of a table, in some order."""

import hashlib
import operator
import os
from collections.abc import Callable, Iterator
from typing import Any, SupportsIndex, TypeVar, cast, overload

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.derived import Derived, locating_columns, store_columns
from wavefeed.corpus.durations import Rows, Seconds
from wavefeed.corpus.joining import columns_of, lookups
from wavefeed.corpus.row import Row, blame
from wavefeed.corpus.table import Table
from wavefeed.errors import SettingError, one_of, real_number

_Result = TypeVar("_Result")


class Corpus:
    """An immutable table of rows, held in a memory-mapped file. Get one from `wavefeed.open`.

    Index it for a row, or slice it for a smaller corpus. Slices and filters share the file, and copy none of it.
    """

    def __init__(self, table: Table, selection: Rows | None = None) -> None:
        self._table, self._selection = table, selection

    @property
    def columns(self) -> tuple[str, ...]:
        """The names that each row answers to."""
        return self._table.columns

    @property
    def durations(self) -> Seconds:
        """Each row's duration in seconds. Those that the manifest lacks are probed the first time, and kept."""
        seconds = self._table.durations.probe(self._table.probe, self._numbers(), stop_at_fault=True)
        for place in np.flatnonzero(np.isnan(seconds)):
            row = self[place]
            with blame(row):
                seconds[place] = self._table.probe(row._number)
        return seconds

    def filter(
        self,
        keep: Callable[[Row], object] | None = None,
        /,
        *,
        min_seconds: float | None = None,
        max_seconds: float | None = None,
    ) -> "Corpus":
        """The rows for which `keep(row)` is true, and whose duration lies within the limits, both included."""
        least = 0.0 if min_seconds is None else real_number("min_seconds", min_seconds, least=0)
        most = np.inf if max_seconds is None else real_number("max_seconds", max_seconds, least=0)
        if least > most:
            raise SettingError(f"min_seconds={least:g} is more than max_seconds={most:g}.")
        if keep is not None and not callable(keep):
            raise SettingError(f"filter takes a function of a row, min_seconds= or max_seconds=, not {keep!r}.")
        corpus = self if keep is None else self._where(np.fromiter(self._each(lambda row: bool(keep(row))), bool))
        if min_seconds is None and max_seconds is None:
            return corpus
        seconds = corpus.durations
        return corpus._where((least <= seconds) & (seconds <= most))

    def with_columns(self, /, **columns: Any) -> "Corpus":
        """The same rows with columns added or replaced. Each is a constant, or a function of a row as it is here.

        A function is called whenever its column is read, in workers too, so it must always give the same value. Those
        for `id`, `audio`, `duration`, `start`, `channel`, `messages` and a `source` that picks the root are called now.
        """
        functions = self._by_stored_name({name: _function_for(value) for name, value in columns.items()})
        at_once = {"id", "channel", *locating_columns(self._table)}
        placing = {name: functions.pop(name) for name in sorted(at_once & functions.keys())}
        stored = store_columns(self._table, self._numbers(), placing)
        return Corpus(Derived(self._table, stored, functions), self._selection)

    def join(self, table: Any, *, on: str = "id", missing: str = "raise") -> "Corpus":
        """The same rows with the columns of `table`, matched by the text of the column `on`. Ids are not replaced.

        Args:
            table: A manifest's path, a corpus, a dict of columns, a list of dicts, a pandas frame, an Arrow table or
                a Hugging Face dataset. Its columns replace those of the same name.
            on: The column that both have. No two rows of `table` may share a value.
            missing: For a row that `table` lacks: "raise", or "keep" it as it is, with None in new columns.
        """
        one_of("missing", missing, ("raise", "keep"))
        if isinstance(table, str | os.PathLike):
            from wavefeed.corpus.opening import open

            table = open(table)
        columns = table._columns(on) if isinstance(table, Corpus) else columns_of(table)
        functions = self._by_stored_name(lookups(columns, on, keep_unmatched=missing == "keep"))
        return Corpus(Derived(self._table, store_columns(self._table, self._numbers(), functions), {}), self._selection)

    def __len__(self) -> int:
        return self._table.size if self._selection is None else len(self._selection)

    @overload
    def __getitem__(self, place: SupportsIndex) -> Row: ...
    @overload
    def __getitem__(self, place: slice) -> "Corpus": ...
    def __getitem__(self, place: SupportsIndex | slice) -> "Row | Corpus":
        if isinstance(place, slice):
            return Corpus(self._table, self._numbers(np.arange(*place.indices(len(self)))))
        if not -len(self) <= (place := operator.index(place)) < len(self):
            raise IndexError(f"there is no row {place} in a corpus of {len(self):,}.")
        place %= len(self)
        return Row(self._table, place if self._selection is None else int(self._selection[place]), place)

    def __iter__(self) -> Iterator[Row]:
        return (self[place] for place in range(len(self)))

    def __repr__(self) -> str:
        return f"<Corpus {self._table.name}: {len(self):,} rows of {', '.join(self.columns)}>"

    def _numbers(self, places: Rows | None = None) -> Rows:
        """The table's numbers for the rows at `places`, or for all rows."""
        if places is None:
            return np.arange(len(self)) if self._selection is None else self._selection
        return places if self._selection is None else self._selection[places]

    def _where(self, kept: NDArray[np.bool_]) -> "Corpus":
        return Corpus(self._table, self._numbers(np.flatnonzero(kept)))

    def _each(self, function: Callable[[Row], _Result]) -> Iterator[_Result]:
        """`function` of each row, with any error naming that row."""
        for row in self:
            with blame(row):
                result = function(row)
            yield result

    def _by_stored_name(self, columns: dict[str, _Result]) -> dict[str, _Result]:
        return {self._table.stored_names.get(name, name): column for name, column in columns.items()}

    def _columns(self, key: str) -> dict[str, list[Any]]:
        """Every column that has a value, with nothing probed. `key` may be the manifest's name for one."""
        names = {name: name for name in self.columns if name != self._table.stored_names.get(key)}
        names |= {key: self._table.stored_names[key]} if key in self._table.stored_names else {}
        columns = {name: [row._cell(stored) for row in self] for name, stored in names.items()}
        return {name: values for name, values in columns.items() if any(value is not None for value in values)}

    def _stated_durations(self) -> Seconds | None:
        """The durations if the manifest gives them all, for rows whose audio is not read and may not exist."""
        seconds = self._table.durations.stated()[self._numbers()]
        return None if np.isnan(seconds).any() else seconds

    def _readable_durations(self) -> Seconds:
        """As `durations`, but with NaN for each row whose audio is at fault."""
        return self._table.durations.probe(self._table.probe, self._numbers(), stop_at_fault=False)

    def _place(self, place: int) -> str:
        """The start of a message about the row at `place`."""
        return self._table.place(self[place]._number)

    def _fingerprint(self) -> str:
        """Stands for the ids and their order, wherever the corpus lies. Saved loader states hold it."""
        return hashlib.sha256(self._table.keys()[self._numbers()].astype("<u4").data).hexdigest()[:16]


def _function_for(column: Any) -> Callable[[Row], Any]:
    if callable(column):
        return cast(Callable[[Row], Any], column)
    if hasattr(column, "__len__") and not isinstance(column, str):
        raise SettingError("with_columns takes constants and functions of a row. For a value for each row, use join.")
    return lambda row: column
