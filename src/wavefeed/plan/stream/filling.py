"""Making batches from the **stock**: the number of owed rows of each kind. The rows themselves are chosen later."""

from typing import NamedTuple

import numpy as np

from wavefeed.plan.stream.classes import Integers
from wavefeed.plan.stream.kinds import FULL, Kinds, packed_tokens
from wavefeed.randomness import random_below


class FilledBatches(NamedTuple):
    """One or more batches. If the stock ran out, there are fewer than were asked for."""

    slots: Integers
    """The kind of each row, batch after batch."""
    sizes: list[int]
    is_full: bool
    """False for a single batch that took all the stock and has room left."""


def fill_batches(kinds: Kinds, stock: Integers, anchor: int, wanted: int, key: tuple[int | str, ...]) -> FilledBatches:
    """Return up to `wanted` batches. The first ones have rows of the kind `anchor`."""
    if kinds.budget.pack:
        return _packed(kinds, stock, anchor, wanted, key)
    chosen, rows = _nearest(kinds, stock, anchor, wanted)
    # Batches that mix kinds hold fewer rows, and the leftover rows must not be of the anchor's kind.
    loads = rows * kinds.loads[chosen]
    if loads[chosen > anchor].sum() <= loads[chosen < anchor].sum():
        chosen = chosen[::-1]
        rows = rows[::-1]
    sizes, last = _cut(kinds.capacities[chosen].tolist(), rows.tolist())
    slots = np.repeat(chosen, rows)
    if not sizes:
        return FilledBatches(slots, [last], is_full=False)
    return FilledBatches(slots[: sum(sizes[:wanted])], sizes[:wanted], is_full=True)


def weighted_choice(weights: Integers, key: tuple[int | str, ...]) -> int:
    """Return a random index in `weights`, with a probability in proportion to its weight."""
    ends = np.cumsum(weights)
    return int(np.searchsorted(ends, random_below(int(ends[-1]), *key), side="right"))


def _nearest(kinds: Kinds, stock: Integers, anchor: int, wanted: int) -> tuple[Integers, Integers]:
    """Return the kinds nearest to the anchor that fill the batches, in rising order, and the rows to take of each."""
    present = np.flatnonzero(stock)
    by_distance = present[np.argsort(kinds.distances(present, anchor), kind="stable")]
    loads = kinds.loads[by_distance]
    rows = stock[by_distance]
    missing = wanted * FULL - (np.cumsum(rows * loads) - rows * loads)
    rows = np.minimum(rows, -(-missing // loads))[missing > 0]
    rising = np.argsort(by_distance[: len(rows)])
    return by_distance[rising], rows[rising]


def _cut(capacities: list[int], counts: list[int]) -> tuple[list[int], int]:
    """Split consecutive runs of rows into full batches. Return their sizes, and the number of rows that are left."""
    sizes = []
    held = 0
    room = 0
    for capacity, rows in zip(capacities, counts, strict=True):
        if held >= capacity:
            sizes.append(held)
            held = 0
        room = min(room, capacity) if held else capacity
        if held + rows < room:
            held += rows
            continue
        whole, left = divmod(held + rows - room, capacity)
        sizes += [room, *[capacity] * whole]
        held = left
        room = capacity
    return sizes, held


def _packed(kinds: Kinds, stock: Integers, anchor: int, wanted: int, key: tuple[int | str, ...]) -> FilledBatches:
    """Return packed batches. Each is repeated for as long as its kinds last, so that the ranks have a balanced load."""
    slots = []
    sizes: list[int] = []
    while len(sizes) < wanted and stock.any():
        batch, is_full = packed_batch(kinds, stock, anchor if stock[anchor] else None, (*key, len(sizes)))
        if not is_full and sizes:
            break
        if not is_full:
            return FilledBatches(batch, [len(batch)], is_full=False)
        used = np.bincount(batch, minlength=len(stock))
        times = min(wanted - len(sizes), int((stock[batch] // used[batch]).min()))
        stock = stock - times * used
        slots.append(np.tile(batch, times))
        sizes += [len(batch)] * times
    return FilledBatches(np.concatenate(slots), sizes, is_full=True)


def packed_batch(kinds: Kinds, stock: Integers, first: int | None, key: tuple[int | str, ...]) -> tuple[Integers, bool]:
    """Return the kind of each row of one batch, sequence by sequence, and whether the budget is used up.

    Rows are chosen randomly. If a row would leave little room, the longest row that fits replaces it.
    """
    budget = kinds.budget
    assert budget.pack
    present = np.flatnonzero(stock)
    left = stock[present]
    tokens = packed_tokens(kinds.costs, budget)[present]
    capacities = kinds.capacities[present]
    typical = int(left @ tokens) // int(left.sum())
    batch: list[int] = []
    max_rows = int(capacities.max())
    sequences = 1
    room = budget.pack
    while True:
        may_join = (left > 0) & (np.minimum(capacities, max_rows) > len(batch))
        fits = may_join & (tokens <= room)
        if not fits.any():
            if sequences == budget.sequences or not may_join.any():
                return present[batch], bool(left.any()) or sequences == budget.sequences or len(batch) == max_rows
            sequences += 1
            room = budget.pack
            continue
        if first is not None and not batch:
            kind = int(np.searchsorted(present, first))
        else:
            kind = weighted_choice(left * fits, (*key, len(batch)))
            if room - tokens[kind] < typical:
                kind = int((tokens * fits).argmax())
        batch.append(kind)
        left[kind] -= 1
        room -= int(tokens[kind])
        max_rows = min(max_rows, int(capacities[kind]))
