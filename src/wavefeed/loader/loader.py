"""The loader: a task run over a plan, in workers, in order, ahead of the consumer."""

import copy
import hashlib
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn, Self

import torch

from wavefeed.columns.named_splits import refuse_held_out_rows
from wavefeed.columns.split import groups_by
from wavefeed.corpus.corpus import Corpus
from wavefeed.distributed.ranks import Ranks, current_ranks, given_ranks
from wavefeed.errors import SettingError, real_number, whole_number
from wavefeed.hints import with_hints
from wavefeed.loader.bad_rows import BadRows, Skipped
from wavefeed.loader.batch import Batch
from wavefeed.loader.batch_maker import BatchMaker
from wavefeed.loader.cautions import refuse_unbounded_batches, refuse_unused_text
from wavefeed.loader.costs import all_lengths
from wavefeed.loader.cursor import Cursor, EvaluationCursor, UnshuffledCursor
from wavefeed.loader.device import checked_device
from wavefeed.loader.device_features import DeviceFeatures
from wavefeed.loader.epochs import Epochs
from wavefeed.loader.groups import GroupEpochs, GroupStream
from wavefeed.loader.lateness import Watch
from wavefeed.loader.loop import Loop, log_restart
from wavefeed.loader.pipeline import Delivery, Pipeline
from wavefeed.loader.preview import preview
from wavefeed.loader.sampler import Sampler
from wavefeed.loader.stats import Stats
from wavefeed.loader.stream.stream import Stream
from wavefeed.plan import first_guesses
from wavefeed.plan.budget import Budget, Costs
from wavefeed.plan.groups.order import Grouping
from wavefeed.plan.order import Position, Step
from wavefeed.plan.stream.stream_order import Settings
from wavefeed.tables.column import Numbers
from wavefeed.tables.row import Row
from wavefeed.tasks.task import Task, without_augmentation
from wavefeed.workers.pickling import pickled
from wavefeed.workers.worker import UnwantedJobError


class _BatchSampler(NamedTuple):
    """Lightning reads this of whatever has a `sampler`. Under DeepSpeed it needs a size, though only for its logs."""

    batch_size: int = 1


class _NoDataset(SettingError, TypeError):
    """A loader was taken for a dataset."""


class _NoSuchAttribute(SettingError, AttributeError):
    """A setting was assigned to a loader that is made already."""


