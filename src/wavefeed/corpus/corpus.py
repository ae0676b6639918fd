"""A corpus: some rows of a table, in some order."""

import hashlib
import operator
from collections.abc import Iterator
from typing import SupportsIndex, overload

import numpy as np

from wavefeed.corpus.durations import Rows, Seconds
from wavefeed.corpus.row import Row, blame
from wavefeed.corpus.table import Table
from wavefeed.errors import SettingError, real_number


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

    def filter(self, *, min_seconds: float | None = None, max_seconds: float | None = None) -> "Corpus":
        """The rows whose duration lies within the limits, both included."""
        least = 0.0 if min_seconds is None else real_number("min_seconds", min_seconds, least=0)
        most = np.inf if max_seconds is None else real_number("max_seconds", max_seconds, least=0)
        if least > most:
            raise SettingError(f"min_seconds={least:g} is more than max_seconds={most:g}.")
        seconds = self.durations
        return Corpus(self._table, self._numbers(np.flatnonzero((least <= seconds) & (seconds <= most))))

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
        return Row(self._table, place % len(self) if self._selection is None else int(self._selection[place]))

    def __iter__(self) -> Iterator[Row]:
        return (self[place] for place in range(len(self)))

    def __repr__(self) -> str:
        return f"<Corpus {self._table.name}: {len(self):,} rows of {', '.join(self.columns)}>"

    def _numbers(self, places: Rows | None = None) -> Rows:
        """The table's numbers for the rows at `places`, or for all rows."""
        if places is None:
            return np.arange(len(self)) if self._selection is None else self._selection
        return places if self._selection is None else self._selection[places]

    def _readable_durations(self) -> Seconds:
        """As `durations`, but with NaN for each row whose audio is at fault."""
        return self._table.durations.probe(self._table.probe, self._numbers(), stop_at_fault=False)

    def _place(self, place: int) -> str:
        """The start of a message about the row at `place`."""
        return self._table.place(self[place]._number)

    def _fingerprint(self) -> str:
        """Stands for the ids and their order, wherever the corpus lies. Saved loader states hold it."""
        return hashlib.sha256(self._table.keys()[self._numbers()].astype("<u4").data).hexdigest()[:16]
