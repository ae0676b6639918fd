"""Limiting work to one math thread, and running I/O-bound work in threads.

Floating-point sums differ with the number of threads, so work must use one math thread wherever it runs.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import TypeVar, cast

from threadpoolctl import ThreadpoolController

from wavefeed.workers.abandoning import Jobs

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")

_SLOW_SECONDS = 0.002  # of waiting for each job
_GRACE_JOBS = 4

ONE_THREAD_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    "RAYON_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}


class OneThread:
    """A function whose context manager limits this process's OpenMP and BLAS to one thread, and then restores them."""

    @cached_property
    def _libraries(self) -> ThreadpoolController:
        return ThreadpoolController()

    def __call__(self) -> AbstractContextManager[object]:
        return cast(AbstractContextManager[object], self._libraries.limit(limits=1))


def in_threads_if_slow(
    function: Callable[[_Job], _Result], jobs: Sequence[_Job], is_slow: Callable[[], bool] | None = None
) -> list[_Result]:
    """Run the jobs one by one until they prove slow, and the rest in threads. Return all results in order.

    By default jobs count as slow when they spend time waiting. `is_slow` replaces that test.
    """
    results: list[_Result] = []
    idle_before = _idle_seconds()
    for job in jobs:
        if is_slow() if is_slow else _idle_seconds() - idle_before >= _SLOW_SECONDS * (len(results) + _GRACE_JOBS):
            break
        results.append(function(job))
    return [*results, *in_threads(function, jobs[len(results) :])]


def _idle_seconds() -> float:
    """Read a clock that runs only while this thread waits."""
    return time.perf_counter() - time.thread_time()


def in_threads(function: Callable[[_Job], _Result], jobs: Sequence[_Job], threads: int = 32) -> Iterator[_Result]:
    """Yield each job's result in order, like `map`, for work that mostly waits. Up to `threads` jobs run ahead."""
    if len(jobs) < 2:
        yield from map(function, jobs)
        return
    pool = ThreadPoolExecutor(threads)
    started = Jobs()
    pending: deque[Future[_Result]] = deque()
    try:
        for job in jobs:
            pending.append(started.submit(pool, partial(function, job)))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        started.abandon()
        pool.shutdown(wait=False, cancel_futures=True)
