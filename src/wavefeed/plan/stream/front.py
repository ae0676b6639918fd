"""From a level in each source to the rows of each queue that are due.

A source's **level** is a load, counted over all its laps. It rises through the zones in each lap's order, and within a
zone through all cells in step. So the queues of a source keep to the same few shards.
"""

from collections.abc import Sequence

import numpy as np

from wavefeed.plan.stream.classes import Integers
from wavefeed.plan.stream.kinds import Kinds
from wavefeed.plan.stream.laps import Laps
from wavefeed.randomness import uniform


class Front:
    """It is a pure function, which remembers the zone that each source's level was last in."""

    def __init__(self, sources: Sequence[Laps], kinds: Kinds, zone_loads: Sequence[Integers], seed: int) -> None:
        self._sources = sources
        self._kinds = kinds
        self._queues_of = kinds.queues_of()
        self._zone_loads = zone_loads
        self._dither = np.concatenate([uniform(own.queues.classes, "dither", seed, own.salt) for own in sources])
        """Where each queue's count is rounded up, or all thin ones would fall due together."""
        self._zone_starts = np.zeros(len(sources), np.int64)
        self._zone_ends = np.zeros(len(sources), np.int64)
        self._rows_before = np.zeros(len(kinds.sizes), np.int64)
        self._rows_within = np.zeros(len(kinds.sizes), np.int64)

    def due(self, levels: Integers) -> Integers:
        """The rows that each queue has before its source's level, in all laps."""
        levels = levels.clip(min=0)
        for source in np.flatnonzero((levels < self._zone_starts) | (levels >= self._zone_ends)).tolist():
            self._move(source, int(levels[source]))
        progress = (levels - self._zone_starts) / (self._zone_ends - self._zone_starts)
        within = progress[self._kinds.source_of] * self._rows_within + self._dither
        due: Integers = self._rows_before + np.minimum(within.astype(np.int64), self._rows_within)
        return due

    def _move(self, source: int, level: int) -> None:
        laps = self._sources[source]
        loads = self._zone_loads[source]
        lap, within = divmod(level, int(loads.sum()))
        order = laps.zone_order(lap)
        ends = np.cumsum(loads[order])
        turn = int(np.searchsorted(ends, within, side="right"))
        self._zone_ends[source] = level - within + ends[turn]
        self._zone_starts[source] = self._zone_ends[source] - loads[order[turn]]
        cells = laps.queues.cell_sizes
        own = self._queues_of[source]
        self._rows_before[own] = lap * laps.queues.sizes + cells[order[:turn]].sum(axis=0, dtype=np.int64)
        self._rows_within[own] = cells[order[turn]]
