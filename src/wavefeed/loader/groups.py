"""`group_by=`: epochs or a stream of groups, with their cursor and saved state."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wavefeed import exact
from wavefeed.corpus.corpus import Corpus
from wavefeed.distributed.ranks import Ranks
from wavefeed.errors import Error, SettingError, whole_number
from wavefeed.loader import state
from wavefeed.loader.costs import planned_costs
from wavefeed.loader.cursor import Cursor, StreamCursor
from wavefeed.loader.sampler import Sampler
from wavefeed.loader.stream.weights import GivenWeights, SourceWeights
from wavefeed.plan.budget import required_costs
from wavefeed.plan.groups.order import GroupOrder, GroupSettings
from wavefeed.plan.groups.shape import Integers
from wavefeed.plan.groups.stream import GroupStreamOrder, GroupStreamPosition, WeightOverride
from wavefeed.plan.inputs import NO_ROWS
from wavefeed.plan.order import Position
from wavefeed.tasks.task import Task, seconds_after_crop

_log = logging.getLogger("wavefeed")


class _GroupSampler(Sampler):
    """The base of both samplers. Rows are budgeted for their longest variant, and each row's generator chooses one."""

    plans_variants = False

    def __init__(self, corpus: Corpus, task: Task, grouping: GroupSettings, *, skip: bool) -> None:
        if grouping.budget.pack:
            raise SettingError("group_by= keeps a group's rows adjacent, but pack= reorders rows. Remove one of them.")
        if not len(corpus):
            raise Error(NO_ROWS)
        self._view = view = corpus.view
        self._grouping = grouping
        options = {"shuffle": grouping.shuffle, "shortest_first": False}
        costs, self.bad = planned_costs(corpus, task, grouping.budget, skip=skip, **options)
        self._costs = costs.max_costs
        self.variants = costs.variant_count
        self.rows_without_audio = 0 if costs.max_costs.seconds is None else int((costs.max_costs.seconds == 0).sum())
        self._sources = [source for source in view.sources() if len(source.positions)]
        self._has_weights = bool(view.mixture and view.mixture.is_weighted and grouping.shuffle)
        self._task = task
        self._source_weights = SourceWeights(view, self._sources, self._amounts)

    def _seconds(self) -> Any:
        return seconds_after_crop(self._task, np.nan_to_num(self._view.readable_durations()))

    def _amounts(self, unit: str) -> list[float]:
        if unit == "rows":
            return [len(source.positions) for source in self._sources]
        sizes = exact.microseconds(self._seconds() if unit == "seconds" else required_costs(unit, self._costs.tokens))
        return [int(sizes[source.positions].sum()) / 1e6 for source in self._sources]

    def _order(self, rows: Sequence[float] | None) -> GroupOrder:
        """Return the epochs that take this many `rows` of each source, or with None all rows once."""
        sources: list[tuple[Integers, float | None]] = [(np.arange(len(self._view)), None)]
        if rows is not None:
            pairs = zip(self._sources, rows, strict=True)
            sources = [(np.asarray(source.positions), count) for source, count in pairs if count]
        if not sources:
            raise Error(NO_ROWS)
        return GroupOrder(self._view, self._costs, self._grouping, sources)


class GroupEpochs(_GroupSampler):
    """The sampler of a loader with `group_by=` and epochs."""

    order: GroupOrder

    def __init__(self, corpus: Corpus, task: Task, grouping: GroupSettings, cursor: Cursor, *, skip: bool) -> None:
        super().__init__(corpus, task, grouping, skip=skip)
        self._rows = None
        if self._has_weights:
            assert self._view.mixture
            quotas = self._view.quotas(self._seconds() if self._view.mixture.needs_seconds else None)
            self._rows = [quota.rows for quota in quotas if len(quota.positions)]
        self.order = self._order(self._rows)
        self.cursor = cursor

    def state_at(self, position: Position) -> dict[str, Any]:
        return state.to_state(position, self.order)

    def load(self, saved: Mapping[str, Any], *, allow_changes: bool) -> None:
        state.check_state_kind(saved, is_stream=False)
        self.cursor.load(state.from_state(saved, self.order, [], allow_changes=allow_changes)[0])

    def weights(self) -> dict[str, float]:
        sizes = self._amounts("rows")
        return self._source_weights.fractions(np.divide(self._rows or sizes, sizes).tolist())

    def total_rows(self, ranks: Ranks) -> int:
        return self.order.visits

    def describe(self, steps: str) -> str:
        return state.described(self.cursor.position, self.order, steps)


