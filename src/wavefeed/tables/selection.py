"""Which rows of which tables a view has, in a form that `mix` and `+` can join without copying."""

import hashlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.storage.cache import key_of, mapped
from wavefeed.tables.column import Numbers


def positions_by_code(codes: NDArray[np.integer], count: int) -> list[Numbers]:
    """Return, for each code from 0 up to `count`, the positions that have it, in ascending order."""
    order = np.argsort(codes.astype(np.uint16) if count <= 2**16 else codes, kind="stable")  # a radix sort
    return np.split(order, np.cumsum(np.bincount(codes, minlength=count))[:-1])


@dataclass(frozen=True, eq=False)
class RowRun:
    """Consecutive positions of a view, whose rows have numbers in the range from `start` up to `stop`."""

    start: int
    stop: int
    chosen: NDArray[np.integer] | None = None
    """The rows' numbers, counted from `start`. None means all rows in order."""
    file: Path | None = None
    """The file in the cache that `chosen` is mapped from."""

    @classmethod
    def of_file(cls, start: int, stop: int, file: Path) -> "RowRun":
        return cls(start, stop, np.frombuffer(mapped(file), cls.stored_type(stop - start)), file)

    @staticmethod
    def stored_type(rows: int) -> str:
        """Return the dtype in which a file stores row numbers below `rows`."""
        return "<u4" if rows <= 2**32 else "<i8"

    def __len__(self) -> int:
        return self.stop - self.start if self.chosen is None else len(self.chosen)

    def numbers(self, positions: Numbers | None = None) -> Numbers:
        """Return the numbers of the rows at these positions of the run, or of all its rows."""
        if self.chosen is None:
            return np.arange(self.start, self.stop) if positions is None else positions + self.start
        numbers = (self.chosen if positions is None else self.chosen[positions]).astype(np.int64, copy=False)
        return numbers + self.start if self.start else numbers

    @cached_property
    def key(self) -> str:
        """A short cache key for `chosen`."""
        if self.file or self.chosen is None:
            return self.file.name if self.file else "all"
        return hashlib.sha256(np.ascontiguousarray(self.chosen, "<i8").data).hexdigest()

    def shifted(self, rows: int) -> "RowRun":
        """Return the same run in a view that has `rows` rows of other tables before it."""
        return RowRun(self.start + rows, self.stop + rows, self.chosen, self.file)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.file:
            return RowRun.of_file, (self.start, self.stop, self.file)
        return RowRun, (self.start, self.stop, self.chosen)


class Selection:
    """The number of the row at each position. A mixture has one run for each source, until rows are selected again."""

    def __init__(self, runs: Sequence[RowRun]) -> None:
        self.runs = tuple(runs)
        self.firsts = list(accumulate(map(len, runs), initial=0))
        """The position at which each run begins, followed by the total number of positions."""

    def __len__(self) -> int:
        return self.firsts[-1]

    def key(self) -> str:
        return key_of([(run.start, run.stop, run.key) for run in self.runs])

    def number(self, position: int) -> int:
        index = bisect_right(self.firsts, position) - 1
        run = self.runs[index]
        within = position - self.firsts[index]
        return run.start + (within if run.chosen is None else int(run.chosen[within]))

    def numbers(self, positions: Numbers | None = None) -> Numbers:
        """Return the numbers of the rows at `positions`, or of all rows."""
        if len(self.runs) == 1:
            return self.runs[0].numbers(positions)
        if positions is None:
            return np.concatenate([run.numbers() for run in self.runs])
        numbers = np.empty(len(positions), np.int64)
        in_runs = positions_by_code(np.searchsorted(self.firsts, positions, side="right") - 1, len(self.runs))
        for run, first, in_run in zip(self.runs, self.firsts, in_runs, strict=False):
            if len(in_run):
                numbers[in_run] = run.numbers(positions[in_run] - first)
        return numbers


class TableSlots:
    """The ranges into which a view's row numbers are divided. Each range, or slot, is as long as the table in it.

    `balance` puts one table into many slots, each with different rows. Work on a table is still done only once.
    """

    def __init__(self, sizes: Sequence[int], tables: Sequence[int]) -> None:
        self.starts = list(accumulate(sizes, initial=0))
        self.tables = list(tables)
        """For each slot, the index of its table among the view's tables."""

    def of(self, numbers: Numbers) -> Numbers:
        """Return the slot of each of these numbers."""
        return np.searchsorted(self.starts, numbers, side="right") - 1

    def split(self, numbers: Numbers, *, by_slot: bool = False) -> Iterator[tuple[Numbers | slice, Numbers]]:
        """Yield, for each table or slot, the positions of its rows in `numbers` and their numbers within the table."""
        if len(self.tables) == 1:
            yield slice(None), numbers
            return
        slots = self.of(numbers)
        within = numbers - np.array(self.starts)[slots]
        codes, count = (slots, len(self.tables)) if by_slot else (np.array(self.tables)[slots], max(self.tables) + 1)
        yield from ((positions, within[positions]) for positions in positions_by_code(codes, count))
