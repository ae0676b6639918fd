"""The shape of an epoch whose rows are packed, several to a sequence.

Packing again in each epoch would make `len` vary. So rows of similar length form a **kind**, which is budgeted for its
longest row. The kinds are packed once, and each epoch shuffles the rows within each kind. A batch's rows come sequence
by sequence, so a task that fills sequences in that order needs no more sequences than were planned.
"""

from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.plan.budget import Budget, Costs
from wavefeed.plan.epochs.shape import Bucket, Shape

_SPAN = 0.01  # a kind's rows are within this fraction of its longest
_MIN_KIND_ROWS = 3


class _BatchRun(NamedTuple):
    """Batches that hold the same kinds."""

    kinds: list[int]
    """The kind of each row of one batch."""
    batches: int


def packed_shape(seconds: Costs | None, tokens: Costs, budget: Budget) -> Shape:
    """Return the shape of a packed epoch. Its buckets are runs of batches that hold the same kinds."""
    assert budget.pack
    # A cost allows for a clip that is longer than its stated duration, so it may be just over a whole sequence.
    tokens = np.clip(np.ceil(tokens), 1, budget.pack)
    order = np.argsort(-tokens, kind="stable")
    min_rows = _MIN_KIND_ROWS
    while True:
        starts = _kind_starts(tokens[order], min_rows)
        runs = _unpacked_kinds(seconds, tokens, order, starts).packed(budget)
        if len(starts) == 1 or len(runs) == 1 or _rows_can_move(runs, len(starts)):
            break
        min_rows += 1 + min_rows // 2
    kinds = np.concatenate([np.tile(np.array(run.kinds, np.int32), run.batches) for run in runs])
    placed = np.empty_like(order)
    placed[np.argsort(kinds, kind="stable")] = order
    return Shape(placed, _buckets_of(runs), kinds)


def _kind_starts(falling: Costs, min_rows: int) -> list[int]:
    """Return the index in `falling` at which each kind begins. All kinds but the last have at least `min_rows`."""
    rising = -falling
    starts = [0]
    while True:
        start = starts[-1]
        end_of_similar = int(np.searchsorted(rising, rising[start] * (1 - _SPAN), side="right"))
        stop = max(end_of_similar, start + min_rows)
        if stop >= len(rising):
            return starts
        starts.append(stop)


def _unpacked_kinds(
    seconds: Costs | None, tokens: Costs, order: NDArray[np.intp], starts: list[int]
) -> "_UnpackedKinds":
    """Return all rows as the kinds that begin at `starts` in `order`. Each kind is budgeted for its longest row."""
    return _UnpackedKinds(
        minus_tokens=(-tokens[order[starts]]).astype(int).tolist(),
        seconds=[0.0] * len(starts) if seconds is None else np.maximum.reduceat(seconds[order], starts).tolist(),
        left=np.diff(starts, append=len(order)).tolist(),
    )


def _rows_can_move(runs: list[_BatchRun], kind_count: int) -> bool:
    """Return whether the batches can change between epochs. That needs a kind that is in more than one batch."""
    return sum(len(set(run.kinds)) * run.batches for run in runs) > kind_count


def _buckets_of(runs: list[_BatchRun]) -> list[Bucket]:
    buckets = []
    start = 0
    for run in runs:
        capacity = len(run.kinds)
        stop = start + capacity * run.batches
        buckets.append(Bucket(start, stop, capacity))
        start = stop
    return buckets


@dataclass
class _UnpackedKinds:
    """The kinds that are still to be packed, longest first."""

    minus_tokens: list[int]
    """Each kind's tokens, negated so that they rise, as bisection needs."""
    seconds: list[float]
    left: list[int]
    """How many rows of each kind are not yet in a batch."""

    def packed(self, budget: Budget) -> list[_BatchRun]:
        """Pack all remaining rows. Each new batch is repeated for as long as its kinds have rows left."""
        runs = []
        while any(self.left):
            before = self.left.copy()
            batch = self._batch(budget)
            used = {kind: before[kind] - self.left[kind] for kind in set(batch)}
            more = min(self.left[kind] // count for kind, count in used.items())
            for kind, count in used.items():
                self.left[kind] -= more * count
            runs.append(_BatchRun(batch, 1 + more))
        return runs

    def _batch(self, budget: Budget) -> list[int]:
        """Take the rows of one batch, and return their kinds. Each sequence takes the longest rows that fit."""
        assert budget.pack
        max_seconds = budget.seconds or np.inf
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
                if self.left[kind] and padded_seconds <= max_seconds:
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
        """Return the first kind from `start` on that has at most `tokens`. No later kind is longer."""
        return bisect_left(self.minus_tokens, -tokens, start)
