"""The queues of all sources under one budget. Queues whose rows are alike in length are of one **kind**.

A row's **load** is the share of a batch that it takes up. It is a whole number, so that sums are exact.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from wavefeed.plan.budget import UNITS, Budget, Costs, RowCosts
from wavefeed.plan.stream.classes import Integers, classes_of, grades_an_octave, grades_of
from wavefeed.plan.stream.queues import Queues

FULL = 1 << 24
"""The load of a full batch."""
MOST_FREE_ROWS = 4096
"""The most rows in a batch, where they cost nothing of the budget."""
_MOST_ROWS = 1 << 20
_NEARNESS = {"seconds": 6, "tokens": 1}  # how much an octave in each counts, where a step must mix kinds
_PARTS_OF_AN_OCTAVE = 120


class Kinds:
    """Queues are numbered through all sources. A queue's variant, and with it its kind, changes from lap to lap."""

    def __init__(self, sources: Sequence[Queues], budget: Budget, *, bucket: bool, seed: int) -> None:
        self.budget = budget
        self.bounds = np.cumsum([0, *map(len, sources)])
        """Where each source's queues begin, and then their count."""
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
        longest = RowCosts._make(None if own is None else _most_of_each(own, kind_of, len(classes)) for own in lengths)

        self.costs = budget.charged(longest)
        """What a row of each kind is budgeted for."""
        self.capacities = _capacities(self.costs, budget, len(classes))
        self.loads = _packed_loads(self.costs, budget) if budget.pack else FULL // self.capacities
        self.queue_loads = self.loads[self._kind_of].sum(axis=0) // self.variants
        """That of a row of each queue, over all variants."""
        self._places = [_on_a_scale(getattr(longest, unit), unit, units) for unit in units]

    def __len__(self) -> int:
        return len(self.loads)

    def queues_of(self) -> list[slice]:
        """Each source's."""
        return [slice(start, stop) for start, stop in pairwise(self.bounds.tolist())]

    def variants_in(self, laps: Integers, queues: Integers | slice = slice(None)) -> Integers:
        """The variant that queues give in these laps."""
        variants: Integers = (self._first_variants[queues] + laps) % self.variants
        return variants

    def of_queues(self, laps: Integers) -> Integers:
        """The kind of each queue in these laps."""
        if self.variants == 1:
            return np.asarray(self._kind_of[0])
        return self._kind_of[self.variants_in(laps), np.arange(len(laps))]

    def totals(self, kind_of: Integers, rows: Integers) -> Integers:
        """The sum for each kind of a count for each queue."""
        return np.bincount(kind_of, rows, len(self)).astype(np.int64)

    def distances(self, kinds: Integers, anchor: int) -> Integers:
        """How unlike one kind some others are."""
        distances = np.zeros(len(kinds), np.int64)
        for places in self._places:
            distances += (places[kinds] - places[anchor]) ** 2
        return distances


def _joined(parts: Sequence[RowCosts], kinds: Kinds) -> RowCosts:
    """The lengths of all queues in each variant in turn. A source without a unit that others have is 0 in it."""
    sizes = np.diff(kinds.bounds).tolist() * kinds.variants

    def joined(each: Sequence[Costs | None]) -> Costs | None:
        if all(own is None for own in each):
            return None
        return np.concatenate([np.zeros(size) if own is None else own for own, size in zip(each, sizes, strict=True)])

    return RowCosts._make(map(joined, zip(*parts, strict=True)))


def _most_of_each(lengths: Costs, kind_of: Integers, kinds: int) -> Costs:
    most = np.zeros(kinds)
    np.maximum.at(most, kind_of, lengths)
    return most


def _capacities(costs: RowCosts, budget: Budget, kinds: int) -> Integers:
    """The rows of each kind that a batch holds. With packing, only the seconds count here."""
    capacities = np.full(kinds, np.inf if budget.pack else budget.rows or np.inf)
    for own, limit in ((costs.seconds, budget.seconds), (costs.tokens, None if budget.pack else budget.tokens)):
        if own is not None and limit is not None:
            with np.errstate(divide="ignore", invalid="ignore"):
                fitting = np.floor(limit / own)
                capacities = np.minimum(capacities, fitting - (fitting * own > limit))
    unbounded = _MOST_ROWS if budget.pack and budget.sequences < np.inf else MOST_FREE_ROWS
    return np.where(np.isinf(capacities), unbounded, capacities).clip(1, _MOST_ROWS).astype(np.int64)


def packed_tokens(costs: RowCosts, budget: Budget) -> Integers:
    """A cost allows for a clip that outlasts its stated duration, so it may be just over a whole sequence."""
    assert costs.tokens is not None
    tokens: Integers = np.clip(np.ceil(costs.tokens), 1, budget.pack).astype(np.int64)
    return tokens


def _packed_loads(costs: RowCosts, budget: Budget) -> Integers:
    assert budget.pack
    tokens = packed_tokens(costs, budget)
    of_tokens = (FULL * tokens / (budget.pack * budget.sequences)).astype(np.int64)
    return np.maximum(of_tokens, FULL // _capacities(costs, budget, len(tokens)))


def _on_a_scale(lengths: Costs, unit: str, units: Sequence[str]) -> Integers:
    an_octave = grades_an_octave(unit, units)
    return grades_of(lengths, an_octave) * (_NEARNESS[unit] * _PARTS_OF_AN_OCTAVE // an_octave)
