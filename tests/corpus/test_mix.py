"""Mixtures: their shares, and the plan's seven properties for them."""

import json
import math
import pickle
import shutil
from collections import Counter
from functools import partial

import numpy as np
import pyarrow.compute as pc
import pytest
from helpers import Draws, assert_same_batches, ids_of, make_corpus, on_ranks, table_of, write_jsonl
from hypothesis import given, settings
from hypothesis import strategies as st
from test_plan import dealt, flat, plain, schedule_of, seconds_of_a_row, world_sizes

import wavefeed as wf
from wavefeed.corpus.mixture import Quota
from wavefeed.distributed.ranks import Ranks
from wavefeed.plan.budget import Budget
from wavefeed.plan.epochs.heaviest import heaviest
from wavefeed.plan.epochs.schedule import Shares


@st.composite
def mixtures(draw, repeats=True):
    sizes = draw(st.lists(st.integers(1, 4) | st.integers(1, 30), min_size=1, max_size=3))
    rows = sum(sizes)
    seconds = np.array(draw(st.lists(seconds_of_a_row, min_size=rows, max_size=rows)))
    tokens = np.array(draw(st.lists(st.integers(0, 50), min_size=rows, max_size=rows)))
    places = np.split(np.array(draw(st.permutations(range(rows)))), np.cumsum(sizes)[:-1])
    quotas = [Quota("", own, draw(st.integers(1, len(own) * (4 if repeats else 1)))) for own in places]
    limits = st.tuples(st.none() | st.floats(10, 80), st.none() | st.integers(1, 9), st.none() | st.integers(50, 400))
    budget, shares = Budget(*draw(limits.filter(any))), Shares(quotas, draw(st.sampled_from([None, seconds])))
    options = {"shuffle": draw(st.booleans()), "seed": draw(st.integers(0, 9)), "shares": shares}
    return schedule_of(seconds, tokens, budget, **options), quotas, seconds, tokens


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
        assert counts[quota.places].sum() == quota.rows
        assert np.ptp(counts[quota.places]) <= 1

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
        laps, own = len(quota.places) / quota.rows, set(quota.places.tolist())
        epochs = [own.intersection(flat(dealt(schedule, first + e, 0, 1))) for e in range(math.ceil(laps))]
        assert set().union(*epochs) == own
        assert len(set().union(*epochs[: math.floor(laps)])) == math.floor(laps) * quota.rows


@settings(max_examples=150)
@given(mixtures())
def test_membership_changes_each_epoch(case):
    schedule, quotas, seconds, _ = case
    epochs = [Counter(tuple(sorted(step[0].rows)) for step in dealt(schedule, epoch, 0, 1)) for epoch in range(5)]
    largest = max(map(len, epochs[0]))
    room = len(seconds) > 2 * largest or all(quota.rows <= len(quota.places) for quota in quotas)
    if schedule.shuffle and largest > 1 and epochs[0].total() > 1 and room:
        assert all(epochs[n] != epochs[n + 1] for n in range(4))


@given(mixtures(), st.integers(1, 5), st.lists(st.tuples(world_sizes, st.integers(1, 4)), max_size=4))
def test_resumes_and_resizes(case, world_size, resizes):
    schedule, seen = case[0], []
    steps = dealt(schedule, 1, 0, world_size)
    for done, step in list(enumerate(steps, 1))[-8:]:
        assert plain(dealt(schedule, 1, step[0].consumed, world_size)) == plain(steps[done:])
        assert schedule.steps_left(1, step[0].consumed, Ranks(0, world_size)) == len(steps) - done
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


@pytest.fixture
def three(tmp_path):
    """400 s in 200 rows, 100 s in 10 rows, and 40 s in 40 rows."""
    return [table_of(tmp_path / name, [s] * rows) for name, s, rows in (("a", 2, 200), ("b", 10, 10), ("c", 1, 40))]


