"""Strategies that draw schedules, and the steps that a schedule deals to its ranks."""

import numpy as np
from hypothesis import strategies as st

from wavefeed.distributed.ranks import Ranks
from wavefeed.plan.budget import Budget, RowCosts
from wavefeed.plan.epochs.deal import RemainingBatches
from wavefeed.plan.epochs.schedule import EpochInputs, Schedule, SourceQuotas
from wavefeed.plan.order import Position
from wavefeed.tables.mixture import Quota

seconds_of_a_row = st.floats(0, 10) | st.sampled_from([0.1, 1.0, 10 / 3, 10.0])

world_sizes = st.integers(1, 5) | st.integers(1, 90)


def schedule_of(seconds, tokens, budget, *, shuffle, **options):
    costs = RowCosts.of(seconds, tokens, budget.needs(shuffle=shuffle), len(seconds))
    return Schedule(EpochInputs(len(seconds), costs, budget, shuffle, **options))


def dealt(schedule, epoch, consumed, world_size):
    """Each step's batch on each rank, in the order of the epoch's sequence."""
    batches, start = schedule.epoch(epoch), Position(epoch, consumed)
    ranks = [list(RemainingBatches(batches, start, Ranks(rank, world_size)).steps()) for rank in range(world_size)]
    return list(zip(*ranks, strict=True))


def flat(steps):
    return [row for step in steps for batch in step if not batch.filler for row in batch.rows.tolist()]


def plain(steps):
    return [[(batch.rows.tolist(), batch.filler, batch.consumed) for batch in step] for step in steps]


@st.composite
def mixtures(draw, repeats=True):
    sizes = draw(st.lists(st.integers(1, 4) | st.integers(1, 30), min_size=1, max_size=3))
    rows = sum(sizes)
    seconds = np.array(draw(st.lists(seconds_of_a_row, min_size=rows, max_size=rows)))
    tokens = np.array(draw(st.lists(st.integers(0, 50), min_size=rows, max_size=rows)))
    places = np.split(np.array(draw(st.permutations(range(rows)))), np.cumsum(sizes)[:-1])
    quotas = [Quota("", own, draw(st.integers(1, len(own) * (4 if repeats else 1)))) for own in places]
    limits = st.tuples(st.none() | st.floats(10, 80), st.none() | st.integers(1, 9), st.none() | st.integers(50, 400))
    budget, shares = Budget(*draw(limits.filter(any))), SourceQuotas(quotas, draw(st.sampled_from([None, seconds])))
    options = {"shuffle": draw(st.booleans()), "seed": draw(st.integers(0, 9)), "mixture": shares}
    return schedule_of(seconds, tokens, budget, **options), quotas, seconds, tokens
