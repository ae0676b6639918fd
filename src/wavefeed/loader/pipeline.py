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
from wavefeed.loader.batch import Batch
from wavefeed.loader.batch_maker import BatchJob, BatchMaker, BatchResult, count_targets, in_good_groups
from wavefeed.loader.device import Pinning
from wavefeed.loader.device_features import DeviceFeatures
from wavefeed.loader.head_start import HeadStart, LoopSpec, StartedLoop
from wavefeed.loader.skip_policy import Skipped
from wavefeed.loader.watchdog import Watchdog
from wavefeed.plan.order import Step, Visit
from wavefeed.problems import Problem
from wavefeed.randomness import shuffled
from wavefeed.tables.view import View
from wavefeed.tasks.task import collates_arrays
from wavefeed.tensors import as_tensors
from wavefeed.workers.cores import cores_for_this_rank
from wavefeed.workers.pool import Pool
from wavefeed.workers.ticket import Ticket
from wavefeed.workers.worker import UnwantedJobError, WorkerError

_MAX_AUTOMATIC_WORKERS = 8
_SPARE_ROWS = 256
_SHOWN_ROWS = 8

WorkerPool = Pool[BatchJob, BatchResult]


class Delivery(NamedTuple):
    """A batch, with everything that the loader counts about it."""

    step: Step
    batch: Batch
    skipped: list[Skipped]
    made: BatchResult


