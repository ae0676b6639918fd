"""The shape of an epoch, computed once: buckets of rows of similar cost, each with a fixed number of batches.

A **slot** is a position in the shape, which one row fills in each epoch. A **zone** is a set of slots with separate
buckets, so that no batch has slots of two zones.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wavefeed.plan.budget import Costs

_SPAN = 0.02  # a bucket's rows are within about this fraction of its longest, which limits the padding


@dataclass(frozen=True)
class Bucket:
    """Slots `start` to `stop` of the sorted order, in batches of `capacity` rows. The last batch may be smaller."""

    start: int
    stop: int
    capacity: int
    zone: int = 0

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def batches(self) -> int:
        return -(-self.size // self.capacity)


@dataclass(frozen=True, eq=False)
class Shape:
    """The slots of an epoch in order, and the buckets that they are cut into."""

    order: NDArray[np.int64]
    """The rows, costliest first within each zone."""
    buckets: list[Bucket]
    kinds: NDArray[np.int32] | None = None
    """With packing, the kind of each entry of `order`. Rows are then shuffled within kinds, not within buckets."""

    def bounds(self) -> NDArray[np.int64]:
        """Return the index in `order` at which each batch begins, followed by the end of the last batch."""
        starts = [np.arange(bucket.start, bucket.stop, bucket.capacity) for bucket in self.buckets]
        return np.concatenate([*starts, [len(self.order)]])


def unsorted_shape(rows: int, batch_rows: int) -> Shape:
    """Return one bucket of all rows in the corpus's order, for a budget that needs no costs."""
    return Shape(np.arange(rows), [Bucket(0, rows, batch_rows)])


def bucketed_shape(
    cost: Costs, limits: list[tuple[Costs, float]], batch_rows: int | None, copies: NDArray[np.int32] | None = None
) -> Shape:
    """Return buckets by `cost`, whose batches stay within `limits` for any arrangement of a bucket's rows.

    `copies` says how often each slot's row appears in an epoch. Its bucket has at least twice that many batches.
    """
    rows = len(cost)
    order = np.argsort(-cost, kind="stable")
    rising = -cost[order]
    longest_from = [(_longest_from_each(costs, order), limit) for costs, limit in limits]
    copies = None if copies is None else copies[order]
    buckets: list[Bucket] = []
    start = 0
    while start < rows:
        fit = [rows_that_fit(longest[start], limit, rows) for longest, limit in longest_from]
        capacity = min(batch_rows or rows, rows, *fit)
        left = rows - start
        if buckets and left <= capacity:
            # As a bucket of one batch, these rows would be together in every epoch.
            if left <= buckets[-1].capacity:
                buckets[-1] = Bucket(buckets[-1].start, rows, buckets[-1].capacity)
                break
            capacity = (left + 1) // 2
        similar = int(np.searchsorted(rising, rising[start] * (1 - _SPAN), side="right")) - start
        batches = max(2, similar // capacity)
        stop = min(rows, start + capacity * batches)
        if copies is not None:
            stop = _stop_for_repeats(copies, start, stop, capacity)
        buckets.append(Bucket(start, stop, capacity))
        start = stop
    return Shape(order, buckets)


def zoned_shape(shape_of: Callable[[NDArray[np.int64] | slice], Shape], zones: NDArray[np.int32]) -> Shape:
    """Return the shapes of all zones, joined in the order of the zones."""
    if not zones.any():
        return shape_of(slice(None))
    orders = []
    buckets = []
    kinds = []
    start = 0
    for zone, slots in enumerate(_slots_by_zone(zones)):
        if not len(slots):
            continue
        shape = shape_of(slots)
        orders.append(slots[shape.order])
        for bucket in shape.buckets:
            buckets.append(Bucket(start + bucket.start, start + bucket.stop, bucket.capacity, zone))
        if shape.kinds is not None:
            kinds.append(shape.kinds + start)  # so that no two zones share a kind
        start += len(slots)
    return Shape(np.concatenate(orders), buckets, np.concatenate(kinds) if kinds else None)


def _slots_by_zone(zones: NDArray[np.int32]) -> list[NDArray[np.intp]]:
    ends = np.cumsum(np.bincount(zones))
    return np.split(np.argsort(zones, kind="stable"), ends[:-1])


def _longest_from_each(costs: Costs, order: NDArray[np.intp]) -> Costs:
    """Return, for each index in `order`, the largest cost from there to the end."""
    return np.maximum.accumulate(costs[order[::-1]])[::-1]


def _stop_for_repeats(copies: NDArray[np.int32], start: int, stop: int, capacity: int) -> int:
    """Return where a bucket must end so that it, and the last bucket, can keep a row's repeats in separate batches."""
    rows = len(copies)
    while True:
        max_copies = int(copies[start:stop].max())
        needed_stop = min(rows, start + 2 * capacity * max_copies)
        if needed_stop <= stop:
            break
        stop = needed_stop
    last_copies = int(copies[-1])
    leaves_too_few = last_copies > 1 and rows - stop < 2 * capacity * last_copies
    return rows if leaves_too_few else stop


def rows_that_fit(longest: float, limit: float, max_rows: int) -> int:
    """Return how many rows of length `longest` fit in `limit`, up to `max_rows`."""
    count = max_rows if longest * max_rows <= limit else int(limit / longest)
    return count if count * longest <= limit else count - 1
