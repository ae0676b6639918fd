"""Costs, a budget and a seed, made into the batches of any epoch."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.mixture import microseconds
from wavefeed.errors import Error, whole_number
from wavefeed.plan.budget import Budget, Costs, LazyCosts, as_costs
from wavefeed.plan.dealing import Step, deal, steps_left
from wavefeed.plan.epoch import Epoch, shuffled_epoch
from wavefeed.plan.mixed import mixed_epoch, unshuffled_mixed_epoch
from wavefeed.plan.ranks import Ranks
from wavefeed.plan.shape import bucketed_shape, unsorted_shape
from wavefeed.plan.shares import Shares
from wavefeed.plan.slots import Slots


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
        if shares:
            self.slots = slots = Slots(shares.quotas, cost, self.seed)
            limits = [(costs[slots.costliest(costs)], limit) for costs, limit in limits]
            cost = _largest_share(limits) if limits else None if cost is None else cost[slots.costliest(cost)]
            self._weights = None if shares.seconds is None else microseconds(shares.seconds)
            counts = np.array([(quota.rows, len(quota.places)) for quota in shares.quotas])
            self.mix_fingerprint = _fingerprint([counts, *(q.places for q in shares.quotas), self._weights], "<i8")
        self.visits = self.slots.count if self.slots else rows
        """The rows that an epoch hands out, counting repeats."""
        self.shape = (
            unsorted_shape(self.visits, budget.rows or self.visits)
            if cost is None
            else bucketed_shape(cost, limits, budget.rows, self.slots.copies() if self.slots else None)
        )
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
