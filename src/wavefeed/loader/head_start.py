"""The start of the next loop, planned and sent to the workers while this loop ends."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from wavefeed.distributed.ranks import Ranks
from wavefeed.loader.batch_maker import Job
from wavefeed.plan.order import Order, Position, Step, Visit
from wavefeed.workers.ticket import Ticket, Tickets


class Route(NamedTuple):
    """All that decides the steps of one loop. Equal routes give equal batches."""

    order: Order
    start: Position
    ranks: Ranks

    def steps(self) -> Iterator[Step]:
        """Plan the epoch, which takes seconds at ten million rows. The plan is freed when its steps run out."""
        return self.order.steps(self.start, self.ranks)


class Begun(NamedTuple):
    """All the steps of a route, and the tickets of those first ones that the workers already have."""

    steps: Iterator[Step]
    tickets: deque[Ticket]


class HeadStart:
    """The plan of a loop that is expected to come, and the jobs of its first `depth` steps.

    A thread makes the plan, so that the last batches of the running loop do not wait for it. Nothing but `take` waits
    for that thread. It holds the workers' queue and not their pool, so it keeps neither them nor the program alive.
    """

    def __init__(self, route: Route, job_of: Callable[[int, list[Visit]], Job], queue: Tickets, depth: int) -> None:
        self.route = route
        self._job_of = job_of
        self._queue = queue
        self._depth = depth
        self._planned = threading.Event()
        self._lock = threading.Lock()  # for the four below
        self._begun: Begun | None = None
        self._room = 0
        self._sent = 0
        self._abandoned = False
        threading.Thread(target=self._plan, name="wavefeed-planner", daemon=True).start()

    def allow(self, room: int) -> None:
        """Let the workers have `room` jobs in all: now, or as soon as the plan is made."""
        with self._lock:
            self._room = max(self._room, room)
            self._send()

    def take(self) -> Begun | None:
        """Wait for the plan, and hand it over. If planning failed this is None, and the caller meets the error anew."""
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
            with suppress(Exception):  # no error is due until this loop is asked for
                self._keep(self._first_jobs())
        finally:
            self._planned.set()

    def _first_jobs(self) -> Begun:
        steps = self.route.steps()
        first_steps = list(islice(steps, self._depth))
        jobs = [self._job_of(self.route.start.epoch, step.visits()) for step in first_steps]
        return Begun(chain(first_steps, steps), deque(Ticket(job, wanted=False) for job in jobs))

    def _keep(self, begun: Begun) -> None:
        with self._lock:
            if not self._abandoned:
                self._begun = begun
                self._send()

    def _send(self) -> None:
        if self._begun:
            for ticket in islice(self._begun.tickets, self._sent, self._room):
                self._queue.put(ticket)
                self._sent += 1
