"""`wavefeed.Loader`: runs a task over a plan in worker processes, and yields the batches in order."""

import copy
import hashlib
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn, Self

import torch

from wavefeed.columns.named_splits import check_no_held_out_rows
from wavefeed.columns.split import groups_by
from wavefeed.corpus.corpus import Corpus
from wavefeed.distributed.ranks import Ranks, current_ranks, given_ranks
from wavefeed.errors import SettingError, real_number, whole_number
from wavefeed.hints import with_hints
from wavefeed.loader.batch import Batch
from wavefeed.loader.batch_maker import BatchMaker
from wavefeed.loader.costs import all_lengths
from wavefeed.loader.cursor import Cursor, EvaluationCursor, UnshuffledCursor
from wavefeed.loader.device import checked_device
from wavefeed.loader.device_features import DeviceFeatures
from wavefeed.loader.epochs import Epochs
from wavefeed.loader.groups import GroupEpochs, GroupStream
from wavefeed.loader.loop import Loop, log_restart
from wavefeed.loader.pipeline import Delivery, Pipeline
from wavefeed.loader.preview import preview
from wavefeed.loader.sampler import Sampler
from wavefeed.loader.setting_checks import check_batches_are_bounded, check_text_is_used
from wavefeed.loader.skip_policy import Skipped, SkipPolicy
from wavefeed.loader.stats import Stats
from wavefeed.loader.stream.stream import Stream
from wavefeed.loader.watchdog import Watchdog
from wavefeed.plan.budget import Budget, Costs
from wavefeed.plan.groups.order import GroupSettings
from wavefeed.plan.option_hints import LOADER_HINTS
from wavefeed.plan.order import Position, Step
from wavefeed.plan.stream.stream_order import StreamSettings
from wavefeed.tables.column import Numbers
from wavefeed.tables.row import Row
from wavefeed.tasks.task import Task, without_augmentation
from wavefeed.workers.pickling import pickled
from wavefeed.workers.worker import UnwantedJobError


class _BatchSampler(NamedTuple):
    """A stub that Lightning reads from any loader with a `sampler`. DeepSpeed needs a size, but only for its logs."""

    batch_size: int = 1


class _NoDataset(SettingError, TypeError):
    """The error for a loader that is used as a dataset."""


class _NoSuchAttribute(SettingError, AttributeError):
    """The error for a setting that is assigned to an existing loader."""


