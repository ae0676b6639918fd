"""The shape of an epoch of groups, computed once, so that every epoch has the same number of batches.

A **cell** is the rows of one source that have one value. Its rows are sorted by length and split into groups. Each pass
over a source offers all its groups as **slots**, and a partial pass offers them with a weight below 1. Slots are sorted
by length and split into buckets. A bucket is made so wide that it has at least as many batches as any one value has
groups in it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.plan.budget import Costs

Integers = NDArray[np.int64]

WHOLE = 1 << 20
"""The weight of a slot that is taken in every epoch."""
_SPAN_OF_ROWS = 0.03
_SPAN_OF_GROUPS = 0.25  # so that a value has several groups in a bucket, among which its rows are shuffled
_MIN_FILL_FRACTION = 0.75  # if frequent values keep batches from being full, buckets accept this much of the possible


class GroupCells(NamedTuple):
    """The rows of all cells, and each cell's size, value and source."""

    rows: Integers
    """All rows, sorted by cell, and within a cell longest first."""
    sizes: Integers
    values: Integers
    sources: Integers


@dataclass(frozen=True, eq=False)
class GroupBucket:
    """Slots of similar length, and the layout of the batches that they fill."""

    slots: Integers
    """The slots, sorted by value, and within a value by cell and pass."""
    partial: int
    """The number of slots with a weight below 1 that an epoch takes."""
    heights: Integers
    """The height of each column: how many batches have a first group, how many have a second, and so on."""
    has_short_batch: bool
    """Whether all batches but the last are full."""

    @property
    def batch_sizes(self) -> Integers:
        return np.searchsorted(-self.heights, -np.arange(self.heights[0]), side="left")


class GroupShape:
    """The slots and buckets of an epoch of groups.

    `passes` says how often an epoch goes through each source, and `size` is the number of rows in a group.
    `row_capacities` says, for each row, how many rows of its length fit a batch.
    """

    def __init__(
        self, cells: GroupCells, passes: Sequence[float], size: int, row_capacities: Integers, cost: Costs
    ) -> None:
        counts = cells.sizes // size
        cell_of = np.repeat(np.arange(len(counts)), counts)
        within = np.arange(len(cell_of)) - np.repeat(np.cumsum(counts) - counts, counts)
        self.firsts = np.repeat(np.cumsum(cells.sizes) - cells.sizes, counts) + within * size
        """The index of each group in `GroupCells.rows`, if no row is dropped. No epoch gives a group a longer row."""
        wanted = np.maximum(1, np.rint(np.array(passes) * WHOLE).astype(np.int64))[cells.sources[cell_of]]
        copies = -(-wanted // WHOLE)
        self.groups = np.repeat(np.arange(len(cell_of)), copies)
        self.repeats = np.arange(len(self.groups)) - np.repeat(np.cumsum(copies) - copies, copies)
        self.weights = np.minimum(WHOLE, wanted[self.groups] - self.repeats * WHOLE)
        self.values = cells.values[cell_of[self.groups]]
        self.pools = cell_of[self.groups] * int(copies.max()) + self.repeats
        """Within a bucket, rows are shuffled among the slots that have the same number here."""
        longest = cells.rows[self.firsts[self.groups]]
        order = np.lexsort((-cost[longest], row_capacities[longest]))
        span = _SPAN_OF_ROWS if size == 1 else _SPAN_OF_GROUPS
        self.buckets = self._buckets(order, row_capacities[longest[order]] // size, cost[longest[order]], span)

    def _buckets(self, order: Integers, capacities: Integers, costs: Costs, span: float) -> list[GroupBucket]:
        before = np.append(0, np.cumsum(self.weights[order]))
        groups, max_per_value, _, _ = self._counts(order)
        possible = groups / max_per_value
        rising = -np.minimum.accumulate(costs)

        def is_even(start: int, stop: int) -> bool:
            count, max_per_value, _, _ = self._counts(order[start:stop])
            capacity = int(capacities[start])
            if capacity > possible:
                return bool(count >= _MIN_FILL_FRACTION * possible * max_per_value)
            return max_per_value <= count // capacity

        starts = [0]
        while True:
            start, capacity = starts[-1], int(capacities[starts[-1]])
            similar = int(rising.searchsorted(rising[start] * (1 - span), side="right"))
            step = WHOLE * min(capacity, max(1, int(possible)))
            batches = max(2, int(before[similar] - before[start]) // step)
            while (stop := int(before.searchsorted(before[start] + batches * step))) < len(order) and not is_even(
                start, stop
            ):
                batches += -(-batches // 2)
            if stop >= len(order):
                break
            starts.append(stop)
        while len(starts) > 1 and not is_even(starts[-1], len(order)):
            starts.pop()
        bounds = zip(starts, [*starts[1:], len(order)], strict=True)
        return [self._bucket(order[start:stop], int(capacities[start])) for start, stop in bounds]

    def _counts(self, slots: Integers) -> tuple[int, int, int, int]:
        """Return four counts for one epoch of these slots.

        They are: the groups that the epoch takes, the maximum number of groups of one value, the values that have this
        maximum, and the groups that come from slots with a weight below 1.
        """
        weights = self.weights[slots]
        is_whole = weights == WHOLE
        _, values = np.unique(self.values[slots], return_inverse=True)
        counts = np.bincount(values, is_whole).astype(np.int64)
        partial = 0
        if total := int(weights[~is_whole].sum()):
            partial = max(1, total // WHOLE)
            counts += -(-np.bincount(values, weights * ~is_whole).astype(np.int64) // (total // partial))
        return int(is_whole.sum()) + partial, int(counts.max()), int((counts == counts.max()).sum()), partial

    def _bucket(self, slots: Integers, capacity: int) -> GroupBucket:
        groups, max_per_value, frequent, partial = self._counts(slots)
        batches = min(groups, max(max_per_value, -(-groups // capacity)))
        last = groups - (batches - 1) * capacity
        has_short_batch = last > 0 and (max_per_value < batches or frequent <= last)
        if has_short_batch:
            heights = np.array([batches] * last + [batches - 1] * ((capacity - last) * (batches > 1)))
        else:
            heights = np.array([batches] * (groups // batches) + [groups % batches] * (groups % batches > 0))
        return GroupBucket(
            slots[np.lexsort((self.pools[slots], self.values[slots]))], partial, heights, has_short_batch
        )
