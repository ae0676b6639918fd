"""Steps of an order, made into batches by a pool of workers."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, tee
from typing import Any, NamedTuple

import numpy as np
import torch

from wavefeed.errors import Error, RunError
from wavefeed.faults import Fault
from wavefeed.loader.bad_rows import Skipped
from wavefeed.loader.batch import Batch
from wavefeed.loader.batch_maker import BatchMaker, Job, Made, count_targets, in_good_groups
from wavefeed.loader.device import Pinning
from wavefeed.loader.device_features import DeviceFeatures
from wavefeed.loader.head_start import Begun, HeadStart, Route
from wavefeed.loader.lateness import Watch
from wavefeed.plan.order import Step, Visit
from wavefeed.randomness import shuffled
from wavefeed.tables.view import View
from wavefeed.tasks.task import collates_arrays
from wavefeed.tensors import as_tensors
from wavefeed.workers.cores import own_share_of_cores
from wavefeed.workers.pool import Pool
from wavefeed.workers.ticket import Ticket
from wavefeed.workers.worker import UnwantedJobError, WorkerError

_MOST_AUTOMATIC_WORKERS = 8
_SPARE_ROWS = 256
_SHOWN_ROWS = 8

Workers = Pool[Job, Made]


class Delivery(NamedTuple):
    """A batch, with all that the loader counts about it."""

    step: Step
    batch: Batch
    skipped: list[Skipped]
    made: Made


@dataclass(eq=False)
class Pipeline:
    """It owns the workers, and starts them when they are first needed."""

    view: View
    maker: BatchMaker
    bad: dict[int, Fault]
    """The rows that are not to be tried, by their places."""
    workers: int | None
    device: torch.device | None
    features: DeviceFeatures | None
    watch: Watch
    _pool: Workers | None = field(default=None, init=False)
    _head_start: HeadStart | None = field(default=None, init=False)
    """What the workers of `_pool` were given of the loop that is expected next."""

    def __post_init__(self) -> None:
        self._pinning = Pinning(self.features.device if self.features else self.device)

    def running_pool(self, steps_an_epoch: int) -> Workers:
        """It is called for each batch, from the thread that trains."""
        self._pinning.follow()
        if self._pool is None or not self._pool.usable:
            self._head_start = None
            automatic = self.workers is None
            workers = self.workers
            if workers is None:
                workers = min(own_share_of_cores(), _MOST_AUTOMATIC_WORKERS, steps_an_epoch - 1)
            needs_tensors = collates_arrays(self.maker.task) or self.device is not None
            self._pool = Pool(
                self.maker,
                workers,
                cover_start=automatic,
                first_here=automatic,
                on_arrival=partial(_arrived, needs_tensors, self._pinning),
            )
        return self._pool

    def loop(self, pool: Workers, route: Route, expected: Route | None) -> Generator[Delivery, None, None]:
        """The batches of `route`. As its steps run out, the workers go on to the first of `expected`."""
        steps, begun = self._take_head_start(route) or Begun(route.steps(), deque())
        on_room = partial(self._work_ahead, pool, expected) if expected else None
        return self.batches(pool, route.start.epoch, steps, begun=begun, on_room=on_room)

    def batches(
        self,
        pool: Workers,
        epoch: int,
        steps: Iterable[Step],
        *,
        begun: deque[Ticket] | None = None,
        on_room: Callable[[int], None] | None = None,
    ) -> Generator[Delivery, None, None]:
        """The batch of each step in turn. `begun` are the first steps' tickets, and `on_room` is as in `Pool.map`."""
        steps, ahead = tee(steps)
        unsent = islice(ahead, len(begun or ()), None)
        jobs = (_job(self.view, self.bad, self.maker.group_rows, epoch, step.visits()) for step in unsent)
        with closing(pool.map(jobs, begun=begun, on_room=on_room)) as results:
            for step in steps:
                made = self._awaited(pool, step.rows.tolist(), results)
                lost = [(place, self.bad[place]) for place in step.rows.tolist() if place in self.bad] + made.skipped
                filler = step.filler or not made.places
                if not made.places:
                    made = self._stand_in(pool, epoch, lost[0][1])
                batch = self._batch(made, filler)
                skipped = [] if step.filler else [Skipped(self.view.row(place).id, str(fault)) for place, fault in lost]
                yield Delivery(step, batch, skipped, made._replace(values={}))

    def close(self) -> None:
        self._head_start = None
        if self._pool:
            self._pool.close()
        self.watch.close()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_pool": None, "_head_start": None}

    def _awaited(self, pool: Workers, rows: list[int], results: Iterator[Made]) -> Made:
        describe = partial(self._described, pool, rows, threading.get_ident())
        with self.watch.waiting(describe, pool.close) as wait:
            try:
                return next(results)
            except WorkerError as error:
                if wait.last_words is not None:
                    raise RunError(
                        f"a batch did not come within deadline={self.watch.deadline:g} s. {wait.last_words}"
                    ) from None
                if isinstance(error, UnwantedJobError):
                    raise  # this step has no part in it
                place = self.view.place(rows[0])
                raise WorkerError(f"{error}\nThe batch that was due begins with {place}.") from None

    def _described(self, pool: Workers, rows: list[int], thread: int) -> str:
        places = [str(self.view.place(place)) for place in rows[:_SHOWN_ROWS]]
        more = f"; and {len(rows) - len(places)} more" if len(rows) > len(places) else ""
        return f"Its rows: {'; '.join(places)}{more}.\n{pool.activity(thread)}"

    def _take_head_start(self, route: Route) -> Begun | None:
        """What has been begun of `route`. A head start on any other is dropped."""
        head_start = self._head_start
        if head_start is None:
            return None
        begun = None
        if head_start.route == route:
            begun = head_start.take()
        else:
            head_start.abandon()
        self._head_start = None
        return begun

    def _work_ahead(self, pool: Workers, expected: Route, room: int) -> None:
        """Give the workers `room` jobs of `expected`. There is one head start, however many iterators are running."""
        head_start = self._head_start
        if head_start is None:
            job_of = partial(_job, self.view, self.bad, self.maker.group_rows)  # a method would keep the workers alive
            head_start = HeadStart(expected, job_of, pool.queue, pool.depth)
            self._head_start = head_start
        if head_start.route == expected:
            head_start.allow(room)

    def _batch(self, made: Made, filler: bool) -> Batch:
        targets = made.targets
        if targets is None:
            targets = count_targets(self.maker.task, made.values, len(made.places))
        batch = Batch(self.features(made.values) if self.features else made.values)
        batch.rows = list(map(self.view.row, made.places, made.offsets, made.variants))
        batch.filler = filler
        batch.num_targets = 0 if filler else targets
        return batch.to(self.device, non_blocking=self.device.type == "cuda") if self.device else batch

    def _stand_in(self, pool: Workers, epoch: int, fault: Fault) -> Made:
        """A batch of one good row, for a step that has none."""
        rows = len(self.view)
        count = min(rows, _SPARE_ROWS)
        for place in (shuffled(count, "spares") * rows // count).tolist():
            visits = [Visit(place, repeat) for repeat in range(self.maker.group_rows)]
            with closing(pool.map([_job(self.view, self.bad, 1, epoch, visits)])) as results:
                made = self._awaited(pool, [place], results)
            if made.places:
                return made
        raise Error(f"{fault}\nA whole batch is bad, and so are all {count} rows that were tried in its place.")


def _job(view: View, bad: dict[int, Fault], group_rows: int, epoch: int, visits: list[Visit]) -> Job:
    visits = in_good_groups(visits, bad, group_rows)
    places = np.array([visit.row for visit in visits], np.int64)
    return Job(epoch, visits, view.numbers(places).tolist())


def _arrived(needs_tensors: bool, stage: Callable[[dict[str, Any]], dict[str, Any]], made: Made) -> Made:
    return made._replace(values=stage(as_tensors(made.values) if needs_tensors else made.values))
