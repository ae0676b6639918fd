"""Steps of a plan, made into batches by a pool of workers."""

import os
from collections.abc import Generator, Iterable
from contextlib import closing
from itertools import repeat, tee
from typing import Any, NamedTuple

import numpy as np
import torch

from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error
from wavefeed.loader.bad_rows import Skipped
from wavefeed.loader.batch import Batch
from wavefeed.loader.batch_maker import BatchMaker, Job, Made
from wavefeed.loader.device import staging
from wavefeed.loader.device_features import Finisher
from wavefeed.plan.epochs.deal import Step
from wavefeed.randomness import shuffled
from wavefeed.tasks.native import as_tensors
from wavefeed.workers.pool import Pool
from wavefeed.workers.threads import usable_cores
from wavefeed.workers.worker import WorkerError

_MOST_AUTOMATIC_WORKERS = 8
_SPARE_ROWS = 256

Workers = Pool[Job, Made]


class Supplied(NamedTuple):
    step: Step
    batch: Batch
    skipped: list[Skipped]
    made: Made


class Supply:
    """`bad` gives the cause for each row, by its place, that is not to be tried."""

    def __init__(
        self,
        corpus: Corpus,
        maker: BatchMaker,
        bad: dict[int, str],
        workers: int | None,
        device: torch.device | None,
        finisher: Finisher | None,
    ) -> None:
        self._corpus, self._maker, self._bad, self._workers, self._device = corpus, maker, bad, workers, device
        self._finisher = finisher
        self._pool: Workers | None = None

    def running_pool(self, steps_an_epoch: int) -> Workers:
        if self._pool is None or not self._pool.usable:
            stage = staging(self._finisher.device if self._finisher else self._device)
            tensors = as_tensors if self._maker.in_arrays else dict
            self._pool = Pool(
                self._maker,
                min(_automatic_workers(), steps_an_epoch - 1) if self._workers is None else self._workers,
                cover_start=self._workers is None,
                first_here=self._workers is None,
                on_arrival=lambda made: made._replace(values=stage(tensors(made.values))),
            )
        return self._pool

    def batches(self, pool: Workers, epoch: int, steps: Iterable[Step]) -> Generator[Supplied, None, None]:
        """Each step with its batch, and the rows that were left out of it."""
        corpus, (steps, ahead) = self._corpus, tee(steps)
        with closing(pool.map(self._job(epoch, step) for step in ahead)) as results:
            for step in steps:
                try:
                    made = next(results)
                except WorkerError as error:
                    place = corpus._place(step.rows[0])
                    raise WorkerError(f"{error}\nThe batch that was due begins with {place}.") from None
                lost = [(place, self._bad[place]) for place in step.rows.tolist() if place in self._bad] + made.skipped
                filler = step.filler or not made.places
                if not made.places:
                    made = self._stand_in(pool, epoch, lost[0][1])
                batch = Batch(self._finisher(made.values) if self._finisher else made.values)
                batch.rows, batch.filler = corpus._rows(made.places), filler
                batch.num_targets = 0 if filler else made.targets
                if self._device:
                    batch = batch.to(self._device, non_blocking=self._device.type == "cuda")
                skipped = [] if step.filler else [Skipped(corpus[place].id, cause) for place, cause in lost]
                yield Supplied(step, batch, skipped, made._replace(values={}))

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_pool": None}

    def _job(self, epoch: int, step: Step) -> Job:
        numbers = self._corpus._numbers(step.rows).tolist()
        visits = zip(step.rows.tolist(), numbers, step.repeats, step.variants or repeat(None), strict=False)
        return Job(epoch, [visit for visit in visits if visit[0] not in self._bad])

    def _stand_in(self, pool: Workers, epoch: int, cause: str) -> Made:
        """A batch of one good row, for a step that has none."""
        rows = len(self._corpus)
        count = min(rows, _SPARE_ROWS)
        for place in shuffled(count, "spares") * rows // count:
            (made,) = pool.map([self._job(epoch, Step(np.array([place]), [0], True, 0))])
            if made.places:
                return made
        raise Error(f"{cause}\nA whole batch is bad, and so are all {count} rows that were tried in its place.")


def _automatic_workers() -> int:
    neighbours = os.environ.get("LOCAL_WORLD_SIZE", "")
    share = usable_cores() // max(1, int(neighbours) if neighbours.isdecimal() else 1)
    return min(max(1, share), _MOST_AUTOMATIC_WORKERS)
