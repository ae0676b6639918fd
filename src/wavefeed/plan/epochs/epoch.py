"""One epoch: which row fills which slot, and in what order the batches come.

A slot is a place in the epoch's shape, which one row fills.
"""

from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray

from wavefeed.plan.epochs.shape import Bucket, Shape
from wavefeed.randomness import shuffled

_FEW_BATCHES = 32  # in a bucket of more, two epochs never group the rows alike by chance


@dataclass(frozen=True, eq=False)
class Epoch:
    """The batches of one epoch, before they are dealt to ranks."""

    rows: NDArray[np.int64]
    """The rows, in the order in which they are handed out."""
    bounds: NDArray[np.int64]
    """Where in `rows` each batch begins, and where the last ends."""
    repeats: NDArray[np.int32] | None = None
    """In a mixture, which of its row's visits each of `rows` is."""
    variants: NDArray[np.int32] | None = None
    """Where rows have variants, such as speeds, the one that each of `rows` takes."""
    longest: NDArray[np.float32] | None = None
    """The cost of each batch's longest row, if the ranks of a step are to get similar ones."""
    block_steps: int = 1
    """How many steps of batches are sorted together for that."""


def shuffled_epoch(shape: Shape, seed: int, epoch: int) -> Epoch:
    """An epoch of a plain corpus. The rows are shuffled within buckets, and then the batches are shuffled."""
    rows = np.empty_like(shape.order)
    for bucket in shape.buckets:
        draw = _fresh_draw if bucket is shape.buckets[-1] else _draw
        rows[bucket.start : bucket.stop] = shape.order[bucket.start + draw(bucket, seed, epoch)]
    bounds = shape.bounds()
    order, new_bounds = in_turns(bounds, shuffled(len(bounds) - 1, "batches", seed, epoch))
    return Epoch(rows[order], new_bounds)


def in_rising_order(epoch: Epoch, cost: NDArray[np.float64]) -> Epoch:
    """The same batches, by their costliest rows."""
    costs = cost[epoch.rows]
    starts = epoch.bounds[:-1]
    order, bounds = in_turns(
        epoch.bounds, np.lexsort((np.minimum.reduceat(costs, starts), np.maximum.reduceat(costs, starts)))
    )
    repeats, variants = (None if own is None else own[order] for own in (epoch.repeats, epoch.variants))
    return Epoch(epoch.rows[order], bounds, repeats, variants)


def in_turns(bounds: NDArray[np.int64], turns: NDArray[np.intp]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The order of slots, and the new bounds, when the batches come in the order `turns`."""
    sizes = np.diff(bounds)[turns]
    new_bounds = np.concatenate([[0], np.cumsum(sizes)])
    order = np.repeat(bounds[turns] - new_bounds[:-1], sizes)  # how far from its new place each slot's batch was
    order += np.arange(bounds[-1])
    return order, new_bounds


def _draw(bucket: Bucket, seed: int, epoch: int, attempt: int = 0) -> NDArray[np.intp]:
    """A permutation of a bucket's slots, counted from its start."""
    return shuffled(bucket.size, "rows", seed, epoch, bucket.start, attempt)


def _fresh_draw(bucket: Bucket, seed: int, epoch: int) -> NDArray[np.intp]:
    """A draw that groups rows otherwise than the epochs before and after, which a small corpus needs.

    Even epochs draw freely, and odd ones draw until they differ from both neighbours.
    """
    capacity = bucket.capacity
    may_group_alike = capacity > 1 and 1 < bucket.batches <= _FEW_BATCHES
    if epoch % 2 == 0 or not may_group_alike:
        return _draw(bucket, seed, epoch)

    def groups(draw: NDArray[np.intp]) -> set[frozenset[int]]:
        return {frozenset(draw[first : first + capacity].tolist()) for first in range(0, len(draw), capacity)}

    neighbours = [groups(_draw(bucket, seed, epoch + step)) for step in (-1, 1)]
    draws = (_draw(bucket, seed, epoch, attempt) for attempt in count())
    return next(draw for draw in draws if groups(draw) not in neighbours)
