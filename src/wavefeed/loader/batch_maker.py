"""A worker's unit of work: making one collated batch from a step's visits."""

from collections.abc import Container, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

from wavefeed.errors import SettingError, is_run_error, whole_number
from wavefeed.plan.order import Visit
from wavefeed.problems import Problem
from wavefeed.randomness import row_generator
from wavefeed.tables.prefetch import Prefetch
from wavefeed.tables.row import Row, blame
from wavefeed.tables.view import View
from wavefeed.tasks.task import Task, collates_arrays
from wavefeed.timeline.random_starts import loud_enough_row
from wavefeed.timing import Clock, stage, timed
from wavefeed.workers.activity import working_on
from wavefeed.workers.transport import in_mailbox


class BatchJob(NamedTuple):
    """The request for one batch, which is sent to a worker."""

    epoch: int
    visits: list[Visit]
    numbers: list[int]
    """The number of each visit's row in the tables, so that a worker needs no copy of a filter's selection."""
    prefetch: Prefetch | None = None


class BatchResult(NamedTuple):
    """A worker's answer to a `BatchJob`."""

    values: dict[str, Any]
    indexes: list[int]
    """The indexes in the corpus of the batch's rows. If there are none, `values` is empty."""
    skipped: list[tuple[int, Problem]]
    """The index and the problem of each row that was skipped."""
    targets: int | None = None
    """The number of targets. None while `values` holds arrays, because `Task.count_targets` takes tensors."""
    stages: Mapping[str, float] = {}
    offsets: Sequence[float | None] = ()
    """Where in its recording each of the rows starts, if it is a random chunk."""
    variants: Sequence[int | None] = ()
    row_seconds: Sequence[float] = ()


@dataclass(frozen=True)
class BatchMaker:
    """The function that workers run. It is sent to each worker once, and is then called with each job."""

    tables: View
    task: Task
    seed: int
    skip: bool
    variants: int = 0
    """The number of variants that a row's generator chooses among, if the plan has not chosen one."""
    group_rows: int = 1
    """The number of rows in a group. If one of them is skipped, the whole group is dropped."""
    fetched_columns: set[str] = field(default_factory=lambda: {"audio"})

    def begin(self, job: BatchJob) -> BatchJob:
        """Start to fetch a job's bytes. A pool calls this while it works on the previous job."""
        prefetch = Prefetch(partial(self._rows, job), self.fetched_columns, is_remote=self.tables.is_slow)
        return job._replace(prefetch=prefetch)

    def __call__(self, job: BatchJob) -> BatchResult:
        with timed("task") as clock, job.prefetch.in_use() if job.prefetch else nullcontext():
            rows, examples, decoded, skipped = self._examples(job, clock)
            values = self._collated(rows, examples) if rows else {}
            targets = count_targets(self.task, values, len(rows)) if rows and not collates_arrays(self.task) else None
        # A task on stored arrays decodes nothing.
        seconds = decoded if any(decoded) else [row.known_duration() or 0.0 for row in rows]
        indexes = [row.index for row in rows]
        offsets, variants = [row.offset for row in rows], [row.variant for row in rows]
        return BatchResult(values, indexes, skipped, targets, dict(clock.seconds), offsets, variants, seconds)

    def _rows(self, job: BatchJob) -> list[Row]:
        visits = zip(job.numbers, job.visits, strict=True)
        return [self.tables.numbered(number, visit.row, visit.variant, visit.draw) for number, visit in visits]

    def _examples(
        self, job: BatchJob, clock: Clock
    ) -> tuple[list[Row], list[Any], list[float], list[tuple[int, Problem]]]:
        """Return the good rows, their examples, the seconds of audio that each decoded, and the skipped rows."""
        rows = []
        examples = []
        decoded: list[float] = []
        skipped = []
        for row, visit in zip(self._rows(job), job.visits, strict=True):
            rng = row_generator(self.seed, job.epoch, visit.row, visit.repeat)
            if visit.variant is None and self.variants:
                row = Row(row.table, row.number, row.index, variant=int(rng.integers(self.variants)), offset=row.offset)
            working_on(row)
            clock.audio_seconds = 0.0
            try:
                with blame(row):
                    row = loud_enough_row(row, visit.draw)
                    example = self.task.example(row, rng)
            except Exception as error:
                if not self.skip or is_run_error(error):
                    raise
                skipped.append((visit.row, row.problem(error)))
            else:
                rows.append(row)
                examples.append(example)
                decoded.append(clock.audio_seconds)
            finally:
                working_on(None)
        if skipped and self.group_rows > 1:
            kept = {visit.row for visit in in_good_groups(job.visits, dict(skipped), self.group_rows)}
            stays = [row.index in kept for row in rows]
            return list(compress(rows, stays)), list(compress(examples, stays)), list(compress(decoded, stays)), skipped
        return rows, examples, decoded, skipped

    def _collated(self, rows: list[Row], examples: list[Any]) -> dict[str, Any]:
        try:
            with stage("collate"):
                if collates_arrays(self.task):
                    with in_mailbox():
                        batch = self.task.collate_arrays(examples)
                else:
                    batch = self.task.collate(examples)
        except Exception as error:
            error.add_note(f"Raised in collate, for the batch that begins with {rows[0].place}.")
            raise
        if not isinstance(batch, Mapping):
            raise SettingError(f"{type(self.task).__name__}.collate must return a dict, not {type(batch).__name__}.")
        return dict(batch)


def in_good_groups(visits: list[Visit], bad: Container[int], group_rows: int) -> list[Visit]:
    """Return the visits of the groups that have no bad row."""
    if not bad:
        return visits
    groups = (visits[first : first + group_rows] for first in range(0, len(visits), group_rows))
    return [visit for group in groups if not any(member.row in bad for member in group) for visit in group]


def count_targets(task: Task, batch: dict[str, Any], rows: int) -> int:
    targets = task.count_targets(batch)
    return rows if targets is None else whole_number("the result of count_targets", targets, minimum=0)
