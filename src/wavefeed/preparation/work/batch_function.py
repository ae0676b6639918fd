"""Preparing the results of a function of a task's batch."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import SettingError
from wavefeed.loader.costs import planned_costs
from wavefeed.plan.budget import Budget, RowCosts
from wavefeed.preparation.work.function import RowFunction, without_tensor
from wavefeed.preparation.work.work import BatchWork
from wavefeed.problems import Problem
from wavefeed.randomness import random_below, row_generator
from wavefeed.tables.observed_row import ObservedRow
from wavefeed.tables.row import Row, blame
from wavefeed.tasks.task import Task, collates_arrays
from wavefeed.tensors import as_tensors, map_leaves

_RESULT = "result"


class BatchFunction(RowFunction, BatchWork):
    """The work of `prepare` with a user's function and a task."""

    def __init__(
        self,
        function: Callable[..., Any],
        task: Task,
        corpus: Corpus,
        budget: Budget,
        column: str | None,
        dtype: str | None,
        version: str | None,
    ) -> None:
        if not isinstance(task, Task):
            raise SettingError(f"task= must be a task such as wavefeed.tasks.Whisper(processor), not {task!r}.")
        if task.pack_tokens is not None:
            raise SettingError("a packed sequence holds several rows, so it gives no result for each. Remove pack=.")
        super().__init__(function, column or _RESULT, dtype, version, also_hashed=task)
        self._task = task.for_corpus(corpus)
        self.budget = budget

    def start(self, device: str) -> None:
        super().start(device)
        self._device = device
        with suppress(TypeError):  # the function may use the task's tokenizer at the same time, from another thread
            self._task = copy.deepcopy(self._task)

    def costs(self, corpus: Corpus) -> tuple[RowCosts, dict[int, Problem]]:
        costs, problems = planned_costs(corpus, self._task, self.budget, skip=True, shuffle=True, shortest_first=False)
        return costs.max_costs, problems

    def example(self, row: Row) -> Any:
        """Return the task's example. Only a random one depends on the id, so others are reused for a renamed row."""
        assert isinstance(row, ObservedRow)
        rng = row_generator(0, 0, random_below(2**63, str(row.table.column("id").at(row.number))))
        before = rng.bit_generator.state
        with blame(row):
            example = self._task.example(row, rng)
        if rng.bit_generator.state != before:
            row.read.add("id")
        return example

    def collate(self, examples: list[Any]) -> Any:
        return self._task.collate_arrays(examples) if collates_arrays(self._task) else self._task.collate(examples)

    def run(self, collated: Any, rows: list[Row]) -> Sequence[Any]:
        from wavefeed.loader.batch import Batch
        from wavefeed.loader.batch_maker import count_targets

        batch = Batch(as_tensors(dict(collated)) if collates_arrays(self._task) else collated)
        batch.rows = rows
        batch.num_targets = count_targets(self._task, batch, len(rows))
        found = map_leaves(without_tensor, self._called(batch.to(self._device)))  # so that the GPU's memory is free
        if isinstance(found, Mapping):
            columns = {name: _for_each_row(values, len(rows), f" under {name!r}") for name, values in found.items()}
            return [{name: values[index] for name, values in columns.items()} for index in range(len(rows))]
        return _for_each_row(found, len(rows), "")


def _for_each_row(found: Any, rows: int, where: str) -> list[Any]:
    is_sequence = isinstance(found, list | tuple) or getattr(found, "ndim", 0) > 0
    if not is_sequence or len(found) != rows:
        given = f"{len(found)} results" if is_sequence else f"a {type(found).__name__}"
        raise SettingError(
            f"the function gave {given}{where} for a batch of {rows} rows. Return a list with one result for each of "
            "batch.rows, in their order, or a dict of such lists by column."
        )
    return list(found)
