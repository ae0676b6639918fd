"""The loader: a task run over a plan, in workers, in order, ahead of the consumer."""

import logging
import time
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, NoReturn, Self

import torch

from wavefeed.corpus.corpus import Corpus
from wavefeed.distributed.agreement import check_agreement
from wavefeed.distributed.ranks import Ranks, current_ranks, given_ranks
from wavefeed.errors import SettingError, real_number, warn, whole_number
from wavefeed.hints import with_hints
from wavefeed.loader import migrations, state
from wavefeed.loader.bad_rows import BadRows, Skipped
from wavefeed.loader.batch import Batch
from wavefeed.loader.batch_maker import BatchMaker
from wavefeed.loader.cautions import Restarts, warn_of_cropped_shares, warn_of_unbounded_batches, warn_of_unused_text
from wavefeed.loader.costs import all_lengths, planned_costs
from wavefeed.loader.cursor import Cursor, StreamCursor
from wavefeed.loader.device import checked_device
from wavefeed.loader.device_features import DeviceFeatures
from wavefeed.loader.head_start import Route
from wavefeed.loader.lateness import Watch
from wavefeed.loader.pipeline import Delivery, Pipeline, Workers
from wavefeed.loader.stats import Stats
from wavefeed.loader.stream.stream import Stream
from wavefeed.plan import first_guesses
from wavefeed.plan.budget import Budget, Costs
from wavefeed.plan.epochs.epoch_order import EpochOrder
from wavefeed.plan.identity import differences_between_ranks
from wavefeed.plan.inputs import epochs_of
from wavefeed.plan.order import Order, Position, Step
from wavefeed.plan.stream.stream_order import Settings, StreamPosition
from wavefeed.tables.column import Numbers
from wavefeed.tasks.task import Task
from wavefeed.workers.worker import UnwantedJobError

_log = logging.getLogger("wavefeed")


class _BatchSampler(NamedTuple):
    """Lightning reads this of whatever has a `sampler`. Under DeepSpeed it needs a size, though only for its logs."""

    batch_size: int = 1


