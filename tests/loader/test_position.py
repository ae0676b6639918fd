"""Iterating, epochs and saved states."""

import json
import pickle
import shutil
from itertools import islice

import pytest
import torch
from helpers import Draws, assert_same_batches, write_jsonl
from stand_ins import ArrayDraws

import wavefeed as wf


@pytest.fixture
def make(manifest):
    return lambda **options: wf.Loader(wf.open(manifest), ArrayDraws(), **{"batch_seconds": 3, "workers": 0} | options)


def take(loader, count):
    return list(islice(loader, count))


def resumed(loader, state):
    loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def test_a_plain_iterable_whose_epochs_follow_each_other(make):
    loader, other = make(), make()
    assert not isinstance(loader, torch.utils.data.DataLoader)
    first, second = list(loader), take(loader, len(loader))  # trainers never ask past the length
    assert len(first) == len(loader)
    assert [batch.ids for batch in first] != [batch.ids for batch in second]
    assert (loader.state_dict()["epoch"], loader.state_dict()["consumed"]) == (2, 0)
    other.sampler.set_epoch(1)
    assert_same_batches(list(other), second)


def test_iter_has_no_side_effects(make):
    expected, source = list(make()), make()
    take(source, 3)
    loader = resumed(make(workers=1), source.state_dict())
    iter(loader)
    assert loader._pipeline._pool is None
    assert loader.state_dict() == source.state_dict()
    assert_same_batches(take(loader, 2), expected[3:5])
    assert loader.state_dict()["consumed"] == sum(len(batch.ids) for batch in expected[:5])  # not what is prefetched
    assert_same_batches(list(loader), expected[5:])


@pytest.mark.parametrize("world_size", [1, 3])
def test_restoring_at_every_step(make, world_size):
    ranks = {"rank": world_size - 1, "world_size": world_size}
    loader, batches, states = make(**ranks), [], []
    for _ in range(2):
        for batch in loader:
            batches.append(batch)
            states.append(loader.state_dict())
    for done, state in enumerate(states[: len(loader)], 1):
        again = resumed(make(**ranks), state)
        assert len(again) == len(loader)
        assert_same_batches((list(again) + list(again))[: len(batches) - done], batches[done:])


def test_from_two_ranks_to_three_to_one(make):
    state, seen = make().state_dict(), []
    for world_size, steps in [(2, 2), (3, 1), (1, None)]:
        loaders = [resumed(make(rank=rank, world_size=world_size), state) for rank in range(world_size)]
        for step in zip(*(take(loader, steps) for loader in loaders), strict=True):
            seen += [pair for batch in step for pair in zip(batch.ids, batch["draw"].tolist(), strict=True)]
        state = loaders[0].state_dict()
        assert all(loader.state_dict() == state for loader in loaders)
    assert sorted(seen) == sorted(
        pair for batch in make() for pair in zip(batch.ids, batch["draw"].tolist(), strict=True)
    )


def test_set_epoch_keeps_a_loaded_position_only_in_its_epoch(make):
    source = make()
    source.set_epoch(4)
    batches = iter(source)
    next(batches)
    state, rest = source.state_dict(), list(batches)
    loader = resumed(make(), state)
    loader.set_epoch(4)
    assert_same_batches(list(loader), rest)
    resumed(loader, state).set_epoch(5)
    assert_same_batches(list(loader), list(source))


def test_a_loop_cannot_go_on_after_a_jump(make):
    loader = make()
    early, running = iter(loader), iter(loader)
    next(running)
    loader.set_epoch(0)
    next(running)
    loader.set_epoch(3)
    with pytest.raises(wf.Error, match="Start a new loop"):
        next(running)
    next(early)
    assert loader.state_dict()["epoch"] == 3


def test_the_state_is_small_with_fixed_keys_and_survives_a_move(make, manifest, tmp_path):
    loader = make()
    template = loader.state_dict()
    take(loader, 2)
    assert loader.state_dict().keys() == template.keys()
    assert len(json.dumps(template)) < 1000
    moved = wf.Loader(wf.open(shutil.copy(manifest, tmp_path)), Draws(), batch_seconds=3, workers=0)
    assert_same_batches(list(resumed(moved, loader.state_dict())), list(make())[2:])


def test_a_state_says_what_differs(make, manifest, tmp_path):
    state, rows = make().state_dict(), [json.loads(line) for line in manifest.read_text().splitlines()]
    for options, cause in [({"seed": 1}, "seed was 0 and is 1"), ({"batch_seconds": 4}, "batch_seconds was 3.0")]:
        with pytest.raises(wf.Error, match=cause):
            make(**options).load_state_dict(state)
    for changed, cause in [
        (rows[:-1], "rows was 40 and is 39"),
        ([rows[0] | {"id": "new"}, *rows[1:]], "ids or their order differ"),
        ([rows[0] | {"duration": 0.9}, *rows[1:]], "durations or token counts differ"),
    ]:
        with pytest.raises(wf.Error, match=cause):
            resumed(wf.Loader(wf.open(write_jsonl(tmp_path / "m.jsonl", changed)), Draws(), batch_seconds=3), state)
    for bad, cause in [
        ({}, "not a loader's state"),
        (state | {"version": 9}, "version 9"),
        (state | {"consumed": 40}, "damaged"),
    ]:
        with pytest.raises(wf.Error, match=cause):
            make().load_state_dict(bad)


def test_a_state_of_version_1_keeps_its_meaning(make):
    """Users hold states like this one. If this fails, migrate them; do not edit the expectation."""
    state = {
        "version": 1,
        "epoch": 3,
        "consumed": 23,
        "rows": 40,
        "corpus": "4d4c6f278fd90477",
        "costs": "d494e0905687778d",
        "batch_seconds": 3.0,
        "batch_rows": None,
        "batch_tokens": None,
        "shuffle": True,
        "seed": 0,
    }
    assert [" ".join(batch.ids) for batch in resumed(make(), state)] == [
        "u15 u27 u38 u39",
        "u1 u0 u12 u13 u30 u7 u24",
        "u23 u17 u11",
        "u4 u28 u10",
    ]


def test_a_running_loader_pickles_with_its_position(make):
    with make(workers=1) as loader:
        take(loader, 2)
        assert pickle.loads(pickle.dumps(loader)).state_dict() == loader.state_dict()


def test_ranks_come_from_the_launcher_when_they_are_needed(make, monkeypatch):
    loader = make()
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(wf.Error, match="rank is unknown"):
        len(loader)
    monkeypatch.setenv("RANK", "1")
    assert_same_batches(list(loader), list(make(rank=1, world_size=2)))


def test_ranks_come_from_torch_distributed_first(make, monkeypatch):
    expected = list(make(rank=2, world_size=3))
    monkeypatch.setenv("WORLD_SIZE", "2")
    for name, value in [("is_initialized", True), ("get_rank", 2), ("get_world_size", 3)]:
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    assert_same_batches(list(make()), expected)


def test_fillers_keep_more_ranks_than_rows_in_step(manifest):
    loaders = [wf.Loader(wf.open(manifest)[:2], Draws(), batch_rows=8, rank=rank, world_size=3) for rank in range(3)]
    assert [[(len(batch.ids), batch.filler) for batch in loader] for loader in loaders] == [
        [(1, False)],
        [(1, False)],
        [(1, True)],
    ]
