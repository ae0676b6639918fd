"""One epoch: which row fills which slot of the shape, and in what order the batches come."""

from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray

from wavefeed.plan.epochs.shape import Bucket, Shape
from wavefeed.randomness import shuffled

_FEW_BATCHES = 32  # with more batches in a bucket, two epochs never get the same batches by chance


@dataclass(frozen=True, eq=False)
class Epoch:
    """The batches of one epoch, before they are dealt to ranks."""

    rows: NDArray[np.int64]
    """The rows, in the order in which they are yielded."""
    bounds: NDArray[np.int64]
    """The index in `rows` at which each batch begins, followed by the end of the last batch."""
    repeats: NDArray[np.int32] | None = None
    """In a mixture, `Visit.repeat` for each of `rows`."""
    variants: NDArray[np.int32] | None = None
    """If rows have variants, such as speeds, the variant for each of `rows`."""
    longest: NDArray[np.float32] | None = None
    """The cost of each batch's longest row, if the ranks of a step are to get batches of similar length."""
    block_steps: int = 1
    """The number of steps whose batches are sorted together by `longest`."""


def shuffled_epoch(shape: Shape, seed: int, epoch: int) -> Epoch:
    """Return an epoch of one corpus. The rows are shuffled within buckets, and then the batches are shuffled."""
    rows = np.empty_like(shape.order)
    for bucket in shape.buckets:
        permute = _distinct_permutation if bucket is shape.buckets[-1] else _permutation
        rows[bucket.start : bucket.stop] = shape.order[bucket.start + permute(bucket, seed, epoch)]
    bounds = shape.bounds()
    order, new_bounds = reorder_batches(bounds, shuffled(len(bounds) - 1, "batches", seed, epoch))
    return Epoch(rows[order], new_bounds)


def in_rising_order(epoch: Epoch, cost: NDArray[np.float64]) -> Epoch:
    """Return the same batches, sorted by their costliest rows, shortest first."""
    costs = cost[epoch.rows]
    starts = epoch.bounds[:-1]
    order, bounds = reorder_batches(
        epoch.bounds, np.lexsort((np.minimum.reduceat(costs, starts), np.maximum.reduceat(costs, starts)))
    )
    repeats, variants = (None if values is None else values[order] for values in (epoch.repeats, epoch.variants))
    return Epoch(epoch.rows[order], bounds, repeats, variants)


def reorder_batches(
    bounds: NDArray[np.int64], batch_order: NDArray[np.intp]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the order of the slots, and the new bounds, when the batches come in `batch_order`."""
    sizes = np.diff(bounds)[batch_order]
    new_bounds = np.concatenate([[0], np.cumsum(sizes)])
    order = np.repeat(bounds[batch_order] - new_bounds[:-1], sizes)  # old start minus new start of each slot's batch
    order += np.arange(bounds[-1])
    return order, new_bounds


def _permutation(bucket: Bucket, seed: int, epoch: int, attempt: int = 0) -> NDArray[np.intp]:
    """Return a random permutation of a bucket's slots, counted from its start."""
    return shuffled(bucket.size, "rows", seed, epoch, bucket.start, attempt)


def _distinct_permutation(bucket: Bucket, seed: int, epoch: int) -> NDArray[np.intp]:
    """Return a permutation that gives other batches than in the epochs before and after, which a small corpus needs.

    An even epoch takes its first permutation. An odd epoch tries again until it differs from both neighbours.
    """
    capacity = bucket.capacity
    may_repeat_batches = capacity > 1 and 1 < bucket.batches <= _FEW_BATCHES
    if epoch % 2 == 0 or not may_repeat_batches:
        return _permutation(bucket, seed, epoch)

    def groups(permutation: NDArray[np.intp]) -> set[frozenset[int]]:
        return {
            frozenset(permutation[first : first + capacity].tolist()) for first in range(0, len(permutation), capacity)
        }

    neighbours = [groups(_permutation(bucket, seed, epoch + step)) for step in (-1, 1)]
    permutations = (_permutation(bucket, seed, epoch, attempt) for attempt in count())
    return next(permutation for permutation in permutations if groups(permutation) not in neighbours)
