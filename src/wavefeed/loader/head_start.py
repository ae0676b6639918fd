"""Prefetching across epochs: the next loop is planned and sent to the workers while this loop ends.

The position, `skipped` and `stats()` count only the batches that are yielded. With `workers=0`, nothing is prefetched.

- Both epochs share the limit of two batches for each worker, plus one. Between loops, these wait in host memory (pinned
  if batches are), and none on a GPU. One epoch's plan is freed before the next is made. `close()` frees all.
- The workers go at most one epoch ahead, and only once they reach the end of the current epoch.
- If a loop repeats the epoch that was just finished, as with `set_epoch(0)` before each validation, the workers
  prefetch that epoch again.
- If the next loop starts elsewhere, after `set_epoch`, `load_state_dict` or a `break`, the prefetched batches are
  dropped. Its first batch waits behind at most two dropped batches for each worker.
- An error in a prefetched batch is raised when that batch is due, and never if the batch is dropped. If a dropped batch
  killed its worker, new workers start, and a warning is logged.
- After the last epoch, the workers begin batches that nobody takes, so a task's side effects happen for those rows too.
  Neither `close()` nor the program's exit waits for these batches or for the plan.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from wavefeed.distributed.ranks import Ranks
from wavefeed.loader.batch_maker import BatchJob
from wavefeed.plan.order import Order, Position, Step, Visit
from wavefeed.workers.ticket import Ticket, Tickets


class LoopSpec(NamedTuple):
    """Everything that decides the steps of one loop. Equal specs give equal batches."""

    order: Order
    start: Position
    ranks: Ranks

    def steps(self) -> Iterator[Step]:
        """Plan the epoch, which takes seconds for ten million rows. The plan is freed when its steps run out."""
        return self.order.steps(self.start, self.ranks)


class StartedLoop(NamedTuple):
    """All steps of a loop, and the tickets of its first steps, which the workers already have."""

    steps: Iterator[Step]
    tickets: deque[Ticket]


class HeadStart:
    """The plan of the loop that is expected next, and the jobs of its first `depth` steps.

    A thread makes the plan, so that the last batches of the running loop do not wait for it. Only `take` waits for that
    thread. The thread holds the workers' queue and not their pool, so it keeps neither the workers nor the program
    alive.
    """

    def __init__(
        self, spec: LoopSpec, job_of: Callable[[int, list[Visit]], BatchJob], queue: Tickets, depth: int
    ) -> None:
        self.spec = spec
        self._job_of = job_of
        self._queue = queue
        self._depth = depth
        self._planned = threading.Event()
        self._lock = threading.Lock()  # guards the four attributes below
        self._begun: StartedLoop | None = None
        self._room = 0
        self._sent = 0
        self._abandoned = False
        threading.Thread(target=self._plan, name="wavefeed-planner", daemon=True).start()

    def allow(self, room: int) -> None:
        """Let the workers have `room` jobs in all: now, or as soon as the plan is made."""
        with self._lock:
            self._room = max(self._room, room)
            self._send()

    def take(self) -> StartedLoop | None:
        """Wait for the plan, and return it. If planning failed, return None: the caller then gets the error itself."""
        self._planned.wait()
        self.allow(self._depth)
        with self._lock:
            begun = self._begun
            self._begun = None
        return begun

    def abandon(self) -> None:
        """Drop the plan and the batches, with any errors in them."""
        with self._lock:
            self._abandoned = True
            if self._begun:
                for ticket in self._begun.tickets:
                    ticket.abandon()
            self._begun = None

    def _plan(self) -> None:
        try:
            with suppress(Exception):  # the error is raised only if this loop is really run
                self._keep(self._first_jobs())
        finally:
            self._planned.set()

    def _first_jobs(self) -> StartedLoop:
        steps = self.spec.steps()
        first_steps = list(islice(steps, self._depth))
        jobs = [self._job_of(self.spec.start.epoch, step.visits()) for step in first_steps]
        return StartedLoop(chain(first_steps, steps), deque(Ticket(job, wanted=False) for job in jobs))

    def _keep(self, begun: StartedLoop) -> None:
        with self._lock:
            if not self._abandoned:
                self._begun = begun
                self._send()

    def _send(self) -> None:
        if self._begun:
            for ticket in islice(self._begun.tickets, self._sent, self._room):
                self._queue.put(ticket)
                self._sent += 1