def drawn(corpus):
    counts = Counter(key[0] for key in ids_of(wf.Loader(corpus, Draws(), batch_seconds=40, workers=0)))
    assert sorted(counts.values()) == sorted(s["epoch_rows"] for s in corpus.sources if s["epoch_rows"])
    return dict(counts)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"a": 200, "b": 10}),
        ({"until": "all", "by": "rows"}, {"a": 200, "b": 10}),
        ({"weights": [1, 1]}, {"a": 50, "b": 10}),
        ({"weights": [1, 1], "until": "all"}, {"a": 200, "b": 40}),
        ({"weights": [3, 1], "by": "rows"}, {"a": 30, "b": 10}),
        ({"weights": [3, 1], "by": "rows", "until": "all"}, {"a": 200, "b": 67}),
        ({"weights": [3, 1], "hours": 1}, {"a": 1350, "b": 90}),
        ({"weights": [4, 1], "by": "rows", "hours": 0.5}, {"a": 400, "b": 100}),
        ({"temperature": 2}, {"a": 100, "b": 10}),
        ({"weights": [9, 1], "temperature": 2, "by": "rows"}, {"a": 30, "b": 10}),
        ({"weights": [1, 0], "until": "all"}, {"a": 200}),
    ],
)
def test_an_epoch_has_each_source_in_its_share(three, options, expected):
    assert drawn(wf.mix(three[:2], **options)) == expected


def test_nesting_and_the_source_column(three):
    a, b, c = three
    inner = wf.mix({"a": a, "b": b}, {"b": 1, "a": 3}, by="rows")  # 60 s and 100 s
    outer = wf.mix({"ab": inner, "c": c}, [2, 1])
    assert drawn(outer) == {"a": 15, "b": 5, "c": 40}
    assert Counter(row["source"] for row in outer) == {"ab/a": 200, "ab/b": 10, "c": 40}
    assert [source["name"] for source in outer.sources] == ["ab/a", "ab/b", "c"]
    assert outer.sources[1] == pytest.approx(
        {"name": "ab/b", "rows": 10, "hours": 100 / 3600, "epoch_rows": 5, "epoch_hours": 50 / 3600, "repeats": 0.5}
    )
    listed = wf.mix([inner, c, c])
    assert list(dict.fromkeys(row["source"] for row in listed)) == [source["name"] for source in listed.sources]
    assert len(listed.sources) == len({source["name"] for source in listed.sources}) == 4


def test_weights_apply_to_what_filters_and_splits_leave(three, caplog):
    corpus = wf.mix(dict(zip("abc", three, strict=True)), [1, 1, 1], by="rows")
    assert drawn(corpus.filter(lambda row: row.id not in ("b0", "b1"))) == {"a": 8, "b": 8, "c": 8}
    assert drawn(corpus.filter(pc.field("source") != "b")) == {"a": 40, "c": 40}
    assert "'b' has no rows left" in caplog.text
    assert drawn(corpus[::-1].with_columns(language="de")) == {"a": 10, "b": 10, "c": 10}
    assert [part.columns for part in corpus.split([1, 1], apart="source")] == [corpus.columns] * 2


def test_sources_keep_their_own_roots_columns_and_audio(tmp_path):
    one = wf.open(make_corpus(tmp_path / "one", [0.3, 0.4], state_durations=False)).with_columns(snr=3)
    make_corpus(tmp_path / "two", [0.5])
    rooted = write_jsonl(tmp_path / "m.jsonl", [{"audio": "0.wav", "source": "x", "text": "y", "offset": 0.25}])
    funasr = write_jsonl(tmp_path / "two" / "f.jsonl", [{"key": "k", "source": "0.wav", "target": "z"}])
    corpus = wf.mix({"a": one, "b": wf.open(rooted, root={"x": tmp_path / "two"}), "c": wf.open(funasr)})
    corpus = pickle.loads(pickle.dumps(corpus.with_columns(source=lambda row: row["source"].upper())))
    assert [(row["source"], row["original_source"], row["snr"], row["start"]) for row in corpus] == [
        ("A", None, 3, None),
        ("A", None, 3, None),
        ("B", "x", None, 0.25),
        ("C", None, None, None),
    ]
    assert all(tuple(row) == corpus.columns for row in corpus)
    with wf.Loader(corpus, wf.tasks.ASR(), batch_tokens=99, batch_seconds=9, workers=1) as loader:
        (batch,) = loader
    found = sorted(zip(batch["speech_lengths"].tolist(), batch["text"], strict=True))
    assert found == [(4000, "y"), (4800, "c"), (6400, "ab c"), (8000, "z")]


