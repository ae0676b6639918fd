"""An epoch of a mixture or of shards. Every stretch of it has each source's share, from one window of each.

A slot is a place in the epoch's shape, and a window is a set of shard groups that are read together.
"""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from wavefeed.plan.epochs.epoch import Epoch, in_turns
from wavefeed.plan.epochs.shape import Shape
from wavefeed.plan.epochs.slots import Slots
from wavefeed.randomness import shuffled, uniform

_FEW_BATCHES = 32  # of more, two epochs never group the rows alike by chance
_BATCHES_AT_ONCE = 1024
_ATTEMPTS = 200  # a few rows that repeat may allow only one grouping


def unshuffled_mixed_epoch(shape: Shape, slots: Slots, epoch: int) -> Epoch:
    """An epoch in which the slots come in the shape's own order."""
    return Epoch(slots.rows(epoch)[shape.order], shape.bounds(), slots.repeats(epoch)[shape.order])


def mixed_epoch(shape: Shape, slots: Slots, weights: NDArray[np.int64] | None, seed: int, epoch: int) -> Epoch:
    """A shuffled epoch. `weights` are each row's length, where the shares are of seconds."""
    rows = slots.rows(epoch)
    bounds = shape.bounds()
    repeats = slots.repeats(epoch)
    variants = slots.variants(epoch)
    if len(bounds) <= _FEW_BATCHES:
        filled = _freshly_filled(shape, slots, seed, epoch)
    else:
        filled = _filled(shape, slots, rows, seed, epoch)
    rows = rows[filled]
    repeats = repeats[filled]
    turns = _steady_turns(
        shape,
        zone_turns=_zone_turns(slots, seed, epoch),
        sources=slots.sources()[filled],
        weights=np.ones_like(rows) if weights is None else weights[rows],
        seed=seed,
        epoch=epoch,
    )
    order, new_bounds = in_turns(bounds, turns)
    return Epoch(rows[order], new_bounds, repeats[order], None if variants is None else variants[filled[order]])


def _filled(
    shape: Shape, slots: Slots, rows: NDArray[np.int64], seed: int, epoch: int, attempt: int = 0
) -> NDArray[np.int64]:
    """The slots, shuffled within buckets, or within kinds where rows are packed."""
    keys = _sorting_keys(slots, rows, seed, epoch, attempt)
    filled = np.empty_like(shape.order)
    if shape.kinds is not None:
        filled[np.argsort(shape.kinds, kind="stable")] = shape.order[np.lexsort((keys[shape.order], shape.kinds))]
        return filled
    for bucket in shape.buckets:
        own = shape.order[bucket.start : bucket.stop]
        filled[bucket.start : bucket.stop] = own[np.argsort(keys[own])]
    return filled


def _sorting_keys(slots: Slots, rows: NDArray[np.int64], seed: int, epoch: int, attempt: int) -> NDArray[np.int64]:
    """A random key for each slot. A row's repeats lie evenly apart, so that they share no batch."""
    # The k-th of a row's n visits lies at (k + the row's phase) / n.
    position = (slots.repeats(epoch) + uniform(rows, "phases", seed, epoch, attempt)) / np.bincount(rows)[rows]
    windowed = np.flatnonzero(slots.zones())
    position[windowed] = uniform(windowed, "windowed", seed, epoch, attempt)
    # The slot's number takes the low bits, so that nothing ties and every sorting algorithm gives one order.
    keys: NDArray[np.int64] = ((position * 2**30).astype(np.int64) << 32) | np.arange(len(rows))
    return keys


