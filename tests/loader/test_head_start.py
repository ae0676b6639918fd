"""The workers go on into the next epoch, and nothing but the wait changes."""

import copy
import gc
import os
import pickle
import threading
import time
import weakref
from itertools import islice

import pytest
from helpers import assert_same_batches, table_of
from stand_ins import ArrayDraws

import wavefeed as wf
from wavefeed.loader import pipeline
from wavefeed.plan.epochs.schedule import Schedule

STEPS = 8
DEPTH = 3  # of one worker


class Watched:
    """A loader of one row a batch, whose task notes each visit in a file. A visit is known by its random draw."""

    def __init__(self, folder, *, rows=STEPS, workers=1, **options):
        class Noting(ArrayDraws):  # a local class is sent by value, so the workers import no torch
            def example(self, row, rng):
                visit = str(rng.integers(1 << 62))
                with open(folder / "visits", "a") as file:
                    file.write(f"{visit}\n")
                if (folder / f"crash-{visit}").exists():
                    os._exit(3)
                if (folder / f"fail-{visit}").exists():
                    raise ZeroDivisionError("planted")
                return visit, rng.random()

        class Silent(ArrayDraws):
            def example(self, row, rng):
                return str(rng.integers(1 << 62)), rng.random()

        self.folder = folder
        self.corpus = table_of(folder / "u", [1] * rows)
        self.loader = wf.Loader(self.corpus, Noting(), batch_rows=1, workers=workers, **options)
        self._reference = wf.Loader(self.corpus, Silent(), batch_rows=1, workers=0)
        (folder / "visits").touch()

    def expected(self, epoch):
        """The batches of `epoch` without workers."""
        self._reference.set_epoch(epoch)
        return list(self._reference)

    def visits(self, epoch):
        return [batch["id"][0] for batch in self.expected(epoch)]

    def times_made(self, epoch):
        """How often each step of `epoch` has been worked on."""
        noted = (self.folder / "visits").read_text().split()
        return [noted.count(visit) for visit in self.visits(epoch)]

    def wait_for(self, epoch, steps=DEPTH, times=1):
        wait_until(lambda: min(self.times_made(epoch)[:steps]) >= times)

    def plant(self, fault, epoch, step):
        path = self.folder / f"{fault}-{self.visits(epoch)[step]}"
        path.touch()
        return path

    def run(self, epoch):
        """Take a whole loop, which must be `epoch`."""
        assert_same_batches(list(self.loader), self.expected(epoch))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    watched = Watched(tmp_path_factory.mktemp("watched"))
    with watched.loader:
        yield watched


@pytest.fixture
def epoch(_shared):
    """The shared loader's epoch, which no other test comes near."""
    fresh = _shared.loader.state_dict()["epoch"] + 100
    _shared.loader.set_epoch(fresh)
    return fresh


@pytest.fixture
def watched(_shared, epoch):
    """One loader for most tests, because a worker takes longer to start than they take to run."""
    return _shared


@pytest.mark.parametrize("trainer", ["plain", "set_epoch", "sampler", "state"])
def test_the_next_epochs_first_batches_are_made_before_it_begins_and_only_once(watched, epoch, trainer):
    loader = watched.loader
    for current in range(epoch, epoch + 3):
        if trainer == "set_epoch":
            loader.set_epoch(current)
        elif trainer == "sampler":
            loader.sampler.set_epoch(current)
        elif trainer == "state":
            loader.load_state_dict(loader.state_dict())
        watched.run(current)
        assert watched.times_made(current) == [1] * STEPS
        watched.wait_for(current + 1)


def test_a_trainer_may_stop_at_the_length_and_keep_its_iterator(watched, epoch):
    kept = iter(watched.loader)
    assert_same_batches(list(islice(kept, STEPS)), watched.expected(epoch))
    watched.wait_for(epoch + 1)
    watched.run(epoch + 1)
    assert watched.times_made(epoch + 1) == [1] * STEPS
    assert next(kept, None) is None


def test_the_state_and_the_figures_count_only_what_is_handed_out(watched, epoch):
    loader = watched.loader
    loader.stats(reset=True)
    watched.run(epoch)
    figures = loader.stats()
    watched.wait_for(epoch + 1)
    assert (loader.state_dict()["epoch"], loader.state_dict()["consumed"]) == (epoch + 1, 0)
    assert loader.stats() == figures
    assert (figures["batches"], figures["rows"]) == (STEPS, STEPS)
    next(iter(loader))
    assert loader.stats()["first_batch_seconds"] > figures["first_batch_seconds"]
    assert loader.stats()["waited_share"] == figures["waited_share"]


