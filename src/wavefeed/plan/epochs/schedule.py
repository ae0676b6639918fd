"""The schedule, which makes the batches of any epoch from the costs, a budget and a seed."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.distributed.ranks import Ranks
from wavefeed.exact import microseconds
from wavefeed.plan.budget import Budget, Costs, RowCosts, required_costs, stacked
from wavefeed.plan.epochs.epoch import Epoch, in_rising_order, shuffled_epoch
from wavefeed.plan.epochs.mixed_epoch import mixed_epoch, unshuffled_mixed_epoch
from wavefeed.plan.epochs.packed_shape import packed_shape
from wavefeed.plan.epochs.shape import Shape, bucketed_shape, unsorted_shape, zoned_shape
from wavefeed.plan.epochs.slots import EpochSlots
from wavefeed.plan.epochs.varied_slots import VariedSlots
from wavefeed.plan.epochs.windows import QuotaLike, ShardGroups, windowed

BLOCK_STEPS = 32
"""The steps in a block. With this many sorted together, the mean rank does about 97% of the slowest rank's work."""
_Sources = list[tuple[list[NDArray[np.int64]], int]]
"""Each source's rows by window, and its quota."""


class SourceQuotas(NamedTuple):
    """What an epoch takes from each source of a mixture."""

    quotas: Sequence[QuotaLike]
    seconds: Costs | None
    """Each row's duration, if the mixture's weights are fractions of seconds."""


@dataclass(frozen=True, eq=False)
class EpochInputs:
    """Everything that decides the epochs. `costs` has the units that the budget needs, and every row fits."""

    rows: int
    costs: RowCosts
    budget: Budget
    shuffle: bool = True
    seed: int = 0
    mixture: SourceQuotas | None = None
    groups: ShardGroups | None = None
    variants: Sequence[RowCosts] = ()
    """The costs of each variant of the rows, such as a speed. The plan chooses among them."""
    has_random_starts: bool = False
    shortest_first: bool = False


