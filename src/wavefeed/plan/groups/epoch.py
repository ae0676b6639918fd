"""One epoch of groups: which rows are left out, which make a group, and which groups meet."""

from typing import NamedTuple

import numpy as np

from wavefeed.plan.groups.shape import WHOLE, Bucket, Cells, Integers, Shape
from wavefeed.randomness import drawn_below, scrambled, shuffled

_GOLDEN_FRACTION = 2_654_435_769  # of 2 ** 32; its multiples spread evenly


class Groups(NamedTuple):
    """The groups of an epoch, batch by batch."""

    rows: Integers
    """Shaped (groups, rows of a group)."""
    repeats: Integers
    sizes: Integers
    """The groups of each batch."""


def groups_of(cells: Cells, shape: Shape, size: int, seed: int, epoch: int) -> Groups:
    """Return them in the order of the buckets."""
    by_group = _kept_rows(cells, size, seed, epoch).reshape(-1, size)
    rows, repeats = [], []
    for number, bucket in enumerate(shape.buckets):
        key = ("groups", seed, epoch, number)
        slots = _taken(shape, bucket, seed, epoch)
        members = by_group[shape.groups[slots]].ravel()
        pools = np.cumsum(np.diff(shape.pools[slots], prepend=-1) != 0)
        shuffled = members[np.lexsort((scrambled(members, (*key, "rows")), pools.repeat(size)))]
        order = _in_batches(shape.values[slots], bucket, key)
        rows.append(shuffled.reshape(-1, size)[order])
        repeats.append(shape.repeats[slots[order]])
    sizes = np.concatenate([bucket.batch_sizes for bucket in shape.buckets])
    return Groups(np.concatenate(rows), np.concatenate(repeats), sizes)


def _kept_rows(cells: Cells, size: int, seed: int, epoch: int) -> Integers:
    """Return `cells.rows` without those that fill no group. A cell's rows take turns at being left out."""
    if size == 1:
        return cells.rows
    sizes = cells.sizes.repeat(cells.sizes)
    starts = (np.cumsum(cells.sizes) - cells.sizes).repeat(cells.sizes)
    turns = np.empty(len(sizes), np.int64)
    turns[np.lexsort((scrambled(cells.rows, ("left out", seed)), starts))] = np.arange(len(sizes)) - starts
    return cells.rows[(turns - epoch % sizes * (sizes % size)) % sizes >= sizes % size]


def _taken(shape: Shape, bucket: Bucket, seed: int, epoch: int) -> Integers:
    """Return the slots of an epoch. Those with weights below 1 are taken at even steps through their weights."""
    weights = shape.weights[bucket.slots]
    is_taken = weights == WHOLE
    if bucket.partial:
        others = np.flatnonzero(~is_taken)
        ends = np.cumsum(weights[others])
        step = int(ends[-1]) // bucket.partial
        fraction = (drawn_below(1 << 32, "slots", seed) + epoch * _GOLDEN_FRACTION) % (1 << 32)
        points = (fraction * step >> 32) + step * np.arange(bucket.partial)
        is_taken[others[ends.searchsorted(points, side="right")]] = True
    taken: Integers = bucket.slots[is_taken]
    return taken


def _in_batches(values: Integers, bucket: Bucket, key: tuple[int | str, ...]) -> Integers:
    """Return the order in which these groups fill the bucket's batches, so that no batch has a value twice.

    The values follow each other in a random order down the columns. Each column has the batches in another order.
    """
    heights, batches = bucket.heights, int(bucket.heights[0])
    _, indexes, counts = np.unique(values, return_inverse=True, return_counts=True)
    order = np.lexsort((scrambled(values, (*key, "values")), counts[indexes] < batches))  # whole columns come first
    in_turn = values[order]
    draws = scrambled(np.arange(len(heights) * batches), (*key, "columns")).reshape(-1, batches)
    if bucket.has_short_batch:
        draws[heights < batches, -1] = np.iinfo(np.uint64).max
    columns = np.argsort(draws, axis=1, kind="stable")
    starts = np.cumsum(heights) - heights
    for column in (1 + np.flatnonzero(in_turn[starts[1:]] == in_turn[starts[1:] - 1])).tolist():
        start, height = starts[column], heights[column - 1]
        before = int((in_turn[start - height : start] == in_turn[start]).sum())
        after = int(counts[indexes[order[start]]]) - before
        has_value = np.isin(columns[column], columns[column - 1, height - before : height])
        moved = np.zeros(batches, bool)
        moved[np.flatnonzero(~has_value)[:after]] = True
        columns[column] = np.concatenate([columns[column, moved], columns[column, ~moved]])
    batch_of = columns[np.arange(batches) < heights[:, None]]
    sizes = np.bincount(batch_of)
    mixed = shuffled(len(order), *key, "within")
    return order[np.lexsort((mixed, batch_of, -sizes[batch_of]))]
