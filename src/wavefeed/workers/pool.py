"""Mapping a function over jobs in worker processes, in order, with a limit on prefetching."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, wait
from itertools import islice
from typing import Generic, TypeVar

from wavefeed.errors import SettingError
from wavefeed.workers.activity import activity_of
from wavefeed.workers.pickling import pickled
from wavefeed.workers.sending import to_workers
from wavefeed.workers.threads import OneThread
from wavefeed.workers.ticket import Ticket, Tickets
from wavefeed.workers.worker import JOBS_PER_WORKER, UnwantedJobError, Worker, WorkerError

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


class Pool(Generic[_Job, _Result]):
    """A pool that runs `function` in `workers` processes, or in this process if `workers` is 0.

    The workers end when the pool is closed or garbage-collected, or when this process ends in any way.

    Args:
        function: The work for one job. If it has a method `begin`, each job goes through that first, while the previous
            job is still running.
        cover_start: Whether this process runs jobs itself until a worker is ready.
        first_here: Whether this process runs one job before it starts the workers, which would compete for its cores.
        for_worker: Returns a separate function for each worker, given the worker's number.
        on_arrival: Is applied to each result in this process. With workers, it runs in a background thread.
    """

    def __init__(
        self,
        function: Callable[[_Job], _Result],
        workers: int,
        *,
        work_while_starting: bool = False,
        first_here: bool = False,
        for_worker: Callable[[int], Callable[[_Job], _Result]] | None = None,
        on_arrival: Callable[[_Result], _Result] = lambda result: result,
    ) -> None:
        self._function = function
        self._on_arrival = on_arrival
        self._cover_start = work_while_starting
        self._begin: Callable[[_Job], _Job] | None = getattr(function, "begin", None)
        self._one_thread = OneThread()
        self._owner = os.getpid()
        self.queue = Tickets()
        """The workers' queue. Once there are workers, any thread may put a ticket here before its `map` is called."""
        self._workers: list[Worker] = []
        self._awaited: Ticket | None = None
        self._stop = weakref.finalize(self, _stop, self._owner, self._workers, self.queue)
        try:
            self._unstarted = _pickled_for_each(function, workers, for_worker)
        except Exception as error:
            raise SettingError(
                f"the task cannot be sent to worker processes: {error}. "
                "Make the task create that object on first use, or pass workers=0."
            ) from error
        if not first_here:
            self._start()

    @property
    def usable(self) -> bool:
        """False once closed, and in a fork of the process that started the workers."""
        return self._stop.alive and self._owner == os.getpid()

    @property
    def depth(self) -> int:
        """The maximum number of jobs that `map` keeps ahead of the current one, once the workers have started."""
        return JOBS_PER_WORKER * len(self._workers) + 1

    def close(self) -> None:
        """End the workers at once, and wait until they are gone."""
        self._stop()
        if self._owner == os.getpid():
            for worker in self._workers:
                if worker.thread is not threading.current_thread():
                    worker.thread.join(timeout=10)

    def activity(self, thread: int) -> str:
        """Return a text that says what is being done for the result that `thread` is waiting for."""
        ticket = self._awaited
        if ticket is None:
            return f"This process {activity_of(thread)}"
        answers = [answer for worker in self._workers if (answer := worker.activity(ticket))]
        return answers[0] if answers else "The workers are still busy with jobs that are no longer needed."

    def map(
        self,
        jobs: Iterable[_Job],
        *,
        begun: deque[Ticket] | None = None,
        on_room: Callable[[int], None] | None = None,
    ) -> Generator[_Result, None, None]:
        """Yield each job's result in order. A job's exception is raised in its turn. A worker's death closes the pool.

        `begun` has tickets that are already in the queue, whose results come first. Each is removed when it is due, so
        that the caller does not keep its result alive. Once `jobs` has run out, `on_room` is called before each result
        with the part of `depth` that is free for other jobs. Without workers, `on_room` is never called.
        """
        jobs = iter(jobs)
        if self._unstarted:
            yield from self._first_here(jobs)
        if not self._workers:
            if self._begin:
                jobs = _one_ahead(map(self._begin, jobs))
            yield from map(self._run_here, jobs)
            return
        pending = deque[Ticket]() if begun is None else begun
        _mark_wanted(pending)
        try:
            for job in jobs:
                pending.append(Ticket(job))
                self.queue.put(pending[-1])
                if len(pending) > self.depth:
                    yield self._result(pending.popleft())
            while pending:
                if on_room:
                    still_ahead = len(pending) - 1
                    on_room(self.depth - still_ahead)
                yield self._result(pending.popleft())
        finally:
            for ticket in pending:
                ticket.abandon()

    def map_as_done(self, jobs: Iterable[_Job]) -> Generator[_Result, None, None]:
        """Yield each job's result as soon as it is ready, so that no result waits for a slower job before it."""
        jobs = iter(jobs)
        pending: list[Ticket] = []
        try:
            while self._workers:
                for job in islice(jobs, JOBS_PER_WORKER * len(self._workers) - len(pending)):
                    pending.append(Ticket(job))
                    self.queue.put(pending[-1])
                if not pending:
                    return
                is_covering = self._cover_start and all(worker.starting for worker in self._workers)
                done, _ = wait(pending, 0 if is_covering else None, FIRST_COMPLETED)
                ticket = next((ticket for ticket in pending if ticket in done), pending[0])
                pending.remove(ticket)
                yield self._result(ticket)
        finally:
            for ticket in pending:
                ticket.abandon()
        yield from map(self._begin_and_run_here, jobs)

    def _first_here(self, jobs: Iterator[_Job]) -> Iterator[_Result]:
        """Run the first job in this process, start the workers, and yield the job's result."""
        for job in islice(jobs, 1):
            held = [self._begin_and_run_here(job)]  # in a list, so that no name keeps it alive past its consumer
            self._start()
            yield held.pop()

    def _start(self) -> None:
        while self._unstarted and self.usable:
            try:
                self._workers.append(Worker(self._unstarted.pop(), self.queue, self._on_arrival))
            except OSError as error:
                self.close()
                raise WorkerError(
                    f"a worker process cannot be started: {error}. Raise that system limit, or lower workers=."
                ) from None

    def _result(self, ticket: Ticket) -> _Result:
        """Return the result of a queued job. With `work_while_starting`, run the job here if no worker is ready."""
        if self._cover_start and all(worker.starting for worker in self._workers) and ticket.cancel():
            return self._begin_and_run_here(ticket.job)
        self._awaited = ticket
        try:
            while not ticket.done():
                if not self.usable:
                    raise WorkerError("the workers were closed while a result was awaited.")
                wait([ticket], timeout=0.5)
            result: _Result = ticket.result()
        except WorkerError as error:
            fatal_jobs = [worker.died_in for worker in self._workers if worker.died_in]
            unwanted = self.usable and bool(fatal_jobs) and not any(fatal.wanted for fatal in fatal_jobs)
            self.close()
            if unwanted:
                raise UnwantedJobError(str(error)) from None
            raise
        finally:
            self._awaited = None
        return result

    def _begin_and_run_here(self, job: _Job) -> _Result:
        return self._run_here(self._begin(job) if self._begin else job)

    def _run_here(self, job: _Job) -> _Result:
        with self._one_thread():
            return self._on_arrival(self._function(job))


def _pickled_for_each(
    function: Callable[[_Job], _Result], workers: int, for_worker: Callable[[int], Callable[[_Job], _Result]] | None
) -> list[bytes]:
    """Return each worker's pickled function. A shared function is pickled once, and not at all without workers."""
    with to_workers():
        if for_worker:
            return [pickled(for_worker(number)) for number in range(workers)]
        return [pickled(function)] * workers if workers else []


def _mark_wanted(tickets: Iterable[Ticket]) -> None:
    """Mark the tickets as wanted. In `map`, the loop variable would keep a ticket and its result alive."""
    for ticket in tickets:
        ticket.wanted = True


def _one_ahead(jobs: Iterable[_Job]) -> Iterator[_Job]:
    """Yield each job after the next one has been taken from `jobs`."""
    held: list[_Job] = []
    for job in jobs:
        yield from held
        held = [job]
    yield from held


def _stop(owner: int, workers: list[Worker], queue: Tickets) -> None:
    """End the workers. This never blocks, because the garbage collector may call it on any thread."""
    if owner == os.getpid():
        for worker in workers:
            worker.kill()
            queue.put(None)