class Loader:
    """A data loader that yields a corpus's batches for a task, with dynamic batch sizes and exact resuming.

    Each loop yields one epoch, and the next loop yields the next epoch. With `steps`, the loader is a stream, which has
    no epochs. Rows of similar length are bucketed together, and a batch holds as many as fit the budget. Give at least
    one of the budgets `batch_seconds`, `batch_rows` and `batch_tokens`.

    The batches are deterministic: they depend on the corpus, the task, the settings and the epoch, and never on the
    workers. Settings cannot be changed later. To change one, make a new loader and call `load_state_dict` with
    `allow_changes=True`.

    A row's error is raised when its batch is due, and the position stays before that batch. The same iterator then
    tries that batch again, also after Ctrl-C or a killed worker. An exception from a custom task keeps its type, and
    gets a note that names the row.

    Args:
        corpus: The rows to load, from `wavefeed.open` or `wavefeed.mix`.
        task: The task that turns rows into batches. Use one of `wavefeed.tasks`, or a subclass of `wavefeed.Task`.
        batch_seconds: Maximum padded batch size in seconds: number of rows × longest row. The task says what a row
            costs.
        batch_rows: Maximum number of rows in a batch, like PyTorch's `batch_size`. If the task packs rows, this counts
            sequences.
        batch_tokens: Maximum padded batch size in tokens: number of rows × longest row. If the task packs rows, this is
            the number of sequences × their length.
        quadratic_seconds: Row length in seconds at which attention costs as much as the rest of the model. A row of L
            seconds then counts as L + L² / `quadratic_seconds` in `batch_seconds`. With 15, a row of 15 s counts twice
            and a row of 30 s three times. So a batch of a few long rows takes about the same time and memory as a batch
            of many short rows. Lhotse calls this `quadratic_duration`.
        quadratic_tokens: Like `quadratic_seconds`, but in tokens, for `batch_tokens`. It cannot be used with packing.
        steps: Number of batches on each rank, for a stream in place of epochs. A stream starts quickly on a corpus of
            any size, balances the load of the ranks, and can resume with other weights, budgets and sources. It is
            always shuffled.
        allow_changes: Whether a saved state may resume with other rows or settings. This is the default for
            `load_state_dict`, for trainers that call that method themselves.
        shuffle: Whether to regroup and reorder the rows in each epoch. With False, every loop yields each row once,
            whatever a mixture's weights: longest first, or in the corpus's order if `batch_rows` is the only budget.
        shortest_first: Whether the first epoch goes from the shortest rows to the longest, as in SortaGrad. With
            `shuffle=False`, every epoch does. It cannot be used with `steps`, `group_by` or `bucket=False`.
        bucket: Whether to batch rows of similar length together, which saves padding. With False, any rows may share a
            batch, as a contrastive loss needs. A batch then has as many rows as fit the budget at the length of the
            corpus's longest row. False cannot be used with packing.
        drop_last: Whether to drop incomplete batches, and the final batches that cannot be divided evenly among the
            ranks. No batch is then split, and none is added as a filler. If the batch size varies with the rows'
            lengths, an epoch has no incomplete batches to drop.
        group_by: A column, such as "speaker", whose values must differ between the groups of a batch. Each group is
            `group_rows` adjacent rows with the same value. With groups of one row, `group_by="caption"` keeps equal
            captions apart. Budgets, `len`, ranks, weights and resuming work as usual, with these limits:

            - If one value is so frequent that batches cannot be filled, they are smaller, and this is logged.
              `Corpus.balance` evens out the values.
            - With `steps`, one epoch of groups follows another, so the stream starts only as fast as an epoch.
              `set_weights` begins a new epoch.
            - With `shuffle=False`, the batches are in a fixed random order, and not longest first.
            - Rows are read in random order, so pack remote Parquet files into tar shards first.
            - It cannot be used with `shortest_first`, or with a task that packs rows.
        group_rows: Number of rows in each group of `group_by`. A value with fewer rows is an error; in a weighted
            mixture, a value needs that many in each source that has it. Rows that do not fill a group come in later
            epochs; with `shuffle=False`, that needs `set_epoch`. A group's rows have similar lengths, unless they are
            cropped to one length or `bucket` is False. If a row is skipped, its whole group is dropped.
        seed: Random seed for the order of the rows and for all augmentation.
        workers: Number of worker processes, or 0 to load in the main process. This is PyTorch's `num_workers`. The
            default is this rank's part of the machine's cores, up to 8, and the main process then makes batches itself
            until the workers have started.
        rank: This process's data-parallel rank, counted from 0. The default comes from the trainer, from
            torch.distributed, or else from the variable RANK. For a loader that one rank uses alone, pass
            `rank=0, world_size=1`.
        world_size: Number of data-parallel ranks. Give it together with `rank`. The default is found like `rank`, with
            the variable WORLD_SIZE.
        device: The device to which a batch's tensors and NumPy arrays are moved, all as tensors. By default batches
            stay on the CPU, in pinned memory once this process has started CUDA. "cpu" turns pinning off. "cuda"
            follows the GPU that the trainer chooses.
        features_on: A device, such as "cuda", on which to compute the features. Workers then send samples. The features
            and SpecAugment are computed on that device for the whole batch, which is moved there. They equal the
            workers' features up to rounding.
        on_error: What to do with a bad row: "raise" an error, or "skip" the row. A row is bad if reading it or making
            its example raises an exception, or if its duration or tokens cannot be found. Each skipped row is logged to
            the `wavefeed` logger with its cause, and is listed in `skipped`. A batch with no good row becomes a filler,
            so the ranks stay in step. A row that exceeds a budget or a task's limit is still an error. So is a failure
            of the machine or the storage, such as an outage, a replaced shard, or too little memory or too few file
            descriptors.
        max_skipped: Maximum number of rows that one rank may skip, with `on_error="skip"`. One more is an error. The
            default is 100, or 1% of the rank's rows if that is more. The count starts again in each loop, and after a
            resume. A stream counts each bad row once, over all its loops.
        deadline: Seconds to wait for a batch before raising an error. A late batch is logged after 30 s, or half the
            deadline if that is less, and again each time the wait doubles. The report lists the batch's rows, and the
            row and the calls that its worker is in. At the deadline the workers are ended, and the report is raised as
            an error. With `workers=0` it is only logged, because a read in the calling thread cannot be interrupted.

    Raises:
        Error: If a setting is invalid, the corpus has no rows, or a single row exceeds a budget or a limit of the task.
            Also if `shuffle` is on and the corpus has both a training split and a held-out split.

    Examples:
        >>> corpus = wf.open("demo/manifest.jsonl")
        >>> loader = wf.Loader(corpus, wf.tasks.ASR(), batch_seconds=200, workers=0)
        >>> len(loader)
        4
        >>> [len(batch.rows) for batch in loader]
        [21, 21, 27, 27]

        Batches of three speakers with two utterances each:

        >>> loader = wf.Loader(corpus, wf.tasks.ASR(), batch_rows=6, group_by="speaker", group_rows=2, workers=0)
        >>> speakers = [row["speaker"] for row in next(iter(loader)).rows]
        >>> speakers[::2] == speakers[1::2]
        True
    """

    batch_sampler = _BatchSampler()
    _evaluates = False

    @with_hints(LOADER_HINTS)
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
        pack = None if task.pack_tokens is None else whole_number("pack_tokens", task.pack_tokens, minimum=1)
        self._budget = Budget(batch_seconds, batch_rows, batch_tokens, pack, quadratic_seconds, quadratic_tokens)
        self._given_ranks = given_ranks(rank, world_size)
        self._skip_policy = SkipPolicy(on_error, max_skipped, is_stream=steps is not None)
        if steps is not None:
            steps = whole_number("steps", steps, minimum=1)
            if not shuffle or shortest_first:
                other = "shortest_first=" if shortest_first else "shuffle=False"
                raise SettingError(f"a stream is always shuffled. Remove steps= or {other}.")
        seed = whole_number("seed", seed, minimum=0)
        if workers is not None:
            workers = whole_number("workers", workers, minimum=0)
        if device is not None:
            device = checked_device(device)
        watchdog = Watchdog(real_number("deadline", deadline, above=0))

        view = corpus.view
        skip = self._skip_policy.allowed
        check_text_is_used(view, task)
        if shuffle:
            check_no_held_out_rows(view)
        self._sampler: Sampler
        cursor = (EvaluationCursor if self._evaluates else Cursor if shuffle else UnshuffledCursor)(Position(0, 0))
        group_rows = whole_number("group_rows", group_rows, minimum=1)
        if group_by is not None:
            if shortest_first:
                raise SettingError(
                    "group_by= shuffles its batches, but shortest_first= sorts them. Remove one of them."
                )
            flags = map(bool, (shuffle, bucket, drop_last))
            grouping = GroupSettings(group_by, group_rows, groups_by(view, group_by), self._budget, seed, *flags)
            if steps is None:
                self._sampler = GroupEpochs(corpus, task, grouping, cursor, skip=skip)
            else:
                self._sampler = GroupStream(corpus, task, grouping, steps, skip=skip)
        elif group_rows > 1:
            raise SettingError(f'group_rows={group_rows} needs a column to group by, such as group_by="speaker".')
        elif steps is None:
            options = {"shuffle": shuffle, "shortest_first": bool(shortest_first), "bucket": bucket, "seed": seed}
            self._sampler = Epochs(corpus, task, self._budget, cursor, skip, drop_last=drop_last, **options)
        else:
            settings = StreamSettings(steps, self._budget, seed, bool(bucket), bool(drop_last), view.has_random_starts)
            self._sampler = Stream(view, task, settings, skip=skip)
        check_batches_are_bounded(self._budget, self._sampler.rows_without_audio, len(view))
        maker = BatchMaker(view.unselected(), task, seed, skip, self._sampler.variants, group_rows)
        self._pipeline = Pipeline(view, maker, self._sampler.bad, workers, device, features, watchdog)
        self._task_digest = None if task is self._given_task else self._digest_of_task()
        self._stats = Stats(view)
        self._evaluation: Self | None = None
        self._latest_attributes: dict[str, Any] = {}

    def __len__(self) -> int:
        """Return the number of steps in a whole epoch, or `steps`. It is equal on all ranks, also after a resume."""
        return self._sampler.order.length(self._ranks)

    def __iter__(self) -> Iterator[Batch]:
        """Return an iterator over the rest of the current epoch, or of the stream.

        A loop resumes where the last one stopped. A first peek, as in `next(iter(loader))`, does not move the position.
        With `shuffle=False`, every loop starts from the beginning, unless a state has just been loaded.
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
            "a wavefeed.Loader is not a dataset: it yields whole batches, and has workers already. Loop over it in "
            "place of a DataLoader. For Hugging Face, import Trainer from wavefeed.integrations.transformers."
        )

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop start at the beginning of an epoch. A stream ignores this.

        The loader moves to the next epoch by itself, so most loops need no call. If a state in the same epoch has just
        been loaded, its position is kept.

        Args:
            epoch: The epoch's number, counted from 0.
        """
        self.sampler.set_epoch(epoch)

    @property
    def sampler(self) -> Cursor:
        """An object with a `set_epoch` method, for trainers that call `loader.sampler.set_epoch`."""
        return self._sampler.cursor

    def set_weights(self, weights: Mapping[str, float] | Iterable[float]) -> None:
        """Change the weights of a stream's sources, from the next step on.

        Call this on all ranks at the same step, between two optimiser steps; the ranks then compare their weights. The
        weights are kept in the saved state. Prefetched batches are dropped, so call this every few hundred steps, and
        not at each step.

        Args:
            weights: A weight for every source: a dict by name, or a list in the order of `corpus.sources`. The name of
                an inner mixture stands for all its sources, which keep their proportions. Weights count in the
                mixture's unit (`by` of `wavefeed.mix`), and no temperature is applied. A weight of 0 pauses a source.

        Raises:
            Error: If the loader has no `steps`, the corpus is not a mixture, a source has no weight, or all weights are
                0.
        """
        self._sampler.set_weights(weights)

    @property
    def weights(self) -> dict[str, float]:
        """Each source's intended fraction of the coming batches, by name, in the mixture's unit.

        The fractions follow `set_weights`. `stats` has the amounts that were really yielded.
        """
        return self._sampler.weights()

    def preview(self, steps: int) -> list[list[Row]]:
        """Return this rank's rows in the next steps, without reading audio or moving the position.

        Inside a loop, these are the steps after its latest batch. After an epoch's last step, the preview continues
        with the next epoch. To find the rows behind a spike in the loss, load the last checkpoint's state, and preview
        up to that step.

        Args:
            steps: Number of steps to preview.

        Returns:
            A list of rows for each step. A stream that ends sooner gives fewer steps.

        Examples:
            >>> loader = wf.Loader(wf.open("demo/manifest.jsonl"), wf.tasks.ASR(), batch_seconds=200, workers=0)
            >>> [(len(rows), rows[0].id) for rows in loader.preview(2)]
            [(21, 'demo-32'), (21, 'demo-93')]
        """
        latest = _latest_loop[self]() if self in _latest_loop else None
        start = (latest and latest.next_position()) or self.sampler.start()
        return preview(
            self._corpus.view,
            self._sampler,
            start,
            self._ranks,
            whole_number("steps", steps, minimum=0),
            self._pipeline.maker.group_rows,
        )

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch that was yielded, to save in a checkpoint.

        Prefetched batches do not count. The state has a format version and fingerprints of the rows and settings, and
        stays valid if the corpus is moved.

        Returns:
            A small JSON-safe dict, which is equal on all ranks.

        Examples:
            >>> corpus, task = wf.open("demo/manifest.jsonl"), wf.tasks.ASR()
            >>> loader = wf.Loader(corpus, task, batch_seconds=200, workers=0)
            >>> batches = iter(loader)
            >>> first, second = next(batches), next(batches)
            >>> resumed = wf.Loader(corpus, task, batch_seconds=200, workers=0)
            >>> resumed.load_state_dict(loader.state_dict())
            >>> [batch.ids for batch in resumed] == [batch.ids for batch in batches]
            True
        """
        return self.state_at(self.sampler.position)

    def load_state_dict(self, state_dict: Mapping[str, Any], *, allow_changes: bool | None = None) -> None:
        """Make the next loop resume at a saved position, on any number of ranks and workers.

        Args:
            state_dict: The dict that `state_dict` returned.
            allow_changes: Whether to resume even if the rows or settings have changed. Each change is logged. An epoch
                resumes at the same fraction of its rows, so some rows may repeat or be missed. In a stream, a source
                that is unchanged or has only lost rows resumes where it was, and any other source starts again in a new
                order. A stream's seed can never change, except with `group_by`. The default is the loader's
                `allow_changes`.

        Raises:
            Error: If the state is damaged, or the rows or settings have changed and that is not allowed. The message
                says what differs. A state of epochs never loads into a stream, or the reverse.
        """
        allowed = self._settings["allow_changes"] if allow_changes is None else allow_changes
        self._sampler.load(state_dict, allow_changes=bool(allowed))

    @property
    def skipped(self) -> list[Skipped]:
        """The `id` and `cause` of each row that this rank has skipped in its latest loop, or in its whole stream."""
        return list(self._skip_policy.rows)

    def stats(self, *, reset: bool = False) -> dict[str, Any]:
        """Return this rank's statistics since the loader was made, or since the last reset.

        | Key | Meaning |
        | --- | --- |
        | `waited_share` | Fraction of the loop's time spent waiting for a batch. Near 0, the loader keeps up. |
        | `audio_seconds_per_second` | Throughput of the loop. |
        | `first_batch_seconds` | Total wait for each loop's first batch, which the two keys above exclude. |
        | `stage_seconds` | Seconds in each stage, summed over the workers. |
        | `batches`, `rows`, `audio_seconds` | Totals that have been yielded. A filler counts only in `batches`. |
        | `skipped_rows` | Number of rows that were skipped. |
        | `sources` | The `rows` and `audio_seconds` of each source, by name. Compare with `weights`. |

        The stages are `fetch` (waiting for remote bytes), `decode` (with local reads), `resample`, `augment`,
        `features`, `task` (the rest of each example) and `collate`.

        Args:
            reset: Whether to set the statistics to zero after reading them.

        Examples:
            >>> loader = wf.Loader(wf.open("demo/manifest.jsonl"), wf.tasks.ASR(), batch_seconds=200, workers=0)
            >>> for batch in loader:
            ...     pass
            >>> stats = loader.stats()
            >>> stats["batches"], stats["rows"]
            (4, 96)
        """
        statistics = self._stats.as_dict()
        if reset:
            self._stats.reset()
        return statistics

    def heaviest(self, n: int = 3) -> list[Batch]:
        """Return the batches that are most likely to run out of memory, of all that the loader can make.

        Run a whole training step on each before a long run. The position does not move.

        The worst batch depends on the model, so the batches are chosen by six measures in turn: rows × longest row, in
        seconds and in tokens; the same two with the length squared; rows × seconds × tokens; and the number of rows.

        Args:
            n: Maximum number of batches. Use 6 to cover all measures. There may be fewer distinct ones.
        """
        self._sync_task()
        steps = self._sampler.order.heaviest(self._lengths_at, whole_number("n", n, minimum=1))
        try:
            return self._batches_of(steps)
        except UnwantedJobError as error:
            log_restart(error)
            return self._batches_of(steps)

    def close(self) -> None:
        """End the workers now, instead of when the loader is garbage-collected. The next batch starts new workers.

        Prefetched batches are dropped and the position is kept, so call this after you rewrite audio files. `with
        loader:` calls this at its end.
        """
        self._pipeline.close()
        if self._evaluation is not None:
            self._evaluation.close()

    def __repr__(self) -> str:
        bounds = {unit: getattr(self._budget, unit) for unit in ("seconds", "rows", "tokens")}
        budget = ", ".join(f"batch_{unit}={limit:g}" for unit, limit in bounds.items() if limit)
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
        return self._sampler.total_rows(self._ranks)

    @property
    def latest_attributes(self) -> dict[str, Any]:
        """The attributes of the latest batch, for trainers that rebuild a batch without them."""
        return self._latest_attributes

    def running_task(self) -> Task:
        """Return the task that makes the batches, as it is bound to the corpus."""
        return self._task

    def state_at(self, position: Position) -> dict[str, Any]:
        """Return the state of a position that the loader has had, under any weights that were set since."""
        return self._sampler.state_at(position)

    def steps_left(self) -> int:
        """Return the number of steps that the next loop will take."""
        return self._sampler.order.steps_left(self.sampler.start(), self._ranks)

    def confirm_loop(self) -> None:
        """Mark the latest loop as a training loop, so that a single batch does not count as a peek."""
        self.coming_batches(0)

    def coming_batches(self, count: int) -> list[Batch]:
        """Return the next `count` batches without moving the position, for a trainer that fetches one at a time."""
        latest = _latest_loop[self]() if self in _latest_loop else None
        return latest.coming(count) if latest else []

    def for_evaluation(self) -> Self:
        """Return a loader that yields each of the same rows once, without augmentation, and the same in every loop."""
        if self._evaluates:
            return self
        if self._evaluation is None:
            other = copy.copy(self)
            other._evaluates = True
            settings: dict[str, Any] = self._settings | {"shuffle": False, "drop_last": False, "steps": None}
            Loader.__init__(other, self._corpus, self._given_task, **settings)
            if settings["group_rows"] > 1 and (missing := len(self._corpus) - other.epoch_rows) > 0:
                raise SettingError(
                    f"evaluation must see every row, but {missing:,} rows do not fill a group of "
                    f"group_rows={settings['group_rows']}. Evaluate with a loader without group_by=, or select a "
                    f"multiple of {settings['group_rows']} rows for each {settings['group_by']!r}."
                )
            if not self._settings["shuffle"]:  # the user evaluates with this loader, and may read its statistics
                other._stats, other._skip_policy = self._stats, self._skip_policy
            self._evaluation = other
        return self._evaluation

    @property
    def _ranks(self) -> Ranks:
        return self._given_ranks or current_ranks()

    @property
    def _needs_all_ranks(self) -> bool:
        """Whether a loop could be mistaken for all rows. A user who passes `rank=` knows that it is only a part."""
        return not self._settings["shuffle"] and self._given_ranks is None

    def _begin_loop(self) -> None:
        self._sync_task()
        self._skip_policy.begin_loop()

    def _count_skipped(self, delivery: Delivery) -> None:
        rows = self.epoch_rows // self.world_size
        self._skip_policy.count(delivery.skipped, min(rows, len(self._corpus)))

    def _count_batch(self, loop: Loop, delivery: Delivery, asked: float, *, first: bool) -> None:
        batch = delivery.batch
        batch.ranks = self._ranks
        self._latest_attributes = dict(vars(batch))
        _latest_loop[self] = weakref.ref(loop)
        self._stats.count(delivery.made, filler=batch.filler, skipped=len(delivery.skipped), asked=asked, first=first)

    def _bind_task(self) -> DeviceFeatures | None:
        """Bind the task to this corpus. With `features_on`, return the object that computes its features."""
        task = without_augmentation(self._given_task) if self._evaluates else self._given_task
        self._task = task.for_corpus(self._corpus)
        device = self._settings["features_on"]
        return None if device is None else DeviceFeatures(self._task, checked_device(device, "features_on"))

    def _sync_task(self) -> None:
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
        with suppress(Exception):  # starting workers raises this error, and without workers it does not matter
            return hashlib.sha256(pickled((self._given_task, self._corpus.view.tables))).digest()
        return None

    def _lengths_at(self, indexes: Numbers | None) -> list[Costs]:
        rows = self._corpus if indexes is None else Corpus(self._corpus.view.at(indexes))
        return all_lengths(rows, self._task, varied=self._sampler.plans_variants, skip=self._skip_policy.allowed)

    def _batches_of(self, steps: list[Step]) -> list[Batch]:
        made = self._pipeline.batches(self._pipeline.running_pool(len(self)), self.sampler.start().epoch, steps)
        return [delivery.batch for delivery in made]


_latest_loop = weakref.WeakKeyDictionary[Loader, weakref.ref[Loop]]()
