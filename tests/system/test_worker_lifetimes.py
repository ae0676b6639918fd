"""Workers serve any kind of program, and never outlive or hang it."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest
from helpers import Draws, assert_all_end, assert_same_batches, output_of, start_script

import wavefeed as wf

PROGRAM = """
import multiprocessing, os, sys, time
import wavefeed as wf

class Pids(wf.Task):
    def __init__(self, function):
        self.function = function
    def example(self, row, rng):
        return self.function(row)
    def collate(self, examples):
        return {"values": examples, "pid": os.getpid()}

def loader(function):
    return wf.Loader(wf.open(sys.argv[1]), Pids(function), batch_rows=2, shuffle=False, workers=2)

def count():
    suffix = "!"
    batches = list(loader(lambda row: row.id + suffix))
    assert all(batch["values"] == [key + "!" for key in batch.ids] for batch in batches)
    assert all(batch["pid"] != os.getpid() for batch in batches)
    print(len(batches))
"""
STUCK = """
batches = iter(loader(lambda row: time.sleep(0 if row.id in ("u0", "u1") else 600)))
next(batches)
print("running")
next(batches)
"""


def children():
    return set(psutil.Process().children())


@pytest.fixture
def started():
    """Gives the processes that this test has started so far."""
    before = children()
    return lambda: list(children() - before)


def test_a_script_without_a_main_guard_and_a_lambda(tmp_path, manifest):
    assert output_of(start_script(tmp_path, PROGRAM + "print('once'); count()", manifest)) == "once\n20\n"


def test_a_class_made_in_a_notebook(manifest):
    """IPython runs a cell as a notebook does: in a __main__ that has no file."""
    shell = "from IPython import InteractiveShell as Shell; import sys; Shell.instance().run_cell(input_).raise_error()"
    command = [sys.executable, "-c", f"input_ = {PROGRAM + 'count()'!r}; {shell}", manifest]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "20\n"


def test_a_daemonic_parent(tmp_path, manifest):
    ending = (
        "child = multiprocessing.get_context('fork').Process(target=count, daemon=True); child.start(); child.join()"
    )
    assert output_of(start_script(tmp_path, PROGRAM + ending, manifest)) == "20\n"


def test_a_fork_neither_uses_nor_ends_its_parents_workers(tmp_path, manifest):
    ending = """
shared = loader(lambda row: 0)
before = {batch["pid"] for _ in range(20) for batch in shared}
workers = {worker._process.pid for worker in shared._pipeline._pool._workers}
if not os.fork():
    print(workers.isdisjoint(batch["pid"] for batch in shared))
    sys.exit()
