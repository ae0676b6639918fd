"""The epochs over a corpus: their order, cursor and saved state."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from wavefeed.corpus.corpus import Corpus
from wavefeed.distributed.ranks import Ranks
from wavefeed.loader import migrations, state
from wavefeed.loader.costs import planned_costs
from wavefeed.loader.cursor import Cursor
from wavefeed.loader.sampler import Sampler
from wavefeed.plan.budget import Budget
from wavefeed.plan.epochs.epoch_order import EpochOrder
from wavefeed.plan.inputs import epochs_of
from wavefeed.plan.order import Position
from wavefeed.tasks.task import Task, as_released, seconds_after_crop


class Epochs(Sampler):
    """The sampler of a loader with epochs. `options` are passed to `epochs_of`."""

    def __init__(self, corpus: Corpus, task: Task, budget: Budget, cursor: Cursor, skip: bool, **options: Any) -> None:
        self._view = corpus.view
        self._task = task
        self._shuffles = bool(options["shuffle"])
        self._costs = partial(planned_costs, corpus, budget=budget, skip=skip, **options)
        self._epochs = partial(epochs_of, budget=budget, **options)
        costs, self.bad = self._costs(task=task)
        heard = None if costs.durations is None else seconds_after_crop(task, costs.durations)
        self._usual: EpochOrder = self._epochs(
            rows=self._view, costs=costs.max_costs, durations=heard, variants=costs.variants
        )
        self.order = self._usual
        self.cursor = cursor
        self.rows_without_audio = 0 if costs.max_costs.seconds is None else int((costs.max_costs.seconds == 0).sum())
        self.plans_variants = self._usual.schedule.varied
        self.variants = costs.variant_count

    def state_at(self, position: Position) -> dict[str, Any]:
        return state.to_state(position, self.order)

    def load(self, saved: Mapping[str, Any], *, allow_changes: bool) -> None:
        state.check_state_kind(saved, is_stream=False)
        position, self.order = state.from_state(saved, self._usual, self._former_orders(), allow_changes=allow_changes)
        self.cursor.load(position)

    def weights(self) -> dict[str, float]:
        view = self._view
        if view.mixture is None:
            return {view.name: 1.0}
        needs_seconds = view.mixture.by == "seconds" or view.mixture.needs_seconds
        seconds = seconds_after_crop(self._task, np.nan_to_num(view.readable_durations())) if needs_seconds else None
        sizes = seconds if seconds is not None and view.mixture.by == "seconds" else np.ones(len(view))
        mixture = view.mixture if self._shuffles else view.mixture.unweighted()
        quotas = mixture.quotas(view.numbers(), seconds)
        amounts = {name: rows and rows * float(sizes[positions].mean()) for name, positions, rows in quotas}
        total = sum(amounts.values()) or 1
        return {name: amount / total for name, amount in amounts.items()}

    def total_rows(self, ranks: Ranks) -> int:
        return self.order.visits

    def describe(self, steps: str) -> str:
        return state.described(self.cursor.position, self.order, steps)

    def _former_orders(self) -> Iterator[EpochOrder]:
        """Yield the orders that earlier releases made of the same settings."""
        view, task = migrations.as_released(self._view), as_released(self._task)
        if view is not self._view or task is not self._task or view.mixture:
            costs, _ = self._costs(task=task, with_durations=True)
            for quotas in view.mixture.roundings(view.numbers(), costs.durations) if view.mixture else [None]:
                yield self._epochs(
                    rows=view, costs=costs.max_costs, durations=costs.durations, variants=costs.variants, quotas=quotas
                )
