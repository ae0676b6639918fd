"""The unit of work: one batch, from row numbers to what the task collates."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from wavefeed.corpus.row import Row, blame
from wavefeed.corpus.table import Table
from wavefeed.errors import SettingError
from wavefeed.randomness import row_generator
from wavefeed.tasks.task import Task


class Job(NamedTuple):
    epoch: int
    places: list[int]
    """The rows' places in the corpus, which their random draws depend on."""
    numbers: list[int]
    """Their numbers in the table, so that a worker needs no copy of a filter's selection."""


@dataclass(frozen=True)
class BatchMaker:
    """Sent to each worker once, then called with each job."""

    table: Table
    task: Task
    seed: int

    def __call__(self, job: Job) -> dict[str, Any]:
        examples = []
        for place, number in zip(job.places, job.numbers, strict=True):
            row = Row(self.table, number, place)
            with blame(row):
                examples.append(self.task.example(row, row_generator(self.seed, job.epoch, place)))
        try:
            batch = self.task.collate(examples)
        except Exception as error:
            error.add_note(f"Raised in collate, for the batch that begins with {self.table.place(job.numbers[0])}.")
            raise
        if not isinstance(batch, Mapping):
            raise SettingError(f"{type(self.task).__name__}.collate must return a dict, not {type(batch).__name__}.")
        return dict(batch)
