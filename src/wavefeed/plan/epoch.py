"""One epoch: which row fills which slot of the shape, and in what order the batches come."""

from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray

from wavefeed.plan.shape import Bucket, Shape
from wavefeed.randomness import shuffled

_FEW_BATCHES = 32  # in a bucket of more, two epochs never group the rows alike by chance


@dataclass(frozen=True, eq=False)
class Epoch:
    rows: NDArray[np.int64]
    """Every row once, in the order in which they are handed out."""
    bounds: NDArray[np.int64]
    """Where in `rows` each batch begins, and where the last ends."""


def shuffled_epoch(shape: Shape, seed: int, epoch: int) -> Epoch:
    slots = np.empty_like(shape.order)
    for bucket in shape.buckets:
        draw = _fresh_draw if bucket is shape.buckets[-1] else _draw
        slots[bucket.start : bucket.stop] = shape.order[bucket.start + draw(bucket, seed, epoch)]
    bounds = shape.bounds()
    turns = shuffled(len(bounds) - 1, "batches", seed, epoch)
    sizes = np.diff(bounds)[turns]
    moved = np.concatenate([[0], np.cumsum(sizes)])
    return Epoch(slots[np.repeat(bounds[turns] - moved[:-1], sizes) + np.arange(len(slots))], moved)


def _draw(bucket: Bucket, seed: int, epoch: int, attempt: int = 0) -> NDArray[np.intp]:
    return shuffled(bucket.stop - bucket.start, "rows", seed, epoch, bucket.start, attempt)


def _fresh_draw(bucket: Bucket, seed: int, epoch: int) -> NDArray[np.intp]:
    """A draw that groups rows otherwise than the epochs before and after, which a small corpus needs.

    Even epochs draw freely, and odd ones draw until they differ from both neighbours.
    """
    capacity = bucket.capacity
    if epoch % 2 == 0 or capacity == 1 or not capacity < bucket.stop - bucket.start <= _FEW_BATCHES * capacity:
        return _draw(bucket, seed, epoch)

    def groups(draw: NDArray[np.intp]) -> set[frozenset[int]]:
        return {frozenset(draw[first : first + capacity].tolist()) for first in range(0, len(draw), capacity)}

    neighbours = [groups(_draw(bucket, seed, epoch + step)) for step in (-1, 1)]
    draws = (_draw(bucket, seed, epoch, attempt) for attempt in count())
    return next(draw for draw in draws if groups(draw) not in neighbours)
