"""Slots (positions in an epoch's shape) for rows that have variants of different length, such as speeds.

Budgeting every row for its longest variant would add about 10% padding. So k neighbours in cost share k slots, one for
each variant, and each epoch chooses randomly which row takes which slot.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wavefeed.plan.budget import Costs
from wavefeed.plan.epochs.slots import EpochSlots, Integers
from wavefeed.randomness import uniform


class VariedSlots(EpochSlots):
    """Slots in groups of neighbours in cost. A group has one slot for each variant, and its rows rotate among them."""

    def __init__(self, sources: Sequence[tuple[list[Integers], int]], cost: Costs, seed: int, variants: int) -> None:
        super().__init__(sources, cost, seed)
        self._seed = seed
        slot_costs = cost[super().costliest(cost)]
        groups = []
        start = 0
        for count in self._counts:
            order = start + np.argsort(-slot_costs[start : start + count], kind="stable")
            grouped = count - count % variants
            groups.append(order[:grouped].reshape(-1, variants))
            start += count
        self._groups = np.concatenate(groups)
        """The slots of each group, shaped (groups, variants)."""
        self._fixed = np.full(self.count, -1, np.int32)
        """Each slot's variant. The few slots outside all groups have -1, and are budgeted for any variant."""
        self._fixed[self._groups] = np.arange(variants)

    def rows(self, epoch: int) -> Integers:
        return super().rows(epoch)[self._swapped(epoch)]

    def repeats(self, epoch: int) -> NDArray[np.int32]:
        return super().repeats(epoch)[self._swapped(epoch)]

    def variants(self, epoch: int) -> NDArray[np.int32]:
        variants = self._fixed.copy()
        ungrouped = np.flatnonzero(variants < 0)
        variants[ungrouped] = uniform(ungrouped, "loose variants", self._seed, epoch) * self._groups.shape[1]
        return variants

    def worst(self, costs: Costs) -> tuple[Integers, NDArray[np.int32]]:
        rows = np.empty(self.count, np.int64)
        variants = self._fixed.copy()
        ungrouped = np.flatnonzero(variants < 0)
        rows[ungrouped] = self.costliest(costs.max(axis=0))[ungrouped]
        variants[ungrouped] = costs[:, rows[ungrouped]].argmax(axis=0)
        for variant, variant_costs in enumerate(costs):
            candidates = self.costliest(variant_costs)[self._groups]  # any row of a group may take this variant's slot
            rows[self._groups[:, variant]] = _costliest_of_each(candidates, variant_costs)
        return rows, variants

    def _swapped(self, epoch: int) -> Integers:
        """Return, for each slot, the slot whose row it holds in this epoch."""
        count, size = self._groups.shape
        rotations = (uniform(np.arange(count), "variants", self._seed, epoch) * size).astype(np.int64)
        swapped = np.arange(self.count)
        rotated = (np.arange(size) + rotations[:, None]) % size
        swapped[self._groups] = np.take_along_axis(self._groups, rotated, axis=1)
        return swapped


def _costliest_of_each(groups: Integers, costs: Costs) -> Integers:
    """Return the costliest row of each group. `groups` is shaped (groups, rows in each)."""
    best: Integers = groups[np.arange(len(groups)), costs[groups].argmax(axis=1)]
    return best
