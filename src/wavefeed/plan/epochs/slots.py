"""Choosing a mixture's rows. An epoch has a fixed set of slots, and each epoch decides which row fills each slot.

A **slot** is a position in an epoch's shape. A **window** is a set of shard groups that are read together. A **pass**
uses each of a source's rows once.

A source's n rows are sorted by cost. Each row gets one slot for every whole pass in the source's quota, and m extra
slots remain. In epoch e, extra slot j takes row (j n + e m mod n) div m. So the rows of one slot are neighbours in
cost, and no row gets an extra slot twice before all have had one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.plan.budget import Costs
from wavefeed.randomness import random_below, shuffled

Integers = NDArray[np.int64]


class WindowPass(NamedTuple):
    """One window in one pass over a source. It is number `number` of the `window_count` windows of that pass."""

    pass_index: int
    number: int
    window_count: int


@dataclass(frozen=True, eq=False)
class _Part:
    """A source's rows, or the rows of one window in one pass."""

    source: int
    rows: Integers
    """The rows. If there are extra slots, the costliest row comes first."""
    passes: int
    """The number of slots that every row has."""
    extra: int
    """The number of extra slots, which the rows take in rotation from one epoch to the next."""
    phase: int
    """The offset of the extra slots in epoch 0."""
    window: WindowPass | None = None

    @property
    def count(self) -> int:
        return self.passes * len(self.rows) + self.extra

    def extra_at(self, offset: int) -> Integers:
        """Return the indexes in `rows` that the extra slots take. They rise with `offset`, which is below len(rows)."""
        return (np.arange(self.extra) * len(self.rows) + offset) // max(1, self.extra)

    def extra_in(self, epoch: int) -> Integers:
        """Return the indexes in `rows` that the extra slots take in this epoch."""
        return self.extra_at((epoch * self.extra + self.phase) % len(self.rows))

    def costliest_extra(self, costs: Costs) -> Integers:
        """Return, for each extra slot, the index in `rows` of the costliest row that it holds in any epoch."""
        row_costs = costs[self.rows]
        # A slot holds the rows from `first` to `last`. The last one may also be the next slot's first.
        first = self.extra_at(0)
        last = self.extra_at(len(self.rows) - 1)
        best = _peak_of_each_run(row_costs, first) if self.extra else first
        return np.where(row_costs[last] > row_costs[best], last, best)

    def repeats(self) -> NDArray[np.int32]:
        """Return `Visit.repeat` for each slot."""
        first_pass = self.window.pass_index if self.window else 0
        return np.arange(self.count, dtype=np.int32) // len(self.rows) + first_pass


class EpochSlots:
    """The slots of a mixture's epoch, numbered source by source, and within a source pass by pass.

    Each entry of `sources` is a source's rows by window, and its quota.
    """

    def __init__(self, sources: Sequence[tuple[list[Integers], int]], cost: Costs | None, seed: int) -> None:
        self._parts: list[_Part] = []
        for source, (windows, quota) in enumerate(sources):
            for rows, count, window in _source_parts(windows, quota):
                number = len(self._parts)
                passes, extra = divmod(count, len(rows))
                if cost is not None and extra:
                    rows = _costliest_first(rows, cost, seed, number)
                phase = random_below(len(rows), "phase", seed, number)
                self._parts.append(_Part(source, rows, passes, extra, phase, window))
        self._counts = [part.count for part in self._parts]
        self.count = sum(self._counts)
        self.windows = [None, *((part.source, part.window) for part in self._parts if part.window)]
        """The source and window of each zone. Batches are made within a zone. Zone 0 has the rows without a window."""

    def sources(self) -> NDArray[np.int32]:
        """Return the number of each slot's source."""
        return self._for_each_slot([part.source for part in self._parts])

    def zones(self) -> NDArray[np.int32]:
        """Return the number of each slot's zone, as an index in `windows`."""
        windowed = np.array([part.window is not None for part in self._parts])
        return self._for_each_slot((np.cumsum(windowed) * windowed).tolist())

    def copies(self) -> NDArray[np.int32]:
        """Return, for each slot, the maximum number of slots in its zone that hold the same row in one epoch."""
        return self._for_each_slot([part.passes + 1 if part.extra else part.passes for part in self._parts])

    def variants(self, epoch: int) -> NDArray[np.int32] | None:
        """Return the variant in each slot, or None if rows have no variants."""
        return None

    def worst(self, costs: Costs) -> tuple[Integers, NDArray[np.int32]]:
        """Return the costliest row and variant that each slot holds in any epoch. `costs` is (variants, rows)."""
        return self.costliest(costs[0]), np.zeros(self.count, np.int32)

    def budgeted_costs(self, costs: Costs) -> Costs:
        """Return the cost that each slot is budgeted for."""
        rows, variants = self.worst(costs)
        return costs[variants, rows]

    def repeats(self, epoch: int) -> NDArray[np.int32]:
        """Return `Visit.repeat` for each slot."""
        return np.concatenate([part.repeats() for part in self._parts])

    def rows(self, epoch: int) -> Integers:
        """Return the row in each slot."""
        return self._rows_with([part.extra_in(epoch) for part in self._parts])

    def costliest(self, costs: Costs) -> Integers:
        """Return the costliest row that each slot holds in any epoch."""
        return self._rows_with([part.costliest_extra(costs) for part in self._parts])

    def _for_each_slot(self, values: list[int]) -> NDArray[np.int32]:
        """Repeat each part's value once for each of its slots."""
        return np.repeat(np.array(values, np.int32), self._counts)

    def _rows_with(self, extras: list[Integers]) -> Integers:
        """Return the row in each slot, when each part's extra slots take these indexes in its rows."""
        pieces = []
        for part, indexes in zip(self._parts, extras, strict=True):
            pieces.append(np.tile(part.rows, part.passes))
            pieces.append(part.rows[indexes])
        return np.concatenate(pieces)


def _costliest_first(rows: Integers, cost: Costs, seed: int, part: int) -> Integers:
    """Return `rows` by falling cost. Ties are shuffled, so that a stride cannot match a pattern in the manifest."""
    rank = cost[rows].astype(np.float32).view(np.int32).astype(np.int64)  # a float's bits rise with it
    return rows[np.argsort((-rank << 32) | shuffled(len(rows), "ties", seed, part))]


def _peak_of_each_run(values: Costs, starts: Integers) -> Integers:
    """Return the index of the first maximum in each run of `values`. A run lasts from its start to the next start."""
    sizes = np.diff(starts, append=len(values))
    largest = np.repeat(np.maximum.reduceat(values, starts), sizes)
    peaks = np.flatnonzero(values == largest)
    return peaks[np.searchsorted(peaks, starts)]


def _source_parts(windows: list[Integers], quota: int) -> Iterator[tuple[Integers, int, WindowPass | None]]:
    """Yield the rows, the number of slots and the window of each part of a source.

    Each pass over the windows has separate parts, which keeps a row's repeats apart.
    """
    if len(windows) == 1:
        yield windows[0], quota, None
        return
    ends = np.cumsum([len(rows) for rows in windows])
    total = int(ends[-1])
    passes, extra = divmod(quota, total)
    for pass_index in range(passes):
        for number, rows in enumerate(windows):
            yield rows, len(rows), WindowPass(pass_index, number, len(windows))
    counts = np.diff(ends * extra // total, prepend=0).tolist()
    if all(counts):
        for number, (rows, count) in enumerate(zip(windows, counts, strict=True)):
            yield rows, count, WindowPass(passes, number, len(windows))
    elif extra:  # too few for each window to have one
        yield np.concatenate(windows), extra, WindowPass(passes, 0, 1)