class Loader:
    """Iterates over one epoch's batches, then moves to the next epoch. With `steps`, it is a stream without epochs.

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
        quadratic_seconds, quadratic_tokens: For attention's cost: a row of length L counts as L + L² / this.
        steps: Make a stream of so many batches on each rank. It keeps ranks alike in work, starts at once on any size
            of corpus, and can go on under other weights, budgets and sources.
        allow_changes: What `load_state_dict` takes by default, for trainers that call it themselves.
        shuffle: Group and order the rows anew each epoch. Otherwise every loop gives each row once, whatever the
            weights: longest first, or in the corpus's order if `batch_rows` is the only budget.
        shortest_first: Give the batches from the shortest rows to the longest. With `shuffle`, that is in the first
            epoch only, as in SortaGrad.
        bucket: Group rows of like length, which saves padding. With False any rows may meet, and every batch has as
            many as fit the budget at the longest row's length.
        drop_last: Leave out of each epoch the batches that are smaller than the others, and the last few that do not go
            round the ranks. No batch is then split, and none is a filler.
        group_by: A column, such as "speaker". Each batch then holds groups of rows, and each group has another value.
        group_rows: The number of adjacent rows in a group. Rows that do not fill one come in later epochs.
        seed: Decides the order and every random draw.
        workers: The number of worker processes; 0 works in this one. By default this rank's share of the cores, up
            to 8, and this process makes batches itself until they have started.
        rank, world_size: This process's place among those that share the data. By default from torch.distributed,
            or else from the variables RANK and WORLD_SIZE.
        device: Where a batch's tensors and arrays arrive, as tensors.
            By default they stay on the CPU, in pinned memory once this process has started CUDA.
        features_on: A device, such as "cuda". Workers then send samples, and the features and SpecAugment are computed
            there for the whole batch, which arrives there too. They equal the workers' own up to rounding.
        on_error: "raise" at a bad row, or "skip" it: it is then logged, and listed in `skipped`.
        max_skipped: The most rows that one rank may skip in an epoch. By default 100, or 1% of its rows if more.
        deadline: The seconds after which a batch that workers have not made is an error. It is logged from 30 s on.
    """

    batch_sampler = _BatchSampler()
    _evaluates = False

    @with_hints(first_guesses.OF_LOADERS)
    def __init__(
        self,
        corpus: Corpus,
        task: Task,
        *,
        batch_seconds: float | None = None,
        batch_rows: int | None = None,
        batch_tokens: int | None = None,
        quadratic_seconds: float | None = None,
        quadratic_tokens: float | None = None,
        steps: int | None = None,
        allow_changes: bool = False,
        shuffle: bool = True,
        shortest_first: bool = False,
        bucket: bool = True,
        drop_last: bool = False,
        group_by: str | None = None,
        group_rows: int = 1,
        seed: int = 0,
        workers: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        device: torch.device | str | int | None = None,
        features_on: torch.device | str | int | None = None,
        on_error: str = "raise",
        max_skipped: int | None = None,
        deadline: float = 1800,
    ) -> None:
        self._settings = {name: value for name, value in locals().items() if name not in ("self", "corpus", "task")}
        if not isinstance(corpus, Corpus):
            raise SettingError(f"the first argument must be a corpus from wavefeed.open, not {type(corpus).__name__}.")
        if not isinstance(task, Task):
            raise SettingError(f"the second argument must be a task such as wavefeed.tasks.ASR(), not {task!r}.")
        self._corpus = corpus
        self._given_task = task
        features = self._bind_task()
        task = features.task if features else self._task
        pack = None if task.pack_tokens is None else whole_number("pack_tokens", task.pack_tokens, least=1)
        self._budget = Budget(batch_seconds, batch_rows, batch_tokens, pack, quadratic_seconds, quadratic_tokens)
        self._given_ranks = given_ranks(rank, world_size)
        self._bad_rows = BadRows(on_error, max_skipped, is_stream=steps is not None)
        if steps is not None:
            steps = whole_number("steps", steps, least=1)
            if not shuffle or shortest_first:
                other = "shortest_first=" if shortest_first else "shuffle=False"
                raise SettingError(f"a stream is always shuffled. Leave out steps= or {other}.")
        seed = whole_number("seed", seed, least=0)
        if workers is not None:
            workers = whole_number("workers", workers, least=0)
        if device is not None:
            device = checked_device(device)
        watch = Watch(real_number("deadline", deadline, above=0))

        view = corpus.view
        skip = self._bad_rows.allowed
        refuse_unused_text(view, task)
        if shuffle:
            refuse_held_out_rows(view)
        self._sampler: Sampler
        cursor = (EvaluationCursor if self._evaluates else Cursor if shuffle else UnshuffledCursor)(Position(0, 0))
        group_rows = whole_number("group_rows", group_rows, least=1)
        if group_by is not None:
            if shortest_first:
                raise SettingError(
                    "group_by= shuffles its batches, but shortest_first= sorts them. Remove one of them."
                )
            flags = map(bool, (shuffle, bucket, drop_last))
            grouping = Grouping(group_by, group_rows, groups_by(view, group_by), self._budget, seed, *flags)
            if steps is None:
                self._sampler = GroupEpochs(corpus, task, grouping, cursor, skip=skip)
            else:
                self._sampler = GroupStream(corpus, task, grouping, steps, skip=skip)
        elif group_rows > 1:
            raise SettingError(f"group_rows={group_rows} needs a column to group by, such as group_by='speaker'.")
        elif steps is None:
            options = {"shuffle": shuffle, "shortest_first": bool(shortest_first), "bucket": bucket, "seed": seed}
            self._sampler = Epochs(corpus, task, self._budget, cursor, skip, drop_last=drop_last, **options)
        else:
            settings = Settings(steps, self._budget, seed, bool(bucket), bool(drop_last), view.has_random_starts)
            self._sampler = Stream(view, task, settings, skip=skip)
        refuse_unbounded_batches(self._budget, self._sampler.rows_without_audio, len(view))
        maker = BatchMaker(view.unselected(), task, seed, skip, self._sampler.variants, group_rows)
        self._pipeline = Pipeline(view, maker, self._sampler.bad, workers, device, features, watch)
        self._task_digest = None if task is self._given_task else self._digest_of_task()
        self._stats = Stats(view)
        self._evaluation: Self | None = None
        self._latest_attributes: dict[str, Any] = {}

    def __len__(self) -> int:
        """The steps of a whole epoch: the same on every rank and in every epoch, also after a resume. Or `steps`."""
        return self._sampler.order.length(self._ranks)

    def __iter__(self) -> Iterator[Batch]:
        """Return an iterator over the rest of the current epoch, or of the stream.

        A loop resumes where the last one stopped. A first look, as in `next(iter(loader))`, does not count. With
        `shuffle=False`, every loop begins at the top, unless a state has just been loaded.
        """
        return Loop(self)

    def __setattr__(self, name: str, value: object) -> None:
        is_known = name.startswith("_") or hasattr(type(self), name)
        if not is_known and (type(self) is Loader or name in ("corpus", "task", *vars(self).get("_settings", ()))):
            raise _NoSuchAttribute(
                f"a loader has no attribute {name!r} to set. Make a new loader with other settings, and give it this "
                "one's position with load_state_dict(loader.state_dict(), allow_changes=True)."
            )
        super().__setattr__(name, value)

    def __getitem__(self, index: object) -> NoReturn:
        raise _NoDataset(
            "a wavefeed.Loader is no dataset: it gives whole batches, from workers of its own. Loop over it in place "
            "of a DataLoader. For Hugging Face's Trainer, import that from wavefeed.integrations.transformers."
        )

    def set_epoch(self, epoch: int) -> None:
        """Begin the next loop at the top of `epoch`, or at a position just loaded in it. A stream ignores this."""
        self.sampler.set_epoch(epoch)

    @property
    def sampler(self) -> Cursor:
        """For trainers that call `loader.sampler.set_epoch`."""
        return self._sampler.cursor

    def set_weights(self, weights: Mapping[str, float] | Iterable[float]) -> None:
        """Give a stream's sources other weights from the next step on. Call it on all ranks at the same step.

        They are by name or in the order of `corpus.sources`, count in the mixture's unit, and are kept in the state.
        The batches that the workers have made ahead are dropped.
        """
        self._sampler.set_weights(weights)

    @property
    def weights(self) -> dict[str, float]:
        """Each source's fraction of the coming batches, by name, in the mixture's unit. It follows `set_weights`."""
        return self._sampler.weights()

    def preview(self, steps: int) -> list[list[Row]]:
        """Return this rank's rows in each of the next steps, without reading audio or moving the position.

        Within a loop, they are the steps that follow its last batch. After an epoch comes the next one.
        """
        latest = _latest_loop[self]() if self in _latest_loop else None
        start = (latest and latest.next_position()) or self.sampler.start()
        return preview(
            self._corpus.view,
            self._sampler,
            start,
            self._ranks,
            whole_number("steps", steps, least=0),
            self._pipeline.maker.group_rows,
        )

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed out: small, JSON-safe, and equal on all ranks."""
        return self.state_at(self.sampler.position)

    def load_state_dict(self, state_dict: Mapping[str, Any], *, allow_changes: bool | None = None) -> None:
        """Make the next loop resume at a saved position, on any number of ranks and workers.

        With `allow_changes`, it also resumes over other rows or settings, and logs each change. An epoch resumes at the
        same fraction of its rows. In a stream, a source that is the same or has only lost rows resumes where it was,
        and any other starts again in a new order.
        """
        allowed = self._settings["allow_changes"] if allow_changes is None else allow_changes
        self._sampler.load(state_dict, allow_changes=bool(allowed))

    @property
    def skipped(self) -> list[Skipped]:
        """The `id` and `cause` of each row that this rank has left out in its latest loop, or in its stream."""
        return list(self._bad_rows.rows)

    def stats(self, *, reset: bool = False) -> dict[str, Any]:
        """This rank's figures since it was made or last `reset`.

        They are `batches`, `rows`, `skipped_rows` and `audio_seconds`; `audio_seconds_per_second`; `waited_share`, the
        share of the loop's time that was spent waiting for a batch; `first_batch_seconds`, the waits for each loop's
        first batch, which those two leave out; `stage_seconds`, summed over the workers; and `sources`, with the
        `rows` and `audio_seconds` of each source by name.
        """
        figures = self._stats.figures()
        if reset:
            self._stats.reset()
        return figures

    def heaviest(self, n: int = 3) -> list[Batch]:
        """The `n` batches most likely to exhaust memory, of all that the loader can make. The position stays."""
        self._follow_task()
        steps = self._sampler.order.heaviest(self._lengths_at, whole_number("n", n, least=1))
        try:
            return self._batches_of(steps)
        except UnwantedJobError as error:
            log_restart(error)
            return self._batches_of(steps)

    def close(self) -> None:
        """End the workers now, rather than when the loader is collected. Asking for a batch starts new ones.

        The batches that they made ahead are dropped, so call this when you change the audio files.
        """
        self._pipeline.close()
        if self._evaluation is not None:
            self._evaluation.close()

    def __repr__(self) -> str:
        bounds = {unit: getattr(self._budget, unit) for unit in ("seconds", "rows", "tokens")}
        budget = ", ".join(f"batch_{unit}={most:g}" for unit, most in bounds.items() if most)
        try:
            steps = f"{len(self):,} steps on rank {self._ranks.rank} of {self._ranks.world_size}"
        except SettingError:
            steps = "ranks not known yet"
        progress = self._sampler.describe(steps)
        return f"<Loader {type(self._task).__name__} on {self._corpus.view.name}: {budget}, {progress}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # These are for the integrations with trainers, and the manual does not show them.

    @property
    def is_stream(self) -> bool:
        """Whether the loader was given `steps`."""
        return self._settings["steps"] is not None

    @property
    def world_size(self) -> int:
        """The number of ranks that share the data."""
        return self._ranks.world_size

    @property
    def epoch_rows(self) -> int:
        """The rows of an epoch on all ranks together, counting repeats."""
        return self._sampler.rows_in_all(self._ranks)

    @property
    def latest_attributes(self) -> dict[str, Any]:
        """Those of the last batch, for trainers that rebuild a batch without them."""
        return self._latest_attributes

    def running_task(self) -> Task:
        """Return the task that makes its batches."""
        return self._task

    def state_at(self, position: Position) -> dict[str, Any]:
        """Return the state of a position that the loader has had, under any weights that were set since."""
        return self._sampler.state_at(position)

    def steps_left(self) -> int:
        """Return the steps that the next loop will take."""
        return self._sampler.order.steps_left(self.sampler.start(), self._ranks)

    def confirm_loop(self) -> None:
        """Say that the latest loop is for training, so that a single batch is not taken for a look."""
        self.coming_batches(0)

    def coming_batches(self, count: int) -> list[Batch]:
        """Return the batches that follow the last one, for a trainer that fetches one at a time. The position stays."""
        latest = _latest_loop[self]() if self in _latest_loop else None
        return latest.coming(count) if latest else []

    def for_evaluation(self) -> Self:
        """Return a loader that gives each of the same rows once, without augmentation, and alike in every loop."""
        if self._evaluates:
            return self
        if self._evaluation is None:
            other = copy.copy(self)
            other._evaluates = True
            settings: dict[str, Any] = self._settings | {"shuffle": False, "drop_last": False, "steps": None}
            Loader.__init__(other, self._corpus, self._given_task, **settings)
            if not self._settings["shuffle"]:  # this one is for evaluation too, so the user may ask it what happened
                other._stats, other._bad_rows = self._stats, self._bad_rows
            self._evaluation = other
        return self._evaluation

    @property
    def _ranks(self) -> Ranks:
        return self._given_ranks or current_ranks()

    @property
    def _needs_all_ranks(self) -> bool:
        """Whether a loop may be taken for all rows. Whoever gives the ranks knows that it is only a part."""
        return not self._settings["shuffle"] and self._given_ranks is None

    def _begin_loop(self) -> None:
        self._follow_task()
        self._bad_rows.begin_loop()

    def _count_skipped(self, delivery: Delivery) -> None:
        rows = self.epoch_rows // self.world_size
        self._bad_rows.count(delivery.skipped, min(rows, len(self._corpus)))

    def _count_batch(self, loop: Loop, delivery: Delivery, asked: float, *, first: bool) -> None:
        batch = delivery.batch
        batch.ranks = self._ranks
        self._latest_attributes = dict(vars(batch))
        _latest_loop[self] = weakref.ref(loop)
        self._stats.count(delivery.made, filler=batch.filler, skipped=len(delivery.skipped), asked=asked, first=first)

    def _bind_task(self) -> DeviceFeatures | None:
        """Make the task that runs on this corpus, and return what finishes its features, if anything."""
        task = without_augmentation(self._given_task) if self._evaluates else self._given_task
        self._task = task.for_corpus(self._corpus)
        device = self._settings["features_on"]
        return None if device is None else DeviceFeatures(self._task, checked_device(device, "features_on"))

    def _follow_task(self) -> None:
        """Replace the workers and any copies of the task, if the task or a column's function has changed."""
        pipeline = self._pipeline
        if pipeline.workers == 0 and pipeline.maker.task is self._given_task:
            return
        digest = self._digest_of_task()
        if self._task_digest not in (None, digest):
            pipeline.close()
            pipeline.features = self._bind_task()
            pipeline.maker = replace(pipeline.maker, task=pipeline.features.task if pipeline.features else self._task)
        self._task_digest = digest

    def _digest_of_task(self) -> bytes | None:
        with suppress(Exception):  # workers would raise this error, and without them it is none
            return hashlib.sha256(pickled((self._given_task, self._corpus.view.tables))).digest()
        return None

    def _lengths_at(self, places: Numbers | None) -> list[Costs]:
        rows = self._corpus if places is None else Corpus(self._corpus.view.at(places))
        return all_lengths(rows, self._task, varied=self._sampler.plans_variants, skip=self._bad_rows.allowed)

    def _batches_of(self, steps: list[Step]) -> list[Batch]:
        made = self._pipeline.batches(self._pipeline.running_pool(len(self)), self.sampler.start().epoch, steps)
        return [delivery.batch for delivery in made]


_latest_loop = weakref.WeakKeyDictionary[Loader, weakref.ref[Loop]]()
