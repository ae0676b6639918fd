"""The steps of all ranks together, as counts: how many rows each batch takes from which queue.

A step serves one pool. Its sources' levels are set a lookahead beyond what they have given, so that rows are **owed**.
One kind is drawn as the anchor, and the step takes the owed rows that are nearest to it in length. Rows that have been
owed for long come first. No queue may be two laps ahead of another, and none gives rows of two laps to one batch.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wavefeed.errors import SettingError
from wavefeed.plan.stream.classes import Integers
from wavefeed.plan.stream.filling import drawn_by, filled
from wavefeed.plan.stream.front import Front
from wavefeed.plan.stream.kinds import FULL, Kinds
from wavefeed.plan.stream.laps import Laps
from wavefeed.plan.stream.pools import Floats, Pool, pools_of
from wavefeed.randomness import drawn_below, scrambled

_SLACK_STEPS = 8
"""A source may lead by its share of so many steps. With less, sources would take turns, and so would lengths."""
NEARLY_A_BATCH = 0.99
"""Loads are rounded down, so those of a full batch come to a little less than 1."""
_MOST_DROPPED_IN_A_ROW = 1000
_Key = tuple[int | str, ...]


class Progress(NamedTuple):
    """All that a step changes."""

    taken: Integers
    """The rows that each queue has given."""
    leads: Floats
    """The steps that each source has had beyond its share. They add up to 0."""


class Dealt(NamedTuple):
    """Some batches. For each of their rows in turn: its queue, and how many that had given before it."""

    queues: Integers
    taken: Integers
    sizes: list[int]


class _Stock(NamedTuple):
    """Rows of each queue."""

    owed: Integers
    overdue: Integers


class Dealer:
    """It depends on no position, so any number of loops may use it."""

    def __init__(
        self, sources: Sequence[Laps], names: Sequence[str], kinds: Kinds, seed: int, *, drop_last: bool
    ) -> None:
        self._names = names
        self._kinds = kinds
        self._seed = seed
        self._drop_last = drop_last
        loads = (kinds.queue_loads[own] for own in kinds.queues_of())
        zone_loads = [source.queues.cell_sizes @ own for source, own in zip(sources, loads, strict=True)]
        self.lap_loads = np.array([own.sum() for own in zone_loads], np.int64)
        headers = [source.queues.header for source in sources]
        self._local_loads = self.lap_loads // [header.zones if header.is_sharded else 1 for header in headers]
        """The load of the rows that are near one another on the disk."""
        self._holds_bytes = np.array([header.holds_bytes for header in headers])
        self._due = Front(sources, kinds, zone_loads, seed)
        self._overdue = Front(sources, kinds, zone_loads, seed)

    def pools(self, shares: Floats, ranks: int) -> dict[int, Pool]:
        """`shares` are those of the load."""
        step = ranks * FULL
        pools = pools_of(
            shares, self.lap_loads / step, np.where(self._holds_bytes, self._local_loads / step, np.inf), ranks
        )
        for source, pool in pools.items():
            if self._drop_last and self.lap_loads[pool.shares > 0].sum() < NEARLY_A_BATCH * FULL:
                raise self._never_full(source)
        return pools

    def step(
        self, number: int, progress: Progress, shares: Floats, pools: dict[int, Pool], ranks: int
    ) -> tuple[Dealt, Progress]:
        """A batch for each rank. That takes one round, unless the stock runs out, as it may where laps end."""
        allowances = np.where(shares > 0, shares * _SLACK_STEPS - progress.leads, 0).clip(min=0)
        leader = drawn_by(np.ceil(allowances * FULL).astype(np.int64), ("leader", self._seed, number))
        rounds: list[Dealt] = []
        wanted = ranks
        dropped = 0
        while wanted:
            key = ("round", self._seed, number, wanted, dropped)
            stock = self._stock(progress, pools[leader], wanted, ranks)
            dealt, is_full = self._round(progress.taken, stock, leader, wanted, key)
            after = self._after(progress, dealt, shares, ranks)
            if is_full or not self._drop_last:
                progress = after
                rounds.append(dealt)
                wanted -= len(dealt.sizes)
                dropped = 0
            elif (dropped := dropped + 1) > _MOST_DROPPED_IN_A_ROW:
                raise self._never_full(leader)
            else:  # rows that are dropped do not count towards their source's share
                progress = progress._replace(taken=after.taken)
        queues, taken, sizes = zip(*rounds, strict=True)
        return Dealt(np.concatenate(queues), np.concatenate(taken), [size for own in sizes for size in own]), progress

    def _stock(self, progress: Progress, pool: Pool, wanted: int, ranks: int) -> _Stock:
        kinds = self._kinds
        taken = progress.taken
        is_member = pool.shares > 0
        ahead = np.where(is_member, progress.leads, 0) - pool.shares * math.fsum(progress.leads[is_member])
        serves = is_member & (ahead <= pool.shares * _SLACK_STEPS)
        laps = taken // kinds.sizes
        left_in_lap = ((laps + 1) * kinds.sizes - taken) * serves[kinds.source_of]
        loads = kinds.loads[kinds.of_queues(laps)]
        given = np.add.reduceat(taken * kinds.queue_loads, kinds.bounds[:-1])
        headroom = (np.minimum.reduceat(laps, kinds.bounds[:-1]) + 2) * self.lap_loads - given

        def levels_at(lookahead: float) -> Integers:
            beyond = (pool.shares * lookahead - ahead) * (ranks * FULL)
            return np.asarray(
                given + np.where(beyond < headroom, np.minimum(beyond, headroom).astype(np.int64), headroom)
            )

        lookahead = pool.lookahead
        usual = levels = levels_at(lookahead)
        while True:
            owed = (self._due.due(levels) - taken).clip(0, left_in_lap)
            if owed @ loads >= wanted * FULL or (levels == given + headroom)[serves].all():
                break
            lookahead *= 2
            levels = levels_at(lookahead)
        patience = np.clip(2 * (usual - given), self._local_loads, self.lap_loads)
        return _Stock(owed, (self._overdue.due(usual - patience) - taken).clip(0, owed))

    def _round(self, taken: Integers, stock: _Stock, leader: int, wanted: int, key: _Key) -> tuple[Dealt, bool]:
        """Up to `wanted` batches, and whether they are full."""
        kinds = self._kinds
        kind_of = kinds.of_queues(taken // kinds.sizes)
        of_leader = stock.owed * (kinds.source_of == leader)
        urgent = next(rows for rows in (stock.overdue, of_leader, stock.owed) if rows.any())
        anchor = drawn_by(kinds.totals(kind_of, urgent) * kinds.loads, ("anchor", *key))
        slots, sizes, is_full = filled(kinds, kinds.totals(kind_of, stock.owed), anchor, wanted, key)

        needed = np.bincount(slots, minlength=len(kinds))
        queues = np.flatnonzero(stock.owed * needed[kind_of])
        queues = queues[np.argsort(kind_of[queues], kind="stable")]
        own_kinds = kind_of[queues]
        counts = np.zeros(len(queues), np.int64)
        for rows in (stock.overdue[queues], (stock.owed - stock.overdue)[queues]):
            still_needed = needed - kinds.totals(own_kinds, counts)
            counts += _in_proportion(rows, own_kinds, kinds.totals(own_kinds, rows), still_needed, key)

        # The rows of each kind go to its slots in a random order, so that batches mix the sources.
        draws = (scrambled(np.arange(len(slots)), ("slots", *key)) >> np.uint64(24)).astype(np.int64)
        in_slot = np.empty(len(slots), np.int64)
        in_slot[np.argsort(slots << 40 | draws, kind="stable")] = np.arange(len(slots))
        before = np.repeat(taken[queues] - (np.cumsum(counts) - counts), counts) + np.arange(len(slots))
        return Dealt(np.repeat(queues, counts)[in_slot], before[in_slot], sizes), is_full

    def _after(self, progress: Progress, dealt: Dealt, shares: Floats, ranks: int) -> Progress:
        kinds = self._kinds
        counts = np.bincount(dealt.queues, minlength=len(kinds.sizes))
        leads = progress.leads + np.add.reduceat(counts * kinds.queue_loads, kinds.bounds[:-1]) / (ranks * FULL)
        return Progress(progress.taken + counts, centred(leads, shares))

    def _never_full(self, source: int) -> SettingError:
        return SettingError(
            f"drop_last leaves nothing of {self._names[source]!r}, whose rows do not fill one batch. Lower the budget, "
            "or leave drop_last out."
        )


def centred(leads: Floats, shares: Floats) -> Floats:
    """The leads, less each source's share of their sum."""
    leads = np.where(shares > 0, leads, 0.0)
    return leads - shares * math.fsum(leads)


def _in_proportion(rows: Integers, kind_of: Integers, totals: Integers, needed: Integers, key: _Key) -> Integers:
    """What each queue gives of its `rows`, so that each kind gives what is `needed` or all. Queues come by kind."""
    total = totals[kind_of].clip(min=1)
    taking = np.minimum(needed, totals)[kind_of]
    up_to = np.cumsum(rows) - (np.cumsum(totals) - totals)[kind_of]
    rounding = drawn_below(2**62, "rounding", *key) % total
    counts: Integers = (up_to * taking + rounding) // total - ((up_to - rows) * taking + rounding) // total
    return counts
