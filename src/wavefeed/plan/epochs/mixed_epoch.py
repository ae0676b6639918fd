"""An epoch of a mixture or of shards. The weights hold in every part of it, and each source has one open window.

A slot is a position in the epoch's shape, and a window is a set of shard groups that are read together.
"""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from wavefeed.plan.epochs.epoch import Epoch, reorder_batches
from wavefeed.plan.epochs.shape import Shape
from wavefeed.plan.epochs.slots import EpochSlots
from wavefeed.randomness import shuffled, uniform

_FEW_BATCHES = 32  # with more batches, two epochs never get the same batches by chance
_BATCHES_AT_ONCE = 1024
_ATTEMPTS = 200  # a few rows that repeat may allow only one grouping


def unshuffled_mixed_epoch(shape: Shape, slots: EpochSlots, epoch: int) -> Epoch:
    """Return an epoch in which the slots come in the shape's order."""
    return Epoch(slots.rows(epoch)[shape.order], shape.bounds(), slots.repeats(epoch)[shape.order])


def mixed_epoch(shape: Shape, slots: EpochSlots, weights: NDArray[np.int64] | None, seed: int, epoch: int) -> Epoch:
    """Return a shuffled epoch. `weights` has each row's duration, if the mixture is weighted by seconds."""
    rows = slots.rows(epoch)
    bounds = shape.bounds()
    repeats = slots.repeats(epoch)
    variants = slots.variants(epoch)
    if len(bounds) <= _FEW_BATCHES:
        filled = _distinctly_shuffled_slots(shape, slots, seed, epoch)
    else:
        filled = _shuffled_slots(shape, slots, rows, seed, epoch)
    rows = rows[filled]
    repeats = repeats[filled]
    batch_order = _interleaved_order(
        shape,
        zone_positions=_zone_positions(slots, seed, epoch),
        sources=slots.sources()[filled],
        weights=np.ones_like(rows) if weights is None else weights[rows],
        seed=seed,
        epoch=epoch,
    )
    order, new_bounds = reorder_batches(bounds, batch_order)
    return Epoch(rows[order], new_bounds, repeats[order], None if variants is None else variants[filled[order]])


def _shuffled_slots(
    shape: Shape, slots: EpochSlots, rows: NDArray[np.int64], seed: int, epoch: int, attempt: int = 0
) -> NDArray[np.int64]:
    """Return the slots, shuffled within buckets, or within kinds if rows are packed."""
    keys = _sorting_keys(slots, rows, seed, epoch, attempt)
    filled = np.empty_like(shape.order)
    if shape.kinds is not None:
        filled[np.argsort(shape.kinds, kind="stable")] = shape.order[np.lexsort((keys[shape.order], shape.kinds))]
        return filled
    for bucket in shape.buckets:
        bucket_slots = shape.order[bucket.start : bucket.stop]
        filled[bucket.start : bucket.stop] = bucket_slots[np.argsort(keys[bucket_slots])]
    return filled


def _sorting_keys(slots: EpochSlots, rows: NDArray[np.int64], seed: int, epoch: int, attempt: int) -> NDArray[np.int64]:
    """Return a random key for each slot. A row's repeats are evenly spaced, so that they are in different batches."""
    # The k-th of a row's n visits is at (k + the row's phase) / n.
    position = (slots.repeats(epoch) + uniform(rows, "phases", seed, epoch, attempt)) / np.bincount(rows)[rows]
    windowed = np.flatnonzero(slots.zones())
    position[windowed] = uniform(windowed, "windowed", seed, epoch, attempt)
    # The slot's number takes the low bits, so that nothing ties and every sorting algorithm gives one order.
    keys: NDArray[np.int64] = ((position * 2**30).astype(np.int64) << 32) | np.arange(len(rows))
    return keys


