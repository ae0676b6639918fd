"""A stream over a corpus: its order, and the positions that new weights and saved states lead to."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from wavefeed.distributed.ranks import Ranks
from wavefeed.errors import Error, SettingError
from wavefeed.faults import Place
from wavefeed.loader import migrations
from wavefeed.loader.cursor import StreamCursor
from wavefeed.loader.sampler import Sampler
from wavefeed.loader.state import ALLOW_CHANGES, refuse_other_kind
from wavefeed.loader.stream.changes import Resumed, changes_of_mixture, matched, resumed
from wavefeed.loader.stream.saved import MATCHES, Naming, Saved, SavedSource
from wavefeed.loader.stream.sorted_sources import Sorted, Sorting
from wavefeed.loader.stream.survey import Layout
from wavefeed.loader.stream.weights import GivenWeights, QueuedAmounts, Weighing
from wavefeed.plan.budget import UNITS, Needs
from wavefeed.plan.inputs import NO_ROWS, of_empty_sources, refuse_unsorted_packing
from wavefeed.plan.order import Position
from wavefeed.plan.stream.dealer import NEARLY_A_BATCH, Progress
from wavefeed.plan.stream.queues import Queues
from wavefeed.plan.stream.source import Source
from wavefeed.plan.stream.stream_order import Settings, StreamOrder, StreamPosition
from wavefeed.tables.view import SourceRows, View
from wavefeed.tasks.task import Task, as_released, heard_seconds

_log = logging.getLogger("wavefeed")


class Stream(Sampler):
    """`order` is replaced when a state is loaded, as that says how its sources were sorted and shuffled."""

    order: StreamOrder
    cursor: StreamCursor
    plans_variants = True

    def __init__(self, view: View, task: Task, settings: Settings, *, skip: bool) -> None:
        if not settings.bucket:
            refuse_unsorted_packing(settings.budget)
        self._view = view
        self._task = task
        self._settings = settings
        self._skip = skip
        self._sources = _with_rows(view.sources())
        needs = settings.budget.needs(shuffle=True)
        self._usual_layout = Layout(tuple(unit for unit in UNITS if getattr(needs, unit)))
        sorting = self._sorting([self._usual_layout])
        self._sorted = sorting.sorted([self._usual_layout] * len(self._sources))
        queues = [one.queues for one in self._sorted]
        amounts = QueuedAmounts(view, self._sources, queues, partial(heard_seconds, task), skip=skip)
        self._weighing = Weighing(view, self._sources, amounts)
        self._namings = [
            Naming(source.name, source.view.trimmed().name not in source.name, share)
            for source, share in zip(self._sources, self._weighing.settings(), strict=True)
        ]
        self._refuse_rows_over_the_budget()
        self.order = self._order_of(self._sorted, range(len(self._sources)))
        batches_of_each = zip(self._sources, self.order.lap_steps(1), strict=True)
        if small := [source.name for source, batches in batches_of_each if batches < NEARLY_A_BATCH]:
            others = f" Nor do {len(small) - 1:,} more." if len(small) > 1 else ""
            _log.warning("The source %r does not fill a batch, and no batch has a row twice.%s", small[0], others)
        self.cursor = StreamCursor(self.order.start)
        each = zip(self._sources, self._sorted, strict=True)
        self.bad = {int(source.positions[row]): fault for source, one in each for row, fault in one.bad.items()}
        lengths = ((one.sizes, one.longest().seconds) for one in queues)
        self.rows_without_audio = sum(
            int(sizes[seconds == 0].sum()) for sizes, seconds in lengths if seconds is not None
        )

    def rows_in_all(self, ranks: Ranks) -> int:
        return self.order.visits * ranks.world_size

    def describe(self, steps: str) -> str:
        return f"{steps}; at step {self.cursor.position.consumed:,}"

    def weights(self) -> dict[str, float]:
        position = self.cursor.position
        assert isinstance(position, StreamPosition)
        return self._weighing.fractions(position.rates)

    def set_weights(self, weights: GivenWeights) -> None:
        checked = self._weighing.checked(weights)

        def weighted(position: Position) -> Position:
            assert isinstance(position, StreamPosition)
            if checked == position.weights:
                return position
            return self.order.reweighted(position, self._weighing.rates(checked), checked)

        self.cursor.change(weighted)

    def state_at(self, position: Position) -> dict[str, Any]:
        now = self.cursor.position
        assert isinstance(position, StreamPosition)
        assert isinstance(now, StreamPosition)
        position = self.order.reweighted(position, now.rates, now.weights)
        order = self.order
        taken = [position.progress.taken[own].tolist() for own in order.kinds.queues_of()]
        weights = position.weights or [None] * len(taken)
        sources = map(SavedSource.of, self._namings, order.laps, taken, position.progress.leads.tolist(), weights)
        return Saved(position.consumed, self._settings.as_saved(), list(sources)).as_state()

    def load(self, saved: Mapping[str, Any], *, allow_changes: bool) -> None:
        refuse_other_kind(saved, is_stream=True)
        stream = self._as_saved(Saved.of(saved, list(self._settings.as_saved())).sources)
        position = stream._position_of(saved, allow_changes=allow_changes)
        vars(self).update(vars(stream), cursor=self.cursor)
        self.cursor.load(position)

    def _as_saved(self, saved: Sequence[SavedSource]) -> "Stream":
        """Return this stream, or the one that an earlier release made if more of the saved sources match that."""

        def count_matches(stream: Stream) -> int:
            headers = [one.queues.header for one in stream._sorted]
            each = zip(matched(saved, stream._namings, headers), stream._namings, headers, strict=True)
            return sum(match.count_matches(naming, header) for match, naming, header in each if match)

        view, task = migrations.as_released(self._view), as_released(self._task)
        if (view is self._view and task is self._task) or count_matches(self) == MATCHES * len(saved):
            return self
        return max([self, Stream(view, task, self._settings, skip=self._skip)], key=count_matches)

    def _position_of(self, state: Mapping[str, Any], *, allow_changes: bool) -> StreamPosition:
        """Return the position that `state` holds, and take the order that it is in."""
        settings = self._settings.as_saved()
        saved = Saved.of(state, list(settings))
        if saved.settings["seed"] != settings["seed"]:
            raise SettingError(
                f"the state is of another shuffle: seed was {saved.settings['seed']!r} and is {settings['seed']}. "
                "Restore it, as not even allow_changes=True can tell which rows have come."
            )
        matches = matched(saved.sources, self._namings, [own.queues.header for own in self._sorted])
        order, each = self._resumed(saved.sources, matches)

        of_mixture = changes_of_mixture(saved.sources, matches, self._namings)
        changes = [
            f"{name} was {old!r} and is {settings[name]!r}"
            for name, old in saved.settings.items()
            if old != settings[name]
        ]
        changes += of_mixture
        if [match.name for match in matches if match] != [own.name for own in saved.sources if own in matches]:
            changes.append("the sources have another order")
        if not allow_changes and (found := [*(own.change for own in each if own.change), *changes]):
            raise SettingError(
                f"the state is of another corpus or other settings: {'; '.join(found)}. Restore them or, to resume "
                f"with these, {ALLOW_CHANGES}."
            )
        for line in (*(f"{own.change}. {own.outcome}" for own in each if own.change), *(f"{own}." for own in changes)):
            _log.warning("Since the state was saved at step %d, %s", saved.step, line)

        is_same_mixture = not of_mixture and all(matches)
        set_weights = [match.weight for match in matches if match and match.weight is not None]
        if set_weights and not is_same_mixture:
            _log.warning("The mixture has changed, so its own weights take the place of those from set_weights.")
        weights = tuple(set_weights) if set_weights and is_same_mixture else None
        taken = np.array([count for own in each for count in own.taken], np.int64)
        progress = Progress(taken, np.array([own.lead for own in each]))
        rates = tuple(self._weighing.rates(weights))
        if not is_same_mixture or any(own.change for own in each):
            progress = progress._replace(leads=np.zeros(len(each)))
        self.order = order
        return StreamPosition(0, saved.step, progress, rates, weights)

    def _resumed(
        self, saved: Sequence[SavedSource], matches: Sequence[SavedSource | None]
    ) -> tuple[StreamOrder, list[Resumed]]:
        """A source that resumes stays sorted as it was. One that starts again is sorted as usual, and reshuffled."""
        unused = count(max((source.salt for source in saved), default=-1) + 1)
        salts = [match.salt if match else next(unused) for match in matches]
        usual = [Layout(tuple(own.queues.header.units), own.queues.header.zones) for own in self._sorted]
        layouts = [match.layout if match else own for match, own in zip(matches, usual, strict=True)]
        as_saved = self._sorted
        if layouts != usual:
            asked = [self._usual_layout if own == other else own for own, other in zip(layouts, usual, strict=True)]
            as_saved = self._sorting(asked).sorted(asked)
        order = self._order_of(as_saved, salts)
        each = list(map(resumed, (naming.name for naming in self._namings), matches, order.laps))
        again = [number for number, one in enumerate(each) if one.starts_again and matches[number]]
        for number in again:
            salts[number] = next(unused)
        for number, own in enumerate(each):
            if own.starts_again and layouts[number] != usual[number]:
                as_saved[number] = self._sorted[number]
                each[number] = own._replace(taken=[0] * len(self._sorted[number].queues))
            elif not set(self._usual_layout.units) <= set(layouts[number].units):
                _log.warning(
                    "The source %r stays classed by %s alone, as when it began, so its batches may be less full.",
                    self._namings[number].name,
                    layouts[number].units[0],
                )
        return (order if layouts == usual and not again else self._order_of(as_saved, salts)), each

    def _sorting(self, layouts: Sequence[Layout]) -> Sorting:
        units = {unit for layout in (self._usual_layout, *layouts) for unit in layout.units}
        mixture = self._view.mixture
        if mixture and (mixture.by == "tokens" or mixture.weighs("tokens")):
            units.add("tokens")
        return Sorting(self._view, self._sources, self._task, Needs("seconds" in units, "tokens" in units), self._skip)

    def _order_of(self, each: Sequence[Sorted], salts: Sequence[int]) -> StreamOrder:
        sources = [
            Source(source.name, own.queues, source.positions, salt)
            for source, own, salt in zip(self._sources, each, salts, strict=True)
        ]
        rates = self._weighing.rates(None)
        if not any(rates):
            raise Error(NO_ROWS)
        return StreamOrder(sources, rates, self._settings)

    def _refuse_rows_over_the_budget(self) -> None:
        budget = self._settings.budget
        for source, own in zip(self._sources, self._sorted, strict=True):
            costs = budget.charged(own.queues.longest())
            budget.limits(*costs)
            budget.check(*costs, partial(_longest_of, source, own.queues), of_all_rows=False)


def _longest_of(source: SourceRows, queues: Queues, unit: str, queue: int) -> Place:
    return source.view.place(queues.header.longest_rows[unit][queue])


def _with_rows(sources: Sequence[SourceRows]) -> list[SourceRows]:
    kept = [source for source in sources if len(source.positions)]
    if not kept:
        raise Error(NO_ROWS)
    if empty := [source.name for source in sources if not len(source.positions)]:
        _log.warning("%s", of_empty_sources(empty))
    return kept
