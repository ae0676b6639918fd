"""Which rows of its tables a view has, in a form that a mixture can join without copying."""

import hashlib
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.columns import Numbers
from wavefeed.storage.cache import mapped


@dataclass(frozen=True, eq=False)
class Run:
    """Consecutive places of a view, whose rows have numbers from `start` up to `stop`."""

    start: int
    stop: int
    chosen: NDArray[np.integer] | None = None
    """The rows' numbers, counted from `start`. None stands for all in turn."""
    file: Path | None = None
    """The file of the cache that `chosen` is mapped from."""

    @classmethod
    def of_file(cls, start: int, stop: int, file: Path) -> "Run":
        return cls(start, stop, np.frombuffer(mapped(file), cls.stored_type(stop - start)), file)

    @staticmethod
    def stored_type(rows: int) -> str:
        """How a file holds the numbers that are chosen from so many rows."""
        return "<u4" if rows <= 2**32 else "<i8"

    def __len__(self) -> int:
        return self.stop - self.start if self.chosen is None else len(self.chosen)

    def numbers(self, places: Numbers | None = None) -> Numbers:
        """The numbers of the rows at these places of the run, or of all its rows."""
        if self.chosen is None:
            return np.arange(self.start, self.stop) if places is None else places + self.start
        own = (self.chosen if places is None else self.chosen[places]).astype(np.int64, copy=False)
        return own + self.start if self.start else own

    def key(self) -> str:
        """Stands for `chosen`."""
        if self.chosen is None:
            return "all"
        return (
            self.file.name if self.file else hashlib.sha256(np.ascontiguousarray(self.chosen, "<i8").data).hexdigest()
        )

    def shifted(self, rows: int) -> "Run":
        """The same run in a view that has so many rows of other tables before its own."""
        return Run(self.start + rows, self.stop + rows, self.chosen, self.file)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.file:
            return Run.of_file, (self.start, self.stop, self.file)
        return Run, (self.start, self.stop, self.chosen)


class Selection:
    """The number of the row at each place. A mixture has a run for each source, until its rows are picked anew."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = tuple(runs)
        self.firsts = list(accumulate(map(len, runs), initial=0))
        """The place at which each run begins, and then the count of all places."""

    def __len__(self) -> int:
        return self.firsts[-1]

    def key(self) -> str:
        """Stands for its numbers."""
        return str([(run.start, run.stop, run.key()) for run in self.runs])

    def number(self, place: int) -> int:
        which = bisect_right(self.firsts, place) - 1
        run = self.runs[which]
        within = place - self.firsts[which]
        return run.start + (within if run.chosen is None else int(run.chosen[within]))

    def numbers(self, places: Numbers | None = None) -> Numbers:
        """The numbers of the rows at `places`, or of all rows."""
        if len(self.runs) == 1:
            return self.runs[0].numbers(places)
        if places is None:
            return np.concatenate([run.numbers() for run in self.runs])
        which = np.searchsorted(self.firsts, places, side="right") - 1
        numbers = np.empty(len(places), np.int64)
        for run in np.flatnonzero(np.bincount(which)).tolist():
            own = which == run
            numbers[own] = self.runs[run].numbers(places[own] - self.firsts[run])
        return numbers