@dataclass(eq=False)
class Pipeline:
    """The owner of a loader's workers, which starts them when they are first needed."""

    view: View
    maker: BatchMaker
    bad: dict[int, Problem]
    """The known bad rows, by index. They are never sent to a worker."""
    workers: int | None
    device: torch.device | None
    features: DeviceFeatures | None
    watchdog: Watchdog
    _pool: WorkerPool | None = field(default=None, init=False)
    _head_start: HeadStart | None = field(default=None, init=False)
    """The jobs of the expected next loop that the workers of `_pool` were given."""

    def __post_init__(self) -> None:
        self._pinning = Pinning(self.features.device if self.features else self.device)

    def running_pool(self, steps_per_epoch: int) -> WorkerPool:
        """Return the pool, and start one if none is usable. The training thread calls this for each batch."""
        self._pinning.follow()
        if self._pool is None or not self._pool.usable:
            self._head_start = None
            automatic = self.workers is None
            workers = self.workers
            if workers is None:
                workers = min(cores_for_this_rank(), _MAX_AUTOMATIC_WORKERS, steps_per_epoch - 1)
            needs_tensors = collates_arrays(self.maker.task) or self.device is not None
            self._pool = Pool(
                self.maker,
                workers,
                work_while_starting=automatic,
                first_here=automatic,
                on_arrival=partial(_arrived, needs_tensors, self._pinning),
            )
        return self._pool

    def loop(self, pool: WorkerPool, spec: LoopSpec, expected: LoopSpec | None) -> Generator[Delivery, None, None]:
        """Return the batches of `spec`. As its steps run out, the workers continue with the start of `expected`."""
        steps, begun = self._take_head_start(spec) or StartedLoop(spec.steps(), deque())
        on_room = partial(self._work_ahead, pool, expected) if expected else None
        return self.batches(pool, spec.start.epoch, steps, begun=begun, on_room=on_room)

    def batches(
        self,
        pool: WorkerPool,
        epoch: int,
        steps: Iterable[Step],
        *,
        begun: deque[Ticket] | None = None,
        on_room: Callable[[int], None] | None = None,
    ) -> Generator[Delivery, None, None]:
        """Yield the batch of each step. `begun` has the first steps' tickets, and `on_room` is as in `Pool.map`."""
        steps, ahead = tee(steps)
        unsent = islice(ahead, len(begun or ()), None)
        jobs = (_job(self.view, self.bad, self.maker.group_rows, epoch, step.visits()) for step in unsent)
        with closing(pool.map(jobs, begun=begun, on_room=on_room)) as results:
            for step in steps:
                made = self._wait_for_result(pool, step.rows.tolist(), results)
                lost = [(index, self.bad[index]) for index in step.rows.tolist() if index in self.bad] + made.skipped
                filler = step.filler or not made.indexes
                if not made.indexes:
                    made = self._filler_result(pool, epoch, lost[0][1])
                batch = self._batch(made, filler)
                skipped = (
                    [] if step.filler else [Skipped(self.view.row(index).id, str(problem)) for index, problem in lost]
                )
                yield Delivery(step, batch, skipped, made._replace(values={}))

    def close(self) -> None:
        self._head_start = None
        if self._pool:
            self._pool.close()
        self.watchdog.close()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_pool": None, "_head_start": None}

    def _wait_for_result(self, pool: WorkerPool, rows: list[int], results: Iterator[BatchResult]) -> BatchResult:
        describe = partial(self._late_report, pool, rows, threading.get_ident())
        with self.watchdog.waiting(describe, pool.close) as wait:
            try:
                return next(results)
            except WorkerError as error:
                if wait.deadline_report is not None:
                    raise RunError(
                        f"a batch did not come within deadline={self.watchdog.deadline:g} s. {wait.deadline_report}"
                    ) from None
                if isinstance(error, UnwantedJobError):
                    raise  # this step did not cause the error
                location = self.view.place(rows[0])
                raise WorkerError(f"{error}\nThe batch that was due begins with {location}.") from None

    def _late_report(self, pool: WorkerPool, rows: list[int], thread: int) -> str:
        locations = [str(self.view.place(index)) for index in rows[:_SHOWN_ROWS]]
        more = f"; and {len(rows) - len(locations)} more" if len(rows) > len(locations) else ""
        return f"Its rows: {'; '.join(locations)}{more}.\n{pool.activity(thread)}"

    def _take_head_start(self, spec: LoopSpec) -> StartedLoop | None:
        """Return the prefetched start of `spec`, if there is one. A head start on any other loop is dropped."""
        head_start = self._head_start
        if head_start is None:
            return None
        begun = None
        if head_start.spec == spec:
            begun = head_start.take()
        else:
            head_start.abandon()
        self._head_start = None
        return begun

    def _work_ahead(self, pool: WorkerPool, expected: LoopSpec, room: int) -> None:
        """Give the workers `room` jobs of `expected`. There is one head start, however many iterators are running."""
        head_start = self._head_start
        if head_start is None:
            job_of = partial(_job, self.view, self.bad, self.maker.group_rows)  # a method would keep the workers alive
            head_start = HeadStart(expected, job_of, pool.queue, pool.depth)
            self._head_start = head_start
        if head_start.spec == expected:
            head_start.allow(room)

    def _batch(self, made: BatchResult, filler: bool) -> Batch:
        targets = made.targets
        if targets is None:
            targets = count_targets(self.maker.task, made.values, len(made.indexes))
        batch = Batch(self.features(made.values) if self.features else made.values)
        batch.rows = list(map(self.view.row, made.indexes, made.offsets, made.variants))
        batch.filler = filler
        batch.num_targets = 0 if filler else targets
        return batch.to(self.device, non_blocking=self.device.type == "cuda") if self.device else batch

    def _filler_result(self, pool: WorkerPool, epoch: int, problem: Problem) -> BatchResult:
        """Return a batch of one good row, for a step whose rows are all bad."""
        rows = len(self.view)
        count = min(rows, _SPARE_ROWS)
        for index in (shuffled(count, "spares") * rows // count).tolist():
            visits = [Visit(index, repeat) for repeat in range(self.maker.group_rows)]
            with closing(pool.map([_job(self.view, self.bad, 1, epoch, visits)])) as results:
                made = self._wait_for_result(pool, [index], results)
            if made.indexes:
                return made
        raise Error(
            f"{problem}\nA whole batch is bad, and so are all {count} rows that were tried in its place. "
            "Run `wavefeed check` on the corpus, and check the task."
        )


def _job(view: View, bad: dict[int, Problem], group_rows: int, epoch: int, visits: list[Visit]) -> BatchJob:
    visits = in_good_groups(visits, bad, group_rows)
    indexes = np.array([visit.row for visit in visits], np.int64)
    return BatchJob(epoch, visits, view.numbers(indexes).tolist())


def _arrived(needs_tensors: bool, stage: Callable[[dict[str, Any]], dict[str, Any]], made: BatchResult) -> BatchResult:
    return made._replace(values=stage(as_tensors(made.values) if needs_tensors else made.values))
