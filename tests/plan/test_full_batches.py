"""`bucket=False` and `drop_last=True`."""

import numpy as np
import pytest
from helpers import Draws, ids_of, make_corpus, on_ranks, table_of, write_shards
from hypothesis import given, settings
from hypothesis import strategies as st

import wavefeed as wf


def rows_of(count, prefix="r"):
    return wf.open([{"id": f"{prefix}{n}", "duration": 1 + n % 17} for n in range(count)])


def maker(corpus, **options):
    return lambda **ranks: wf.Loader(corpus, Draws(), workers=0, **options, **ranks)


@pytest.mark.parametrize("budget", [{"batch_rows": 8}, {"batch_seconds": 80}, {"batch_seconds": 99, "batch_rows": 8}])
def test_without_buckets_any_rows_meet(tmp_path, budget):
    corpus = table_of(tmp_path / "m.jsonl", np.linspace(1, 10, 803))
    batches = list(wf.Loader(corpus, Draws(), bucket=False, workers=0, **budget))
    assert sorted(ids_of(batches)) == sorted(row.id for row in corpus)
    assert sorted(len(batch.rows) for batch in batches) == [3] + [8] * 100
    spreads = [np.var([row.duration for row in batch.rows], ddof=1) for batch in batches]
    assert np.mean(spreads) == pytest.approx(corpus.durations.var(), rel=0.1)


@settings(max_examples=40)
@given(st.integers(30, 90), st.integers(1, 7), st.integers(1, 4), st.integers(1, 5), st.integers(0, 3), st.booleans())
def test_all_batches_are_full_on_any_ranks_and_after_a_resume(count, size, ranks, later_ranks, steps, bucket):
    make = maker(rows_of(count), batch_rows=size, bucket=bucket, drop_last=True)
    alone = list(make())
    assert [len(batch.rows) for batch in alone] == [size] * (count // size)
    assert len(set(ids_of(alone))) == count // size * size
    together, state = on_ranks(make, ranks)
    assert len(together) == ranks * len(make(rank=0, world_size=ranks)) == len(alone) // ranks * ranks
    assert sorted(batch.ids for batch in together) == sorted(batch.ids for batch in alone[: len(together)])
    assert (state["epoch"], state["consumed"], any(batch.filler for batch in together)) == (1, 0, False)
    begun, state = on_ranks(make, ranks, steps=steps)
    if state["consumed"]:
        rest, state = on_ranks(make, later_ranks, state)
        assert len(rest) == (len(alone) - len(begun)) // later_ranks * later_ranks
        taken = {tuple(batch.ids) for batch in begun + rest}
        assert len(taken) == len(begun + rest)
        assert taken <= {tuple(batch.ids) for batch in alone}
        assert (state["epoch"], state["consumed"]) == (1, 0)


@pytest.mark.parametrize("bucket", [False, True])
def test_other_rows_are_dropped_in_each_epoch(bucket):
    loader = maker(rows_of(23), batch_rows=5, bucket=bucket, drop_last=True)()
    assert len({key for _ in range(12) for key in ids_of(loader)}) == 23


def test_mixtures_shards_and_plans_give_full_batches(tmp_path):
    write_shards(make_corpus(tmp_path, [0.1 + n / 100 for n in range(31)]), 9)
    mixture = wf.mix([rows_of(50), rows_of(7, "s")], weights=[1, 1], by="rows", until="all")
    for corpus, visits in [(mixture, 100), (wf.open(tmp_path / "parquet"), 31), (wf.open(tmp_path / "tar"), 31)]:
        options = {"batch_rows": 6, "bucket": False, "drop_last": True, "rank": 1, "world_size": 2}
        batches = list(wf.Loader(corpus, Draws(), workers=0, **options))
        assert [len(batch.rows) for batch in batches] == [6] * (visits // 12)
        plan = wf.Plan(corpus, **options)
        assert list(plan) == [[row.index for row in batch.rows] for batch in batches]
        assert not plan.is_filler(len(plan) - 1)


def test_nothing_to_give_and_a_state_of_other_settings_are_refused():
    with pytest.raises(wf.Error, match="leaves nothing: an epoch has 1 full batches, for 2 ranks"):
        len(maker(rows_of(9), batch_rows=5, drop_last=True)(rank=0, world_size=2))
    state = maker(rows_of(40), batch_seconds=50)().state_dict()
    for options in ({"bucket": False}, {"drop_last": True}):
        with pytest.raises(wf.Error, match="bucket=, drop_last="):
            maker(rows_of(40), batch_seconds=50, **options)().load_state_dict(state)
