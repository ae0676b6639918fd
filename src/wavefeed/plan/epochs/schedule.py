"""Costs, a budget and a seed, made into the batches of any epoch."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.mixture import Quota
from wavefeed.distributed.ranks import Ranks
from wavefeed.errors import Error, whole_number
from wavefeed.exact import microseconds
from wavefeed.plan.budget import Budget, Costs, LazyCosts, as_costs, budgeted
from wavefeed.plan.epochs.deal import Step, deal, steps_left
from wavefeed.plan.epochs.epoch import Epoch, shuffled_epoch
from wavefeed.plan.epochs.mixed_epoch import mixed_epoch, unshuffled_mixed_epoch
from wavefeed.plan.epochs.packed_shape import packed_shape
from wavefeed.plan.epochs.shape import Shape, bucketed_shape, unsorted_shape, zoned_shape
from wavefeed.plan.epochs.slots import Slots
from wavefeed.plan.epochs.varied_slots import VariedSlots
from wavefeed.plan.epochs.windows import Groups, windowed
from wavefeed.plan.shares import Shares


class Schedule:
    """The pure function behind `Plan` and `Loader`. `place` names a row in a message.

    `variants` are the seconds and tokens of each variant of the rows, such as a speed. The plan chooses among them.
    """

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
        variants: Sequence[Sequence[Costs | None]] = (),
    ) -> None:
        if not rows or (shares and not any(quota.rows for quota in shares.quotas)):
            raise Error("there are no rows to make batches of. Has a filter left them all out?")
        self.rows, self.budget = rows, budget
        self.shuffle, self.seed = bool(shuffle), whole_number("seed", seed, least=0)

        needs_seconds, needs_tokens = budget.needs(shuffle=self.shuffle)
        in_seconds = as_costs("seconds", seconds if needs_seconds else None, rows)
        in_tokens = as_costs("tokens", tokens if needs_tokens else None, rows)
        budget.check(in_seconds, in_tokens, place)
        cost = budget.cost(in_seconds, in_tokens)
        self.costs_fingerprint = _fingerprint([in_seconds, in_tokens], "<f8")
        self.varied = bool(variants) and self.shuffle and cost is not None

        self.slots, self._weights, self.mix_fingerprint = None, None, ""
        by_variant = stacked(variants if self.varied else [(in_seconds, in_tokens)])
        plain = not (shares or self.varied or budget.pack)
        quotas = [quota for quota in shares.quotas if quota.rows] if shares else [Quota("", np.arange(rows), rows)]
        sources = windowed(quotas, groups, cost, budget, self.seed if self.shuffle else None)
        if not plain or len(sources[0][0]) > 1:
            self.slots = (
                VariedSlots(sources, cost, self.seed, len(variants))
                if self.varied and cost is not None
                else Slots(sources, cost, self.seed)
            )
            self._weights = None if shares is None or shares.seconds is None else microseconds(shares.seconds)
            counts = np.array([(quota, len(own)) for windows, quota in sources for own in windows])
            self.mix_fingerprint = _fingerprint(
                [counts, *(own for windows, _ in sources for own in windows), self._weights], "<i8"
            )
        if self.varied or budget.pack:
            self.costs_fingerprint = _fingerprint([*by_variant, np.array([budget.pack or 0])], "<f8")
        self.visits = self.slots.count if self.slots else rows
        """The rows that an epoch hands out, counting repeats."""
        self.shape = (
            unsorted_shape(self.visits, budget.rows or self.visits) if cost is None else self._shaped(by_variant)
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

    def _shaped(self, by_variant: list[Costs | None]) -> Shape:
        slots, budget = self.slots, self.budget
        units = [None if costs is None else slots.most(costs) if slots else costs[0] for costs in by_variant]
        copies = slots.copies() if slots else None

        def shape_of(own: NDArray[np.int64] | slice) -> Shape:
            seconds, tokens = (None if costs is None else costs[own] for costs in units)
            if budget.pack:
                return packed_shape(None if budget.seconds is None else seconds, budgeted("tokens", tokens), budget)
            cost, limits = budgeted("seconds", budget.cost(seconds, tokens)), budget.limits(seconds, tokens)
            return bucketed_shape(cost, limits, budget.rows, None if copies is None else copies[own])

        return zoned_shape(shape_of, slots.zones()) if slots else shape_of(slice(None))

    def _epoch(self, epoch: int) -> Epoch:
        shape = self.shape
        if self.slots and self.shuffle:
            return mixed_epoch(shape, self.slots, self._weights, self.seed, epoch)
        if self.slots:
            return unshuffled_mixed_epoch(shape, self.slots, epoch)
        return shuffled_epoch(shape, self.seed, epoch) if self.shuffle else Epoch(shape.order, shape.bounds())


def stacked(variants: Sequence[Sequence[Costs | None]]) -> list[Costs | None]:
    """The seconds and the tokens, each shaped (variants, rows) where it is known."""
    known = ([costs for costs in unit if costs is not None] for unit in zip(*variants, strict=True))
    return [None if not unit else unit[0][None] if len(unit) == 1 else np.stack(unit) for unit in known]


def _fingerprint(arrays: list[NDArray[Any] | None], dtype: str) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(b"-" if array is None else np.ascontiguousarray(array, dtype).data)
    return digest.hexdigest()[:16]
