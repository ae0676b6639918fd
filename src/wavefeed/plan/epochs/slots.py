"""A mixture's draws. Its epoch has a fixed set of slots, and each epoch decides which row of a source fills each.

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
    lap: int
    number: int
    of: int


@dataclass(frozen=True, eq=False)
class _Part:
    """A source's rows, or one lap over one window of them."""

    source: int
    rows: Integers
    """Costliest first, where there are extra slots."""
    laps: int
    extra: int
    phase: int
    window: Window | None = None

    @property
    def count(self) -> int:
        return self.laps * len(self.rows) + self.extra

    def extra_at(self, offset: int) -> Integers:
        """The places in `rows` that the remaining slots take. They rise with `offset`, which is below len(rows)."""
        return (np.arange(self.extra) * len(self.rows) + offset) // max(1, self.extra)

    def extra_in(self, epoch: int) -> Integers:
        return self.extra_at((epoch * self.extra + self.phase) % len(self.rows))


class Slots:
    """They are numbered source by source, and within a source lap by lap.

    Each of `sources` is its rows by window, and its quota.
    """

    def __init__(self, sources: Sequence[tuple[list[Integers], int]], cost: Costs | None, seed: int) -> None:
        self._parts: list[_Part] = []
        for source, (windows, quota) in enumerate(sources):
            for rows, count, window in _pieces(windows, quota):
                (laps, extra), number = divmod(count, len(rows)), len(self._parts)
                if cost is not None and extra:  # equal costs are shuffled, lest a stride meet a pattern in the manifest
                    rank = cost[rows].astype(np.float32).view(np.int32).astype(np.int64)  # a float's bits rise with it
                    rows = rows[np.argsort(-rank << 32 | shuffled(len(rows), "ties", seed, number))]
                self._parts.append(
                    _Part(source, rows, laps, extra, drawn_below(len(rows), "phase", seed, number), window)
                )
        self._counts = [part.count for part in self._parts]
        self.count = sum(self._counts)
        self.windows = [None, *((part.source, part.window) for part in self._parts if part.window)]
        """The source and window of each zone. Batches are made within a zone, and the first is of all other rows."""

    def sources(self) -> NDArray[np.int32]:
        """The number of each slot's source."""
        return self._spread([part.source for part in self._parts])

    def zones(self) -> NDArray[np.int32]:
        windowed = np.array([part.window is not None for part in self._parts])
        return self._spread((np.cumsum(windowed) * windowed).tolist())

    def copies(self) -> NDArray[np.int32]:
        """For each slot, the most slots of its zone that hold its row in one epoch."""
        return self._spread([part.laps + bool(part.extra) for part in self._parts])

    def variants(self, epoch: int) -> NDArray[np.int32] | None:
        """The variant in each slot, where rows have several."""
        return None

    def worst(self, costs: Costs) -> tuple[Integers, NDArray[np.int32]]:
        """For each slot, the costliest row and variant that it holds in any epoch. `costs` are (variants, rows)."""
        return self.costliest(costs[0]), np.zeros(self.count, np.int32)

    def most(self, costs: Costs) -> Costs:
        """What each slot is budgeted for."""
        rows, variants = self.worst(costs)
        return costs[variants, rows]

    def repeats(self, epoch: int) -> NDArray[np.int32]:
        """For each slot, which of its row's visits it is."""
        laps = (
            np.arange(p.count, dtype=np.int32) // len(p.rows) + (p.window.lap if p.window else 0) for p in self._parts
        )
        return np.concatenate(list(laps))

    def _spread(self, values: list[int]) -> NDArray[np.int32]:
        return np.repeat(np.array(values, np.int32), self._counts)

    def rows(self, epoch: int) -> Integers:
        """The row in each slot."""
        return self._with([part.extra_in(epoch) for part in self._parts])

    def costliest(self, costs: Costs) -> Integers:
        """For each slot, the costliest row that it holds in any epoch."""
        extras = []
        for part in self._parts:
            own, best, last = costs[part.rows], part.extra_at(0), part.extra_at(len(part.rows) - 1)
            if part.extra:  # a slot's rows run from its first to its last, which the next slot may share
                most = np.repeat(np.maximum.reduceat(own, best), np.diff(best, append=len(own)))
                peaks = np.flatnonzero(own == most)
                best = peaks[np.searchsorted(peaks, best)]
            extras.append(np.where(own[last] > own[best], last, best))
        return self._with(extras)

    def _with(self, extras: list[Integers]) -> Integers:
        pairs = zip(self._parts, extras, strict=True)
        return np.concatenate([part for s, extra in pairs for part in (np.tile(s.rows, s.laps), s.rows[extra])])


def _pieces(windows: list[Integers], quota: int) -> Iterator[tuple[Integers, int, Window | None]]:
    """Rows, and how many slots they get. Each lap over windows is apart, so that a row's repeats are too."""
    if len(windows) == 1:
        yield windows[0], quota, None
        return
    ends = np.cumsum([len(rows) for rows in windows])
    laps, extra = divmod(quota, int(ends[-1]))
    for lap in range(laps):
        yield from ((rows, len(rows), Window(lap, number, len(windows))) for number, rows in enumerate(windows))
    shares = np.diff(ends * extra // ends[-1], prepend=0).tolist()
    if all(shares):
        for number, (rows, share) in enumerate(zip(windows, shares, strict=True)):
            yield rows, share, Window(laps, number, len(windows))
    elif extra:  # too few for each window to have one
        yield np.concatenate(windows), extra, Window(laps, 0, 1)
