"""The shape of an epoch whose rows are packed, several to a sequence.

Packing afresh in each epoch would make `len` vary. So rows of like length form a kind, which is budgeted for its
longest. The kinds are packed once, and each epoch shuffles the rows within each kind. A batch's rows come sequence by
sequence, so whoever fills sequences with them in turn needs no more than were planned.
"""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from wavefeed.plan.budget import Budget, Costs
from wavefeed.plan.epochs.shape import Bucket, Shape

_SPAN = 0.01  # a kind's rows lie within this share of its longest
_FEWEST_ROWS = 3


def packed_shape(seconds: Costs | None, tokens: Costs, budget: Budget) -> Shape:
    """Its buckets are runs of batches that hold the same kinds."""
    assert budget.pack
    # A cost allows for a clip that outlasts its stated duration, so it may be just over a whole sequence.
    tokens = np.clip(np.ceil(tokens), 1, budget.pack)
    order, fewest = np.argsort(-tokens, kind="stable"), _FEWEST_ROWS
    while True:
        starts = _kind_starts(tokens[order], fewest)
        stock = _Stock(
            (-tokens[order[starts]]).astype(int).tolist(),
            [0.0] * len(starts) if seconds is None else np.maximum.reduceat(seconds[order], starts).tolist(),
            np.diff(starts, append=len(order)).tolist(),
        )
        runs = stock.packed(budget)
        kinds = np.concatenate([np.tile(np.array(batch, np.int32), times) for batch, times in runs])
        # Rows meet others in the next epoch only if some kind lies in more than one batch.
        if sum(len(set(batch)) * times for batch, times in runs) > len(starts) or len(starts) == 1 or len(runs) == 1:
            break
        fewest += 1 + fewest // 2
    placed, buckets, start = np.empty_like(order), [], 0
    placed[np.argsort(kinds, kind="stable")] = order
    for batch, times in runs:
        buckets.append(Bucket(start, start := start + len(batch) * times, len(batch)))
    return Shape(placed, buckets, kinds)


def _kind_starts(falling: Costs, fewest: int) -> list[int]:
    rising, starts = -falling, [0]
    while True:
        alike = int(np.searchsorted(rising, rising[starts[-1]] * (1 - _SPAN), side="right"))
        if (stop := max(alike, starts[-1] + fewest)) >= len(rising):
            return starts
        starts.append(stop)


@dataclass
class _Stock:
    """The kinds that are still to be packed, longest first."""

    minus_tokens: list[int]
    seconds: list[float]
    left: list[int]

    def packed(self, budget: Budget) -> list[tuple[list[int], int]]:
        """The kind of each row of a batch, and how many such batches there are."""
        runs = []
        while any(self.left):
            before, batch = self.left.copy(), self._batch(budget)
            used = {kind: before[kind] - self.left[kind] for kind in set(batch)}
            more = min(self.left[kind] // count for kind, count in used.items())
            for kind, count in used.items():
                self.left[kind] -= more * count
            runs.append((batch, 1 + more))
        return runs

    def _batch(self, budget: Budget) -> list[int]:
        """Each sequence takes the longest rows that fit."""
        assert budget.pack
        batch, longest, sequences = list[int](), 0.0, 0
        while sequences < budget.sequences:
            room, kind, before = budget.pack, 0, len(batch)
            while (kind := bisect_left(self.minus_tokens, -room, kind)) < len(self.left):
                padded = (len(batch) + 1) * max(longest, self.seconds[kind])
                if self.left[kind] and padded <= (budget.seconds or np.inf):
                    batch.append(kind)
                    self.left[kind] -= 1
                    room, longest = room + self.minus_tokens[kind], max(longest, self.seconds[kind])
                else:
                    kind += 1
            if len(batch) == before:
                break
            sequences += 1
        return batch