def test_the_two_epochs_share_one_depth(watched, epoch):
    loader = watched.loader
    for taken, _ in enumerate(loader, 1):
        room = max(0, taken + DEPTH - STEPS)
        if room:
            watched.wait_for(epoch + 1, room)
        loader.heaviest(1)  # the worker does this after all else that it has been sent
        if taken < STEPS:
            assert watched.times_made(epoch + 1) == [1] * room + [0] * (STEPS - room)
    assert sum(watched.times_made(epoch + 1)) == DEPTH + 1  # the last `heaviest` was of the next epoch


def test_heaviest_leaves_the_head_start_alone(watched, epoch):
    watched.run(epoch)
    watched.wait_for(epoch + 1)
    assert len(watched.loader.heaviest(1)) == 1
    watched.run(epoch + 1)
    assert sum(watched.times_made(epoch + 1)) == STEPS + 1


def test_a_jump_drops_what_was_made_ahead_with_its_errors(watched, epoch):
    loader = watched.loader
    planted = watched.plant("fail", epoch + 1, 0)
    watched.run(epoch)
    watched.wait_for(epoch + 1)
    loader.set_epoch(epoch + 5)
    watched.run(epoch + 5)
    watched.wait_for(epoch + 6)
    loader.load_state_dict(loader.state_dict() | {"consumed": 2})
    assert_same_batches(list(loader), watched.expected(epoch + 6)[2:])
    watched.wait_for(epoch + 7)  # a resumed loop goes on ahead too
    planted.unlink()
    loader.set_epoch(epoch + 1)
    watched.run(epoch + 1)


def test_an_error_that_was_made_ahead_waits_for_its_turn(watched, epoch):
    planted = watched.plant("fail", epoch + 1, 1)
    watched.run(epoch)
    watched.wait_for(epoch + 1)
    batches = iter(watched.loader)
    first = next(batches)
    with pytest.raises(ZeroDivisionError, match="planted"):
        next(batches)
    assert watched.loader.state_dict()["consumed"] == 1
    planted.unlink()
    assert_same_batches([first, *batches], watched.expected(epoch + 1))


@pytest.mark.parametrize("taken", [2, STEPS - 1])
def test_a_loop_that_is_left_early_is_resumed(watched, epoch, taken):
    first = list(islice(watched.loader, taken))
    assert_same_batches([*first, *watched.loader], watched.expected(epoch))
    watched.wait_for(epoch + 1)
    watched.run(epoch + 1)


def test_two_iterators_each_get_their_epoch(watched, epoch):
    pairs = list(zip(watched.loader, watched.loader, strict=True))
    for own in zip(*pairs, strict=True):
        assert_same_batches(own, watched.expected(epoch))
    watched.wait_for(epoch + 1)
    pairs = list(zip(watched.loader, watched.loader, strict=True))
    for own in zip(*pairs, strict=True):
        assert_same_batches(own, watched.expected(epoch + 1))
    assert watched.times_made(epoch + 1) == [2] * STEPS


def test_passes_that_repeat_an_epoch_are_made_ahead_too(watched, epoch):
    for passes in range(1, 5):
        watched.loader.set_epoch(epoch)
        watched.run(epoch)
        if passes > 1:
            watched.wait_for(epoch, times=passes + 1)
    assert watched.times_made(epoch) == [5] * DEPTH + [4] * (STEPS - DEPTH)
    watched.run(epoch + 1)
    watched.wait_for(epoch + 2)


def test_other_ranks_get_their_own_batches(watched, epoch, monkeypatch):
    watched.run(epoch)
    watched.wait_for(epoch + 1)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    watched.run(epoch + 1)


def test_the_last_batches_do_not_wait_for_the_plan_and_one_plan_is_held(watched, epoch, monkeypatch):
    expected = watched.expected(epoch)
    make_plan = Schedule.epoch
    plans = []
    held_while_planning = []
    may_plan = threading.Event()

    def held_up(schedule, number):
        held_while_planning.append(sum(plan() is not None for plan in plans))
        if number == epoch + 1:
            assert may_plan.wait(60)
        plan = make_plan(schedule, number)
        plans.append(weakref.ref(plan))
        return plan

    with monkeypatch.context() as patch:
        patch.setattr(Schedule, "epoch", held_up)
        assert_same_batches(list(watched.loader), expected)
        assert len(plans) == 1
        may_plan.set()
        wait_until(lambda: len(plans) == 2)
    assert held_while_planning == [0, 0]
    watched.wait_for(epoch + 1)  # though nobody has touched the loader since the plan was made


