"""Slots for rows that come in variants of different length, such as speeds.

Budgeting every row for its longest variant would pad about 10%. So k neighbours in cost share k slots, one for each
variant, and each epoch draws which of them takes which.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wavefeed.plan.budget import Costs
from wavefeed.plan.epochs.slots import Integers, Slots
from wavefeed.randomness import uniform


class VariedSlots(Slots):
    def __init__(self, sources: Sequence[tuple[list[Integers], int]], cost: Costs, seed: int, variants: int) -> None:
        super().__init__(sources, cost, seed)
        own, groups, start = cost[super().costliest(cost)], [], 0
        for count in self._counts:
            order = start + np.argsort(-own[start : start + count], kind="stable")
            groups.append(order[: count - count % variants].reshape(-1, variants))
            start += count
        self._groups, self._seed = np.concatenate(groups), seed
        self._fixed = np.full(self.count, -1, np.int32)
        """Each slot's variant. The few that are left over have -1, and are budgeted for any."""
        self._fixed[self._groups] = np.arange(variants)

    def rows(self, epoch: int) -> Integers:
        return super().rows(epoch)[self._swapped(epoch)]

    def repeats(self, epoch: int) -> NDArray[np.int32]:
        return super().repeats(epoch)[self._swapped(epoch)]

    def variants(self, epoch: int) -> NDArray[np.int32]:
        variants, loose = self._fixed.copy(), np.flatnonzero(self._fixed < 0)
        variants[loose] = uniform(loose, "loose variants", self._seed, epoch) * self._groups.shape[1]
        return variants

    def worst(self, costs: Costs) -> tuple[Integers, NDArray[np.int32]]:
        rows, variants = np.empty(self.count, np.int64), self._fixed.copy()
        loose = np.flatnonzero(variants < 0)
        rows[loose] = self.costliest(costs.max(axis=0))[loose]
        variants[loose] = costs[:, rows[loose]].argmax(axis=0)
        for variant, own in enumerate(costs):
            rivals = self.costliest(own)[self._groups]
            rows[self._groups[:, variant]] = rivals[np.arange(len(rivals)), own[rivals].argmax(axis=1)]
        return rows, variants

    def _swapped(self, epoch: int) -> Integers:
        """For each slot, the one whose row it holds in this epoch."""
        count, size = self._groups.shape
        turns = (uniform(np.arange(count), "variants", self._seed, epoch) * size).astype(np.int64)
        swapped = np.arange(self.count)
        swapped[self._groups] = np.take_along_axis(self._groups, (np.arange(size) + turns[:, None]) % size, axis=1)
        return swapped
