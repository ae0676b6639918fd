"""What a stream promises of its order: budgets, even visits, shares, little padding, and ranks with like work."""

from collections import Counter
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import Draws, assert_same_batches
from hypothesis import given, settings
from hypothesis import strategies as st
from streams import Words, lognormal, planned, run, source, stream, visits_in

import wavefeed as wf
from wavefeed.loader.stream import survey
from wavefeed.plan.stream import sorting

LENGTHS = {
    "varied": lambda rows: lognormal(rows, seed=rows),
    "short": lambda rows: lognormal(rows, 2, seed=rows),
    "equal": lambda rows: np.full(rows, 5.0),
    "two kinds": lambda rows: np.where(np.arange(rows) % 7, 1.0, 30.0),
}
mixtures = st.lists(
    st.tuples(st.sampled_from(list(LENGTHS)), st.sampled_from([1, 3, 17, 90, 400])), min_size=1, max_size=3
)
budgets = st.fixed_dictionaries(
    {"batch_seconds": st.sampled_from([90, 200, 700])},
    optional={
        "batch_rows": st.integers(1, 40),
        "batch_tokens": st.sampled_from([200, 900]),
        "quadratic_seconds": st.sampled_from([15, 60]),
        "bucket": st.booleans(),
    },
)
stages = st.tuples(
    st.integers(1, 5), budgets, st.lists(st.sampled_from([0, 0.01, 1, 5]), min_size=3, max_size=3), st.integers(1, 25)
)


def mixed(parts):
    return wf.mix({f"s{n}": source(f"s{n}", LENGTHS[kind](rows)) for n, (kind, rows) in enumerate(parts)})


def assert_within(batch, batch_seconds, batch_rows=np.inf, batch_tokens=np.inf, quadratic_seconds=np.inf, bucket=True):
    rows = batch.rows
    longest = max(row.duration for row in rows)
    assert 0 < len(rows) <= batch_rows
    assert len(rows) * (longest + longest * longest / quadratic_seconds) <= batch_seconds
    assert len(rows) * max(row["words"] for row in rows) <= batch_tokens
    assert len(set(batch.ids)) == len(rows)


@settings(max_examples=40)
@given(mixtures, st.lists(stages, min_size=1, max_size=4), st.integers(0, 3))
def test_through_any_chain_of_changes_budgets_hold_and_visits_stay_even(parts, chain, seed):
    corpus = mixed(parts)
    visits = Counter()
    state = None
    for ranks, budget, weights, steps in chain:
        weights = weights[: len(parts)] if any(weights[: len(parts)]) else None
        batches, state = run(corpus, ranks, steps, state, weights, seed=seed, allow_changes=True, **budget)
        for step in batches:
            for batch in step:
                assert_within(batch, **budget)
                assert not weights or all(weights[int(key[1])] for key in batch.ids)
            visits += visits_in([step])
            for number, (_, rows) in enumerate(parts):
                own = [visits[f"s{number}-{row}"] for row in range(rows)]
                assert max(own) - min(own) <= 2


@settings(max_examples=15)
@given(mixtures, budgets, st.integers(1, 3), st.integers(1, 29), st.sampled_from([None, [1, 5, 2]]))
def test_a_resume_at_any_step_is_exact(parts, budget, ranks, stop, weights):
    corpus = mixed(parts)
    weights = weights and weights[: len(parts)]
    whole, end = run(corpus, ranks, 30, weights=weights, **budget)
    _, state = run(corpus, ranks, stop, weights=weights, **budget)
    rest, resumed_end = run(corpus, ranks, 30 - stop, state, **budget)
    assert_same_batches(sum(rest, ()), sum(whole[stop:], ()))
    assert resumed_end == end


@settings(max_examples=20)
@given(
    mixtures,
    st.integers(1, 3),
    st.sampled_from([{"batch_rows": 3}, {"batch_tokens": 400, "batch_seconds": 120}, {"batch_seconds": 100}]),
)
def test_packed_batches_fit_their_sequences(parts, ranks, budget):
    batches, _ = run(mixed(parts), ranks, 15, task=Words(pack=160), **budget)
    for batch in sum(batches, ()):
        sequences = []
        for row in batch.rows:
            if not sequences or sequences[-1] + row["words"] > 160:
                sequences.append(0)
            sequences[-1] += row["words"]
        assert len(sequences) <= budget.get("batch_rows", budget.get("batch_tokens", np.inf) / 160)
        assert len(batch.ids) * max(row.duration for row in batch.rows) <= budget.get("batch_seconds", np.inf)
        assert len(set(batch.ids)) == len(batch.ids)


