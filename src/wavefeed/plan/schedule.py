"""Costs, a budget and a seed, made into the batches of any epoch."""

import hashlib
from collections.abc import Callable, Iterator

import numpy as np

from wavefeed.errors import Error, whole_number
from wavefeed.plan.budget import Budget, LazyCosts, as_costs
from wavefeed.plan.dealing import Step, deal
from wavefeed.plan.epoch import Epoch, shuffled_epoch
from wavefeed.plan.ranks import Ranks
from wavefeed.plan.shape import bucketed_shape, unsorted_shape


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
    ) -> None:
        if not rows:
            raise Error("there are no rows to make batches of. Has a filter left them all out?")
        self.rows, self.budget = rows, budget
        self.shuffle, self.seed = bool(shuffle), whole_number("seed", seed, least=0)

        by_rows_alone = budget.seconds is None and budget.tokens is None
        needs_seconds = budget.seconds is not None or (by_rows_alone and self.shuffle)
        in_seconds = as_costs("seconds", seconds if needs_seconds else None, rows)
        in_tokens = as_costs("tokens", None if budget.tokens is None else tokens, rows)
        limits = budget.limits(in_seconds, in_tokens, place)
        cost = np.max([costs / limit for costs, limit in limits], axis=0) if limits else in_seconds
        self._shape = (
            unsorted_shape(rows, budget.rows or rows) if cost is None else bucketed_shape(cost, limits, budget.rows)
        )
        self._batches = len(self._shape.bounds()) - 1

        digest = hashlib.sha256()
        for costs in (in_seconds, in_tokens):
            digest.update(b"-" if costs is None else np.ascontiguousarray(costs, "<f8").data)
        self.costs_fingerprint = digest.hexdigest()[:16]

    def length(self, ranks: Ranks) -> int:
        """The steps of a whole epoch."""
        return -(-self._batches // ranks.world_size)

    def steps(self, epoch: int, consumed: int, ranks: Ranks) -> Iterator[Step]:
        shape = self._shape
        filled = shuffled_epoch(shape, self.seed, epoch) if self.shuffle else Epoch(shape.order, shape.bounds())
        return deal(filled, consumed, ranks)
