"""Where each loop begins, for epochs and streams, and what it sees of a task that has changed."""

from itertools import islice

import numpy as np
import pytest
from helpers import Draws, assert_same_batches, ids_of, table_of

import wavefeed as wf

KINDS = pytest.mark.parametrize("kind", [{}, {"steps": 10}], ids=["epochs", "stream"])


@pytest.fixture
def corpus(tmp_path):
    return table_of(tmp_path / "u", [1] * 40, group=lambda n: "a" if n < 36 else "b")


def make(corpus, task=None, **options):
    return wf.Loader(corpus, task or Draws(), **{"batch_rows": 4, "workers": 0} | options)


@KINDS
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("resumed_at", [0, 3, 9])
def test_a_first_look_changes_nothing(corpus, kind, workers, resumed_at):
    earlier = make(corpus, **kind)
    list(islice(earlier, resumed_at))
    with make(corpus, workers=workers, **kind) as loader:
        loader.load_state_dict(earlier.state_dict())
        look = next(iter(loader))
        batches = list(loader)
    assert_same_batches(batches, list(make(corpus, **kind))[resumed_at:])
    assert_same_batches([look], batches[:1])


@KINDS
@pytest.mark.parametrize("steps", [1, 2, 5])
def test_loops_that_keep_stopping_early_reach_all_rows(corpus, kind, steps):
    loader = make(corpus, **kind)
    batches = [batch for _ in range(10 // steps + (steps == 1)) for batch in islice(loader, steps)]
    assert_same_batches(batches[steps == 1 :], list(make(corpus, **kind)))


def test_an_unshuffled_loop_begins_at_the_top_and_repeats_its_draws(corpus):
    loader = make(corpus, shuffle=False)
    first = list(loader)
    list(islice(loader, 3))
    assert_same_batches(list(loader), first)
    loader.set_epoch(1)
    other = list(loader)
    assert ids_of(other) == ids_of(first)
    assert other[0]["draw"].tolist() != first[0]["draw"].tolist()
    assert_same_batches(list(loader), other)


@pytest.mark.parametrize("weights", [[1, 1], [1, 0]])
@pytest.mark.parametrize("until", ["first", "all"])
def test_an_unshuffled_loop_gives_each_row_once_whatever_the_weights(corpus, weights, until):
    for weighted in (wf.mix([corpus[:36], corpus[36:]], weights, until=until), corpus.balance("group", until=until)):
        assert sorted(ids_of(make(weighted, shuffle=False))) == sorted(row.id for row in corpus)
        assert sorted(row for rows in wf.Plan(weighted, batch_rows=4, shuffle=False) for row in rows) == [*range(40)]


def test_an_epoch_of_balance_is_as_large_as_the_corpus(corpus):
    groups = [row["group"] for batch in make(corpus.balance("group")) for row in batch.rows]
    assert (groups.count("a"), groups.count("b")) == (20, 20)


@KINDS
@pytest.mark.parametrize("workers", [0, 1])
def test_each_loop_sees_the_task_as_it_is_then(corpus, kind, workers):
    class Levelled(wf.Task):
        def example(self, row, rng):
            return self.levels[-1]

        def collate_arrays(self, examples):
            return {"level": np.array(examples)}

    task = Levelled()
    task.levels = [0]
    with make(corpus, task, workers=workers, **kind) as loader:
        for level in range(3):
            task.levels.append(level)
            assert {int(batch["level"][0]) for batch in islice(loader, 3 if kind else None)} == {level}


def test_an_unchanged_task_keeps_its_workers(corpus):
    with make(corpus, workers=1) as loader:
        list(loader)
        pool = loader._pipeline._pool
        list(loader)
        assert loader._pipeline._pool is pool


@pytest.mark.parametrize("name", ["batch_seconds", "task", "epoch", "num_workers"])
def test_setting_an_attribute_is_an_error(corpus, name):
    with pytest.raises(wf.Error, match=f"no attribute '{name}' to set"):
        setattr(make(corpus), name, 1)


def test_a_ranks_part_is_not_gathered_as_the_whole(corpus):
    results = wf.Results()
    for batch in make(corpus, shuffle=False, rank=1, world_size=2):
        results.add(batch, batch.ids)
    with pytest.raises(wf.Error, match="from only 1 of the loader's 2 ranks"):
        results.gather()


@KINDS
@pytest.mark.parametrize("shuffle", [True, False])
def test_the_variant_is_the_speed_that_was_applied(manifest, kind, shuffle):
    speeds = [0.5, 1, 2]

    class Heard(wf.Task):
        def __init__(self):
            self.audio = wf.AudioInput(augment=[wf.augment.Crop(0.1), wf.augment.Speed(speeds), wf.augment.Crop(0.2)])

        def costs(self, corpus):
            return np.ones(len(corpus)), None

        def example(self, row, rng):
            return round(1600 / self.audio.read(row, rng).length, 1), speeds[row.variant]

        def collate(self, examples):
            return {"pairs": examples}

    loader = make(wf.open(manifest), Heard(), shuffle=shuffle or bool(kind), **kind)
    assert {pair for batch in loader for pair in batch["pairs"]} == {(0.5, 0.5), (1, 1), (2, 2)}
    assert all(
        [speeds[row.variant] for row in batch.rows] == [heard for heard, _ in batch["pairs"]]
        for batch in make(wf.open(manifest), Heard())
    )


@KINDS
def test_rows_without_audio_need_a_budget_that_limits_them(tmp_path, kind):
    corpus = table_of(tmp_path / "u", [0] * 50 + [1] * 5)
    with pytest.raises(wf.Error, match="50 of 55 rows have no audio"):
        make(corpus, batch_rows=None, batch_seconds=10, **kind)
    assert max(len(batch.rows) for batch in make(corpus, batch_seconds=10, **kind)) == 4
