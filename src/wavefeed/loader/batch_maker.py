"""The unit of work: one batch, from row numbers to what the task collates."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from wavefeed.corpus.row import blame, cause_of
from wavefeed.corpus.stack import Stack
from wavefeed.errors import SettingError, whole_number
from wavefeed.loader.prefetch import Prefetch
from wavefeed.randomness import row_generator
from wavefeed.tasks.native import NativeTask
from wavefeed.tasks.task import Task
from wavefeed.timing import stage, timed
from wavefeed.workers.transport import in_slot

Visit = tuple[int, int, int, int | None]
"""A row's place in the corpus, which its random draws depend on; its number in the stack, so that a worker needs no
copy of a filter's selection; which repeat it is; and its variant. A plain tuple is the fastest to send."""


class Job(NamedTuple):
    epoch: int
    visits: list[Visit]
    prefetch: Prefetch | None = None


class Made(NamedTuple):
    values: dict[str, Any]
    places: list[int]
    """The rows that are in it. If there are none, `values` is empty."""
    targets: int
    skipped: list[tuple[int, str]]
    """The place of each row that was left out, and why."""
    audio_seconds: float = 0.0
    stages: Mapping[str, float] = {}


@dataclass(frozen=True)
class BatchMaker:
    """Sent to each worker once, then called with each job."""

    stack: Stack
    task: Task
    seed: int
    skip: bool
    fetched_columns: set[str] = field(default_factory=lambda: {"audio"})

    @property
    def begin(self) -> Callable[[Job], Job] | None:
        """What a pool is to do with a job while it works on the one before."""
        return self._prefetching if any(table.slow for table in self.stack.tables) else None

    @property
    def in_arrays(self) -> bool:
        """Whether its batches hold arrays, which the loader makes into tensors."""
        return isinstance(self.task, NativeTask) and self.task._is_unchanged("collate", "count_targets")

    def _collated(self, examples: list[Any]) -> Any:
        if not (isinstance(self.task, NativeTask) and self.in_arrays):
            return self.task.collate(examples)
        with in_slot():
            return self.task._collated(examples)

    def _prefetching(self, job: Job) -> Job:
        rows = [self.stack.row(number, place) for place, number, *_ in job.visits]
        return job._replace(prefetch=Prefetch([row for row in rows if row._table.slow], self.fetched_columns))

    def __call__(self, job: Job) -> Made:
        with timed("task") as clock, job.prefetch.in_use() if job.prefetch else nullcontext():
            made = self._made(job)
        # A task on stored features or codes decodes nothing.
        kept = (self.stack.row(number, place) for place, number, *_ in job.visits if place in made.places)
        seconds = clock.audio_seconds or sum(row._known_duration() for row in kept)
        return made._replace(audio_seconds=seconds, stages=dict(clock.seconds))

    def _made(self, job: Job) -> Made:
        examples, rows, skipped = [], [], []
        for place, number, repeat, variant in job.visits:
            row = self.stack.row(number, place)
            row._variant = variant
            try:
                with blame(row):
                    examples.append(self.task.example(row, row_generator(self.seed, job.epoch, place, repeat)))
                rows.append(row)
            except Exception as error:
                if not self.skip or isinstance(error, MemoryError):
                    raise
                skipped.append((place, cause_of(row, error)))
        if not rows:
            return Made({}, [], 0, skipped)
        try:
            with stage("collate"):
                batch = self._collated(examples)
        except Exception as error:
            error.add_note(f"Raised in collate, for the batch that begins with {rows[0]._place}.")
            raise
        if not isinstance(batch, Mapping):
            raise SettingError(f"{type(self.task).__name__}.collate must return a dict, not {type(batch).__name__}.")
        targets = self.task.count_targets(values := dict(batch))
        targets = len(rows) if targets is None else whole_number("the result of count_targets", targets, least=0)
        return Made(values, [row._index for row in rows], targets, skipped)
