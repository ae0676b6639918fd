"""Dealing what is left of an epoch to the ranks, so that all take the same number of steps."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from wavefeed.distributed.ranks import Ranks
from wavefeed.plan.epochs.epoch import Epoch
from wavefeed.plan.order import Step


def deal(epoch: Epoch, consumed: int, ranks: Ranks) -> Iterator[Step]:
    """One rank's steps, from the point where `consumed` rows have been handed out."""
    bounds = split_tail(np.concatenate([[consumed], epoch.bounds[epoch.bounds > consumed]]), ranks.world_size)
    batches = len(bounds) - 1
    for first in range(0, batches, ranks.world_size):
        mine = first + ranks.rank
        filler = mine >= batches
        own = slice(-1, None) if filler else slice(bounds[mine], bounds[mine + 1])
        rows = epoch.rows[own].copy()  # a view would keep the whole epoch in memory
        repeats = [0] * len(rows) if epoch.repeats is None else epoch.repeats[own].tolist()
        variants = None if epoch.variants is None else epoch.variants[own].tolist()
        consumed_after = int(bounds[min(first + ranks.world_size, batches)])
        yield Step(rows, repeats, filler, consumed_after, variants)


def steps_left(epoch: Epoch, consumed: int, ranks: Ranks) -> int:
    """The number of steps that `deal` gives each rank."""
    batches = int((epoch.bounds > consumed).sum())
    return -(-batches // ranks.world_size)


def split_tail(bounds: NDArray[np.int64], world_size: int) -> NDArray[np.int64]:
    """Split the last batches until their count divides by `world_size`, or all hold one row.

    The pieces are even, larger first. What remains of a batch so split is split the same way again, which is what
    makes a resume in the tail exact.
    """
    batch = len(bounds) - 1
    lacking = -batch % world_size
    cuts: list[int] = []
    while lacking and batch:
        batch -= 1
        start = int(bounds[batch])
        size = int(bounds[batch + 1]) - start
        if size > 1:
            pieces = min(size, lacking + 1)
            cuts += _even_cuts(start, size, pieces)
            lacking -= pieces - 1
    if not cuts:
        return bounds
    cuts.sort()
    return np.insert(bounds, np.searchsorted(bounds, cuts), cuts)


def _even_cuts(start: int, size: int, pieces: int) -> list[int]:
    """The places at which `size` rows from `start` are cut into even pieces, larger first."""
    piece_size, larger_pieces = divmod(size, pieces)
    return [start + piece * piece_size + min(piece, larger_pieces) for piece in range(1, pieces)]
