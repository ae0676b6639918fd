"""One loop over a loader."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Protocol

from wavefeed.distributed.agreement import Rendezvous
from wavefeed.distributed.ranks import Ranks
from wavefeed.errors import log_note
from wavefeed.loader.batch import Batch
from wavefeed.loader.cursor import StreamCursor
from wavefeed.loader.head_start import LoopSpec
from wavefeed.loader.pipeline import Delivery, Pipeline, WorkerPool
from wavefeed.loader.sampler import Sampler
from wavefeed.plan.identity import differences_between_ranks
from wavefeed.plan.order import Position
from wavefeed.workers.worker import UnwantedJobError

_log = logging.getLogger("wavefeed")


class Owner(Protocol):
    """What a loop needs of its loader."""

    _sampler: Sampler
    _pipeline: Pipeline

    @property
    def _ranks(self) -> Ranks: ...

    @property
    def _needs_all_ranks(self) -> bool: ...

    def __len__(self) -> int: ...

    def _begin_loop(self) -> None: ...

    def _count_skipped(self, delivery: Delivery) -> None: ...

    def _count_batch(self, loop: "Loop", delivery: Delivery, asked: float, *, first: bool) -> None: ...


class Loop(Iterator[Batch]):
    """The iterator of a loader. It does nothing until a batch is requested, and retries a batch that failed."""

    def __init__(self, loader: Owner) -> None:
        self._loader = loader
        self._token = object()  # stands for this loop in the cursor, which must not keep it alive
        self._jumps = 0
        self._position: Position | None = None
        self._has_yielded = False
        self._rendezvous: Rendezvous | None = None
        self._expected: Position | None = None
        """Where the next loop will probably begin. With None, the workers stop at the end of this one."""
        self._pool: WorkerPool | None = None
        self._deliveries: Iterator[Delivery] | None = None
        self._ahead = deque[Delivery]()
        """The deliveries that `coming` has taken from `_deliveries`, and that have not been yielded yet."""

    @property
    def position(self) -> Position:
        """The position before the loop's next batch."""
        return self._position or self._loader._sampler.cursor.start()

    def __next__(self) -> Batch:
        asked = time.perf_counter()
        loader = self._loader
        cursor, end = loader._sampler.cursor, loader._sampler.order.end
        first = self._deliveries is None
        start = self._position or self._begin()
        if self._has_yielded:
            self.confirm()
            start = start if start.consumed >= end else self._followed(start)
            self._check_ranks(start, is_last=start.consumed >= end)
        elif start.consumed < end:
            start = self._followed(start)
        if start.consumed >= end:
            raise StopIteration

        deliveries = self._deliveries_from(start)
        self._deliveries = None  # restored once this batch is counted, so that an error restarts them
        try:
            delivery = self._ahead.popleft() if self._ahead else next(deliveries, None)
        except UnwantedJobError as error:
            log_restart(error)
            self._expected = None  # or the same job could end the new workers too
            deliveries = self._deliveries_from(start)
            delivery = next(deliveries, None)
        if delivery is None:  # after a resume on more ranks, drop_last may leave nothing of the epoch
            self._position = Position(start.epoch, end)
            cursor.count(self._position, last=True)
            raise StopIteration
        step = delivery.step
        if not self._has_yielded:
            self._rendezvous_at(start, brief=True).wait()
        elif step.consumed == end:
            self._check_ranks(start, is_last=True)
        loader._count_skipped(delivery)
        self._position = step.position or Position(start.epoch, step.consumed)
        if self._has_yielded:
            cursor.count(self._position, last=step.consumed == end)
        else:
            cursor.count_first(self._token, start, self._position, last=step.consumed == end)
        self._has_yielded = True
        self._deliveries = deliveries
        loader._count_batch(self, delivery, asked, first=first)
        return delivery.batch

    def next_position(self) -> Position | None:
        """Return where the next batch begins, or None if the loop has ended or the loader has been moved."""
        sampler = self._loader._sampler
        if self._jumps != sampler.cursor.jumps or self.position.consumed >= sampler.order.end:
            return None
        return sampler.cursor.position if isinstance(sampler.cursor, StreamCursor) else self.position

    def confirm(self) -> None:
        """Mark the batches so far as used for training, so that a single batch does not count as a peek."""
        self._loader._sampler.cursor.confirm(self._token, self.position)

    def coming(self, count: int) -> list[Batch]:
        """Return the next `count` batches of this loop, or as many as are left, without moving the position."""
        self.confirm()
        if not count:
            return []
        deliveries = self._deliveries_from(self._followed(self.position))
        self._deliveries = None
        self._ahead.extend(islice(deliveries, max(0, count - len(self._ahead))))
        self._deliveries = deliveries
        return [delivery.batch for delivery in islice(self._ahead, count)]

    def _begin(self) -> Position:
        loader = self._loader
        loader._begin_loop()
        cursor = loader._sampler.cursor
        start = cursor.start()
        if start.consumed >= loader._sampler.order.end:
            log_note(
                f"This stream has finished its {len(loader):,} steps, so the loop is empty. To continue, load its "
                "state into a loader with more steps."
            )
        self._position = start
        self._expected = cursor.expected_after(start)
        self._jumps = cursor.jumps
        return start

    def _followed(self, reached: Position) -> Position:
        """Return where this loop continues. If new weights or another loop moved a stream, drop prefetched batches."""
        cursor = self._loader._sampler.cursor
        cursor.check_no_jump_since(self._jumps)
        position = cursor.followed(reached)
        if position is not reached:
            self._position = position
            self._deliveries = self._rendezvous = None
        return position

    def _rendezvous_at(self, position: Position, *, brief: bool) -> Rendezvous:
        plan = self._loader._sampler.order.identity | position.as_compared()
        return Rendezvous(plan, self._loader._ranks, differences_between_ranks, brief=brief)

    def _check_ranks(self, position: Position, *, is_last: bool) -> None:
        """Compare plans with the other ranks. The full wait is at the second batch, so that one rank can peek alone."""
        loader = self._loader
        if self._rendezvous is None:
            rendezvous = self._rendezvous_at(position, brief=False)
            rendezvous.wait()
            self._rendezvous = rendezvous
        if is_last and loader._needs_all_ranks:
            self._rendezvous.require_all(loader._pipeline.watchdog.deadline)

    def _deliveries_from(self, position: Position) -> Iterator[Delivery]:
        """Return the deliveries in progress, or new ones if there are none or their workers have been closed."""
        loader = self._loader
        pool = loader._pipeline.running_pool(len(loader))
        if self._deliveries is not None and pool is self._pool:
            return self._deliveries
        self._pool = pool
        self._ahead.clear()
        spec = LoopSpec(loader._sampler.order, position, loader._ranks)
        expected = spec._replace(start=self._expected) if self._expected else None
        return loader._pipeline.loop(pool, spec, expected)


def log_restart(error: UnwantedJobError) -> None:
    _log.warning("Starting new workers, because one died in a prefetched batch that was not needed: %s", error)
