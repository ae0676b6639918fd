"""Calling a function on many rows. The results come in order, and each error names its row."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Generic, TypeVar

from wavefeed.errors import SettingError, is_run_error
from wavefeed.problems import Problem
from wavefeed.progress import progress
from wavefeed.tables.column import Numbers
from wavefeed.tables.row import Row, blame
from wavefeed.workers.cores import usable_cores
from wavefeed.workers.on_ray import map_on_ray
from wavefeed.workers.pool import Pool
from wavefeed.workers.threads import in_threads_if_slow

_Result = TypeVar("_Result")
_Job = tuple[int, Numbers]
"""The position of a job's first row, and the numbers of all its rows."""

_MIN_JOB_ROWS = 256
_MAX_JOB_ROWS = 4096
_JOB_SECONDS = 0.05
_RAY_JOB_SECONDS = 1.0
_WORTH_WORKERS_SECONDS = 1.0  # less work than this is finished before workers have started
_MAX_WORKERS = 16


@dataclass(frozen=True)
class Mapper(Generic[_Result]):
    """A function of a row, with the settings for calling it on many rows. Results come in the rows' order."""

    function: Callable[[Row], _Result]
    find_row: Callable[[int, int], Row]
    """A function that returns a row, given its number and its position among the mapped rows."""
    keep_problems: bool = False
    """Whether a bad row gives its `Problem` instead of a result. Otherwise its error is raised."""
    threads: bool = False
    """Whether `function` is thread-safe. If so, it runs in many threads once it proves to spend its time waiting."""
    is_slow: Callable[[], bool] | None = None
    """A custom test for using threads. A CPU-bound function needs one, as it also seems to wait on a busy machine."""

    def in_this_thread(self, numbers: Numbers, first: int = 0) -> Iterator[_Result | Problem]:
        """Yield each result lazily, computed in this thread. The rows' positions count from `first`."""
        for position, number in enumerate(map(int, numbers), first):
            yield self._result(self.find_row(number, position), self.keep_problems)

    def in_parallel(self, numbers: Numbers, label: str, engine: str) -> Iterator[_Result | Problem]:
        """Yield each result, with a progress bar. Use Ray, or workers if the first rows show that they save time."""
        with progress(label, len(numbers)) as advance:
            for (first, block), results in self._run_jobs(numbers, engine):
                for position, result in enumerate(results):
                    if isinstance(result, Problem) and not self.keep_problems:
                        # Run the row again in this process, to raise its error with the original type and traceback.
                        result = self._result(
                            self.find_row(int(block[position]), first + position), keep_problems=False
                        )
                    yield result
                advance(len(block))

    def _run_jobs(self, numbers: Numbers, engine: str) -> Iterator[tuple[_Job, list[_Result | Problem]]]:
        if not len(numbers):
            return
        trial = (0, numbers[:_MIN_JOB_ROWS])
        began = time.perf_counter()
        results = self._do(trial)
        seconds_per_row = max(time.perf_counter() - began, 1e-6) / _MIN_JOB_ROWS
        yield trial, results

        job_seconds = _RAY_JOB_SECONDS if engine == "ray" else _JOB_SECONDS
        size = min(max(int(job_seconds / seconds_per_row), _MIN_JOB_ROWS), _MAX_JOB_ROWS)
        jobs = [(first, numbers[first : first + size]) for first in range(_MIN_JOB_ROWS, len(numbers), size)]
        if engine == "ray" and jobs:
            with closing(map_on_ray(self._do, jobs)) as results_of_jobs:
                yield from zip(jobs, results_of_jobs, strict=True)
            return
        workers = 0
        if seconds_per_row * len(numbers) > _WORTH_WORKERS_SECONDS:
            workers = min(max(2, usable_cores()), _MAX_WORKERS, len(jobs) // 2)
        try:
            pool = Pool(self._do, workers, work_while_starting=True)
        except SettingError:  # a function that cannot be pickled runs in this process
            pool = Pool(self._do, 0)
        with closing(pool):
            yield from zip(jobs, pool.map(jobs), strict=True)

    def _do(self, job: _Job) -> list[_Result | Problem]:
        """Run one job. Rows run one by one until that proves slow, as over a network, and then in many threads."""
        first, numbers = job
        rows = [self.find_row(number, position) for position, number in enumerate(numbers.tolist(), first)]
        return in_threads_if_slow(self._result, rows, self.is_slow) if self.threads else list(map(self._result, rows))

    def _result(self, row: Row, keep_problems: bool = True) -> _Result | Problem:
        try:
            return self.function(row)
        except Exception as error:
            if keep_problems and not is_run_error(error):
                return row.problem(error)
            with blame(row):
                raise