class Schedule:
    """The shape of the epochs, which is computed once, and the function that fills it for each epoch."""

    def __init__(self, inputs: EpochInputs) -> None:
        self.rows = inputs.rows
        self.budget = inputs.budget
        self.shuffle = inputs.shuffle
        self.seed = inputs.seed
        cost = self.budget.cost(*inputs.costs)
        self.varied = bool(inputs.variants) and self.shuffle and cost is not None
        by_variant = stacked(inputs.variants if self.varied else [inputs.costs])
        if self.varied or self.budget.pack:
            self.costs_fingerprint = _fingerprint([*by_variant, np.array([self.budget.pack or 0])], "<f8")
        else:
            self.costs_fingerprint = _fingerprint(list(inputs.costs), "<f8")
        self._rising_cost = required_costs("seconds", cost) if inputs.shortest_first else None
        if inputs.shortest_first:
            self.costs_fingerprint += " shortest first"

        sources = _sources(inputs, cost)
        first_windows, _ = sources[0]
        self.slots: EpochSlots | None = None
        if self.varied and cost is not None:
            self.slots = VariedSlots(sources, cost, self.seed, len(inputs.variants))
        elif inputs.mixture or self.budget.pack or len(first_windows) > 1:
            self.slots = EpochSlots(sources, cost, self.seed)
        self._weights = _weights(inputs)
        self.mix_fingerprint = _fingerprint_of_sources(sources, self._weights) if self.slots else ""

        self.visits = self.slots.count if self.slots else self.rows
        """The number of rows that an epoch yields, counting repeats."""
        if cost is None:
            self.shape = unsorted_shape(self.visits, self.budget.rows or self.visits)
        else:
            self.shape = self._shaped(by_variant)
        self._batches = len(self.shape.bounds()) - 1

        lengths = [self.budget.cost(*costs) for costs in inputs.variants] if self.varied else [cost]
        self._lengths = np.array(lengths, np.float32) if self.shuffle and cost is not None else None
        """Each row's cost in each variant."""
        holds_bytes = inputs.groups is not None and inputs.groups.sizes.any()
        self._window_batches = self._batches // max(len(windows) for windows, _ in sources) if holds_bytes else None

    def length(self, ranks: Ranks) -> int:
        """Return the number of steps in a whole epoch."""
        return -(-self._batches // ranks.world_size)

    def ends_with_filler(self, ranks: Ranks) -> bool:
        """Return whether the last step of a whole epoch is a filler on this rank."""
        return (self.length(ranks) - 1) * ranks.world_size + ranks.rank >= self.visits

    def epoch(self, number: int) -> Epoch:
        """Return the batches of one epoch, before they are dealt to the ranks."""
        epoch = self._usual_epoch(number)
        if self._rising_cost is None or (self.shuffle and number):
            return epoch
        return in_rising_order(epoch, self._rising_cost)

    def balanced(self, epoch: Epoch, number: int, ranks: Ranks) -> Epoch:
        """Return the epoch with `longest` and `block_steps` set, so that the ranks of a step get similar lengths.

        A sorted epoch is returned unchanged. If shard groups are read whole, a block is no longer than a window of
        them.
        """
        steps = BLOCK_STEPS
        if self._window_batches is not None and self._window_batches < self._batches:
            steps = min(steps, self._window_batches // ranks.world_size)
        if (
            self._lengths is None
            or ranks.world_size == 1
            or steps < 2
            or (self._rising_cost is not None and not number)
        ):
            return epoch
        variants = 0 if epoch.variants is None else epoch.variants[: epoch.bounds[-1]]
        lengths = self._lengths[variants, epoch.rows[: epoch.bounds[-1]]]
        return replace(epoch, longest=np.maximum.reduceat(lengths, epoch.bounds[:-1]), block_steps=steps)

    def _usual_epoch(self, number: int) -> Epoch:
        if self.slots and self.shuffle:
            return mixed_epoch(self.shape, self.slots, self._weights, self.seed, number)
        if self.slots:
            return unshuffled_mixed_epoch(self.shape, self.slots, number)
        if self.shuffle:
            return shuffled_epoch(self.shape, self.seed, number)
        return Epoch(self.shape.order, self.shape.bounds())

    def _shaped(self, by_variant: RowCosts) -> Shape:
        budget = self.budget
        budgeted_for = [None if costs is None else self._slot_costs(costs) for costs in by_variant]
        copies = self.slots.copies() if self.slots else None

        def shape_of(slots: NDArray[np.int64] | slice) -> Shape:
            seconds, tokens = (None if costs is None else costs[slots] for costs in budgeted_for)
            if budget.pack:
                return packed_shape(
                    None if budget.seconds is None else seconds, required_costs("tokens", tokens), budget
                )
            cost = required_costs("seconds", budget.cost(seconds, tokens))
            zone_copies = None if copies is None else copies[slots]
            return bucketed_shape(cost, budget.limits(seconds, tokens), budget.rows, zone_copies)

        return zoned_shape(shape_of, self.slots.zones()) if self.slots else shape_of(slice(None))

    def _slot_costs(self, by_variant: Costs) -> Costs:
        """Return the cost that each slot is budgeted for. Without `slots`, each row is one slot."""
        return self.slots.budgeted_costs(by_variant) if self.slots else by_variant[0]


class _AllRows(NamedTuple):
    positions: NDArray[np.int64]
    rows: int


def _sources(inputs: EpochInputs, cost: Costs | None) -> _Sources:
    quotas: Sequence[QuotaLike]
    if inputs.mixture:
        quotas = [quota for quota in inputs.mixture.quotas if quota.rows]
    else:
        quotas = [_AllRows(np.arange(inputs.rows), inputs.rows)]
    return windowed(quotas, inputs.groups, cost, inputs.budget, inputs.seed if inputs.shuffle else None)


def _weights(inputs: EpochInputs) -> NDArray[np.int64] | None:
    """Return each row's duration in microseconds if the mixture is weighted by seconds, and otherwise None."""
    if inputs.mixture is None or inputs.mixture.seconds is None:
        return None
    return microseconds(inputs.mixture.seconds)


def _fingerprint_of_sources(sources: _Sources, weights: NDArray[np.int64] | None) -> str:
    counts = np.array([(quota, len(rows)) for windows, quota in sources for rows in windows])
    return _fingerprint([counts, *(rows for windows, _ in sources for rows in windows), weights], "<i8")


def _fingerprint(arrays: list[NDArray[Any] | None], dtype: str) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(b"-" if array is None else np.ascontiguousarray(array, dtype).data)
    return digest.hexdigest()[:16]
