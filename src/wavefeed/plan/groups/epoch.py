"""One epoch of groups: which rows are dropped, which rows make a group, and which groups share a batch."""

from typing import NamedTuple

import numpy as np

from wavefeed.plan.groups.shape import WHOLE, GroupBucket, GroupCells, GroupShape, Integers
from wavefeed.randomness import random_below, scrambled, shuffled

_GOLDEN_FRACTION = 2_654_435_769  # of 2 ** 32; its multiples spread evenly


class EpochGroups(NamedTuple):
    """The groups of an epoch, batch by batch."""

    rows: Integers
    """Shaped (groups, rows of a group)."""
    repeats: Integers
    sizes: Integers
    """The number of groups in each batch."""


def groups_of(cells: GroupCells, shape: GroupShape, size: int, seed: int, epoch: int) -> EpochGroups:
    """Return the groups of one epoch, in the order of the buckets."""
    by_group = _kept_rows(cells, size, seed, epoch).reshape(-1, size)
    rows, repeats = [], []
    for number, bucket in enumerate(shape.buckets):
        key = ("groups", seed, epoch, number)
        slots = _taken_slots(shape, bucket, seed, epoch)
        members = by_group[shape.groups[slots]].ravel()
        pools = np.cumsum(np.diff(shape.pools[slots], prepend=-1) != 0)
        shuffled = members[np.lexsort((scrambled(members, (*key, "rows")), pools.repeat(size)))]
        order = _in_batches(shape.values[slots], bucket, key)
        rows.append(shuffled.reshape(-1, size)[order])
        repeats.append(shape.repeats[slots[order]])
    sizes = np.concatenate([bucket.batch_sizes for bucket in shape.buckets])
    return EpochGroups(np.concatenate(rows), np.concatenate(repeats), sizes)


def _kept_rows(cells: GroupCells, size: int, seed: int, epoch: int) -> Integers:
    """Return `cells.rows` without the rows that fill no group. The dropped rows rotate from epoch to epoch."""
    if size == 1:
        return cells.rows
    sizes = cells.sizes.repeat(cells.sizes)
    starts = (np.cumsum(cells.sizes) - cells.sizes).repeat(cells.sizes)
    drop_order = np.empty(len(sizes), np.int64)
    drop_order[np.lexsort((scrambled(cells.rows, ("left out", seed)), starts))] = np.arange(len(sizes)) - starts
    return cells.rows[(drop_order - epoch % sizes * (sizes % size)) % sizes >= sizes % size]


def _taken_slots(shape: GroupShape, bucket: GroupBucket, seed: int, epoch: int) -> Integers:
    """Return a bucket's slots for one epoch. Slots with a weight below 1 are chosen by systematic sampling."""
    weights = shape.weights[bucket.slots]
    is_taken = weights == WHOLE
    if bucket.partial:
        others = np.flatnonzero(~is_taken)
        ends = np.cumsum(weights[others])
        step = int(ends[-1]) // bucket.partial
        fraction = (random_below(1 << 32, "slots", seed) + epoch * _GOLDEN_FRACTION) % (1 << 32)
        points = (fraction * step >> 32) + step * np.arange(bucket.partial)
        is_taken[others[ends.searchsorted(points, side="right")]] = True
    taken: Integers = bucket.slots[is_taken]
    return taken


def _in_batches(values: Integers, bucket: GroupBucket, key: tuple[int | str, ...]) -> Integers:
    """Return the order in which these groups fill the bucket's batches, so that no batch has a value twice.

    Column k holds the k-th group of each batch. The values fill the columns one after another, in a random order. Each
    column has the batches in a different order.
    """
    heights, batches = bucket.heights, int(bucket.heights[0])
    _, indexes, counts = np.unique(values, return_inverse=True, return_counts=True)
    order = np.lexsort((scrambled(values, (*key, "values")), counts[indexes] < batches))  # whole columns come first
    ordered_values = values[order]
    hashes = scrambled(np.arange(len(heights) * batches), (*key, "columns")).reshape(-1, batches)
    if bucket.has_short_batch:
        hashes[heights < batches, -1] = np.iinfo(np.uint64).max
    columns = np.argsort(hashes, axis=1, kind="stable")
    starts = np.cumsum(heights) - heights
    for column in (1 + np.flatnonzero(ordered_values[starts[1:]] == ordered_values[starts[1:] - 1])).tolist():
        start, height = starts[column], heights[column - 1]
        before = int((ordered_values[start - height : start] == ordered_values[start]).sum())
        after = int(counts[indexes[order[start]]]) - before
        has_value = np.isin(columns[column], columns[column - 1, height - before : height])
        moved = np.zeros(batches, bool)
        moved[np.flatnonzero(~has_value)[:after]] = True
        columns[column] = np.concatenate([columns[column, moved], columns[column, ~moved]])
    batch_of = columns[np.arange(batches) < heights[:, None]]
    sizes = np.bincount(batch_of)
    mixed = shuffled(len(order), *key, "within")
    return order[np.lexsort((mixed, batch_of, -sizes[batch_of]))]