def _distinctly_shuffled_slots(shape: Shape, slots: EpochSlots, seed: int, epoch: int) -> NDArray[np.int64]:
    """Return the slots of a small epoch, shuffled as by `_shuffled_slots`.

    As for a single corpus, an odd epoch tries again until its batches differ from those of both neighbouring epochs.
    """
    bounds = shape.bounds()

    def shuffle(epoch: int, attempt: int = 0) -> tuple[NDArray[np.int64], Counter[tuple[int, ...]]]:
        """Return the shuffled slots, and the sets of rows that their batches hold."""
        rows = slots.rows(epoch)
        filled = _shuffled_slots(shape, slots, rows, seed, epoch, attempt)
        batches = np.split(rows[filled], bounds[1:-1])
        return filled, Counter(tuple(sorted(batch.tolist())) for batch in batches)

    can_regroup = 1 < len(bounds) - 1 < slots.count
    if epoch % 2 and can_regroup:
        neighbours = [shuffle(other)[1] for other in (epoch - 1, epoch + 1)]
        for attempt in range(_ATTEMPTS):
            filled, groups = shuffle(epoch, attempt)
            if groups not in neighbours:
                return filled
    filled, _ = shuffle(epoch)
    return filled


def _zone_positions(slots: EpochSlots, seed: int, epoch: int) -> NDArray[np.int64]:
    """Return each zone's position among its source's zones: pass by pass, and in random order within a pass."""
    positions = [0]  # zone 0 has the rows that are in no window
    positions_in_pass: dict[tuple[int, int], NDArray[np.intp]] = {}
    for source, window in filter(None, slots.windows):
        source_pass = (source, window.pass_index)
        if source_pass not in positions_in_pass:
            positions_in_pass[source_pass] = shuffled(
                window.window_count, "window turns", seed, epoch, source, window.pass_index
            ) + len(positions)
        positions.append(positions_in_pass[source_pass][window.number])
    return np.array(positions)


def _interleaved_order(
    shape: Shape,
    zone_positions: NDArray[np.int64],
    sources: NDArray[np.int32],
    weights: NDArray[np.int64],
    seed: int,
    epoch: int,
) -> NDArray[np.intp]:
    """Return the order of the batches.

    Each bucket's batches are spread evenly through its zone. The batches of each main source are then spread evenly
    through the epoch, by their weight.
    """
    bounds = shape.bounds()
    spread = _spread_through_zones(shape, zone_positions, seed, epoch)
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
    batch_order: NDArray[np.intp] = order[np.argsort(used / run_weight, kind="stable")]
    return batch_order


def _spread_through_zones(
    shape: Shape, zone_positions: NDArray[np.int64], seed: int, epoch: int
) -> NDArray[np.float64]:
    """Return a time for each batch: its zone's position, plus a fraction that spreads a bucket's batches evenly."""
    counts = np.array([bucket.batches for bucket in shape.buckets])
    numbers = np.arange(counts.sum())
    within_bucket = numbers - np.repeat(np.cumsum(counts) - counts, counts)
    spread: NDArray[np.float64] = (within_bucket + uniform(numbers, "spread", seed, epoch)) / np.repeat(counts, counts)
    zones = [bucket.zone for bucket in shape.buckets]
    spread += np.repeat(zone_positions[zones], counts)
    return spread


def _main_sources(
    bounds: NDArray[np.int64], sources: NDArray[np.int32], weights: NDArray[np.int64]
) -> NDArray[np.intp]:
    """Return the source that has the most weight in each batch."""
    source_count = int(sources.max()) + 1
    main = []
    for first in range(0, len(bounds) - 1, _BATCHES_AT_ONCE):
        chunk_bounds = bounds[first : first + _BATCHES_AT_ONCE + 1]
        batches = len(chunk_bounds) - 1
        slots = slice(chunk_bounds[0], chunk_bounds[-1])
        # Each slot's weight is added to one cell of a table of batches by sources.
        cells = np.repeat(np.arange(batches) * source_count, np.diff(chunk_bounds)) + sources[slots]
        table = np.bincount(cells, weights[slots], batches * source_count).reshape(batches, source_count)
        main.append(table.argmax(axis=1))
    return np.concatenate(main)
