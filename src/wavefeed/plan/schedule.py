"""Costs, a budget and a seed, made into the batches of any epoch."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.mixture import Quota, microseconds
from wavefeed.errors import Error, whole_number
from wavefeed.plan.budget import Budget, Costs, LazyCosts, as_costs
from wavefeed.plan.dealing import Step, deal, steps_left
from wavefeed.plan.epoch import Epoch, shuffled_epoch
from wavefeed.plan.mixed import mixed_epoch, unshuffled_mixed_epoch
from wavefeed.plan.ranks import Ranks
from wavefeed.plan.shape import Shape, bucketed_shape, unsorted_shape, zoned_shape
from wavefeed.plan.shares import Shares
from wavefeed.plan.slots import Slots
from wavefeed.plan.windows import Groups, holds_bytes, windows_of


class Schedule:
    """The pure function behind `Plan` and `Loader`. `place` names a row in a message."""

    def __init__(
        self,
        rows: int,
        seconds: LazyCosts,
        tokens: LazyCosts,
        budget: Budget,
        *,
        shuffle: bool,
        seed: int,
        place: Callable[[int], str],
        shares: Shares | None = None,
        groups: Groups | None = None,
    ) -> None:
        if not rows or (shares and not any(quota.rows for quota in shares.quotas)):
            raise Error("there are no rows to make batches of. Has a filter left them all out?")
        self.rows, self.budget = rows, budget
        self.shuffle, self.seed = bool(shuffle), whole_number("seed", seed, least=0)

        needs_seconds, needs_tokens = budget.needs(shuffle=self.shuffle)
        in_seconds = as_costs("seconds", seconds if needs_seconds else None, rows)
        in_tokens = as_costs("tokens", tokens if needs_tokens else None, rows)
        limits = budget.limits(in_seconds, in_tokens, place)
        cost = _largest_share(limits) if limits else in_seconds
        self.costs_fingerprint = _fingerprint([in_seconds, in_tokens], "<f8")

        self.slots, self._weights, self.mix_fingerprint = None, None, ""
        quotas = (
            [quota for quota in shares.quotas if quota.rows]
            if shares
            else [Quota("", np.arange(rows), rows)]
            if groups
            else []
        )
        sources = [([quota.places], quota.rows) for quota in quotas]
        if groups and cost is not None:
            share = np.maximum(cost if limits else 0 * cost, 1 / (budget.rows or np.inf))  # of a batch
            rivals = sum(holds_bytes(quota.places, groups) for quota in quotas)
            for number, (_, own, quota) in enumerate(quotas):
                batches = int(microseconds(share[own]).sum()) / 1e6 * min(1, quota / len(own))
                sources[number] = (
                    windows_of(own, groups, batches, rivals, (self.seed, number) if self.shuffle else None),
                    quota,
                )
        if shares or any(len(windows) > 1 for windows, _ in sources):
            self.slots = Slots(sources, cost, self.seed)
            self._weights = None if shares is None or shares.seconds is None else microseconds(shares.seconds)
            counts = np.array([(quota, len(own)) for windows, quota in sources for own in windows])
            self.mix_fingerprint = _fingerprint(
                [counts, *(own for windows, _ in sources for own in windows), self._weights], "<i8"
            )
        self.visits = self.slots.count if self.slots else rows
        """The rows that an epoch hands out, counting repeats."""
        self.shape = self._shaped(cost, limits)
        self._batches = len(self.shape.bounds()) - 1

    def length(self, ranks: Ranks) -> int:
        """The steps of a whole epoch."""
        return -(-self._batches // ranks.world_size)

    def steps(self, epoch: int, consumed: int, ranks: Ranks) -> Iterator[Step]:
        return deal(self._epoch(epoch), consumed, ranks)

    def steps_left(self, epoch: int, consumed: int, ranks: Ranks) -> int:
        return steps_left(self._epoch(epoch), consumed, ranks) if consumed else self.length(ranks)

    def ends_with_filler(self, ranks: Ranks) -> bool:
        """Whether the last step of a whole epoch is a filler on this rank."""
        return (self.length(ranks) - 1) * ranks.world_size + ranks.rank >= self.visits

    def _shaped(self, cost: Costs | None, limits: list[tuple[Costs, float]]) -> Shape:
        slots, batch_rows = self.slots, self.budget.rows
        if cost is None:
            return unsorted_shape(self.visits, batch_rows or self.visits)
        if slots is None:
            return bucketed_shape(cost, limits, batch_rows)
        limits = [(costs[slots.costliest(costs)], limit) for costs, limit in limits]
        cost = _largest_share(limits) if limits else cost[slots.costliest(cost)]
        return zoned_shape(cost, limits, batch_rows, slots.copies(), slots.zones())

    def _epoch(self, epoch: int) -> Epoch:
        shape = self.shape
        if self.slots and self.shuffle:
            return mixed_epoch(shape, self.slots, self._weights, self.seed, epoch)
        if self.slots:
            return unshuffled_mixed_epoch(shape, self.slots, epoch)
        return shuffled_epoch(shape, self.seed, epoch) if self.shuffle else Epoch(shape.order, shape.bounds())


def _largest_share(limits: list[tuple[Costs, float]]) -> Costs:
    return np.asarray(np.max([costs / limit for costs, limit in limits], axis=0))


def _fingerprint(arrays: list[NDArray[Any] | None], dtype: str) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(b"-" if array is None else np.ascontiguousarray(array, dtype).data)
    return digest.hexdigest()[:16]
