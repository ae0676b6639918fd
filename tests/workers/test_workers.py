"""The pool keeps its order, and delivers any result or error."""

import os
import threading
import time
from contextlib import closing

import pytest
import torch
from stand_ins import ArrayDraws

import wavefeed as wf
from wavefeed.workers.pool import Pool


def test_a_tasks_own_errors_keep_their_type_and_name_the_row(manifest):
    class Faulty(ArrayDraws):
        def example(self, row, rng):
            return 1 / 0

    with pytest.raises(ZeroDivisionError) as caught:
        list(wf.Loader(wf.open(manifest), Faulty(), batch_rows=2, shuffle=False, workers=1))
    assert "train.jsonl:1: row 'u0'" in caught.value.__notes__[0]
    assert "in example" in caught.value.__notes__[1]


def test_order_is_kept_and_prefetch_is_bounded():
    taken = []
    with closing(Pool(lambda n: time.sleep(0.03 * (n % 3 == 0)) or n, 2)) as pool:
        for expected, result in enumerate(pool.map(taken.append(n) or n for n in range(60))):
            assert result == expected
            assert len(taken) <= expected + 6
    assert expected == 59


def test_this_process_covers_the_start():
    with closing(Pool(lambda _: time.sleep(0.01) or os.getpid(), 1, work_while_starting=True)) as pool:
        pids = pool.map(range(10_000))
        assert next(pids) == os.getpid()
        assert any(pid != os.getpid() for pid in pids)


def test_tensors_of_every_kind_arrive_whole():
    def make(_):
        big = torch.arange(600_000.0).reshape(600, 1000)
        return [
            big,
            big.T,
            big[:, 7],
            big[:1, 7],
            big.bfloat16(),
            big > 9,
            big[3, 3],
            big[:0],
            big[:5].long(),
            big.clone().requires_grad_(),
        ]

    with closing(Pool(make, 1)) as pool:
        for got, expected in zip(next(pool.map([0])), make(0), strict=True):
            torch.testing.assert_close(got, expected, rtol=0, atol=0)


def test_odd_failures_are_reported():
    class Picky(Exception):
        def __init__(self, one, two):
            super().__init__(f"{one} {two}")

    class Unloadable:
        def __reduce__(self):
            return __import__, ("no_such_module",)

    def holding_a_lock(_):
        raise KeyError(threading.Lock())

    def picky(_):
        raise Picky("odd", "error")

    for function, kind, cause in [
        (picky, Picky, "odd error"),
        (holding_a_lock, RuntimeError, "KeyError: <unlocked"),
        (lambda _: threading.Lock(), TypeError, "cannot pickle"),
        (lambda _: os._exit(3), wf.Error, "exited with status 3"),
        (Unloadable(), wf.Error, "(?s)could not load.*no_such_module"),
    ]:
        with closing(Pool(function, 1)) as pool, pytest.raises(kind, match=cause):
            list(pool.map(range(9)))
    with pytest.raises(wf.Error, match="workers=0"):
        Pool(lambda _, lock=threading.Lock(): 0, 1)  # noqa: B008