def _freshly_filled(shape: Shape, slots: Slots, seed: int, epoch: int) -> NDArray[np.int64]:
    """The slots of a small epoch, shuffled as by `_filled`.

    As in a plain corpus, odd epochs draw until they group the rows otherwise than both neighbours.
    """
    bounds = shape.bounds()

    def draw(epoch: int, attempt: int = 0) -> tuple[NDArray[np.int64], Counter[tuple[int, ...]]]:
        """The shuffled slots, and the groups of rows that their batches make."""
        rows = slots.rows(epoch)
        filled = _filled(shape, slots, rows, seed, epoch, attempt)
        batches = np.split(rows[filled], bounds[1:-1])
        return filled, Counter(tuple(sorted(batch.tolist())) for batch in batches)

    can_regroup = 1 < len(bounds) - 1 < slots.count
    if epoch % 2 and can_regroup:
        neighbours = [draw(other)[1] for other in (epoch - 1, epoch + 1)]
        for attempt in range(_ATTEMPTS):
            filled, groups = draw(epoch, attempt)
            if groups not in neighbours:
                return filled
    filled, _ = draw(epoch)
    return filled


def _zone_turns(slots: Slots, seed: int, epoch: int) -> NDArray[np.int64]:
    """Each zone's turn among those of its source: lap by lap, and within a lap at random."""
    turns = [0]  # the first zone is of the rows that are in no window
    turns_of_lap: dict[tuple[int, int], NDArray[np.intp]] = {}
    for source, window in filter(None, slots.windows):
        lap = (source, window.lap)
        if lap not in turns_of_lap:
            turns_of_lap[lap] = shuffled(window.of, "window turns", seed, epoch, source, window.lap) + len(turns)
        turns.append(turns_of_lap[lap][window.number])
    return np.array(turns)


def _steady_turns(
    shape: Shape,
    zone_turns: NDArray[np.int64],
    sources: NDArray[np.int32],
    weights: NDArray[np.int64],
    seed: int,
    epoch: int,
) -> NDArray[np.intp]:
    """The batches' order. Each bucket's are spread through its zone, and then each main source's by their weight."""
    bounds = shape.bounds()
    spread = _spread_through_zones(shape, zone_turns, seed, epoch)
    main = _main_sources(bounds, sources, weights)
    order = np.lexsort((spread, main))

    # In this order, the batches of each main source are one run.
    run_starts = np.flatnonzero(np.diff(main[order], prepend=-1))
    run_sizes = np.diff(run_starts, append=len(order))
    weight = np.add.reduceat(weights, bounds[:-1])[order] + 1
    before = np.cumsum(weight) - weight
    before -= np.repeat(before[run_starts], run_sizes)  # counted from the start of each run
    used = before + weight * uniform(order, "turns", seed, epoch)
    run_weight = np.repeat(np.add.reduceat(weight, run_starts), run_sizes)
    turns: NDArray[np.intp] = order[np.argsort(used / run_weight, kind="stable")]
    return turns


def _spread_through_zones(shape: Shape, zone_turns: NDArray[np.int64], seed: int, epoch: int) -> NDArray[np.float64]:
    """A time for each batch: its zone's turn, plus a fraction that spreads a bucket's batches evenly from 0 to 1."""
    counts = np.array([bucket.batches for bucket in shape.buckets])
    numbers = np.arange(counts.sum())
    within_bucket = numbers - np.repeat(np.cumsum(counts) - counts, counts)
    spread: NDArray[np.float64] = (within_bucket + uniform(numbers, "spread", seed, epoch)) / np.repeat(counts, counts)
    zones = [bucket.zone for bucket in shape.buckets]
    spread += np.repeat(zone_turns[zones], counts)
    return spread


def _main_sources(
    bounds: NDArray[np.int64], sources: NDArray[np.int32], weights: NDArray[np.int64]
) -> NDArray[np.intp]:
    """The source that has the most weight in each batch."""
    source_count = int(sources.max()) + 1
    main = []
    for first in range(0, len(bounds) - 1, _BATCHES_AT_ONCE):
        own_bounds = bounds[first : first + _BATCHES_AT_ONCE + 1]
        batches = len(own_bounds) - 1
        slots = slice(own_bounds[0], own_bounds[-1])
        # Each slot's weight is added to one cell of a table of batches by sources.
        cells = np.repeat(np.arange(batches) * source_count, np.diff(own_bounds)) + sources[slots]
        table = np.bincount(cells, weights[slots], batches * source_count).reshape(batches, source_count)
        main.append(table.argmax(axis=1))
    return np.concatenate(main)
