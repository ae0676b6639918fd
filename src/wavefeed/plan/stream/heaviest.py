"""The batches that need the most memory, of all that a stream can make under any weights."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wavefeed.plan.budget import Costs
from wavefeed.plan.heaviness import heaviest_first
from wavefeed.plan.order import LengthsAt, Step
from wavefeed.plan.stream.classes import BAD, Integers
from wavefeed.plan.stream.kinds import Kinds, packed_tokens
from wavefeed.plan.stream.source import StreamSource

_MAX_CANDIDATES = 1 << 19


class _Candidates(NamedTuple):
    """Rows in each of their variants."""

    indexes: Integers
    variants: Integers
    kinds: Integers
    lengths: list[Costs]


def heaviest(sources: Sequence[StreamSource], kinds: Kinds, lengths_at: LengthsAt, count: int) -> list[Step]:
    """Return the `count` heaviest batches, or fewer if there are no more."""
    candidates = _candidates(sources, kinds, lengths_at)
    batches = _packed(candidates, kinds) if kinds.budget.pack else _unpacked(candidates, kinds, count)
    steps = []
    for batch in list(dict.fromkeys(map(tuple, batches)))[:count]:
        variants = candidates.variants[list(batch)].tolist() if kinds.variants > 1 else None
        steps.append(
            Step(candidates.indexes[list(batch)], [0] * len(batch), filler=False, consumed=0, variants=variants)
        )
    return steps


def _candidates(sources: Sequence[StreamSource], kinds: Kinds, lengths_at: LengthsAt) -> _Candidates:
    """Return all rows or, of a large corpus, a sample that has each queue's longest row in each measured unit."""
    is_whole = kinds.sizes.sum() <= _MAX_CANDIDATES
    max_queue_rows = int(kinds.sizes.max()) if is_whole else max(1, _MAX_CANDIDATES // len(kinds.sizes))
    indexes = []
    queues = []
    for source, first in zip(sources, kinds.bounds.tolist(), strict=False):
        for queue in np.flatnonzero(source.queues.classes != BAD).tolist():
            rows = [longest[queue] for longest in source.queues.header.longest_rows.values()]
            for zone in np.flatnonzero(source.queues.cell_sizes[:, queue]).tolist():
                if len(rows) > max_queue_rows:
                    break
                rows += source.queues.cell(zone, queue)[0][:max_queue_rows].tolist()
            queue_rows = [source.indexes[row] for row in dict.fromkeys(rows)]
            indexes += queue_rows
            queues += [first + queue] * len(queue_rows)
    order = np.argsort(indexes)
    rising = np.array(indexes, np.int64)[order]
    row_queues = np.array(queues, np.int64)[order]
    lengths = [unit[:, rising] for unit in lengths_at(None)] if is_whole else lengths_at(rising)
    passes = [np.full(len(kinds.sizes), pass_index) for pass_index in range(kinds.variants)]
    variants = np.concatenate([kinds.variants_in(pass_index)[row_queues] for pass_index in passes])
    tiled_rows = np.tile(np.arange(len(rising)), kinds.variants)
    return _Candidates(
        rising[tiled_rows],
        variants,
        np.concatenate([kinds.of_queues(pass_index)[row_queues] for pass_index in passes]),
        [unit[variants % len(unit), tiled_rows] for unit in lengths] or [np.ones(len(variants))],
    )


def _unpacked(candidates: _Candidates, kinds: Kinds, count: int) -> Iterator[list[int]]:
    """Yield the heaviest batches. A batch of n rows may hold any rows whose kind has a capacity of at least n."""
    capacities = kinds.capacities[candidates.kinds]
    by_capacity = np.argsort(-capacities, kind="stable")
    falling = capacities[by_capacity]
    ends = np.flatnonzero(np.diff(falling, append=0)) + 1
    is_new_row = np.zeros(len(falling), np.int64)
    is_new_row[np.unique(candidates.indexes[by_capacity], return_index=True)[1]] = 1
    sizes = np.minimum(falling[ends - 1], np.cumsum(is_new_row)[ends - 1])
    longest = [np.maximum.accumulate(unit[by_capacity])[ends - 1] for unit in candidates.lengths]
    for which in heaviest_first(longest, sizes, count):
        allowed = by_capacity[: ends[which]]
        rankings = np.array([allowed[np.argsort(-unit[allowed], kind="stable")] for unit in candidates.lengths])
        interleaved = rankings.T.ravel()
        firsts = np.sort(np.unique(candidates.indexes[interleaved], return_index=True)[1])
        yield interleaved[firsts[: sizes[which]]].tolist()


def _packed(candidates: _Candidates, kinds: Kinds) -> Iterator[list[int]]:
    """Yield a batch of the longest rows in each unit, and a batch of the shortest rows."""
    budget = kinds.budget
    assert budget.pack
    tokens = packed_tokens(kinds.costs, budget)[candidates.kinds]
    capacities = kinds.capacities[candidates.kinds]
    for measure in (-tokens, *(-unit for unit in candidates.lengths), tokens):
        order = np.argsort(measure, kind="stable")
        batch: list[int] = []
        is_left = np.ones(len(order), bool)
        sequences = 0
        while sequences < budget.sequences:
            room = budget.pack
            while True:
                max_rows = capacities[batch].min(initial=capacities.max())
                fitting = order[(is_left & (tokens <= room) & (np.minimum(capacities, max_rows) > len(batch)))[order]]
                if not len(fitting):
                    break
                batch.append(int(fitting[0]))
                is_left &= candidates.indexes != candidates.indexes[fitting[0]]
                room -= int(tokens[fitting[0]])
            if room == budget.pack:
                break
            sequences += 1
        yield batch
