"""A mixture's draws. Its epoch has a fixed set of slots, and each epoch decides which row of a source fills each.

A **slot** is a place in an epoch's shape. A **window** is a set of shard groups that are read together. A **lap** is
one pass over a source's rows.

A source's n rows are sorted by cost. Each gets one slot for every whole time that the quota goes through the source,
and m slots remain. In epoch e, the j-th of those takes row (j n + e m mod n) div m. So its rows are neighbours in cost,
and none comes a second time before all have come.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.plan.budget import Costs
from wavefeed.randomness import drawn_below, shuffled

Integers = NDArray[np.int64]


class Window(NamedTuple):
    """One lap's visit to a window, which is number `number` of that lap's `of`."""

    lap: int
    number: int
    of: int


@dataclass(frozen=True, eq=False)
class _Part:
    """A source's rows, or one lap over one window of them."""

    source: int
    rows: Integers
    """The rows, costliest first where there are extra slots."""
    laps: int
    """The slots that every row has."""
    extra: int
    """The slots that remain, which the rows take in turn from one epoch to the next."""
    phase: int
    """The offset of the extra slots in epoch 0."""
    window: Window | None = None

    @property
    def count(self) -> int:
        return self.laps * len(self.rows) + self.extra

    def extra_at(self, offset: int) -> Integers:
        """The places in `rows` that the remaining slots take. They rise with `offset`, which is below len(rows)."""
        return (np.arange(self.extra) * len(self.rows) + offset) // max(1, self.extra)

    def extra_in(self, epoch: int) -> Integers:
        """The places in `rows` that the remaining slots take in this epoch."""
        return self.extra_at((epoch * self.extra + self.phase) % len(self.rows))

    def costliest_extra(self, costs: Costs) -> Integers:
        """For each remaining slot, the place in `rows` of the costliest row that it holds in any epoch."""
        own = costs[self.rows]
        # A slot's rows run from its first to its last, which the next slot may share.
        first = self.extra_at(0)
        last = self.extra_at(len(self.rows) - 1)
        best = _peak_of_each_run(own, first) if self.extra else first
        return np.where(own[last] > own[best], last, best)

    def repeats(self) -> NDArray[np.int32]:
        """For each slot, which of its row's visits it is."""
        first_lap = self.window.lap if self.window else 0
        return np.arange(self.count, dtype=np.int32) // len(self.rows) + first_lap


class Slots:
    """The slots of a mixture's epoch, numbered source by source, and within a source lap by lap.

    Each of `sources` is its rows by window, and its quota.
    """

    def __init__(self, sources: Sequence[tuple[list[Integers], int]], cost: Costs | None, seed: int) -> None:
        self._parts: list[_Part] = []
        for source, (windows, quota) in enumerate(sources):
            for rows, count, window in _pieces(windows, quota):
                number = len(self._parts)
                laps, extra = divmod(count, len(rows))
                if cost is not None and extra:
                    rows = _costliest_first(rows, cost, seed, number)
                phase = drawn_below(len(rows), "phase", seed, number)
                self._parts.append(_Part(source, rows, laps, extra, phase, window))
        self._counts = [part.count for part in self._parts]
        self.count = sum(self._counts)
        self.windows = [None, *((part.source, part.window) for part in self._parts if part.window)]
        """The source and window of each zone. Batches are made within a zone, and the first is of all other rows."""

    def sources(self) -> NDArray[np.int32]:
        """The number of each slot's source."""
        return self._spread([part.source for part in self._parts])

    def zones(self) -> NDArray[np.int32]:
        """The number of each slot's zone, as a place in `windows`."""
        windowed = np.array([part.window is not None for part in self._parts])
        return self._spread((np.cumsum(windowed) * windowed).tolist())

    def copies(self) -> NDArray[np.int32]:
        """For each slot, the most slots of its zone that hold its row in one epoch."""
        return self._spread([part.laps + 1 if part.extra else part.laps for part in self._parts])

    def variants(self, epoch: int) -> NDArray[np.int32] | None:
        """The variant in each slot, where rows have several."""
        return None

    def worst(self, costs: Costs) -> tuple[Integers, NDArray[np.int32]]:
        """For each slot, the costliest row and variant that it holds in any epoch. `costs` are (variants, rows)."""
        return self.costliest(costs[0]), np.zeros(self.count, np.int32)

    def most(self, costs: Costs) -> Costs:
        """The cost that each slot is budgeted for."""
        rows, variants = self.worst(costs)
        return costs[variants, rows]

    def repeats(self, epoch: int) -> NDArray[np.int32]:
        """For each slot, which of its row's visits it is."""
        return np.concatenate([part.repeats() for part in self._parts])

    def rows(self, epoch: int) -> Integers:
        """The row in each slot."""
        return self._rows_with([part.extra_in(epoch) for part in self._parts])

    def costliest(self, costs: Costs) -> Integers:
        """For each slot, the costliest row that it holds in any epoch."""
        return self._rows_with([part.costliest_extra(costs) for part in self._parts])

    def _spread(self, values: list[int]) -> NDArray[np.int32]:
        """For each slot, the value of its part."""
        return np.repeat(np.array(values, np.int32), self._counts)

    def _rows_with(self, extras: list[Integers]) -> Integers:
        """The row in each slot, when each part's remaining slots take these places in its rows."""
        pieces = []
        for part, places in zip(self._parts, extras, strict=True):
            pieces.append(np.tile(part.rows, part.laps))
            pieces.append(part.rows[places])
        return np.concatenate(pieces)


def _costliest_first(rows: Integers, cost: Costs, seed: int, part: int) -> Integers:
    """`rows` by falling cost. Equal costs are shuffled, lest a stride meet a pattern in the manifest."""
    rank = cost[rows].astype(np.float32).view(np.int32).astype(np.int64)  # a float's bits rise with it
    return rows[np.argsort((-rank << 32) | shuffled(len(rows), "ties", seed, part))]


def _peak_of_each_run(values: Costs, starts: Integers) -> Integers:
    """The place of the first largest value in each run of `values`. A run lasts from its start to the next."""
    sizes = np.diff(starts, append=len(values))
    largest = np.repeat(np.maximum.reduceat(values, starts), sizes)
    peaks = np.flatnonzero(values == largest)
    return peaks[np.searchsorted(peaks, starts)]


def _pieces(windows: list[Integers], quota: int) -> Iterator[tuple[Integers, int, Window | None]]:
    """The rows of each part of a source, how many slots they get, and their window.

    Each lap over windows is apart, so that a row's repeats are too.
    """
    if len(windows) == 1:
        yield windows[0], quota, None
        return
    ends = np.cumsum([len(rows) for rows in windows])
    total = int(ends[-1])
    laps, extra = divmod(quota, total)
    for lap in range(laps):
        for number, rows in enumerate(windows):
            yield rows, len(rows), Window(lap, number, len(windows))
    shares = np.diff(ends * extra // total, prepend=0).tolist()
    if all(shares):
        for number, (rows, share) in enumerate(zip(windows, shares, strict=True)):
            yield rows, share, Window(laps, number, len(windows))
    elif extra:  # too few for each window to have one
        yield np.concatenate(windows), extra, Window(laps, 0, 1)
