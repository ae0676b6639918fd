"""The plan's seven properties."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from schedules import dealt, flat, plain, schedule_of, seconds_of_a_row, world_sizes

import wavefeed as wf
from wavefeed.distributed.ranks import Ranks
from wavefeed.plan.budget import Budget
from wavefeed.randomness import row_generator, shuffled


@st.composite
def cases(draw):
    rows = draw(st.integers(1, 6) | st.integers(1, 80))
    seconds = np.array(draw(st.lists(seconds_of_a_row, min_size=rows, max_size=rows)))
    tokens = np.array(draw(st.lists(st.integers(0, 50), min_size=rows, max_size=rows)))
    limits = st.tuples(st.none() | st.floats(10, 80), st.none() | st.integers(1, 9), st.none() | st.integers(50, 400))
    budget = Budget(*draw(limits.filter(any)))
    schedule = schedule_of(seconds, tokens, budget, shuffle=draw(st.booleans()), seed=draw(st.integers(0, 9)))
    return schedule, seconds, tokens


@settings(max_examples=300)
@given(cases(), world_sizes, st.integers(0, 5))
def test_one_order_exact_length_every_row_once_and_within_budget(case, world_size, epoch):
    schedule, seconds, tokens = case
    alone, steps = dealt(schedule, epoch, 0, 1), dealt(schedule, epoch, 0, world_size)
    assert flat(steps) == flat(alone)
    assert sorted(flat(steps)) == list(range(len(seconds)))
    assert len(steps) == schedule.length(Ranks(0, world_size))
    assert {step[0].consumed for step in alone} <= set(np.cumsum([len(b.rows) for step in steps for b in step]))

    batches, budget = [batch for step in steps for batch in step], schedule.budget
    fillers = [batch for batch in batches if batch.filler]
    assert len(fillers) == max(0, len(batches) - len(seconds))
    assert all(len(batch.rows) == 1 and batch in steps[-1] for batch in fillers)
    for rows in (batch.rows for batch in batches):
        assert 1 <= len(rows) <= (budget.rows or np.inf)
        assert len(rows) * seconds[rows].max() <= (budget.seconds or np.inf)
        assert len(rows) * tokens[rows].max() <= (budget.tokens or np.inf)


@settings(max_examples=300)
@given(cases())
def test_membership_changes_each_epoch(case):
    schedule = case[0]
    epochs = [{frozenset(step[0].rows.tolist()) for step in dealt(schedule, epoch, 0, 1)} for epoch in range(6)]
    may_stay = not schedule.shuffle or len(epochs[0]) in (1, schedule.rows)
    assert [epochs[n] == epochs[n + 1] for n in range(5)] == [may_stay] * 5


@given(cases(), st.integers(1, 7))
def test_a_resume_at_any_step_gives_the_same_batches(case, world_size):
    steps = dealt(case[0], 1, 0, world_size)
    for done, step in enumerate(steps, 1):
        assert {batch.consumed for batch in step} == {len(flat(steps[:done]))}
        assert plain(dealt(case[0], 1, step[0].consumed, world_size)) == plain(steps[done:])


@settings(max_examples=200)
@given(cases(), st.lists(st.tuples(world_sizes, st.integers(1, 4)), max_size=5))
def test_any_number_of_ranks_can_take_over(case, resizes):
    seen = []
    for world_size, count in [*resizes, (3, None)]:
        seen += flat(dealt(case[0], 0, len(seen), world_size)[:count])
    assert seen == flat(dealt(case[0], 0, 0, 1))


def test_the_tail_is_split_evenly_larger_first():
    plans = [wf.Plan([1.0] * 14, batch_rows=7, shuffle=False, rank=rank, world_size=4) for rank in range(4)]
    assert [list(plan) for plan in plans] == [[[0, 1, 2, 3, 4, 5, 6]], [[7, 8, 9]], [[10, 11]], [[12, 13]]]


def test_padding_and_fill_on_200_000_rows():
    seconds = np.random.default_rng(0).lognormal(np.log(7), 0.6, 200_000).clip(1, 30)
    batches = list(wf.Plan(seconds, batch_seconds=200))
    assert 1 - seconds.sum() / sum(len(batch) * seconds[batch].max() for batch in batches) <= 0.015
    assert seconds.sum() / (200 * len(batches)) >= 0.93
    longest = [seconds[batch].max() for batch in batches]
    assert abs(np.corrcoef(longest, np.arange(len(batches)))[0, 1]) < 0.05


def test_two_budgets_are_filled_together():
    rng = np.random.default_rng(0)
    seconds, tokens = rng.uniform(1, 20, 50_000), rng.integers(5, 200, 50_000)
    batches = list(wf.Plan(seconds, tokens=tokens, batch_seconds=200, batch_tokens=2000))
    assert np.mean([len(rows) * max(seconds[rows].max() / 200, tokens[rows].max() / 2000) for rows in batches]) > 0.93


def test_orders_without_shuffling():
    seconds = [1.0, 4.0, 2.0, 3.0, 1.5]
    assert list(wf.Plan(seconds, batch_rows=2, shuffle=False)) == [[0, 1], [2, 3], [4]]
    assert list(wf.Plan(seconds, batch_seconds=8, shuffle=False)) == [[1, 3], [2, 4], [0]]


def test_seed_and_epoch_are_not_added():
    def order(seed, epoch):
        plan = wf.Plan(np.ones(100), batch_rows=10, seed=seed)
        plan.set_epoch(epoch)
        return str(list(plan))

    keys = [(seed, epoch) for seed in range(4) for epoch in range(4)]
    assert len({order(*key) for key in keys}) == len(keys)
    draws = {row_generator(*key, row, repeat).random() for key in keys for row in range(4) for repeat in range(2)}
    assert len(draws) == 8 * len(keys)


def test_shuffles_are_uniform():
    counts = Counter(tuple(shuffled(4, "test", n)) for n in range(12_000))
    assert len(counts) == 24
    assert sum((count - 500) ** 2 / 500 for count in counts.values()) < 50  # chi-squared, 23 degrees: p = 0.001


def test_as_the_batch_sampler_of_a_data_loader(manifest):
    corpus = wf.open(manifest)
    plan = wf.Plan(corpus, batch_seconds=3)
    loader = torch.utils.data.DataLoader(corpus, batch_sampler=plan, collate_fn=lambda rows: [row.id for row in rows])
    assert list(loader) == [batch.ids for batch in wf.Loader(corpus, wf.tasks.ASR(), batch_seconds=3, workers=0)]
    assert len(loader) == len(list(loader))


@pytest.mark.parametrize(
    ("seconds", "options", "cause"),
    [
        ([1], {}, "give batch_seconds="),
        ([], {"batch_rows": 1}, "no rows"),
        ([1], {"batch_rows": 0}, "batch_rows must"),
        ([1], {"batch_seconds": float("nan")}, "batch_seconds must"),
        ([1], {"batch_tokens": 5}, "no length in tokens"),
        ([1], {"batch_tokens": 5, "tokens": [1, 2]}, "one number for each"),
        ([1], {"batch_tokens": 5, "tokens": [6]}, "row 0: it costs 6 tokens"),
        ([1, float("nan")], {"batch_seconds": 5}, "row 1 costs nan"),
        ([1], {"batch_rows": 1, "rank": 2, "world_size": 2}, "not below"),
        ([1], {"batch_rows": 1, "rank": 0}, "together"),
    ],
)
def test_bad_settings(seconds, options, cause):
    with pytest.raises(wf.Error, match=cause):
        wf.Plan(seconds, **options)
