"""The shape of an epoch whose rows are packed, several to a sequence.

Packing afresh in each epoch would make `len` vary. So rows of like length form a kind, which is budgeted for its
longest. The kinds are packed once, and each epoch shuffles the rows within each kind. A batch's rows come sequence by
sequence, so whoever fills sequences with them in turn needs no more than were planned.
"""

from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.plan.budget import Budget, Costs
from wavefeed.plan.epochs.shape import Bucket, Shape

_SPAN = 0.01  # a kind's rows lie within this share of its longest
_FEWEST_ROWS = 3


class _Run(NamedTuple):
    """Batches that hold the same kinds."""

    kinds: list[int]
    """The kind of each row of one batch."""
    batches: int


def packed_shape(seconds: Costs | None, tokens: Costs, budget: Budget) -> Shape:
    """The shape of a packed epoch. Its buckets are runs of batches that hold the same kinds."""
    assert budget.pack
    # A cost allows for a clip that outlasts its stated duration, so it may be just over a whole sequence.
    tokens = np.clip(np.ceil(tokens), 1, budget.pack)
    order = np.argsort(-tokens, kind="stable")
    fewest = _FEWEST_ROWS
    while True:
        starts = _kind_starts(tokens[order], fewest)
        runs = _stock_of(seconds, tokens, order, starts).packed(budget)
        if len(starts) == 1 or len(runs) == 1 or _rows_can_move(runs, len(starts)):
            break
        fewest += 1 + fewest // 2
    kinds = np.concatenate([np.tile(np.array(run.kinds, np.int32), run.batches) for run in runs])
    placed = np.empty_like(order)
    placed[np.argsort(kinds, kind="stable")] = order
    return Shape(placed, _buckets_of(runs), kinds)


def _kind_starts(falling: Costs, fewest: int) -> list[int]:
    """The place in `falling` at which each kind begins. All but the last have at least `fewest` rows."""
    rising = -falling
    starts = [0]
    while True:
        start = starts[-1]
        end_of_alike = int(np.searchsorted(rising, rising[start] * (1 - _SPAN), side="right"))
        stop = max(end_of_alike, start + fewest)
        if stop >= len(rising):
            return starts
        starts.append(stop)


def _stock_of(seconds: Costs | None, tokens: Costs, order: NDArray[np.intp], starts: list[int]) -> "_Stock":
    """All rows, in the kinds that begin at `starts` of `order`. Each kind is budgeted for its longest."""
    return _Stock(
        minus_tokens=(-tokens[order[starts]]).astype(int).tolist(),
        seconds=[0.0] * len(starts) if seconds is None else np.maximum.reduceat(seconds[order], starts).tolist(),
        left=np.diff(starts, append=len(order)).tolist(),
    )


def _rows_can_move(runs: list[_Run], kind_count: int) -> bool:
    """Rows meet others in the next epoch only if some kind lies in more than one batch."""
    return sum(len(set(run.kinds)) * run.batches for run in runs) > kind_count


def _buckets_of(runs: list[_Run]) -> list[Bucket]:
    buckets = []
    start = 0
    for run in runs:
        capacity = len(run.kinds)
        stop = start + capacity * run.batches
        buckets.append(Bucket(start, stop, capacity))
        start = stop
    return buckets


@dataclass
class _Stock:
    """The kinds that are still to be packed, longest first."""

    minus_tokens: list[int]
    """Each kind's tokens, negated so that they rise, as bisection needs."""
    seconds: list[float]
    left: list[int]
    """How many rows of each kind are not yet in a batch."""

    def packed(self, budget: Budget) -> list[_Run]:
        """Use up the stock. Each batch that is made is repeated for as long as its kinds last."""
        runs = []
        while any(self.left):
            before = self.left.copy()
            batch = self._batch(budget)
            used = {kind: before[kind] - self.left[kind] for kind in set(batch)}
            more = min(self.left[kind] // count for kind, count in used.items())
            for kind, count in used.items():
                self.left[kind] -= more * count
            runs.append(_Run(batch, 1 + more))
        return runs

    def _batch(self, budget: Budget) -> list[int]:
        """The kind of each row of one batch, taken out of the stock. Each sequence takes the longest rows that fit."""
        assert budget.pack
        most_seconds = budget.seconds or np.inf
        batch: list[int] = []
        longest = 0.0
        sequences = 0
        while sequences < budget.sequences:
            rows_before = len(batch)
            room = budget.pack
            kind = self._first_within(room, 0)
            while kind < len(self.left):
                longest_with_it = max(longest, self.seconds[kind])
                padded_seconds = (len(batch) + 1) * longest_with_it
                if self.left[kind] and padded_seconds <= most_seconds:
                    batch.append(kind)
                    self.left[kind] -= 1
                    longest = longest_with_it
                    room += self.minus_tokens[kind]
                    kind = self._first_within(room, kind)
                else:
                    kind += 1
            if len(batch) == rows_before:
                break
            sequences += 1
        return batch

    def _first_within(self, tokens: int, start: int) -> int:
        """The first kind from `start` on that has at most `tokens`. All after it are no longer."""
        return bisect_left(self.minus_tokens, -tokens, start)
