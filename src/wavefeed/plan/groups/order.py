"""Epochs of groups, as an `Order`. Batches are dealt to the ranks as usual, with a group in place of a row."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wavefeed.distributed.ranks import Ranks
from wavefeed.errors import Error, SettingError, log_note
from wavefeed.plan.budget import UNITS, Budget, OverBudget, RowCosts, required_costs
from wavefeed.plan.epochs.deal import RemainingBatches
from wavefeed.plan.epochs.epoch import Epoch, reorder_batches
from wavefeed.plan.epochs.schedule import BLOCK_STEPS
from wavefeed.plan.groups.epoch import EpochGroups, groups_of
from wavefeed.plan.groups.shape import GroupCells, GroupShape, Integers
from wavefeed.plan.heaviness import heaviest_first
from wavefeed.plan.order import LengthsAt, Order, Position, Step
from wavefeed.problems import Problem
from wavefeed.randomness import shuffled
from wavefeed.tables.view import View


class GroupSettings(NamedTuple):
    """The loader's options that an order of groups depends on."""

    column: str
    rows: int
    values: Integers
    """A number for each row's value."""
    budget: Budget
    seed: int
    shuffle: bool
    bucket: bool
    drop_last: bool


class GroupOrder(Order):
    """The order of epochs of groups.

    Each entry of `sources` has the indexes of a source's rows, and how many rows an epoch takes, or None for all.
    """

    def __init__(
        self, view: View, costs: RowCosts, grouping: GroupSettings, sources: Sequence[tuple[Integers, float | None]]
    ) -> None:
        self._grouping = grouping
        self._has_random_starts = view.has_random_starts
        budget, size = grouping.budget, grouping.rows
        costs = budget.effective_costs(costs)
        capacities = _row_capacities(view, costs, grouping)
        cost = budget.cost(*costs)
        if cost is None or not grouping.bucket:
            cost, capacities = np.ones(len(view)), np.full(len(view), capacities.min())
        self._cost = cost
        self._cells = cells = _cells(view, grouping, [rows for rows, _ in sources], np.lexsort((-cost, capacities)))
        in_groups = np.bincount(cells.sources, cells.sizes - cells.sizes % size)
        passes = [1.0 if rows is None else rows / count for (_, rows), count in zip(sources, in_groups, strict=True)]
        self._shape = GroupShape(cells, passes, size, capacities, cost)
        self._sizes = np.concatenate([bucket.batch_sizes for bucket in self._shape.buckets])
        self._min_groups = self._min_kept_groups(view, capacities)
        self.visits = int(self._sizes.sum()) * size
        digest = hashlib.sha256(repr((size, grouping.drop_last, passes)).encode())
        for numbers in (cells.rows, cells.sizes, cells.values, capacities, cost.astype("<f8").view("<i8")):
            digest.update(numbers.astype("<i8").data)
        self.identity = {
            "rows": len(view),
            "corpus": view.fingerprint(),
            "costs": f"groups {digest.hexdigest()[:16]}",
            "batch_seconds": budget.seconds,
            "batch_rows": budget.rows,
            "batch_tokens": budget.tokens,
            "shuffle": grouping.shuffle,
            "seed": grouping.seed,
        }

    def length(self, ranks: Ranks) -> int:
        batches = int((self._sizes >= self._min_groups).sum())
        if not self._grouping.drop_last:
            return -(-batches // ranks.world_size)
        if batches < ranks.world_size:
            raise Error(
                f"drop_last=True leaves nothing: an epoch has {batches} full batches, for {ranks.world_size} ranks. "
                "Lower the budget, or remove drop_last=."
            )
        return batches // ranks.world_size

    def steps(self, start: Position, ranks: Ranks) -> Iterator[Step]:
        groups, remaining = self._remaining(start, ranks)
        size = self._grouping.rows
        for step in remaining.steps():
            assert step.position
            position = replace(step.position, consumed=step.consumed * size)
            repeats = groups.repeats[step.rows].repeat(size).tolist()
            step = Step(groups.rows[step.rows].ravel(), repeats, step.filler, position.consumed, position=position)
            yield step.with_draws(self._grouping.seed, start.epoch) if self._has_random_starts else step

    def steps_left(self, start: Position, ranks: Ranks) -> int:
        return len(self._remaining(start, ranks)[1]) if start.consumed else self.length(ranks)

    def position_near(self, epoch: int, fraction: float) -> Position:
        """Return the start of the batch that is in progress after this fraction of an epoch's rows."""
        bounds = self._in_order(epoch)[1][:-1] * self._grouping.rows
        return Position(epoch, int(bounds[bounds <= round(fraction * self.visits)].max(initial=0)))

    def heaviest(self, lengths_at: LengthsAt, count: int) -> list[Step]:
        shape, size = self._shape, self._grouping.rows
        lengths = [length.max(axis=0) for length in lengths_at(None)] or [self._cost]
        batches = []
        for bucket in shape.buckets:
            rows = self._cells.rows[shape.firsts[shape.groups[bucket.slots], None] + np.arange(size)]
            for length in lengths:
                order = np.argsort(-length[rows].max(axis=1), kind="stable")
                firsts = np.sort(np.unique(shape.values[bucket.slots[order]], return_index=True)[1])
                batches.append(rows[order[firsts[: len(bucket.heights)]]].ravel())
        batches = list({rows.tobytes(): rows for rows in batches}.values())
        longest = [np.array([length[rows].max() for rows in batches]) for length in lengths]
        chosen = heaviest_first(longest, np.array(list(map(len, batches))), count)
        return [Step(batches[index], [0] * len(batches[index]), filler=False, consumed=0) for index in chosen]

    def _in_order(self, number: int) -> tuple[Integers, Integers]:
        """Return the order of an epoch's groups, and the bounds of the batches that are kept. These come first."""
        batch_order = shuffled(len(self._sizes), "batches", self._grouping.seed, number)
        is_kept = self._sizes[batch_order] >= self._min_groups
        order, bounds = reorder_batches(
            np.append(0, np.cumsum(self._sizes)), batch_order[np.argsort(~is_kept, kind="stable")]
        )
        return order, bounds[: is_kept.sum() + 1]

    def _remaining(self, start: Position, ranks: Ranks) -> tuple[EpochGroups, RemainingBatches]:
        grouping = self._grouping
        groups = groups_of(self._cells, self._shape, grouping.rows, grouping.seed, start.epoch)
        epoch = Epoch(*self._in_order(start.epoch))
        if ranks.world_size > 1:
            costs = self._cost[groups.rows].max(axis=1)[epoch.rows[: epoch.bounds[-1]]].astype(np.float32)
            epoch = replace(epoch, longest=np.maximum.reduceat(costs, epoch.bounds[:-1]), block_steps=BLOCK_STEPS)
        start = replace(start, consumed=start.consumed // grouping.rows)
        return groups, RemainingBatches(epoch, start, ranks, drop_last=grouping.drop_last)

    def _min_kept_groups(self, view: View, capacities: Integers) -> int:
        """Return the number of groups that a batch needs to be kept, and log if batches cannot be filled."""
        grouping, shape = self._grouping, self._shape
        counts = np.bincount(shape.values, shape.weights)
        group_capacities = capacities[self._cells.rows] // grouping.rows
        capacity = int(group_capacities.min())
        if self._sizes.max() < capacity and len(self._sizes) > 1:
            row = view.row(int((grouping.values == counts.argmax()).argmax()))
            cause = (
                f"Batches have up to {self._sizes.max()} groups where {capacity} would fit, because "
                f"{counts.max() / counts.sum():.0%} of the rows have the {grouping.column} {row[grouping.column]!r}"
                ", and no batch has a value twice. Lower the budget, raise group_rows=, or use "
                f"corpus.balance({grouping.column!r})."
            )
            if grouping.drop_last and grouping.budget.rows == capacities.max():
                raise SettingError(f"drop_last=True leaves nothing. {cause}")
            log_note(cause)
        has_one_size = capacity == group_capacities.max() and self._sizes.max() == capacity
        return capacity if grouping.drop_last and (has_one_size or grouping.budget.rows == capacities.min()) else 1


def _row_capacities(view: View, costs: RowCosts, grouping: GroupSettings) -> Integers:
    """Return, for each row, how many rows of its length fit a batch."""
    budget, size = grouping.budget, grouping.rows
    if budget.rows is not None and budget.rows < size:
        raise SettingError(f"group_rows={size} is more than batch_rows={budget.rows}. Use batch_rows={size} or more.")
    capacities = np.full(len(view), budget.rows or max(size, len(view)))
    for unit, lengths in zip(UNITS, costs, strict=True):
        if (limit := getattr(budget, unit)) is None:
            continue
        lengths = required_costs(unit, lengths)
        count = np.minimum(limit / np.maximum(lengths, limit / 2**40), capacities).astype(np.int64)
        capacities = count - (count * lengths > limit)
        if capacities.min() < size:
            error = OverBudget(
                f"{view.place(int(lengths.argmax()))}: a group of {size} rows of its length costs "
                f"{size * lengths.max():g} {unit}, more than batch_{unit}={limit:g}. "
                f"Raise batch_{unit}=, or drop long rows."
            )
            error.unit, error.min_budget = unit, float(size * lengths.max())
            raise error
    return capacities


def _cells(view: View, grouping: GroupSettings, sources: Sequence[Integers], longest_first: Integers) -> GroupCells:
    source_of = np.full(len(view), -1)
    for number, positions in enumerate(sources):
        source_of[positions] = number
    rows = longest_first[source_of[longest_first] >= 0]
    keys = grouping.values[rows] * len(sources) + source_of[rows]
    order = np.argsort(keys, kind="stable")
    keys, firsts, sizes = np.unique(keys[order], return_index=True, return_counts=True)
    if (few := sizes < grouping.rows).any():
        row, name = view.row(int(rows[order[firsts[few.argmax()]]])), grouping.column
        where = " in its source" * (len(sources) > 1)
        cause = (
            f"its {name}, {row[name]!r}, has {sizes[few][0]} rows{where}, fewer than group_rows={grouping.rows}. "
            f"Values with too few rows: {few.sum():,}. Lower group_rows=, or drop them: "
            f"counts = corpus.counts({name!r}); "
            f"corpus.filter(lambda row: counts[row[{name!r}]]['rows'] >= {grouping.rows})."
        )
        raise Problem(row.place, cause).as_error()
    return GroupCells(rows[order], sizes, keys // len(sources), keys % len(sources))
