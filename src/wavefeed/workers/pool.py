"""Mapping a function over jobs in worker processes, in order and a bounded way ahead."""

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
from wavefeed.workers.worker import JOBS_A_WORKER, UnwantedJobError, Worker, WorkerError

Job = TypeVar("Job")
Result = TypeVar("Result")


class Pool(Generic[Job, Result]):
    """Runs `function` in `workers` processes, or in this one if that is 0.

    If `function.begin` is set, each job goes through it first, while the job before is still being done.
    `on_arrival` is applied to each result in this process, on a background thread where there are workers. With
    `cover_start`, this process does jobs itself until a worker is ready. With `first_here`, it does one job before
    starting them, as they would take its cores. `for_worker` gives each worker, by its number, a function of its own.

    The workers end when the pool is closed or collected, or when this process ends in any way.
    """

    def __init__(
        self,
        function: Callable[[Job], Result],
        workers: int,
        *,
        cover_start: bool = False,
        first_here: bool = False,
        for_worker: Callable[[int], Callable[[Job], Result]] | None = None,
        on_arrival: Callable[[Result], Result] = lambda result: result,
    ) -> None:
        self._function = function
        self._on_arrival = on_arrival
        self._cover_start = cover_start
        self._begin: Callable[[Job], Job] | None = getattr(function, "begin", None)
        self._one_thread = OneThread()
        self._owner = os.getpid()
        self.queue = Tickets()
        """Any thread may put a ticket here ahead of its `map`, once there are workers to take it."""
        self._workers: list[Worker] = []
        self._awaited: Ticket | None = None
        self._stop = weakref.finalize(self, _stop, self._owner, self._workers, self.queue)
        try:
            self._unstarted = _pickled_for_each(function, workers, for_worker)
        except Exception as error:
            raise SettingError(
                f"the task cannot be sent to worker processes: {error}. "
                "Have it create that object when first used, or pass workers=0."
            ) from error
        if not first_here:
            self._start()

    @property
    def usable(self) -> bool:
        """False once closed, and in a fork of the process that started the workers."""
        return self._stop.alive and self._owner == os.getpid()

    @property
    def depth(self) -> int:
        """The most jobs that `map` keeps ahead of the one whose result is being taken, once workers have started."""
        return JOBS_A_WORKER * len(self._workers) + 1

    def close(self) -> None:
        """End the workers at once, and wait until they are gone."""
        self._stop()
        if self._owner == os.getpid():
            for worker in self._workers:
                if worker.thread is not threading.current_thread():
                    worker.thread.join(timeout=10)

    def activity(self, thread: int) -> str:
        """What is being done about the result that `thread` has asked for."""
        ticket = self._awaited
        if ticket is None:
            return f"This process {activity_of(thread)}"
        answers = [answer for worker in self._workers if (answer := worker.activity(ticket))]
        return answers[0] if answers else "The workers are still busy with jobs that were given up."

    def map(
        self,
        jobs: Iterable[Job],
        *,
        begun: deque[Ticket] | None = None,
        on_room: Callable[[int], None] | None = None,
    ) -> Generator[Result, None, None]:
        """Each job's result in turn. A job's exception is raised in its turn. A worker's death closes the pool.

        `begun` are tickets that are already in the queue, whose results come first. Each is removed in its turn, so
        that the caller does not keep its result alive. Once `jobs` has run out, `on_room` is told before each result
        how much of `depth` is left for other jobs. Without workers it is never called.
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
        _want(pending)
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

    def map_as_done(self, jobs: Iterable[Job]) -> Generator[Result, None, None]:
        """Each job's result as soon as it is made, so that none waits for a slower job before it."""
        jobs = iter(jobs)
        pending: list[Ticket] = []
        try:
            while self._workers:
                for job in islice(jobs, JOBS_A_WORKER * len(self._workers) - len(pending)):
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

    def _first_here(self, jobs: Iterator[Job]) -> Iterator[Result]:
        """The first job's result, which this process makes before it starts the workers."""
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
                raise WorkerError(f"a worker process cannot be started: {error}. Raise that limit.") from None

    def _result(self, ticket: Ticket) -> Result:
        """The result of a queued job. With `cover_start`, it is made here if no worker is ready to take it."""
        if self._cover_start and all(worker.starting for worker in self._workers) and ticket.cancel():
            return self._begin_and_run_here(ticket.job)
        self._awaited = ticket
        try:
            while not ticket.done():
                if not self.usable:
                    raise WorkerError("the workers were closed while a result was awaited.")
                wait([ticket], timeout=0.5)
            result: Result = ticket.result()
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

    def _begin_and_run_here(self, job: Job) -> Result:
        return self._run_here(self._begin(job) if self._begin else job)

    def _run_here(self, job: Job) -> Result:
        with self._one_thread():
            return self._on_arrival(self._function(job))


def _pickled_for_each(
    function: Callable[[Job], Result], workers: int, for_worker: Callable[[int], Callable[[Job], Result]] | None
) -> list[bytes]:
    """The pickle of each worker's function. One that they share is pickled once, and not at all without workers."""
    with to_workers():
        if for_worker:
            return [pickled(for_worker(number)) for number in range(workers)]
        return [pickled(function)] * workers if workers else []


def _want(tickets: Iterable[Ticket]) -> None:
    """This is a function so that no loop variable of `map` keeps a ticket, and with it a result."""
    for ticket in tickets:
        ticket.wanted = True


def _one_ahead(jobs: Iterable[Job]) -> Iterator[Job]:
    """Each job, once the next has been taken."""
    held: list[Job] = []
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