@pytest.fixture(scope="module")
def two():
    return {"large": source("large", lognormal(200_000)), "small": source("small", lognormal(20_000, 4, seed=1))}


class Counted(Draws):
    def __init__(self, tokens, pack=None):
        self.tokens = tokens
        self.pack_tokens = pack

    def costs(self, corpus):
        return corpus.durations, self.tokens


def words_of(corpus):
    return np.concatenate([table.column("words").mapped().to_numpy() for table in corpus.view.tables])


def rows_in(steps):
    return np.concatenate([rows for step in steps for rows in step])


def padding(steps, lengths):
    batches = [lengths[rows] for step in steps for rows in step]
    return 1 - sum(own.sum() for own in batches) / sum(len(own) * own.max() for own in batches)


@pytest.mark.parametrize("weights", [[3, 1], [1, 1]])
def test_padding_fullness_shares_balance_and_no_trend(two, weights):
    corpus = wf.mix(two, weights)
    seconds = corpus.durations
    steps = list(planned(stream(corpus, batch_seconds=200), 8))
    assert padding(steps, seconds) <= 0.015
    assert np.mean([seconds[rows].sum() for step in steps for rows in step]) >= 0.92 * 200

    rows = [np.concatenate(step) for step in steps]
    totals = np.cumsum([(0, 0), *((seconds[own[own >= 200_000]].sum(), seconds[own].sum()) for own in rows)], axis=0)
    small, both = (totals[500:] - totals[:-500]).T
    assert abs(small / both - weights[1] / sum(weights)).max() <= 0.02

    work = np.array([[(seconds[own] + seconds[own] ** 2 / 15).sum() for own in step] for step in steps])
    assert work.mean(axis=1).sum() >= 0.95 * work.max(axis=1).sum()
    lengths = [seconds[own].mean() for own in rows]
    assert abs(np.corrcoef(lengths[1:], lengths[:-1])[0, 1]) < 0.1
    assert abs(np.corrcoef(lengths, np.arange(len(lengths)))[0, 1]) < 0.1


def test_a_token_budget_spares_the_padding_of_text_for_few_more_steps(two):
    corpus = wf.mix(two, [3, 1])
    words = words_of(corpus)
    plain = list(planned(stream(corpus, Counted(words), batch_seconds=200, steps=400), 8))
    bounded = list(planned(stream(corpus, Counted(words), batch_seconds=200, batch_tokens=800, steps=400), 8))
    assert padding(plain, words) > 0.2
    assert padding(bounded, words) < 0.1
    heard = [corpus.durations[rows_in(steps)].sum() for steps in (plain, bounded)]
    assert heard[0] / heard[1] <= 1.1


def test_packed_sequences_are_full_and_of_all_lengths(two):
    words = words_of(two["large"])
    steps = list(planned(stream(two["large"], Counted(words, pack=512), batch_rows=4, steps=150), 4))
    rows = rows_in(steps)
    assert words[rows].sum() > 0.97 * 150 * 4 * 4 * 512
    assert len(set(rows)) == len(rows)
    assert words[rows].mean() == pytest.approx(words.mean(), rel=0.1)


@pytest.mark.parametrize("by", ["seconds", "rows", "tokens"])
def test_shares_in_each_unit_also_of_a_source_that_is_smaller_than_a_step(by):
    sizes = {"big": lognormal(20_000), "modest": lognormal(600, 3), "tiny": lognormal(40, 12)}
    corpus = wf.mix({name: source(name, seconds) for name, seconds in sizes.items()}, [6, 3, 1], by=by)
    steps = list(planned(stream(corpus, batch_seconds=200, steps=600), 4))
    rows = rows_in(steps)
    amounts = {"seconds": corpus.durations, "rows": np.ones(len(corpus)), "tokens": words_of(corpus)}[by]
    totals = np.bincount(np.searchsorted([20_000, 20_600], rows, side="right"), amounts[rows])
    assert totals / totals.sum() == pytest.approx([0.6, 0.3, 0.1], abs=0.02)
    assert padding([step for step in steps if step[0][0] < 20_000], corpus.durations) < 0.02


def test_text_without_audio_mixes_by_tokens():
    text = source("text", np.zeros(3000), words=np.random.default_rng(0).integers(5, 200, 3000))
    corpus = wf.mix({"speech": source("speech", lognormal(5000)), "text": text}, [1, 1], by="tokens")
    steps = planned(stream(corpus, batch_seconds=200, batch_tokens=800, steps=600), 1)
    rows = rows_in(steps)
    words = words_of(corpus)
    assert words[rows[rows >= 5000]].sum() / words[rows].sum() == pytest.approx(0.5, abs=0.02)
    assert [own["epoch_rows"] for own in corpus.sources] == [None, None]
    with pytest.raises(wf.Error, match=r"a mixture by tokens has no epochs\. Give the loader steps="):
        wf.Loader(corpus, Words(), batch_tokens=800)