class GroupStream(_GroupSampler):
    """The sampler of a stream of groups. Its state is the state of its epochs, plus the step and any set weights."""

    order: GroupStreamOrder
    cursor: StreamCursor

    def __init__(self, corpus: Corpus, task: Task, grouping: GroupSettings, steps: int, *, skip: bool) -> None:
        super().__init__(corpus, task, grouping, skip=skip)
        self.order = GroupStreamOrder(self._epochs_for, steps)
        self.cursor = StreamCursor(GroupStreamPosition(0, 0, Position(0, 0)))

    def state_at(self, position: Position) -> dict[str, Any]:
        position = _reweighted(position, self._position.weights)
        inner = state.to_state(position.inner, self.order.epochs(position.weights))
        names = [source.name for source in self._sources]
        weights = position.weights and dict(zip(names, position.weights, strict=True))
        return inner | {
            "version": state.GROUP_STREAM_VERSION,
            "step": position.consumed,
            "weights": json.dumps(weights),
        }

    def load(self, saved: Mapping[str, Any], *, allow_changes: bool) -> None:
        state.check_state_kind(saved, is_stream=True, has_groups=True)
        try:
            step, by_name = saved["step"], json.loads(saved["weights"])
        except (KeyError, TypeError, ValueError):
            raise SettingError(state.NO_STATE) from None
        names = [source.name for source in self._sources]
        weights = tuple(by_name[name] for name in names) if by_name and list(by_name) == names else None
        epochs = self.order.epochs(weights)
        inner, _ = state.from_state({**saved, "version": state.VERSION}, epochs, [], allow_changes=allow_changes)
        if by_name and not weights:
            _log.warning("The mixture has changed, so its weights replace the weights from set_weights.")
        self.cursor.load(GroupStreamPosition(0, whole_number("the state's step", step, minimum=0), inner, weights))

    def weights(self) -> dict[str, float]:
        return self._source_weights.fractions(self._source_weights.pass_rates(self._position.weights))

    def set_weights(self, weights: GivenWeights) -> None:
        checked = self._source_weights.checked(weights)
        self.order.epochs(checked)  # so that any error comes before the change
        self.cursor.change(lambda position: _reweighted(position, checked))

    def total_rows(self, ranks: Ranks) -> int:
        return self.order.visits * ranks.world_size

    def describe(self, steps: str) -> str:
        return f"{steps}; at step {self._position.consumed:,}"

    @property
    def _position(self) -> GroupStreamPosition:
        assert isinstance(self.cursor.position, GroupStreamPosition)
        return self.cursor.position

    def _epochs_for(self, weights: WeightOverride) -> GroupOrder:
        """Return epochs that are as large as the corpus."""
        if weights is None and not self._has_weights:
            return self._order(None)
        rows = [
            rate * size
            for rate, size in zip(self._source_weights.pass_rates(weights), self._amounts("rows"), strict=True)
        ]
        return self._order([count and count * len(self._view) / exact.ordered_sum(rows) for count in rows])


def _reweighted(position: Position, weights: WeightOverride) -> GroupStreamPosition:
    """Return the position with these weights. New weights begin a new epoch."""
    assert isinstance(position, GroupStreamPosition)
    if weights == position.weights:
        return position
    return replace(position, inner=Position(position.inner.epoch + bool(position.inner.consumed), 0), weights=weights)
