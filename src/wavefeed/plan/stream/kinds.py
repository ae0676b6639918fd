"""The queues of all sources under one budget. Queues whose rows have similar lengths are of one **kind**.

A row's **load** is the fraction of a batch that it takes up. It is an integer out of `FULL`, so that sums are exact.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from wavefeed.plan.budget import UNITS, Budget, Costs, RowCosts
from wavefeed.plan.stream.classes import Integers, classes_of, grades_of, grades_per_octave
from wavefeed.plan.stream.queues import Queues

FULL = 1 << 24
"""The load of a full batch."""
MAX_FREE_ROWS = 4096
"""The maximum number of rows in a batch, for rows that cost nothing under the budget."""
_MAX_ROWS = 1 << 20
_DISTANCE_WEIGHTS = {"seconds": 6, "tokens": 1}  # the weight of an octave in each unit, when a step mixes kinds
_PARTS_OF_AN_OCTAVE = 120


class Kinds:
    """The kind, capacity and load of every queue. Queues are numbered through all sources.

    A queue's variant changes from pass to pass, and its kind changes with it.
    """

    def __init__(self, sources: Sequence[Queues], budget: Budget, *, bucket: bool, seed: int) -> None:
        self.budget = budget
        self.bounds = np.cumsum([0, *map(len, sources)])
        """The number of each source's first queue, followed by the total number of queues."""
        self.source_of = np.repeat(np.arange(len(sources)), np.diff(self.bounds))
        self.sizes = np.concatenate([source.sizes for source in sources])
        self.variants = max(source.header.variants for source in sources)
        self._first_variants = (np.concatenate([source.classes for source in sources]) + seed % 2**32) % self.variants

        lengths = _joined([source.longest(variant) for variant in range(self.variants) for source in sources], self)
        needs = budget.needs(shuffle=True)
        units = [unit for unit in UNITS if bucket and getattr(needs, unit) and getattr(lengths, unit) is not None]
        count = self.variants * len(self.sizes)
        classes, kind_of = np.unique(classes_of(lengths, units, count), return_inverse=True)
        self._kind_of = kind_of.reshape(self.variants, -1)
        longest = RowCosts._make(
            None if unit is None else _max_by_kind(unit, kind_of, len(classes)) for unit in lengths
        )

        self.costs = budget.effective_costs(longest)
        """The cost that a row of each kind is budgeted for."""
        self.capacities = _capacities(self.costs, budget, len(classes))
        self.loads = _packed_loads(self.costs, budget) if budget.pack else FULL // self.capacities
        self.queue_loads = self.loads[self._kind_of].sum(axis=0) // self.variants
        """The load of a row of each queue, averaged over the variants."""
        self._grades = [_scaled_grades(getattr(longest, unit), unit, units) for unit in units]

    def __len__(self) -> int:
        return len(self.loads)

    def queues_of(self) -> list[slice]:
        """Return the range of queue numbers of each source."""
        return [slice(start, stop) for start, stop in pairwise(self.bounds.tolist())]

    def variants_in(self, passes: Integers, queues: Integers | slice = slice(None)) -> Integers:
        """Return the variant that each queue gives in these passes."""
        variants: Integers = (self._first_variants[queues] + passes) % self.variants
        return variants

    def of_queues(self, passes: Integers) -> Integers:
        """Return the kind of each queue in these passes."""
        if self.variants == 1:
            return np.asarray(self._kind_of[0])
        return self._kind_of[self.variants_in(passes), np.arange(len(passes))]

    def totals(self, kind_of: Integers, rows: Integers) -> Integers:
        """Return the sum of `rows` for each kind. `rows` has a count for each queue."""
        return np.bincount(kind_of, rows, len(self)).astype(np.int64)

    def distances(self, kinds: Integers, anchor: int) -> Integers:
        """Return the squared distance in length from each of `kinds` to the kind `anchor`."""
        distances = np.zeros(len(kinds), np.int64)
        for grades in self._grades:
            distances += (grades[kinds] - grades[anchor]) ** 2
        return distances


def _joined(parts: Sequence[RowCosts], kinds: Kinds) -> RowCosts:
    """Return the lengths of all queues, variant by variant. A source that lacks a unit which others have gets 0."""
    sizes = np.diff(kinds.bounds).tolist() * kinds.variants

    def joined(by_part: Sequence[Costs | None]) -> Costs | None:
        if all(lengths is None for lengths in by_part):
            return None
        return np.concatenate(
            [np.zeros(size) if lengths is None else lengths for lengths, size in zip(by_part, sizes, strict=True)]
        )

    return RowCosts._make(map(joined, zip(*parts, strict=True)))


def _max_by_kind(lengths: Costs, kind_of: Integers, kinds: int) -> Costs:
    maxima = np.zeros(kinds)
    np.maximum.at(maxima, kind_of, lengths)
    return maxima


def _capacities(costs: RowCosts, budget: Budget, kinds: int) -> Integers:
    """Return how many rows of each kind fit a batch. With packing, only the seconds count here."""
    capacities = np.full(kinds, np.inf if budget.pack else budget.rows or np.inf)
    for lengths, limit in ((costs.seconds, budget.seconds), (costs.tokens, None if budget.pack else budget.tokens)):
        if lengths is not None and limit is not None:
            with np.errstate(divide="ignore", invalid="ignore"):
                fitting = np.floor(limit / lengths)
                capacities = np.minimum(capacities, fitting - (fitting * lengths > limit))
    unbounded = _MAX_ROWS if budget.pack and budget.sequences < np.inf else MAX_FREE_ROWS
    return np.where(np.isinf(capacities), unbounded, capacities).clip(1, _MAX_ROWS).astype(np.int64)


def packed_tokens(costs: RowCosts, budget: Budget) -> Integers:
    """Return the tokens of each kind, limited to one sequence.

    A cost allows for a clip that is longer than its stated duration, so it may be slightly more than a sequence.
    """
    assert costs.tokens is not None
    tokens: Integers = np.clip(np.ceil(costs.tokens), 1, budget.pack).astype(np.int64)
    return tokens


def _packed_loads(costs: RowCosts, budget: Budget) -> Integers:
    assert budget.pack
    tokens = packed_tokens(costs, budget)
    of_tokens = (FULL * tokens / (budget.pack * budget.sequences)).astype(np.int64)
    return np.maximum(of_tokens, FULL // _capacities(costs, budget, len(tokens)))


def _scaled_grades(lengths: Costs, unit: str, units: Sequence[str]) -> Integers:
    per_octave = grades_per_octave(unit, units)
    return grades_of(lengths, per_octave) * (_DISTANCE_WEIGHTS[unit] * _PARTS_OF_AN_OCTAVE // per_octave)
