"""The order that keeps the reads of shards local."""

import json
from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import Draws, ids_of, on_ranks
from hypothesis import given
from hypothesis import strategies as st
from schedules import dealt, flat, mixtures, schedule_of

import wavefeed as wf
from wavefeed.plan.epochs import windows
from wavefeed.plan.epochs.schedule import SourceQuotas
from wavefeed.storage import cells
from wavefeed.storage.files import open_blob


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """One file of 40,000 rows in groups of 100, each of which embeds its own number."""
    seconds = np.random.default_rng(0).lognormal(np.log(7), 0.6, 40_000).clip(1, 30)
    table = pa.table({"id": np.arange(40_000), "duration": seconds, "audio": [b"%d" % n for n in range(40_000)]})
    pq.write_table(table, path := tmp_path_factory.mktemp("large") / "a.parquet", row_group_size=100)
    return wf.open(path)


def most_open_groups(rows):
    """The most groups that have been begun and not finished."""
    left, begun, most = Counter(row // 100 for row in rows), set(), 0
    for row in rows:
        begun.add(row // 100)
        left[row // 100] -= 1
        most = max(most, len(begun))
        begun -= set() if left[row // 100] else {row // 100}
    return most


def test_an_epoch_reads_one_window_at_a_time_with_little_padding(large):
    plan, seconds, epochs = wf.Plan(large, batch_seconds=200), large.durations, []
    for epoch in range(2):
        plan.set_epoch(epoch)
        epochs.append(list(plan))
        rows = [row for batch in epochs[-1] for row in batch]
        assert (sorted(rows), len(epochs[-1])) == (list(range(40_000)), len(plan))
        assert most_open_groups(rows) <= 67
        assert seconds.sum() / sum(len(batch) * seconds[batch].max() for batch in epochs[-1]) > 0.975
    assert len({frozenset(batch) for batch in epochs[0]} & {frozenset(batch) for batch in epochs[1]}) < 10
    assert most_open_groups([row for batch in wf.Plan(large, batch_seconds=200, shuffle=False) for row in batch]) <= 67


def test_shards_in_a_mixture_keep_their_shares_and_windows(large):
    corpus = wf.mix([large[:20_000], large[20_000:]], [4, 1], by="rows", hours=large.durations.sum() * 1.25 / 3600)
    rows = np.concatenate(list(wf.Plan(corpus, batch_seconds=200)))
    assert [(tenth < 20_000).mean() for tenth in np.array_split(rows, 10)] == pytest.approx([0.8] * 10, abs=0.02)
    assert len(set(rows[rows < 20_000][:19_000])) == 19_000  # no row repeats before its lap is over
    assert most_open_groups(rows[rows < 20_000][:19_000].tolist()) <= 67


def test_the_order_of_saved_shards_keeps_its_meaning(tmp_path):
    """Users hold states of shards. If this fails, migrate them; do not edit the expectation."""
    n = np.arange(6000)
    table = pa.table({"id": n, "duration": 1 + n * 7 % 19, "audio": [b"x"] * 6000})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=100)
    plan = wf.Plan(wf.open(tmp_path / "a.parquet"), batch_seconds=60, seed=2)
    plan.set_epoch(3)
    assert [rows[0] for rows in list(plan)[::150]] == [3224, 721, 2977, 2163, 32, 5968, 3702, 447]


def test_one_shard_on_many_ranks_and_a_resize(large):
    make, seen, state = partial(wf.Loader, large[:15_000], Draws(), batch_seconds=200, workers=0), [], None
    for world_size, steps in ((2, 30), (3, 20), (16, None)):
        found, state = on_ranks(make, world_size, state, steps)
        seen += ids_of(found)
    assert sorted(map(int, seen)) == list(range(15_000))
    assert len(json.dumps(state)) < 1000


def test_each_row_group_is_unpacked_once_and_the_spool_is_bounded(large, cache, monkeypatch):
    class Cells(Draws):
        def example(self, row, rng):
            return row.id, int(open_blob(row.path("audio")).read(0, 99))

    unpacked, unpack = [], cells._unpack
    monkeypatch.setattr(cells, "_unpack", lambda *given: (unpacked.append(given[1]), unpack(*given)))
    monkeypatch.setattr(cells, "SPOOL_BYTES", 4096 * 30)
    monkeypatch.setattr(windows, "_HELD_BYTES", 10 * large.view.tables[0].origin.summary.group_bytes[1])
    for batch in wf.Loader(large[:6000], Cells(), batch_seconds=200, workers=0):
        assert batch["draw"].tolist() == list(map(int, batch.ids))
    assert sorted(unpacked) == list(range(60))
    assert len([path for path in cache.glob("parquet/*/*") if not path.suffix]) <= 30


@given(mixtures(), st.integers(1, 4), st.integers(1, 7), st.booleans())
def test_windows_keep_the_plans_properties(case, group_rows, world_size, mixed):
    like, quotas, seconds, tokens = case
    groups = windows.ShardGroups(np.arange(like.rows) // group_rows - 1, np.full(like.rows, 10**9))
    options = {
        "shuffle": like.shuffle,
        "seed": like.seed,
        "mixture": SourceQuotas(quotas, None) if mixed else None,
    }
    schedule = schedule_of(seconds, tokens, like.budget, groups=groups, **options)
    epochs = [dealt(schedule, epoch, 0, world_size) for epoch in range(2)]
    assert (len(epochs[0]), flat(epochs[1])) == (len(epochs[1]), flat(dealt(schedule, 1, 0, 1)))
    counts = np.bincount(flat(epochs[1]), minlength=like.rows)
    for quota in quotas:
        assert counts[quota.positions].sum() == (quota.rows if mixed else len(quota.positions))
        assert np.ptp(counts[quota.positions]) <= 1
    found = [batch for step in epochs[1] for batch in step if not batch.filler]
    assert len({visit for batch in found for visit in zip(batch.rows, batch.repeats, strict=True)}) == counts.sum()
    for rows in (batch.rows for batch in found):
        assert len(rows) * seconds[rows].max() <= (like.budget.seconds or np.inf)
        assert len(rows) * tokens[rows].max() <= (like.budget.tokens or np.inf)
