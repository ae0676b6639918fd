"""A mixture's draws. Its epoch has a fixed set of slots, and each epoch decides which row of a source fills each.

A source's n rows are sorted by cost. Each gets one slot for every whole time that the quota goes through the source,
and m slots remain. In epoch e, the j-th of those takes row (j n + e m mod n) div m. So its rows are neighbours in cost,
and none comes a second time before all have come.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.mixture import Quota
from wavefeed.plan.budget import Costs
from wavefeed.randomness import drawn_below, shuffled

Integers = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class _Source:
    rows: Integers
    """Costliest first."""
    laps: int
    extra: int
    phase: int

    def extra_at(self, offset: int) -> Integers:
        """The places in `rows` that the remaining slots take. They rise with `offset`, which is below len(rows)."""
        return (np.arange(self.extra) * len(self.rows) + offset) // max(1, self.extra)

    def extra_in(self, epoch: int) -> Integers:
        return self.extra_at((epoch * self.extra + self.phase) % len(self.rows))


class Slots:
    """They are numbered source by source, and within a source lap by lap."""

    def __init__(self, quotas: Sequence[Quota], cost: Costs | None, seed: int) -> None:
        self._sources = []
        for number, (_, rows, quota) in enumerate(quota for quota in quotas if quota.rows):
            laps, extra = divmod(quota, len(rows))
            if cost is not None and extra:  # equal costs are shuffled, lest a stride meet a pattern in the manifest
                rank = cost[rows].astype(np.float32).view(np.int32).astype(np.int64)  # a float's bits rise with it
                rows = rows[np.argsort(-rank << 32 | shuffled(len(rows), "ties", seed, number))]
            self._sources.append(_Source(rows, laps, extra, drawn_below(len(rows), "phase", seed, number)))
        self._counts = [quota.rows for quota in quotas if quota.rows]
        self.count = sum(self._counts)

    def sources(self) -> NDArray[np.int32]:
        """The number of each slot's source."""
        return np.repeat(np.arange(len(self._counts), dtype=np.int32), self._counts)

    def copies(self) -> NDArray[np.int32]:
        """For each slot, the most slots that hold its row in one epoch."""
        return np.repeat(np.array([s.laps + bool(s.extra) for s in self._sources], np.int32), self._counts)

    def repeats(self) -> NDArray[np.int32]:
        """For each slot, how many slots before it hold its row."""
        laps = (np.arange(count) // len(s.rows) for s, count in zip(self._sources, self._counts, strict=True))
        return np.concatenate([lap.astype(np.int32) for lap in laps])

    def rows(self, epoch: int) -> Integers:
        """The row in each slot."""
        return self._with([source.extra_in(epoch) for source in self._sources])

    def costliest(self, costs: Costs) -> Integers:
        """For each slot, the costliest row that it holds in any epoch."""
        extras = []
        for source in self._sources:
            own, best, last = costs[source.rows], source.extra_at(0), source.extra_at(len(source.rows) - 1)
            if source.extra:  # a slot's rows run from its first to its last, which the next slot may share
                most = np.repeat(np.maximum.reduceat(own, best), np.diff(best, append=len(own)))
                peaks = np.flatnonzero(own == most)
                best = peaks[np.searchsorted(peaks, best)]
            extras.append(np.where(own[last] > own[best], last, best))
        return self._with(extras)

    def _with(self, extras: list[Integers]) -> Integers:
        pairs = zip(self._sources, extras, strict=True)
        return np.concatenate([part for s, extra in pairs for part in (np.tile(s.rows, s.laps), s.rows[extra])])