@pytest.fixture
def make(tmp_path):
    rng = np.random.default_rng(0)
    sources = [table_of(tmp_path / "a", rng.uniform(1, 9, 60)), table_of(tmp_path / "b", rng.uniform(1, 3, 7))]
    return partial(wf.Loader, wf.mix(sources, [3, 2], by="rows", hours=0.05), Draws(), batch_seconds=20, workers=0)


@pytest.mark.parametrize("world_size", [1, 3])
def test_restoring_at_every_step_is_bit_exact(make, world_size):
    first, state = on_ranks(make, world_size)
    whole = first + on_ranks(make, world_size, state)[0]
    assert len({draw for batch in whole for draw in batch["draw"].tolist()}) == len(ids_of(whole))
    stepwise, state = [], None
    while len(stepwise) < len(whole):
        batches, state = on_ranks(make, world_size, state, steps=1)
        stepwise += batches
    assert_same_batches(stepwise, whole)
    assert (state["epoch"], state["consumed"], len(json.dumps(state)) < 1000) == (2, 0, True)


def test_from_two_ranks_to_three_to_one(make):
    seen, state = [], None
    for world_size, steps in ((2, 2), (3, 1), (1, None)):
        batches, state = on_ranks(make, world_size, state, steps)
        seen += [pair for batch in batches for pair in zip(batch.ids, batch["draw"].tolist(), strict=True)]
    assert seen == [pair for batch in make() for pair in zip(batch.ids, batch["draw"].tolist(), strict=True)]


def test_a_state_survives_a_move_and_names_other_shares(tmp_path, make):
    def loader(folder, **options):
        corpus = wf.mix([wf.open(folder / "a"), wf.open(folder / "b")], **options)
        return wf.Loader(corpus, Draws(), batch_seconds=20, workers=0)

    next(iter(source := loader(tmp_path, weights=[1, 1])))
    moved = shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-moved"))
    loader(moved, weights=[2, 2]).load_state_dict(source.state_dict())
    with pytest.raises(wf.Error, match=r"settings: the mixture's sources or shares differ, "):
        loader(moved, weights=[2, 1]).load_state_dict(source.state_dict())


def test_the_order_of_a_saved_mixture_keeps_its_meaning(three):
    """Users hold states of mixtures. If this fails, migrate them; do not edit the expectation."""
    loader = wf.Loader(wf.mix(three, [1, 9, 2], hours=0.05), Draws(), batch_seconds=30, seed=4, workers=0)
    loader.set_epoch(3)
    assert loader.state_dict()["costs"] == "f861ac1e349c0803/cc9ddaf82dd3abee"
    assert [" ".join(batch.ids[:3]) for batch in loader] == [
        "b9 b2 b1",
        "c17 c0 c35",
        "c8 a73 a71",
        "b3 b5 b7",
        "b0 b4 b2",
        "a36 a108 a86",
        "b1 a125 a15",
        "a118 b5 c14",
        "b3 b8 b6",
        "c20 c24 c22",
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"weights": [1]}, "one number for each of the 3"),
        ({"weights": [0, 0, 0]}, "not all 0"),
        ({"weights": [1, -1, 1]}, "a weight must"),
        ({"weights": {"x": 1}}, "but the sources are"),
        ({"by": "hours"}, "by must"),
        ({"temperature": 0}, "temperature must"),
        ({"until": "all", "hours": 3}, "Give one"),
        ({"column": "text"}, "cannot name the source"),
    ],
)
def test_bad_settings(three, options, cause):
    with pytest.raises(wf.Error, match=cause):
        wf.mix(three, **options)


def test_bad_sources(three):
    with pytest.raises(wf.Error, match="list or a dict of corpora"):
        wf.mix(three[0])
    with pytest.raises(wf.Error, match="'b' has no rows"):
        wf.mix({"a": three[0], "b": three[1][:0]})
