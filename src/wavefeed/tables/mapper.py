"""The one way to call a function on many rows: in order, with each error naming its row."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Generic, TypeVar

from wavefeed.errors import SettingError, is_fault_of_the_run
from wavefeed.faults import Fault
from wavefeed.progress import progress
from wavefeed.tables.column import Numbers
from wavefeed.tables.row import Row, blame
from wavefeed.workers.cores import usable_cores
from wavefeed.workers.on_ray import map_on_ray
from wavefeed.workers.pool import Pool
from wavefeed.workers.threads import in_threads_if_slow

_Result = TypeVar("_Result")
_Job = tuple[int, Numbers]
"""The position of its first row, and its rows' numbers."""

_FEWEST_JOB_ROWS = 256
_MOST_JOB_ROWS = 4096
_JOB_SECONDS = 0.05
_RAY_JOB_SECONDS = 1.0
_WORTH_WORKERS_SECONDS = 1.0  # less work would be done before they have started
_MOST_WORKERS = 16


@dataclass(frozen=True)
class Mapper(Generic[_Result]):
    """Calls `function` on rows, and gives the results in the rows' order."""

    function: Callable[[Row], _Result]
    find_row: Callable[[int, int], Row]
    """Gives the row of a number, given also its position among those that are mapped."""
    keep_faults: bool = False
    """Whether a bad row gives its `Fault` in place of a result. Otherwise its error is raised."""
    threads: bool = False
    """Whether `function` may be called from many threads at once, as it is if it proves to mostly wait."""
    is_slow: Callable[[], bool] | None = None
    """Another test of that, for a function that computes much, and so also seems to wait on a busy machine."""

    def here(self, numbers: Numbers, first: int = 0) -> Iterator[_Result | Fault]:
        """Each result as it is asked for, from this thread. The rows' positions count from `first`."""
        for position, number in enumerate(map(int, numbers), first):
            yield self._result(self.find_row(number, position), self.keep_faults)

    def spread(self, numbers: Numbers, label: str, engine: str) -> Iterator[_Result | Fault]:
        """The same under a progress bar, and from Ray, or from workers if the first rows show that they pay."""
        with progress(label, len(numbers)) as advance:
            for (first, block), results in self._jobs_done(numbers, engine):
                for position, result in enumerate(results):
                    if isinstance(result, Fault) and not self.keep_faults:
                        # Here it raises the error itself, with its type and traceback.
                        result = self._result(self.find_row(int(block[position]), first + position), keep_faults=False)
                    yield result
                advance(len(block))

    def _jobs_done(self, numbers: Numbers, engine: str) -> Iterator[tuple[_Job, list[_Result | Fault]]]:
        if not len(numbers):
            return
        trial = (0, numbers[:_FEWEST_JOB_ROWS])
        began = time.perf_counter()
        results = self._do(trial)
        seconds_a_row = max(time.perf_counter() - began, 1e-6) / _FEWEST_JOB_ROWS
        yield trial, results

        job_seconds = _RAY_JOB_SECONDS if engine == "ray" else _JOB_SECONDS
        size = min(max(int(job_seconds / seconds_a_row), _FEWEST_JOB_ROWS), _MOST_JOB_ROWS)
        jobs = [(first, numbers[first : first + size]) for first in range(_FEWEST_JOB_ROWS, len(numbers), size)]
        if engine == "ray" and jobs:
            with closing(map_on_ray(self._do, jobs)) as results_of_jobs:
                yield from zip(jobs, results_of_jobs, strict=True)
            return
        workers = 0
        if seconds_a_row * len(numbers) > _WORTH_WORKERS_SECONDS:
            workers = min(max(2, usable_cores()), _MOST_WORKERS, len(jobs) // 2)
        try:
            pool = Pool(self._do, workers, cover_start=True)
        except SettingError:  # a function that cannot be pickled runs here
            pool = Pool(self._do, 0)
        with closing(pool):
            yield from zip(jobs, pool.map(jobs), strict=True)

    def _do(self, job: _Job) -> list[_Result | Fault]:
        """The rows are taken in turn until that proves slow, as it is over a network, and then many at once."""
        first, numbers = job
        rows = [self.find_row(number, position) for position, number in enumerate(numbers.tolist(), first)]
        return in_threads_if_slow(self._result, rows, self.is_slow) if self.threads else list(map(self._result, rows))

    def _result(self, row: Row, keep_faults: bool = True) -> _Result | Fault:
        try:
            return self.function(row)
        except Exception as error:
            if keep_faults and not is_fault_of_the_run(error):
                return row.fault(error)
            with blame(row):
                raise
