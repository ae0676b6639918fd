"""The batches that need the most memory, of all that a stream can make under any weights."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wavefeed.plan.budget import Costs
from wavefeed.plan.heaviness import heaviest_first
from wavefeed.plan.order import LengthsAt, Step
from wavefeed.plan.stream.classes import BAD, Integers
from wavefeed.plan.stream.kinds import Kinds, packed_tokens
from wavefeed.plan.stream.source import Source

_MOST_CANDIDATES = 1 << 19


class _Candidates(NamedTuple):
    """Rows in each of their variants."""

    places: Integers
    variants: Integers
    kinds: Integers
    lengths: list[Costs]


def heaviest(sources: Sequence[Source], kinds: Kinds, lengths_at: LengthsAt, count: int) -> list[Step]:
    candidates = _candidates(sources, kinds, lengths_at)
    batches = _packed(candidates, kinds) if kinds.budget.pack else _unpacked(candidates, kinds, count)
    steps = []
    for batch in list(dict.fromkeys(map(tuple, batches)))[:count]:
        variants = candidates.variants[list(batch)].tolist() if kinds.variants > 1 else None
        steps.append(
            Step(candidates.places[list(batch)], [0] * len(batch), filler=False, consumed=0, variants=variants)
        )
    return steps


def _candidates(sources: Sequence[Source], kinds: Kinds, lengths_at: LengthsAt) -> _Candidates:
    """All rows or, of a large corpus, each queue's longest in the units that it was measured in and some others."""
    is_whole = kinds.sizes.sum() <= _MOST_CANDIDATES
    most = int(kinds.sizes.max()) if is_whole else max(1, _MOST_CANDIDATES // len(kinds.sizes))
    places = []
    queues = []
    for source, first in zip(sources, kinds.bounds.tolist(), strict=False):
        for queue in np.flatnonzero(source.queues.classes != BAD).tolist():
            rows = [longest[queue] for longest in source.queues.header.longest_rows.values()]
            for zone in np.flatnonzero(source.queues.cell_sizes[:, queue]).tolist():
                if len(rows) > most:
                    break
                rows += source.queues.cell(zone, queue)[0][:most].tolist()
            own = [source.places[row] for row in dict.fromkeys(rows)]
            places += own
            queues += [first + queue] * len(own)
    order = np.argsort(places)
    rising = np.array(places, np.int64)[order]
    own_queues = np.array(queues, np.int64)[order]
    lengths = [own[:, rising] for own in lengths_at(None)] if is_whole else lengths_at(rising)
    laps = [np.full(len(kinds.sizes), lap) for lap in range(kinds.variants)]
    variants = np.concatenate([kinds.variants_in(lap)[own_queues] for lap in laps])
    rows_in_turn = np.tile(np.arange(len(rising)), kinds.variants)
    return _Candidates(
        rising[rows_in_turn],
        variants,
        np.concatenate([kinds.of_queues(lap)[own_queues] for lap in laps]),
        [own[variants % len(own), rows_in_turn] for own in lengths] or [np.ones(len(variants))],
    )


def _unpacked(candidates: _Candidates, kinds: Kinds, count: int) -> Iterator[list[int]]:
    """A batch of so many rows may have any whose own kind allows that many."""
    capacities = kinds.capacities[candidates.kinds]
    roomiest_first = np.argsort(-capacities, kind="stable")
    falling = capacities[roomiest_first]
    ends = np.flatnonzero(np.diff(falling, append=0)) + 1
    is_new_row = np.zeros(len(falling), np.int64)
    is_new_row[np.unique(candidates.places[roomiest_first], return_index=True)[1]] = 1
    sizes = np.minimum(falling[ends - 1], np.cumsum(is_new_row)[ends - 1])
    longest = [np.maximum.accumulate(own[roomiest_first])[ends - 1] for own in candidates.lengths]
    for which in heaviest_first(longest, sizes, count):
        allowed = roomiest_first[: ends[which]]
        rankings = np.array([allowed[np.argsort(-own[allowed], kind="stable")] for own in candidates.lengths])
        taking_turns = rankings.T.ravel()
        firsts = np.sort(np.unique(candidates.places[taking_turns], return_index=True)[1])
        yield taking_turns[firsts[: sizes[which]]].tolist()


def _packed(candidates: _Candidates, kinds: Kinds) -> Iterator[list[int]]:
    """Batches that are filled with the longest rows in each unit, and with the shortest."""
    budget = kinds.budget
    assert budget.pack
    tokens = packed_tokens(kinds.costs, budget)[candidates.kinds]
    capacities = kinds.capacities[candidates.kinds]
    for measure in (-tokens, *(-own for own in candidates.lengths), tokens):
        order = np.argsort(measure, kind="stable")
        batch: list[int] = []
        is_left = np.ones(len(order), bool)
        sequences = 0
        while sequences < budget.sequences:
            room = budget.pack
            while True:
                most_rows = capacities[batch].min(initial=capacities.max())
                fitting = order[(is_left & (tokens <= room) & (np.minimum(capacities, most_rows) > len(batch)))[order]]
                if not len(fitting):
                    break
                batch.append(int(fitting[0]))
                is_left &= candidates.places != candidates.places[fitting[0]]
                room -= int(tokens[fitting[0]])
            if room == budget.pack:
                break
            sequences += 1
        yield batch
