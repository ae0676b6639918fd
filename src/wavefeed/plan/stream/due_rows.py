"""Converting a level in each source to the number of rows of each queue that are due.

A source's **level** is a load, summed over all its passes. As the level rises, it goes through the zones in each pass's
order, and within a zone through all cells at the same pace. So the queues of a source read the same few shards.
"""

from collections.abc import Sequence

import numpy as np

from wavefeed.plan.stream.classes import Integers
from wavefeed.plan.stream.kinds import Kinds
from wavefeed.plan.stream.passes import PassOrder
from wavefeed.randomness import uniform


class DueRows:
    """A pure function from levels to due rows. It caches the zone that each source's level was last in."""

    def __init__(self, sources: Sequence[PassOrder], kinds: Kinds, zone_loads: Sequence[Integers], seed: int) -> None:
        self._sources = sources
        self._kinds = kinds
        self._queues_of = kinds.queues_of()
        self._zone_loads = zone_loads
        self._dither = np.concatenate(
            [uniform(source.queues.classes, "dither", seed, source.salt) for source in sources]
        )
        """A random rounding offset for each queue. Without it, all small queues would become due together."""
        self._zone_starts = np.zeros(len(sources), np.int64)
        self._zone_ends = np.zeros(len(sources), np.int64)
        self._rows_before = np.zeros(len(kinds.sizes), np.int64)
        self._rows_within = np.zeros(len(kinds.sizes), np.int64)

    def due(self, levels: Integers) -> Integers:
        """Return the number of rows of each queue that are below its source's level, in all passes."""
        levels = levels.clip(min=0)
        for source in np.flatnonzero((levels < self._zone_starts) | (levels >= self._zone_ends)).tolist():
            self._move(source, int(levels[source]))
        progress = (levels - self._zone_starts) / (self._zone_ends - self._zone_starts)
        within = progress[self._kinds.source_of] * self._rows_within + self._dither
        due: Integers = self._rows_before + np.minimum(within.astype(np.int64), self._rows_within)
        return due

    def _move(self, source: int, level: int) -> None:
        pass_order = self._sources[source]
        loads = self._zone_loads[source]
        pass_index, within = divmod(level, int(loads.sum()))
        order = pass_order.zone_order(pass_index)
        ends = np.cumsum(loads[order])
        zones_done = int(np.searchsorted(ends, within, side="right"))
        self._zone_ends[source] = level - within + ends[zones_done]
        self._zone_starts[source] = self._zone_ends[source] - loads[order[zones_done]]
        cells = pass_order.queues.cell_sizes
        queues = self._queues_of[source]
        self._rows_before[queues] = pass_index * pass_order.queues.sizes + cells[order[:zones_done]].sum(
            axis=0, dtype=np.int64
        )
        self._rows_within[queues] = cells[order[zones_done]]