def test_a_failure_to_plan_is_raised_by_the_loop_that_needs_the_plan(watched, epoch, monkeypatch):
    make_plan = Schedule.epoch

    def failing(schedule, number):
        if number == epoch + 1:
            raise MemoryError
        return make_plan(schedule, number)

    with monkeypatch.context() as patch:
        patch.setattr(Schedule, "epoch", failing)
        watched.run(epoch)
        with pytest.raises(MemoryError):
            next(iter(watched.loader))
    watched.run(epoch + 1)


def test_batches_are_freed_in_their_turn_and_by_close_and_a_copy_takes_none(tmp_path, monkeypatch):
    arrived = []

    def noted(pinning, values):
        arrived.append(weakref.ref(values["draw"]))
        return values

    def held():
        return sum(tensor() is not None for tensor in arrived)

    gc.collect()  # an earlier test's loader could still be receiving batches
    monkeypatch.setattr(pipeline.Pinning, "__call__", noted)
    loader = wf.Loader(table_of(tmp_path / "u", [1] * STEPS), ArrayDraws(), batch_rows=1, workers=1)
    for epochs in (1, 2):
        for _ in loader:
            wait_until(lambda: held() <= DEPTH + 1)
        del _
        wait_until(lambda epochs=epochs: len(arrived) == epochs * STEPS + DEPTH)
        assert held() == DEPTH
    for duplicate in (pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader)):
        assert duplicate.state_dict() == loader.state_dict()
        assert duplicate._pipeline._head_start is None
    loader.close()
    wait_until(lambda: held() == 0)


def test_skipped_rows_and_stand_ins_belong_to_their_own_epoch_and_close_shows_a_change(tmp_path):
    watched = Watched(tmp_path, on_error="skip", max_skipped=1)
    loader = watched.loader
    here = wf.Loader(watched.corpus, loader._task, batch_rows=1, workers=0, on_error="skip")
    watched.plant("fail", 0, STEPS - 1)
    watched.plant("fail", 1, 0)
    mended = watched.plant("fail", 2, 0)
    expected = [(list(here), here.skipped) for _ in range(2)]
    (tmp_path / "visits").write_text("")
    for epoch, (batches, skipped) in enumerate(expected):
        assert sum(batch.filler for batch in batches) == 1
        assert_same_batches(list(loader), batches)
        watched.wait_for(epoch + 1)
        assert loader.skipped == skipped
        assert loader.stats()["skipped_rows"] == epoch + 1
    loader.close()
    mended.unlink()
    with loader:
        watched.run(2)


def test_a_short_epoch_is_made_one_epoch_ahead_by_automatic_workers(tmp_path):
    watched = Watched(tmp_path, rows=2, workers=None)
    with watched.loader:
        for epoch in range(3):
            watched.run(epoch)
            watched.wait_for(epoch + 1)
            assert watched.times_made(epoch) == [1, 1]
            assert watched.times_made(epoch + 2) == [0, 0]


def test_without_workers_nothing_is_made_ahead(tmp_path):
    watched = Watched(tmp_path, workers=0)
    watched.run(0)
    assert watched.loader._pipeline._head_start is None
    assert watched.times_made(1) == [0] * STEPS


@pytest.mark.system
def test_a_worker_that_died_ahead_is_reported_in_that_batchs_turn(watched, epoch):
    planted = watched.plant("crash", epoch + 1, 1)
    watched.run(epoch)
    watched.wait_for(epoch + 1, 2)
    batches = iter(watched.loader)
    first = next(batches)
    with pytest.raises(wf.Error, match="exited with status 3"):
        next(batches)
    planted.unlink()
    assert_same_batches([first, *batches], watched.expected(epoch + 1))


@pytest.mark.system
@pytest.mark.parametrize("then", ["jump", "heaviest"])
def test_a_worker_that_died_in_a_batch_that_nobody_asks_for_is_replaced(watched, epoch, caplog, then):
    watched.plant("crash", epoch + 1, 0)
    watched.run(epoch)
    watched.wait_for(epoch + 1, 1)
    watched.loader.set_epoch(epoch + 5)
    if then == "heaviest":
        assert len(watched.loader.heaviest(1)) == 1
    watched.run(epoch + 5)
    assert caplog.text.count("Starting new workers") == 1


@pytest.mark.system
def test_a_stand_in_is_not_lost_with_a_worker_that_died_ahead(tmp_path):
    watched = Watched(tmp_path, on_error="skip")
    watched.plant("fail", 0, STEPS - 1)
    watched.plant("crash", 1, 0)
    with watched.loader as loader:
        batches = iter(loader)
        list(islice(batches, STEPS - 1))
        watched.wait_for(1, 1)
        assert next(batches).filler
        assert len(loader.skipped) == 1
