"""The shape of an epoch, which is fixed once: buckets of rows of like cost, each cut into a fixed number of batches."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wavefeed.plan.budget import Costs

_SPAN = 0.02  # a bucket's rows lie within about this share of its longest, which bounds the padding


@dataclass(frozen=True)
class Bucket:
    """Places `start` to `stop` of the sorted order, in batches of `capacity` rows. The last batch may be smaller."""

    start: int
    stop: int
    capacity: int
    zone: int = 0


@dataclass(frozen=True, eq=False)
class Shape:
    order: NDArray[np.int64]
    """The rows, costliest first within each zone."""
    buckets: list[Bucket]
    kinds: NDArray[np.int32] | None = None
    """With packing, the kind of each place in `order`. Rows are then shuffled within kinds, not within buckets."""

    def bounds(self) -> NDArray[np.int64]:
        """Where in `order` each batch begins, and where the last ends."""
        starts = [np.arange(bucket.start, bucket.stop, bucket.capacity) for bucket in self.buckets]
        return np.concatenate([*starts, [len(self.order)]])


def unsorted_shape(rows: int, batch_rows: int) -> Shape:
    return Shape(np.arange(rows), [Bucket(0, rows, batch_rows)])


def bucketed_shape(
    cost: Costs, limits: list[tuple[Costs, float]], batch_rows: int | None, copies: NDArray[np.int32] | None = None
) -> Shape:
    """Buckets by `cost`, whose batches stay within `limits` however a bucket's rows are arranged.

    A row that comes several times, as `copies` says, is in a bucket of twice as many batches.
    """
    rows, order = len(cost), np.argsort(-cost, kind="stable")
    rising = -cost[order]
    longest_from = [(np.maximum.accumulate(costs[order[::-1]])[::-1], limit) for costs, limit in limits]
    copies = None if copies is None else copies[order]
    buckets: list[Bucket] = []
    start = 0
    while start < rows:
        capacity = min(
            batch_rows or rows, rows, *(_fitting(longest[start], limit, rows) for longest, limit in longest_from)
        )
        left = rows - start
        if buckets and left <= capacity:
            # As a bucket of one batch, these rows would meet each other in every epoch.
            if left <= buckets[-1].capacity:
                buckets[-1] = Bucket(buckets[-1].start, rows, buckets[-1].capacity)
                break
            capacity = (left + 1) // 2
        alike = int(np.searchsorted(rising, rising[start] * (1 - _SPAN), side="right")) - start
        stop = min(rows, start + capacity * max(2, alike // capacity))
        if copies is not None:
            stop = _past_repeats(copies, start, stop, capacity)
        buckets.append(Bucket(start, stop, capacity))
        start = stop
    return Shape(order, buckets)


def zoned_shape(shape_of: Callable[[NDArray[np.int64] | slice], Shape], zones: NDArray[np.int32]) -> Shape:
    """The shape of each zone's slots in turn."""
    if not zones.any():
        return shape_of(slice(None))
    orders, buckets, kinds, start = [], list[Bucket](), [], 0
    for zone, own in enumerate(np.split(np.argsort(zones, kind="stable"), np.cumsum(np.bincount(zones))[:-1])):
        if len(own):
            shape = shape_of(own)
            orders.append(own[shape.order])
            buckets += (Bucket(start + b.start, start + b.stop, b.capacity, zone) for b in shape.buckets)
            kinds += [] if shape.kinds is None else [shape.kinds + start]
            start += len(own)
    return Shape(np.concatenate(orders), buckets, np.concatenate(kinds) if kinds else None)


def _past_repeats(copies: NDArray[np.int32], start: int, stop: int, capacity: int) -> int:
    """Where a bucket must end to keep its rows' repeats apart, and to leave enough for the last one to do so."""
    while stop < (wider := min(len(copies), start + 2 * capacity * int(copies[start:stop].max()))):
        stop = wider
    return len(copies) if copies[-1] > 1 and len(copies) - stop < 2 * capacity * int(copies[-1]) else stop


def _fitting(longest: float, limit: float, most: int) -> int:
    """How many rows of this length fit in `limit`."""
    count = most if longest * most <= limit else int(limit / longest)
    return count if count * longest <= limit else count - 1