def test_fewer_ranks_and_other_weights_take_hold_at_once(two):
    corpus = wf.mix(two, [1, 1])
    loader = stream(corpus, batch_seconds=200, rank=0, world_size=64)
    assert len(list(islice(loader, 20))) == 20
    loader.set_weights({"large": 1, "small": 9})
    steps = list(islice(planned(loader, 2), 500))
    rows = rows_in(steps)
    seconds = corpus.durations
    assert seconds[rows[rows >= 200_000]].sum() / seconds[rows].sum() == pytest.approx(0.9, abs=0.02)
    assert padding(steps, seconds) < 0.015


def test_each_lap_and_each_seed_groups_the_rows_anew():
    corpus = source("a", np.full(600, 2.0))
    first, second = (list(planned(stream(corpus, batch_rows=10, steps=120, seed=seed), 1)) for seed in (0, 1))
    for lap in (first[:60], first[60:], second[:60]):
        assert sorted(rows_in(lap)) == list(range(600))
    assert len({frozenset(step[0]) for step in first + second}) == 240
    assert abs(np.corrcoef(rows_in(first[:60]), np.arange(600))[0, 1]) < 0.15


def test_rows_with_one_id_are_shuffled_like_any_others():
    corpus = source("a", np.full(3, 2.0)).select([0, 1, 2] * 100)
    rows = rows_in(planned(stream(corpus, batch_rows=10, steps=30), 1))
    assert sorted(rows) == list(range(300))
    assert 0.2 < np.mean(rows[1:] % 3 == rows[:-1] % 3) < 0.5


def test_unsorted_batches_of_one_size():
    corpus = source("a", lognormal(503))
    steps = list(planned(stream(corpus, batch_rows=16, bucket=False, drop_last=True, steps=100), 3))
    assert {len(rows) for step in steps for rows in step} == {16}
    assert padding(steps, corpus.durations) > 0.4
    with pytest.raises(wf.Error, match="drop_last=True leaves nothing of 'dataset', whose rows do not fill one batch"):
        next(iter(stream(corpus[:9], batch_rows=16, drop_last=True)))


def test_zones_change_no_promise(monkeypatch):
    monkeypatch.setattr(sorting, "_CELL_ROWS", 4)
    corpus = source("a", lognormal(4000))
    loader = stream(corpus, batch_seconds=200, steps=300)
    assert loader._sampler.order.sources[0].queues.header.zones >= 16
    steps = list(planned(loader, 2))
    assert np.ptp(np.bincount(rows_in(steps))) <= 2
    assert padding(steps, corpus.durations) < 0.03


def test_few_groups_of_a_parquet_file_are_in_use_at_once(tmp_path, monkeypatch):
    seconds = lognormal(80_000)
    table = pa.table({"id": np.arange(80_000), "duration": seconds, "audio": [b"%d" % n for n in range(80_000)]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=100)
    corpus = wf.open(tmp_path / "a.parquet")
    monkeypatch.setattr(survey, "_ZONE_BYTES", sum(corpus.view.tables[0].origin.summary.group_bytes) / 15)
    steps = list(planned(stream(corpus, Draws(), batch_seconds=200, steps=1200), 2))
    groups = [set((np.concatenate(step) // 100).tolist()) for step in steps]
    first_uses = {group: number for number, own in reversed(list(enumerate(groups))) for group in own}
    last_uses = {group: number for number, own in enumerate(groups) for group in own}
    in_use = [sum(first_uses[group] <= number <= last_uses[group] for group in first_uses) for number in range(1200)]
    assert max(in_use) <= 3.5 * 800 / 16
    assert padding(steps, seconds) < 0.025


@pytest.mark.parametrize(
    "budget", [{"batch_seconds": 90}, {"batch_seconds": 200, "batch_tokens": 500}, {"batch_rows": 7}]
)
def test_no_batch_is_heavier_than_the_heaviest(budget):
    loader = stream(mixed([("varied", 400), ("short", 90)]), steps=400, **budget)

    def measures(batch):
        seconds = max(row.duration for row in batch.rows)
        words = max(row["words"] for row in batch.rows)
        return len(batch.ids) * np.array([seconds, words, seconds**2, words**2, seconds * words, 1])

    heaviest = loader.heaviest(6)
    for batch in heaviest:
        assert_within(batch, **{"batch_seconds": np.inf} | budget)
    assert loader.state_dict()["step"] == 0
    assert (np.max(list(map(measures, heaviest)), axis=0) >= np.max(list(map(measures, loader)), axis=0)).all()
