"""The plan's seven properties for mixtures, and how an epoch spreads their shares."""

import math
from collections import Counter

import numpy as np
import pytest
from helpers import table_of
from hypothesis import given, settings
from hypothesis import strategies as st
from schedules import dealt, flat, mixtures, plain, world_sizes

import wavefeed as wf
from wavefeed.distributed.ranks import Ranks
from wavefeed.plan.epochs.deal import RemainingBatches
from wavefeed.plan.epochs.heaviest import heaviest


@settings(max_examples=200)
@given(mixtures(), world_sizes, st.integers(0, 9))
def test_one_order_exact_length_quotas_budgets_and_distinct_visits(case, world_size, epoch):
    schedule, quotas, seconds, tokens = case
    steps = dealt(schedule, epoch, 0, world_size)
    assert flat(steps) == flat(dealt(schedule, epoch, 0, 1))
    assert len(steps) == schedule.length(Ranks(0, world_size))
    assert [batch.filler for batch in steps[-1]] == [
        schedule.ends_with_filler(Ranks(rank, world_size)) for rank in range(world_size)
    ]
    counts = np.bincount(flat(steps), minlength=len(seconds))
    for quota in quotas:
        assert counts[quota.positions].sum() == quota.rows
        assert np.ptp(counts[quota.positions]) <= 1

    batches, budget = [batch for step in steps for batch in step], schedule.budget
    assert sum(batch.filler for batch in batches) == max(0, len(batches) - counts.sum())
    visits = [visit for batch in batches if not batch.filler for visit in zip(batch.rows, batch.repeats, strict=True)]
    assert len(set(visits)) == len(visits)
    for rows in (batch.rows for batch in batches):
        assert 1 <= len(rows) <= (budget.rows or np.inf)
        assert len(rows) * seconds[rows].max() <= (budget.seconds or np.inf)
        assert len(rows) * tokens[rows].max() <= (budget.tokens or np.inf)


@settings(max_examples=150)
@given(mixtures(repeats=False), st.integers(0, 20))
def test_subsampled_rows_are_new_until_all_have_come(case, first):
    schedule, quotas, *_ = case
    for quota in quotas:
        laps, own = len(quota.positions) / quota.rows, set(quota.positions.tolist())
        epochs = [own.intersection(flat(dealt(schedule, first + e, 0, 1))) for e in range(math.ceil(laps))]
        assert set().union(*epochs) == own
        assert len(set().union(*epochs[: math.floor(laps)])) == math.floor(laps) * quota.rows


@settings(max_examples=150)
@given(mixtures())
def test_membership_changes_each_epoch(case):
    schedule, quotas, seconds, _ = case
    epochs = [Counter(tuple(sorted(step[0].rows)) for step in dealt(schedule, epoch, 0, 1)) for epoch in range(5)]
    largest = max(map(len, epochs[0]))
    room = len(seconds) > 2 * largest or all(quota.rows <= len(quota.positions) for quota in quotas)
    if schedule.shuffle and largest > 1 and epochs[0].total() > 1 and room:
        assert all(epochs[n] != epochs[n + 1] for n in range(4))


@given(mixtures(), st.integers(1, 5), st.lists(st.tuples(world_sizes, st.integers(1, 4)), max_size=4))
def test_resumes_and_resizes(case, world_size, resizes):
    schedule, seen = case[0], []
    steps = dealt(schedule, 1, 0, world_size)
    for done, step in list(enumerate(steps, 1))[-8:]:
        assert plain(dealt(schedule, 1, step[0].consumed, world_size)) == plain(steps[done:])
        assert len(RemainingBatches(schedule.epoch(1), step[0].position, Ranks(0, world_size))) == len(steps) - done
    for ranks, count in [*resizes, (3, None)]:
        seen += flat(dealt(schedule, 1, len(seen), ranks)[:count])
    assert seen == flat(steps)


@given(mixtures())
def test_no_epoch_has_a_heavier_batch_than_the_heaviest(case):
    schedule, _, seconds, tokens = case
    worst = [step.rows for step in heaviest(schedule, [seconds[None], tokens[None]], 99)]
    batches = [step[0].rows for epoch in range(4) for step in dealt(schedule, epoch, 0, 1)]
    assert max(map(len, worst)) == max(map(len, batches))
    assert len(worst[0]) * seconds[worst[0]].max() >= max(len(rows) * seconds[rows].max() for rows in batches)
    assert all(len(rows) * seconds[rows].max() <= (schedule.budget.seconds or np.inf) for rows in worst)


@pytest.fixture(scope="module")
def short_and_long(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("large"), np.random.default_rng(0)
    return {
        spread: [table_of(folder / f"{s}-{spread}", s * rng.uniform(1 - spread, 1 + spread, 100_000)) for s in (2, 20)]
        for spread in (0, 0.3)
    }


@pytest.mark.parametrize("spread", [0, 0.3])
@pytest.mark.parametrize(("by", "share"), [("rows", 0.5), ("rows", 0.1), ("seconds", 0.5), ("seconds", 0.1)])
def test_shares_hold_in_each_tenth_of_100_000_rows(short_and_long, spread, by, share):
    short_rows = share if by == "rows" else share / 2 / (share / 2 + (1 - share) / 20)
    hours = 100_000 * (2 * short_rows + 20 * (1 - short_rows)) / 3600
    corpus = wf.mix(short_and_long[spread], weights=[share, 1 - share], by=by, hours=hours)
    batches, seconds = list(wf.Plan(corpus, batch_seconds=200)), corpus.durations
    assert sum(map(len, batches)) == pytest.approx(100_000, rel=0.002)
    by_rows = np.array_split(np.concatenate(batches), 10)
    by_steps = [np.concatenate(batches[len(batches) * n // 10 : len(batches) * (n + 1) // 10]) for n in range(10)]
    for rows in by_rows + by_steps:
        assert np.average(rows < 100_000, weights=seconds[rows] if by == "seconds" else None) == pytest.approx(
            share, abs=0.01
        )
    assert seconds[np.concatenate(batches)].sum() / sum(len(rows) * seconds[rows].max() for rows in batches) > 0.98


def test_repeats_share_no_batch_and_are_spread_through_the_epoch(tmp_path, caplog):
    rng = np.random.default_rng(0)
    sources = {
        "big": table_of(tmp_path / "a", rng.uniform(1, 5, 4000)),
        "small": table_of(tmp_path / "b", rng.uniform(8, 20, 400)),
    }
    batches = list(wf.Plan(wf.mix(sources, [1, 1], by="rows", until="all"), batch_seconds=100))
    assert "'small' repeats: an epoch takes its 400 rows 10 times" in caplog.text
    assert all(len(set(rows)) == len(rows) for rows in batches)
    halfway = Counter(row for rows in batches[: len(batches) // 2] for row in rows if row >= 4000)
    assert (len(halfway), min(halfway.values()) >= 4, max(halfway.values()) <= 6) == (400, True, True)
