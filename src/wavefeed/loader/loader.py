"""The loader: a task run over a plan, in workers, in order, ahead of the consumer."""

import os
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from itertools import tee
from typing import Any, Self

import torch

from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import SettingError, whole_number
from wavefeed.loader import state
from wavefeed.loader.batch import Batch
from wavefeed.loader.cursor import Cursor, Position
from wavefeed.loader.devices import checked_device, staging
from wavefeed.loader.making import BatchMaker, Job
from wavefeed.plan.budget import Budget
from wavefeed.plan.ranks import current_ranks, given_ranks
from wavefeed.plan.schedule import Schedule
from wavefeed.tasks.task import Task
from wavefeed.workers.pool import Pool
from wavefeed.workers.threads import usable_cores
from wavefeed.workers.worker import WorkerError

_MOST_AUTOMATIC_WORKERS = 8


class Loader:
    """Iterates over one epoch's batches, then moves to the next epoch.

    A corpus is rows; a task makes rows into examples, and examples into a batch; a plan says which rows go together.
    The loader runs the task over the plan and owns the position. Its batches depend on the corpus, the task, the
    budget, the seed and the epoch, and never on the workers.

    Args:
        corpus: From `wavefeed.open`.
        task: One of `wavefeed.tasks`, or your own `wavefeed.Task`.
        batch_seconds: The most that rows times longest row may come to, in seconds.
        batch_rows: The most rows in a batch.
        batch_tokens: The most that rows times longest row may come to, in tokens. Give at least one of the three.
        shuffle: Group and order the rows anew each epoch. Otherwise they come longest first, or in the corpus's
            order if `batch_rows` is the only budget.
        seed: Decides the order and every random draw.
        workers: The number of worker processes; 0 works in this one. By default this rank's share of the cores, up
            to 8, and this process makes batches itself until they have started.
        rank, world_size: This process's place among those that share the data. By default from torch.distributed,
            or else from the variables RANK and WORLD_SIZE.
        device: Where batches arrive. By default they stay on the CPU, in pinned memory if there is a GPU.
    """

    def __init__(
        self,
        corpus: Corpus,
        task: Task,
        *,
        batch_seconds: float | None = None,
        batch_rows: int | None = None,
        batch_tokens: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        workers: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        device: torch.device | str | int | None = None,
    ) -> None:
        if not isinstance(corpus, Corpus):
            raise SettingError(f"the first argument must be a corpus from wavefeed.open, not {type(corpus).__name__}.")
        if not isinstance(task, Task):
            raise SettingError(f"the second argument must be a task such as wavefeed.tasks.ASR(), not {task!r}.")
        budget = Budget(batch_seconds, batch_rows, batch_tokens)
        self._workers = None if workers is None else whole_number("workers", workers, least=0)
        self._ranks, self._device = given_ranks(rank, world_size), checked_device(device)
        self._corpus, self._task = corpus, task
        costs = task.costs(corpus)
        if not isinstance(costs, tuple) or len(costs) != 2:
            raise SettingError(f"{type(task).__name__}.costs must return a pair: (seconds, tokens).")
        self._schedule = Schedule(len(corpus), *costs, budget, shuffle=shuffle, seed=seed, place=corpus._place)
        self._identity = state.identity(self._schedule, corpus._fingerprint())
        self._cursor = Cursor(len(corpus))
        self._pool: Pool[Job, dict[str, Any]] | None = None

    def __len__(self) -> int:
        """The steps of a whole epoch: the same on every rank and in every epoch, also after a resume."""
        return self._schedule.length(self._ranks or current_ranks())

    def __iter__(self) -> Iterator[Batch]:
        """The current epoch from its top, or from a position that was loaded and not yet used."""
        return _Pass(self)

    def set_epoch(self, epoch: int) -> None:
        """Go to the top of `epoch`. If that is the current epoch, a loaded position is kept."""
        self._cursor.set_epoch(epoch)

    @property
    def sampler(self) -> Cursor:
        """For trainers that call `loader.sampler.set_epoch`."""
        return self._cursor

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed out: small, JSON-safe, and equal on all ranks."""
        return state.to_state(self._cursor.position, self._identity)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next loop go on from a saved position, on any number of ranks and workers."""
        self._cursor.load(state.from_state(state_dict, self._identity))

    def close(self) -> None:
        """End the workers now, rather than when the loader is collected. Asking for a batch starts new ones."""
        if self._pool:
            self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_pool": None}

    def _running_pool(self) -> Pool[Job, dict[str, Any]]:
        if self._pool is None or not self._pool.usable:
            self._pool = Pool(
                BatchMaker(self._corpus._table, self._task, self._schedule.seed),
                self._automatic_workers() if self._workers is None else self._workers,
                cover_start=self._workers is None,
                on_arrival=staging(self._device),
            )
        return self._pool

    def _automatic_workers(self) -> int:
        neighbours = os.environ.get("LOCAL_WORLD_SIZE", "")
        share = usable_cores() // max(1, int(neighbours) if neighbours.isdecimal() else 1)
        return min(max(1, share), _MOST_AUTOMATIC_WORKERS, len(self) - 1)

    def _batches(self, pool: Pool[Job, dict[str, Any]], start: Position) -> Generator[tuple[Batch, int], None, None]:
        """Each batch from `start` on, with the count of rows consumed once it is handed out."""
        corpus = self._corpus
        steps, ahead = tee(self._schedule.steps(start.epoch, start.consumed, self._ranks or current_ranks()))
        jobs = (Job(start.epoch, step.rows.tolist(), corpus._numbers(step.rows).tolist()) for step in ahead)
        with closing(pool.map(jobs)) as results:
            for step in steps:
                try:
                    batch = Batch(next(results))
                except WorkerError as error:
                    place = corpus._place(step.rows[0])
                    raise WorkerError(f"{error}\nThe batch that was due begins with {place}.") from None
                batch.rows, batch.filler = [corpus[place] for place in step.rows.tolist()], step.filler
                if self._device:
                    batch = batch.to(self._device, non_blocking=self._device.type == "cuda")
                yield batch, step.consumed


class _Pass(Iterator[Batch]):
    """One loop over a loader. It does nothing until asked for a batch, and after an error it tries that batch again."""

    def __init__(self, loader: Loader) -> None:
        self._loader, self._jumps = loader, 0
        self._position: Position | None = None
        self._pool: Pool[Job, dict[str, Any]] | None = None
        self._stream: Iterator[tuple[Batch, int]] | None = None

    def __next__(self) -> Batch:
        loader, cursor = self._loader, self._loader._cursor
        if self._position is None:
            self._position, self._jumps = cursor.start(), cursor.jumps
        if self._position.consumed == loader._schedule.rows:
            raise StopIteration
        cursor.check_no_jump_since(self._jumps)
        pool = loader._running_pool()
        stream, self._stream = self._stream, None  # put back only once its batch is counted
        if stream is None or pool is not self._pool:
            stream, self._pool = loader._batches(pool, self._position), pool
        batch, consumed = next(stream)
        self._position = Position(self._position.epoch, consumed)
        cursor.hand_out(self._position)
        self._stream = stream
        return batch