class _NoDataset(SettingError, TypeError):
    """A loader was taken for a dataset."""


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
        shuffle: Group and order the rows anew each epoch. Otherwise they come longest first, or in the corpus's
            order if `batch_rows` is the only budget.
        shortest_first: Give the batches from the shortest rows to the longest. With `shuffle`, that is in the first
            epoch only, as in SortaGrad.
        bucket: Group rows of like length, which saves padding. With False any rows may meet, and every batch has as
            many as fit the budget at the longest row's length.
        drop_last: Leave out of each epoch the batches that are smaller than the others, and the last few that do not go
            round the ranks. No batch is then split, and none is a filler.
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
        if not isinstance(corpus, Corpus):
            raise SettingError(f"the first argument must be a corpus from wavefeed.open, not {type(corpus).__name__}.")
        if not isinstance(task, Task):
            raise SettingError(f"the second argument must be a task such as wavefeed.tasks.ASR(), not {task!r}.")
        self._corpus = corpus
        task = task.for_corpus(corpus)
        self._task = task
        pack = None if task.pack_tokens is None else whole_number("pack_tokens", task.pack_tokens, least=1)
        self._budget = Budget(batch_seconds, batch_rows, batch_tokens, pack, quadratic_seconds, quadratic_tokens)
        self._given_ranks = given_ranks(rank, world_size)
        self._bad_rows = BadRows(on_error, max_skipped, is_stream=steps is not None)
        self._allow_changes = bool(allow_changes)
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
        features = None
        if features_on is not None:
            features = DeviceFeatures(task, checked_device(features_on, "features_on"))
            task = features.task

        view = corpus.view
        skip = self._bad_rows.allowed
        warn_of_unused_text(view, task)
        self._order: Order
        self._stream: Stream | None = None
        if steps is None:
            shuffles = bool(shuffle or shortest_first)
            self._costs = partial(planned_costs, corpus, task, self._budget, shuffle=shuffles, skip=skip)
            costs, bad = self._costs()
            seconds = costs.most.seconds
            without_audio = 0 if seconds is None else int((seconds == 0).sum())
            self._varied = bool(costs.variants and shuffle)
            options: dict[str, Any] = {"shortest_first": bool(shortest_first), "bucket": bucket, "drop_last": drop_last}
            self._epochs = partial(epochs_of, budget=self._budget, shuffle=shuffle, seed=seed, **options)
            self._order = self._epochs(rows=view, costs=costs.most, durations=costs.durations, variants=costs.variants)
            self._usual_epochs = self._order
            self._cursor = Cursor()
        else:
            settings = Settings(steps, self._budget, seed, bool(bucket), bool(drop_last), view.has_random_starts)
            self._stream = Stream(view, task, settings, skip=skip)
            bad = self._stream.bad_rows()
            without_audio = self._stream.rows_without_audio()
            self._varied = True
            self._order = self._stream.order
            self._cursor = StreamCursor(self._order.start)
        warn_of_cropped_shares(self._stream.sample if self._stream else view, task)
        warn_of_unbounded_batches(self._budget, without_audio, len(view))
        maker = BatchMaker(view.unselected(), task, seed, skip)
        self._pipeline = Pipeline(view, maker, bad, workers, device, features, watch)
        self._restarts = Restarts(shuffles=bool(shuffle) and steps is None)
        self._stats = Stats()
        self._compared = False
        """Whether the ranks have compared their plans since a state was last loaded, or weights set."""
        self.latest_attributes: dict[str, Any] = {}
        """Those of the last batch, for trainers that rebuild a batch without them."""

    def __len__(self) -> int:
        """The steps of a whole epoch: the same on every rank and in every epoch, also after a resume. Or `steps`."""
        return self._order.length(self._ranks)

    def __iter__(self) -> Iterator[Batch]:
        """The batches of the current epoch.

        If you `break` and loop again, the epoch restarts from its first batch. After `load_state_dict`, the next loop
        continues from the saved step. As the epoch ends, the workers go on to the first batches of the next.

        A loop over a stream always goes on from the last batch that was handed out, and ends after `steps` in all.
        """
        return _Pass(self)

    def __getitem__(self, index: object) -> NoReturn:
        raise _NoDataset(
            "a wavefeed.Loader is no dataset: it gives whole batches, from workers of its own. Loop over it in place "
            "of a DataLoader. For Hugging Face's Trainer, import that from wavefeed.integrations.transformers."
        )

    def set_epoch(self, epoch: int) -> None:
        """Go to the top of `epoch`. If that is the current epoch, a loaded position is kept. A stream ignores it."""
        self._cursor.set_epoch(epoch)

    @property
    def sampler(self) -> Cursor:
        """For trainers that call `loader.sampler.set_epoch`."""
        return self._cursor

    def set_weights(self, weights: Mapping[str, float] | Iterable[float]) -> None:
        """Give a stream's sources other weights from the next step on. Call it on all ranks at the same step.

        They are by name or in the order of `corpus.sources`, count in the mixture's unit, and are kept in the state.
        The batches that the workers have made ahead are dropped.
        """
        if self._stream is None:
            raise SettingError("only a stream can change its weights. Give the loader steps=.")
        position = self._stream.weighted(self._cursor.position, weights)
        if position is not self._cursor.position:
            self._cursor.position = position
            self._compared = False

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed out: small, JSON-safe, and equal on all ranks."""
        return self._state_at(self._cursor.position)

    def load_state_dict(self, state_dict: Mapping[str, Any], *, allow_changes: bool | None = None) -> None:
        """Make the next loop go on from a saved position, on any number of ranks and workers.

        With `allow_changes`, it also resumes over other rows or settings, and logs each change. An epoch resumes at the
        same fraction of its rows. In a stream, a source that is the same or has only lost rows resumes where it was,
        and any other starts at its top.
        """
        state.refuse_other_kind(state_dict, is_stream=self.is_stream)
        allowed = self._allow_changes if allow_changes is None else allow_changes
        position: Position
        if self._stream:
            stream = self._stream.as_saved(state_dict)
            position = stream.load(state_dict, allow_changes=allowed)
            self._stream, self._order = stream, stream.order
        else:
            usual, others = self._usual_epochs, self._former_epochs()
            position, self._order = state.from_state(state_dict, usual, others, allow_changes=allowed)
        self._cursor.load(position)
        self._compared = False

    @property
    def skipped(self) -> list[Skipped]:
        """The `id` and `cause` of each row that this rank has left out in its latest loop, or in its stream."""
        return list(self._bad_rows.rows)

    def stats(self, *, reset: bool = False) -> dict[str, Any]:
        """This rank's figures since it was made or last `reset`.

        They are `batches`, `rows`, `skipped_rows` and `audio_seconds`; `audio_seconds_per_second`; `waited_share`, the
        share of the loop's time that was spent waiting for a batch; `first_batch_seconds`, the waits for each loop's
        first batch, which those two leave out; and `stage_seconds`, summed over the workers.
        """
        figures = self._stats.figures()
        if reset:
            self._stats.reset()
        return figures

    def heaviest(self, n: int = 3) -> list[Batch]:
        """The `n` batches most likely to exhaust memory, of all that the loader can make. The position stays."""
        steps = self._order.heaviest(self._lengths_at, whole_number("n", n, least=1))
        try:
            return self._batches_of(steps)
        except UnwantedJobError as error:
            _log_restart(error)
            return self._batches_of(steps)

    def close(self) -> None:
        """End the workers now, rather than when the loader is collected. Asking for a batch starts new ones.

        The batches that they made ahead are dropped, so call this when you change the task or the files.
        """
        self._pipeline.close()

    def __repr__(self) -> str:
        position = self._cursor.position
        bounds = {unit: getattr(self._budget, unit) for unit in ("seconds", "rows", "tokens")}
        budget = ", ".join(f"batch_{unit}={most:g}" for unit, most in bounds.items() if most)
        span = "steps" if self._stream else "steps an epoch"
        try:
            steps = f"{len(self):,} {span} on rank {self._ranks.rank} of {self._ranks.world_size}"
        except SettingError:
            steps = "ranks not known yet"
        where = f"at row {position.consumed:,} of {self._order.visits:,} in epoch {position.epoch}"
        if self._stream:
            where = f"at step {position.consumed:,}"
        return f"<Loader {type(self._task).__name__} on {self._corpus.view.name}: {budget}, {steps}; {where}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # These are for the integrations with trainers, and the manual does not show them.

    @property
    def is_stream(self) -> bool:
        """Whether the loader was given `steps`."""
        return self._stream is not None

    @property
    def world_size(self) -> int:
        """The number of ranks that share the data."""
        return self._ranks.world_size

    @property
    def epoch_rows(self) -> int:
        """The rows of an epoch on all ranks together, counting repeats."""
        return self._order.visits * (self.world_size if self._stream else 1)

    @property
    def position(self) -> Position:
        """The position after the last batch, which is much quicker to take than a stream's state."""
        return self._cursor.position

    def state_at(self, earlier: Position) -> dict[str, Any]:
        """Return the state of a position that the loader has had, under any weights that were set since."""
        now = self.position
        if self._stream and isinstance(earlier, StreamPosition) and isinstance(now, StreamPosition):
            earlier = self._stream.order.reweighted(earlier, now.rates, now.weights)
        return self._state_at(earlier)

    def steps_left(self) -> int:
        """Return the steps that the next loop will take."""
        return self._order.steps_left(self._cursor.start(), self._ranks)

    def coming_batches(self, count: int) -> list[Batch]:
        """Return the batches that follow the last one, for a trainer that fetches one at a time. The position stays."""
        latest = _latest_pass[self]()
        return latest.coming(count) if latest and count else []

    def _former_epochs(self) -> Iterator[EpochOrder]:
        """Yield the orders that earlier releases made of the same settings."""
        view = self._corpus.view
        former = migrations.with_former_keys(view)
        if former is not None or view.mixture:
            costs, _ = self._costs()
            epochs = partial(self._epochs, costs=costs.most, durations=costs.durations, variants=costs.variants)
            yield from () if former is None else [epochs(former)]
            for quotas in migrations.former_quotas(view, costs.durations):
                yield epochs(view if former is None else former, quotas=quotas)

    @property
    def _ranks(self) -> Ranks:
        return self._given_ranks or current_ranks()

    @property
    def _own_rows(self) -> int:
        """About how many different rows this rank gets in an epoch, or in its stream."""
        visits = self._order.visits
        return min(visits, len(self._corpus)) if self._stream else visits // self._ranks.world_size

    def _state_at(self, position: Position) -> dict[str, Any]:
        return self._stream.state_at(position) if self._stream else state.to_state(position, self._order)

    def _lengths_at(self, places: Numbers | None) -> list[Costs]:
        rows = self._corpus if places is None else Corpus(self._corpus.view.at(places))
        return all_lengths(rows, self._task, varied=self._varied, skip=self._bad_rows.allowed)

    def _batches_of(self, steps: list[Step]) -> list[Batch]:
        made = self._pipeline.batches(self._pipeline.running_pool(len(self)), self._cursor.position.epoch, steps)
        return [delivery.batch for delivery in made]


