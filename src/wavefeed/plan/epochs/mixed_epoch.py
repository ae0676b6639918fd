"""An epoch of a mixture or of shards. Every stretch of it has each source's share, from one window of each."""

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
    return Epoch(slots.rows(epoch)[shape.order], shape.bounds(), slots.repeats(epoch)[shape.order])


def mixed_epoch(shape: Shape, slots: Slots, weights: NDArray[np.int64] | None, seed: int, epoch: int) -> Epoch:
    """`weights` are each row's length, where the shares are of seconds."""
    rows, bounds, repeats, variants = slots.rows(epoch), shape.bounds(), slots.repeats(epoch), slots.variants(epoch)
    filled = (
        _freshly_filled(shape, slots, seed, epoch)
        if len(bounds) <= _FEW_BATCHES
        else _filled(shape, slots, rows, seed, epoch)
    )
    rows, repeats = rows[filled], repeats[filled]
    turns = _steady_turns(
        shape,
        _zone_turns(slots, seed, epoch),
        slots.sources()[filled],
        np.ones_like(rows) if weights is None else weights[rows],
        seed,
        epoch,
    )
    order, moved = in_turns(bounds, turns)
    return Epoch(rows[order], moved, repeats[order], None if variants is None else variants[filled[order]])


def _filled(
    shape: Shape, slots: Slots, rows: NDArray[np.int64], seed: int, epoch: int, attempt: int = 0
) -> NDArray[np.int64]:
    """The slots, shuffled within buckets. A row's repeats lie evenly apart, so that they share no batch."""
    position = (slots.repeats(epoch) + uniform(rows, "phases", seed, epoch, attempt)) / np.bincount(rows)[rows]
    windowed = np.flatnonzero(slots.zones())
    position[windowed] = uniform(windowed, "windowed", seed, epoch, attempt)
    # The slot's number takes the low bits, so that nothing ties and every sorting algorithm gives one order.
    keys = (position * 2**30).astype(np.int64) << 32 | np.arange(len(rows))
    filled = np.empty_like(shape.order)
    if shape.kinds is not None:
        filled[np.argsort(shape.kinds, kind="stable")] = shape.order[np.lexsort((keys[shape.order], shape.kinds))]
        return filled
    for bucket in shape.buckets:
        own = shape.order[bucket.start : bucket.stop]
        filled[bucket.start : bucket.stop] = own[np.argsort(keys[own])]
    return filled


def _freshly_filled(shape: Shape, slots: Slots, seed: int, epoch: int) -> NDArray[np.int64]:
    """As in a plain corpus, odd epochs draw until they group the rows otherwise than both neighbours."""

    def draw(epoch: int, attempt: int = 0) -> tuple[NDArray[np.int64], Counter[tuple[int, ...]]]:
        rows = slots.rows(epoch)
        filled = _filled(shape, slots, rows, seed, epoch, attempt)
        return filled, Counter(tuple(sorted(batch.tolist())) for batch in np.split(rows[filled], shape.bounds()[1:-1]))

    if epoch % 2 and 1 < len(shape.bounds()) - 1 < slots.count:
        neighbours = [draw(epoch + step)[1] for step in (-1, 1)]
        for filled, groups in (draw(epoch, attempt) for attempt in range(_ATTEMPTS)):
            if groups not in neighbours:
                return filled
    return draw(epoch)[0]


def _zone_turns(slots: Slots, seed: int, epoch: int) -> NDArray[np.int64]:
    """When each zone comes among those of its source: lap by lap, and within a lap at random."""
    turns, orders = [0], dict[tuple[int, int], NDArray[np.intp]]()
    for source, (lap, number, count) in filter(None, slots.windows):
        if (source, lap) not in orders:
            orders[source, lap] = shuffled(count, "window turns", seed, epoch, source, lap) + len(turns)
        turns.append(orders[source, lap][number])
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
    batches = len(bounds) - 1
    counts = np.array([-(-(bucket.stop - bucket.start) // bucket.capacity) for bucket in shape.buckets])
    within = np.arange(batches) - np.repeat(np.cumsum(counts) - counts, counts)
    spread = (within + uniform(np.arange(batches), "spread", seed, epoch)) / np.repeat(counts, counts)
    spread += np.repeat(zone_turns[[bucket.zone for bucket in shape.buckets]], counts)

    main = _main_sources(bounds, sources, weights)
    order = np.lexsort((spread, main))
    weight = np.add.reduceat(weights, bounds[:-1])[order] + 1
    groups = np.flatnonzero(np.diff(main[order], prepend=-1))
    sizes, before = np.diff(groups, append=batches), np.cumsum(weight) - weight
    used = before - np.repeat(before[groups], sizes) + weight * uniform(order, "turns", seed, epoch)
    turns: NDArray[np.intp] = order[np.argsort(used / np.repeat(np.add.reduceat(weight, groups), sizes), kind="stable")]
    return turns


def _main_sources(
    bounds: NDArray[np.int64], sources: NDArray[np.int32], weights: NDArray[np.int64]
) -> NDArray[np.intp]:
    """The source that has the most weight in each batch."""
    kinds, main = int(sources.max()) + 1, []
    for first in range(0, len(bounds) - 1, _BATCHES_AT_ONCE):
        own = bounds[first : first + _BATCHES_AT_ONCE + 1]
        slots, batches = slice(own[0], own[-1]), len(own) - 1
        cells = np.repeat(np.arange(batches) * kinds, np.diff(own)) + sources[slots]
        main.append(np.bincount(cells, weights[slots], batches * kinds).reshape(batches, kinds).argmax(axis=1))
    return np.concatenate(main)
