"""The loader: a task run over a plan, in workers, in order, ahead of the consumer."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any, Self

import torch

from wavefeed.corpus.corpus import Corpus
from wavefeed.distributed.agreement import check_agreement
from wavefeed.distributed.ranks import Ranks, current_ranks, given_ranks
from wavefeed.errors import SettingError, whole_number
from wavefeed.loader import state
from wavefeed.loader.bad_rows import Skipped, Skips
from wavefeed.loader.batch import Batch
from wavefeed.loader.batch_maker import BatchMaker
from wavefeed.loader.costs import all_lengths, planned
from wavefeed.loader.cursor import Cursor, Position
from wavefeed.loader.device import checked_device
from wavefeed.loader.device_features import Finisher
from wavefeed.loader.pipeline import Supplied, Supply, Workers
from wavefeed.loader.stats import Meter
from wavefeed.plan.budget import Budget
from wavefeed.plan.epochs.heaviest import heaviest
from wavefeed.plan.epochs.identity import identity
from wavefeed.tasks.task import Task


class Loader:
    """Iterates over one epoch's batches, then moves to the next epoch.

    A corpus is rows; a task makes rows into examples, and examples into a batch; a plan says which rows go together.
    The loader runs the task over the plan and owns the position. Its batches depend on the corpus, the task, the
    budget, the seed and the epoch, and never on the workers.

    Args:
        corpus: From `wavefeed.open` or `wavefeed.mix`.
        task: One of `wavefeed.tasks`, or your own `wavefeed.Task`.
        batch_seconds: The most that rows times longest row may come to, in seconds.
        batch_rows: The most rows in a batch.
        batch_tokens: The most that rows times longest row may come to, in tokens. Give at least one of the three.
            With a task that packs, `batch_rows` and `batch_tokens` count sequences in place of rows.
        shuffle: Group and order the rows anew each epoch. Otherwise they come longest first, or in the corpus's
            order if `batch_rows` is the only budget.
        seed: Decides the order and every random draw.
        workers: The number of worker processes; 0 works in this one. By default this rank's share of the cores, up
            to 8, and this process makes batches itself until they have started.
        rank, world_size: This process's place among those that share the data. By default from torch.distributed,
            or else from the variables RANK and WORLD_SIZE.
        device: Where batches arrive. By default they stay on the CPU, in pinned memory if there is a GPU.
        features_on: A device, such as "cuda". Workers then send samples, and the features and SpecAugment are computed
            there for the whole batch, which arrives there too. They equal the workers' own up to rounding.
        on_error: "raise" at a bad row, or "skip" it: it is then logged, and listed in `skipped`.
        max_skipped: The most rows that one rank may skip in an epoch. By default 100, or 1% of its rows if more.
    """

    batch_sampler = None  # Lightning reads this of whatever has a `sampler`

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
        features_on: torch.device | str | int | None = None,
        on_error: str = "raise",
        max_skipped: int | None = None,
    ) -> None:
        if not isinstance(corpus, Corpus):
            raise SettingError(f"the first argument must be a corpus from wavefeed.open, not {type(corpus).__name__}.")
        if not isinstance(task, Task):
            raise SettingError(f"the second argument must be a task such as wavefeed.tasks.ASR(), not {task!r}.")
        budget = Budget(batch_seconds, batch_rows, batch_tokens, task._pack)
        workers = None if workers is None else whole_number("workers", workers, least=0)
        self._given_ranks, self._skips, device = (
            given_ranks(rank, world_size),
            Skips(on_error, max_skipped),
            None if device is None else checked_device(device),
        )
        self._corpus, self._task, skip = corpus, task, self._skips.allowed
        finisher = None if features_on is None else Finisher(task, checked_device(features_on, "features_on"))
        task = finisher.task if finisher else task
        self._schedule, bad = planned(corpus, task, budget, shuffle=shuffle, seed=seed, skip=skip)
        maker = BatchMaker(corpus._stack, task, self._schedule.seed, skip)
        self._supply = Supply(corpus, maker, bad, workers, device, finisher)
        self._identity = identity(self._schedule, corpus._fingerprint())
        self._cursor = Cursor(self._schedule.visits)
        self._compared, self._meter = False, Meter()
        self._latest: dict[str, Any] = {}
        """The attributes of the last batch handed out, for trainers that rebuild a batch without them."""

    def __len__(self) -> int:
        """The steps of a whole epoch: the same on every rank and in every epoch, also after a resume."""
        return self._schedule.length(self._ranks)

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
        self._cursor.load(state.from_state(state_dict, self._identity, self._schedule.visits))
        self._compared = False

    @property
    def skipped(self) -> list[Skipped]:
        """The `id` and `cause` of each row that this rank has left out in its latest loop."""
        return list(self._skips.rows)

    def stats(self, *, reset: bool = False) -> dict[str, Any]:
        """This rank's figures since it was made or last `reset`.

        They are `batches`, `rows`, `skipped_rows` and `audio_seconds`; `audio_seconds_per_second`; `waited_share`, the
        share of the loop's time that was spent waiting for a batch; `first_batch_seconds`, the waits for each loop's
        first batch, which those two leave out; and `stage_seconds`, summed over the workers.
        """
        figures = self._meter.figures()
        if reset:
            self._meter.reset()
        return figures

    def heaviest(self, n: int = 3) -> list[Batch]:
        """The `n` batches most likely to exhaust memory, of all that any epoch can make. The position stays."""
        lengths = all_lengths(self._corpus, self._task, varied=self._schedule.varied, skip=self._skips.allowed)
        steps = heaviest(self._schedule, lengths, whole_number("n", n, least=1))
        made = self._supply.batches(self._supply.running_pool(len(self)), self._cursor.position.epoch, steps)
        return [supplied.batch for supplied in made]

    def close(self) -> None:
        """End the workers now, rather than when the loader is collected. Asking for a batch starts new ones."""
        self._supply.close()

    def __repr__(self) -> str:
        schedule, position = self._schedule, self._cursor.position
        bounds = {unit: getattr(schedule.budget, unit) for unit in ("seconds", "rows", "tokens")}
        budget = ", ".join(f"batch_{unit}={most:g}" for unit, most in bounds.items() if most)
        try:
            steps = f"{len(self):,} steps an epoch on rank {self._ranks.rank} of {self._ranks.world_size}"
        except SettingError:
            steps = "ranks not known yet"
        return (
            f"<Loader {type(self._task).__name__} on {self._corpus._stack.name}: {budget}, {steps}; "
            f"at row {position.consumed:,} of {schedule.visits:,} in epoch {position.epoch}>"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _ranks(self) -> Ranks:
        return self._given_ranks or current_ranks()

    def _steps_left(self) -> int:
        """The steps that the next loop will take."""
        start = self._cursor.start()
        return self._schedule.steps_left(start.epoch, start.consumed, self._ranks)


class _Pass(Iterator[Batch]):
    """One loop over a loader. It does nothing until asked for a batch, and after an error it tries that batch again."""

    def __init__(self, loader: Loader) -> None:
        self._loader, self._jumps = loader, 0
        self._position: Position | None = None
        self._pool: Workers | None = None
        self._stream: Iterator[Supplied] | None = None

    def __next__(self) -> Batch:
        loader, cursor, schedule = self._loader, self._loader._cursor, self._loader._schedule
        asked, first = time.perf_counter(), self._stream is None
        position = self._position or self._begin()
        if position.consumed == schedule.visits:
            raise StopIteration
        cursor.check_no_jump_since(self._jumps)
        pool = loader._supply.running_pool(len(loader))
        stream, self._stream = self._stream, None  # put back only once its batch is counted
        if stream is None or pool is not self._pool:
            steps = schedule.steps(position.epoch, position.consumed, loader._ranks)
            stream, self._pool = loader._supply.batches(pool, position.epoch, steps), pool
        step, batch, skipped, made = next(stream)
        loader._skips.count(skipped, schedule.visits // loader._ranks.world_size)
        self._position = Position(position.epoch, step.consumed)
        cursor.hand_out(self._position)
        self._stream, loader._latest = stream, dict(vars(batch))
        loader._meter.count(made, filler=batch.filler, skipped=len(skipped), asked=asked, first=first)
        return batch

    def _begin(self) -> Position:
        loader = self._loader
        start = loader._cursor.start()
        if not loader._compared:
            check_agreement(loader._identity | asdict(start), loader._ranks)
            loader._compared = True
        self._position, self._jumps, loader._skips.rows = start, loader._cursor.jumps, []
        return start