os.wait()
print(workers.issuperset(batch["pid"] for batch in shared))
"""
    assert output_of(start_script(tmp_path, PROGRAM + ending, manifest)) == "True\nTrue\n"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_their_parent_even_in_mid_job(tmp_path, manifest, ending):
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + PROGRAM + STUCK
    process = start_script(tmp_path, script, manifest, start_new_session=True)
    assert process.stdout.readline() == "running\n"
    workers = psutil.Process(process.pid).children()
    os.killpg(process.pid, ending)  # as a terminal sends Ctrl-C
    _, errors = process.communicate(timeout=30)
    assert (process.returncode, len(workers)) == (-ending, 2)
    assert errors.count("KeyboardInterrupt") == (ending == signal.SIGINT)
    assert_all_end(workers)


def test_a_program_that_breaks_out_ends_quietly(tmp_path, manifest):
    process = start_script(
        tmp_path, PROGRAM + STUCK.removesuffix("next(batches)\n") + "input()", manifest, stdin=subprocess.PIPE
    )
    assert process.stdout.readline() == "running\n"
    workers = psutil.Process(process.pid).children()
    assert process.communicate("\n", timeout=30) == ("", "")
    assert_all_end(workers)


def test_breaking_out_keeps_workers_until_close_or_collection(manifest, started):
    with wf.Loader(wf.open(manifest), Draws(), batch_rows=2, workers=0) as alone:
        expected = list(alone)
    gc.collect()
    files, threads = psutil.Process().num_fds(), set(threading.enumerate())
    loader = wf.Loader(wf.open(manifest), Draws(), batch_rows=2, workers=2)
    first = next(iter(loader))
    workers = started()
    assert_same_batches([first, *(next(iter(loader)) for _ in range(5))], [first, *expected[:5]])
    assert set(started()) == set(workers)
    running = iter(loader)
    next(running)
    loader.close()
    loader.close()
    assert not started()
    assert psutil.Process().num_fds() <= files + 1  # the index
    assert set(threading.enumerate()) <= threads

    assert_same_batches(list(running), expected[6:])
    workers = started()
    del loader, running
    assert_all_end(workers)


def test_a_killed_worker_raises_and_nothing_is_lost(manifest, started):
    expected = list(wf.Loader(wf.open(manifest), Draws(), batch_rows=1, workers=0))
    with wf.Loader(wf.open(manifest), Draws(), batch_rows=1, workers=2) as loader:
        batches = iter(loader)
        seen = [next(batches)]
        started()[0].kill()
        with pytest.raises(wf.Error, match=r"(?s)was killed \(SIGKILL\).*row 'u\d+'"):
            seen.extend(batch for batch in batches if not time.sleep(0.05))
        assert not started()
        assert_same_batches(seen + list(batches), expected)


def test_a_loop_goes_on_after_ctrl_c(manifest):
    class Slow(Draws):
        def example(self, row, rng):
            time.sleep(0.5)
            return super().example(row, rng)

    with wf.Loader(wf.open(manifest)[:3], Slow(), batch_rows=1, shuffle=False, workers=1) as loader:
        batches, handler = iter(loader), signal.signal(signal.SIGUSR1, signal.default_int_handler)
        threading.Timer(0.2, signal.raise_signal, [signal.SIGUSR1]).start()
        with pytest.raises(KeyboardInterrupt):
            next(batches)
        signal.signal(signal.SIGUSR1, handler)
        assert [batch.ids for batch in batches] == [["u0"], ["u1"], ["u2"]]


STUCK_PLAN = """
import threading
from wavefeed.plan.epochs.schedule import Schedule

stuck = threading.Event()
make_plan = Schedule.epoch

def plan_only_the_first(schedule, number):
    if number:
        stuck.set()
        threading.Event().wait()
    return make_plan(schedule, number)
"""


@pytest.mark.parametrize("ending", ["", "one.close()", "del one"])
def test_nothing_waits_for_the_next_epochs_plan(tmp_path, manifest, ending):
    script = f"""
Schedule.epoch = plan_only_the_first
one = loader(lambda row: 0)
one.set_epoch(0)
list(one)
assert stuck.wait(60)
print("finished")
input()
{ending}
input()
"""
    process = start_script(tmp_path, PROGRAM + STUCK_PLAN + script, manifest, stdin=subprocess.PIPE)
    assert process.stdout.readline() == "finished\n"
    workers = psutil.Process(process.pid).children()
    print(file=process.stdin, flush=True)
    if ending:
        assert_all_end(workers)
    assert process.communicate("\n", timeout=30) == ("", "")
    assert process.returncode == 0
    assert_all_end(workers)


def test_a_program_does_not_wait_for_the_next_epochs_batches(tmp_path, manifest):
    script = """
seen = set()

def stuck_the_second_time(row):
    if row.id in seen:
        open("stuck", "w").close()
        time.sleep(600)
    seen.add(row.id)

one = wf.Loader(wf.open(sys.argv[1]), Pids(stuck_the_second_time), batch_rows=2, workers=1)
print(len(list(one)))
while not os.path.exists("stuck"):
    time.sleep(0.01)
"""
    assert output_of(start_script(tmp_path, PROGRAM + script, manifest, cwd=tmp_path)) == "20\n"


def test_a_program_may_end_while_a_batch_is_being_pinned(tmp_path, manifest):
    """Python stops a daemon thread when it next takes the GIL. Within torch, that aborts the process."""
    script = """
import itertools, threading, torch
from wavefeed.loader.device import Pinning

arrivals = itertools.count(1)
pinning = threading.Event()

def pinned(self, values):
    if next(arrivals) > 20:
        pinning.set()
        until = time.monotonic() + 1
        while time.monotonic() < until:
            torch.ones(100_000).clone()
    return values

Pinning.__call__ = pinned
one = wf.Loader(wf.open(sys.argv[1]), Pids(lambda row: 0), batch_rows=2, workers=1)
print(len(list(one)))
pinning.wait()
"""
    assert output_of(start_script(tmp_path, PROGRAM + script, manifest)) == "20\n"
