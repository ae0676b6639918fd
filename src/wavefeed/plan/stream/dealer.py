"""Dealing a stream's steps for all ranks together, as counts: how many rows each batch takes from which queue.

A step serves one pool. Its sources' levels are set a lookahead beyond the load that they have given, and the rows in
between are **owed**. One kind is chosen randomly as the anchor, and the step takes the owed rows that are nearest to it
in length. Rows that have been owed for long come first. No queue may be two passes ahead of another, and no queue gives
rows of two passes to one batch.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wavefeed.errors import SettingError
from wavefeed.plan.stream.classes import Integers
from wavefeed.plan.stream.due_rows import DueRows
from wavefeed.plan.stream.filling import fill_batches, weighted_choice
from wavefeed.plan.stream.kinds import FULL, Kinds
from wavefeed.plan.stream.passes import PassOrder
from wavefeed.plan.stream.pools import Floats, SourcePool, pools_of
from wavefeed.randomness import random_below, scrambled

_SLACK_STEPS = 8
"""A source may lead by its fraction of this many steps. With less, sources and lengths would alternate regularly."""
NEARLY_A_BATCH = 0.99
"""The fraction of `FULL` that counts as a batch. Loads are rounded down, so a full batch sums to a little less."""
_MAX_CONSECUTIVE_DROPS = 1000
_Key = tuple[int | str, ...]


class Progress(NamedTuple):
    """The state that a step changes."""

    taken: Integers
    """The number of rows that each queue has given."""
    leads: Floats
    """How many steps each source is ahead of its fraction. The leads add up to 0."""


class Dealt(NamedTuple):
    """Batches of the given `sizes`. Each row has its queue, and the number of rows that the queue gave before it."""

    queues: Integers
    taken: Integers
    sizes: list[int]


class _OwedRows(NamedTuple):
    """The number of rows of each queue that are owed, and how many of those are overdue."""

    owed: Integers
    overdue: Integers


class Dealer:
    """The function from a stream's progress to its next step. It holds no position, so many loops may share it."""

    def __init__(
        self, sources: Sequence[PassOrder], names: Sequence[str], kinds: Kinds, seed: int, *, drop_last: bool
    ) -> None:
        self._names = names
        self._kinds = kinds
        self._seed = seed
        self._drop_last = drop_last
        loads = (kinds.queue_loads[queues] for queues in kinds.queues_of())
        zone_loads = [
            source.queues.cell_sizes @ queue_loads for source, queue_loads in zip(sources, loads, strict=True)
        ]
        self.pass_loads = np.array([by_zone.sum() for by_zone in zone_loads], np.int64)
        headers = [source.queues.header for source in sources]
        self._local_loads = self.pass_loads // [header.zones if header.is_sharded else 1 for header in headers]
        """For each source, the load of the rows that are near one another on the disk."""
        self._holds_bytes = np.array([header.holds_bytes for header in headers])
        self._due = DueRows(sources, kinds, zone_loads, seed)
        self._overdue = DueRows(sources, kinds, zone_loads, seed)

    def pools(self, fractions: Floats, ranks: int) -> dict[int, SourcePool]:
        """Return the pool of each source, given each source's fraction of the load."""
        step = ranks * FULL
        pools = pools_of(
            fractions, self.pass_loads / step, np.where(self._holds_bytes, self._local_loads / step, np.inf), ranks
        )
        for source, pool in pools.items():
            if self._drop_last and self.pass_loads[pool.fractions > 0].sum() < NEARLY_A_BATCH * FULL:
                raise self._never_full_error(source)
        return pools

    def step(
        self, number: int, progress: Progress, fractions: Floats, pools: dict[int, SourcePool], ranks: int
    ) -> tuple[Dealt, Progress]:
        """Return a batch for each rank, and the progress after them.

        One round is enough, unless the owed rows run out, as they may at the end of a pass.
        """
        allowances = np.where(fractions > 0, fractions * _SLACK_STEPS - progress.leads, 0).clip(min=0)
        leader = weighted_choice(np.ceil(allowances * FULL).astype(np.int64), ("leader", self._seed, number))
        rounds: list[Dealt] = []
        wanted = ranks
        dropped = 0
        while wanted:
            key = ("round", self._seed, number, wanted, dropped)
            stock = self._owed_rows(progress, pools[leader], wanted, ranks)
            dealt, is_full = self._round(progress.taken, stock, leader, wanted, key)
            after = self._after(progress, dealt, fractions, ranks)
            if is_full or not self._drop_last:
                progress = after
                rounds.append(dealt)
                wanted -= len(dealt.sizes)
                dropped = 0
            elif (dropped := dropped + 1) > _MAX_CONSECUTIVE_DROPS:
                raise self._never_full_error(leader)
            else:  # rows that are dropped do not count towards their source's fraction
                progress = progress._replace(taken=after.taken)
        queues, taken, sizes = zip(*rounds, strict=True)
        return Dealt(np.concatenate(queues), np.concatenate(taken), [size for part in sizes for size in part]), progress

    def _owed_rows(self, progress: Progress, pool: SourcePool, wanted: int, ranks: int) -> _OwedRows:
        kinds = self._kinds
        taken = progress.taken
        is_member = pool.fractions > 0
        ahead = np.where(is_member, progress.leads, 0) - pool.fractions * math.fsum(progress.leads[is_member])
        serves = is_member & (ahead <= pool.fractions * _SLACK_STEPS)
        passes = taken // kinds.sizes
        left_in_pass = ((passes + 1) * kinds.sizes - taken) * serves[kinds.source_of]
        loads = kinds.loads[kinds.of_queues(passes)]
        given = np.add.reduceat(taken * kinds.queue_loads, kinds.bounds[:-1])
        headroom = (np.minimum.reduceat(passes, kinds.bounds[:-1]) + 2) * self.pass_loads - given

        def levels_at(lookahead: float) -> Integers:
            beyond = (pool.fractions * lookahead - ahead) * (ranks * FULL)
            return np.asarray(
                given + np.where(beyond < headroom, np.minimum(beyond, headroom).astype(np.int64), headroom)
            )

        lookahead = pool.lookahead
        usual = levels = levels_at(lookahead)
        while True:
            owed = (self._due.due(levels) - taken).clip(0, left_in_pass)
            if owed @ loads >= wanted * FULL or (levels == given + headroom)[serves].all():
                break
            lookahead *= 2
            levels = levels_at(lookahead)
        grace = np.clip(2 * (usual - given), self._local_loads, self.pass_loads)
        return _OwedRows(owed, (self._overdue.due(usual - grace) - taken).clip(0, owed))

    def _round(self, taken: Integers, stock: _OwedRows, leader: int, wanted: int, key: _Key) -> tuple[Dealt, bool]:
        """Return up to `wanted` batches, and whether they are full."""
        kinds = self._kinds
        kind_of = kinds.of_queues(taken // kinds.sizes)
        of_leader = stock.owed * (kinds.source_of == leader)
        urgent = next(rows for rows in (stock.overdue, of_leader, stock.owed) if rows.any())
        anchor = weighted_choice(kinds.totals(kind_of, urgent) * kinds.loads, ("anchor", *key))
        slots, sizes, is_full = fill_batches(kinds, kinds.totals(kind_of, stock.owed), anchor, wanted, key)

        needed = np.bincount(slots, minlength=len(kinds))
        queues = np.flatnonzero(stock.owed * needed[kind_of])
        queues = queues[np.argsort(kind_of[queues], kind="stable")]
        queue_kinds = kind_of[queues]
        counts = np.zeros(len(queues), np.int64)
        for rows in (stock.overdue[queues], (stock.owed - stock.overdue)[queues]):
            still_needed = needed - kinds.totals(queue_kinds, counts)
            counts += _in_proportion(rows, queue_kinds, kinds.totals(queue_kinds, rows), still_needed, key)

        # The rows of each kind go to its slots in a random order, so that batches mix the sources.
        hashes = (scrambled(np.arange(len(slots)), ("slots", *key)) >> np.uint64(24)).astype(np.int64)
        in_slot = np.empty(len(slots), np.int64)
        in_slot[np.argsort(slots << 40 | hashes, kind="stable")] = np.arange(len(slots))
        before = np.repeat(taken[queues] - (np.cumsum(counts) - counts), counts) + np.arange(len(slots))
        return Dealt(np.repeat(queues, counts)[in_slot], before[in_slot], sizes), is_full

    def _after(self, progress: Progress, dealt: Dealt, fractions: Floats, ranks: int) -> Progress:
        kinds = self._kinds
        counts = np.bincount(dealt.queues, minlength=len(kinds.sizes))
        leads = progress.leads + np.add.reduceat(counts * kinds.queue_loads, kinds.bounds[:-1]) / (ranks * FULL)
        return Progress(progress.taken + counts, centred(leads, fractions))

    def _never_full_error(self, source: int) -> SettingError:
        return SettingError(
            f"drop_last=True leaves nothing of {self._names[source]!r}, whose rows do not fill one batch. "
            "Lower the budget, or remove drop_last=."
        )


def centred(leads: Floats, fractions: Floats) -> Floats:
    """Return the leads, minus each source's fraction of their sum."""
    leads = np.where(fractions > 0, leads, 0.0)
    return leads - fractions * math.fsum(leads)


def _in_proportion(rows: Integers, kind_of: Integers, totals: Integers, needed: Integers, key: _Key) -> Integers:
    """Return how many of its `rows` each queue gives, so that each kind gives `needed` rows or all that it has.

    The queues must be sorted by kind.
    """
    total = totals[kind_of].clip(min=1)
    taking = np.minimum(needed, totals)[kind_of]
    up_to = np.cumsum(rows) - (np.cumsum(totals) - totals)[kind_of]
    rounding = random_below(2**62, "rounding", *key) % total
    counts: Integers = (up_to * taking + rounding) // total - ((up_to - rows) * taking + rounding) // total
    return counts