class _Pass(Iterator[Batch]):
    """One loop over a loader. It does nothing until asked for a batch, and after an error it tries that batch again."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._jumps = 0
        self._position: Position | None = None
        self._expected: Position | None = None
        """Where the next loop will probably begin. With None, the workers stop at the end of this one."""
        self._pool: Workers | None = None
        self._deliveries: Iterator[Delivery] | None = None
        self._ahead = deque[Delivery]()
        """Those that were taken from `_deliveries` to be looked at, and are not handed out yet."""

    def __next__(self) -> Batch:
        asked = time.perf_counter()
        loader = self._loader
        first = self._deliveries is None
        position = self._position or self._begin()
        end = loader._order.end
        if position.consumed >= end:
            raise StopIteration
        position = self._followed(position)
        if position.consumed >= end:
            raise StopIteration

        deliveries = self._deliveries_from(position)
        self._deliveries = None  # they are put back once this batch is counted, so an error starts them afresh
        try:
            delivery = self._ahead.popleft() if self._ahead else next(deliveries, None)
        except UnwantedJobError as error:
            _log_restart(error)
            self._expected = None  # or the same job could end the new workers too
            deliveries = self._deliveries_from(position)
            delivery = next(deliveries, None)
        if delivery is None:  # after a resume on more ranks, drop_last may leave nothing of the epoch
            self._position = Position(position.epoch, end)
            loader._cursor.hand_out(self._position, last=True)
            raise StopIteration
        step, batch, skipped, made = delivery
        loader._bad_rows.count(skipped, loader._own_rows)
        self._position = step.position or Position(position.epoch, step.consumed)
        loader._cursor.hand_out(self._position, last=step.consumed == end)
        self._deliveries = deliveries

        loader.latest_attributes = dict(vars(batch))
        loader._restarts.count_batch(last=step.consumed == end)
        _latest_pass[loader] = weakref.ref(self)
        loader._stats.count(made, filler=batch.filler, skipped=len(skipped), asked=asked, first=first)
        return batch

    def coming(self, count: int) -> list[Batch]:
        """The next so many batches of this loop, or as many as it has. The position stays."""
        assert self._position
        deliveries = self._deliveries_from(self._followed(self._position))
        self._deliveries = None
        self._ahead.extend(islice(deliveries, max(0, count - len(self._ahead))))
        self._deliveries = deliveries
        return [delivery.batch for delivery in islice(self._ahead, count)]

    def _begin(self) -> Position:
        loader = self._loader
        start = loader._cursor.start()
        loader._restarts.count_start(start, loader._cursor.jumps)
        self._compare(start)
        if start.consumed >= loader._order.end:
            warn(
                f"This stream has given its {len(loader):,} steps, so the loop is empty. To go on, load its state "
                "into a loader with more steps."
            )
        loader._bad_rows.begin_loop()
        self._position = start
        self._expected = loader._cursor.expected_after(start)
        self._jumps = loader._cursor.jumps
        return start

    def _followed(self, own: Position) -> Position:
        """Where this loop goes on. If new weights or another loop have moved a stream, batches made ahead go."""
        cursor = self._loader._cursor
        cursor.check_no_jump_since(self._jumps)
        position = cursor.followed(own)
        if position is not own:
            self._compare(position)
            self._position = position
            self._deliveries = None
        return position

    def _compare(self, position: Position) -> None:
        loader = self._loader
        if not loader._compared:
            check_agreement(loader._order.identity | position.as_compared(), loader._ranks, differences_between_ranks)
            loader._compared = True

    def _deliveries_from(self, position: Position) -> Iterator[Delivery]:
        """Those that are under way, or new ones if there are none or their workers have been closed."""
        loader = self._loader
        pool = loader._pipeline.running_pool(len(loader))
        if self._deliveries is not None and pool is self._pool:
            return self._deliveries
        self._pool = pool
        self._ahead.clear()
        route = Route(loader._order, position, loader._ranks)
        expected = route._replace(start=self._expected) if self._expected else None
        return loader._pipeline.loop(pool, route, expected)


_latest_pass = weakref.WeakKeyDictionary[Loader, weakref.ref[_Pass]]()


def _log_restart(error: UnwantedJobError) -> None:
    _log.warning("Starting new workers, as one died in a batch that was made ahead and not asked for: %s", error)
