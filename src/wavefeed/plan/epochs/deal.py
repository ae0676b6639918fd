"""Dealing what is left of an epoch to the ranks, so that all take the same number of steps."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wavefeed.distributed.ranks import Ranks
from wavefeed.plan.epochs.epoch import Epoch


@dataclass(frozen=True, eq=False)
class Step:
    rows: NDArray[np.int64]
    repeats: list[int]
    filler: bool
    consumed: int
    """The rows of the epoch that all ranks together have had, once they have taken this step."""
    variants: list[int] | None = None


def deal(epoch: Epoch, consumed: int, ranks: Ranks) -> Iterator[Step]:
    """One rank's steps, from the point where `consumed` rows have been handed out."""
    bounds = split_tail(np.concatenate([[consumed], epoch.bounds[epoch.bounds > consumed]]), ranks.world_size)
    batches = len(bounds) - 1
    for first in range(0, batches, ranks.world_size):
        mine, after = first + ranks.rank, int(bounds[min(first + ranks.world_size, batches)])
        own = slice(bounds[mine], bounds[mine + 1]) if mine < batches else slice(-1, None)
        rows = epoch.rows[own].copy()  # a view would keep the whole epoch in memory
        repeats = [0] * len(rows) if epoch.repeats is None else epoch.repeats[own].tolist()
        variants = None if epoch.variants is None else epoch.variants[own].tolist()
        yield Step(rows, repeats, mine >= batches, after, variants)


def steps_left(epoch: Epoch, consumed: int, ranks: Ranks) -> int:
    return -(-int((epoch.bounds > consumed).sum()) // ranks.world_size)


def split_tail(bounds: NDArray[np.int64], world_size: int) -> NDArray[np.int64]:
    """Split the last batches until their count divides by `world_size`, or all hold one row.

    The pieces are even, larger first. What remains of a batch so split is split the same way again, which is what
    makes a resume in the tail exact.
    """
    batch = len(bounds) - 1
    lacking, cuts = -batch % world_size, list[int]()
    while lacking and batch:
        batch -= 1
        start, size = int(bounds[batch]), int(bounds[batch + 1] - bounds[batch])
        if size > 1:
            pieces = min(size, lacking + 1)
            cuts += (start + piece * (size // pieces) + min(piece, size % pieces) for piece in range(1, pieces))
            lacking -= pieces - 1
    return np.insert(bounds, np.searchsorted(bounds, sorted(cuts)), sorted(cuts)) if cuts else bounds
