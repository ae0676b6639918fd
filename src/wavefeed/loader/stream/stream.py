"""A stream over a corpus: its order, and its position after new weights or a loaded state."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from wavefeed.distributed.ranks import Ranks
from wavefeed.errors import Error, SettingError
from wavefeed.loader import migrations
from wavefeed.loader.cursor import StreamCursor
from wavefeed.loader.sampler import Sampler
from wavefeed.loader.state import ALLOW_CHANGES, check_state_kind
from wavefeed.loader.stream.changes import SourceResume, changes_of_mixture, matched, resumed
from wavefeed.loader.stream.saved import FULL_MATCH, SavedSource, SavedStream, SourceInfo
from wavefeed.loader.stream.sorted_sources import SortedSource, SourceSorter
from wavefeed.loader.stream.survey import QueueLayout
from wavefeed.loader.stream.weights import GivenWeights, QueuedAmounts, SourceWeights
from wavefeed.plan.budget import UNITS, Needs
from wavefeed.plan.inputs import NO_ROWS, check_not_packed, describe_empty_sources
from wavefeed.plan.order import Position
from wavefeed.plan.stream.dealer import NEARLY_A_BATCH, Progress
from wavefeed.plan.stream.queues import Queues
from wavefeed.plan.stream.source import StreamSource
from wavefeed.plan.stream.stream_order import StreamOrder, StreamPosition, StreamSettings
from wavefeed.problems import Place
from wavefeed.tables.view import SourceRows, View
from wavefeed.tasks.task import Task, as_released, seconds_after_crop

_log = logging.getLogger("wavefeed")


class Stream(Sampler):
    """The sampler of a stream. Loading a state replaces `order`, because the state says how each source was sorted."""

    order: StreamOrder
    cursor: StreamCursor
    plans_variants = True

    def __init__(self, view: View, task: Task, settings: StreamSettings, *, skip: bool) -> None:
        if not settings.bucket:
            check_not_packed(settings.budget)
        self._view = view
        self._task = task
        self._settings = settings
        self._skip = skip
        self._sources = _with_rows(view.sources())
        needs = settings.budget.needs(shuffle=True)
        self._usual_layout = QueueLayout(tuple(unit for unit in UNITS if getattr(needs, unit)))
        sorting = self._sorting([self._usual_layout])
        self._sorted = sorting.sorted([self._usual_layout] * len(self._sources))
        queues = [source.queues for source in self._sorted]
        amounts = QueuedAmounts(view, self._sources, queues, partial(seconds_after_crop, task), skip=skip)
        self._source_weights = SourceWeights(view, self._sources, amounts)
        self._infos = [
            SourceInfo(source.name, source.view.trimmed().name not in source.name, setting)
            for source, setting in zip(self._sources, self._source_weights.settings(), strict=True)
        ]
        self._check_rows_fit_budget()
        self.order = self._order_of(self._sorted, range(len(self._sources)))
        batches_of_each = zip(self._sources, self.order.pass_steps(1), strict=True)
        if small := [source.name for source, batches in batches_of_each if batches < NEARLY_A_BATCH]:
            others = f" Other sources that are too small: {len(small) - 1:,}." if len(small) > 1 else ""
            _log.warning(
                "The source %r does not fill a batch, so its batches are small: no batch has a row twice.%s",
                small[0],
                others,
            )
        self.cursor = StreamCursor(self.order.start)
        pairs = zip(self._sources, self._sorted, strict=True)
        self.bad = {int(source.positions[row]): problem for source, part in pairs for row, problem in part.bad.items()}
        lengths = ((part.sizes, part.longest().seconds) for part in queues)
        self.rows_without_audio = sum(
            int(sizes[seconds == 0].sum()) for sizes, seconds in lengths if seconds is not None
        )

    def total_rows(self, ranks: Ranks) -> int:
        return self.order.visits * ranks.world_size

    def describe(self, steps: str) -> str:
        return f"{steps}; at step {self.cursor.position.consumed:,}"

    def weights(self) -> dict[str, float]:
        position = self.cursor.position
        assert isinstance(position, StreamPosition)
        return self._source_weights.fractions(position.pass_rates)

    def set_weights(self, weights: GivenWeights) -> None:
        checked = self._source_weights.checked(weights)

        def weighted(position: Position) -> Position:
            assert isinstance(position, StreamPosition)
            if checked == position.weights:
                return position
            return self.order.reweighted(position, self._source_weights.pass_rates(checked), checked)

        self.cursor.change(weighted)

    def state_at(self, position: Position) -> dict[str, Any]:
        now = self.cursor.position
        assert isinstance(position, StreamPosition)
        assert isinstance(now, StreamPosition)
        position = self.order.reweighted(position, now.pass_rates, now.weights)
        order = self.order
        taken = [position.progress.taken[queues].tolist() for queues in order.kinds.queues_of()]
        weights = position.weights or [None] * len(taken)
        sources = map(SavedSource.of, self._infos, order.pass_orders, taken, position.progress.leads.tolist(), weights)
        return SavedStream(position.consumed, self._settings.as_saved(), list(sources)).as_state()

    def load(self, saved: Mapping[str, Any], *, allow_changes: bool) -> None:
        check_state_kind(saved, is_stream=True)
        stream = self._as_saved(SavedStream.of(saved, list(self._settings.as_saved())).sources)
        position = stream._position_of(saved, allow_changes=allow_changes)
        vars(self).update(vars(stream), cursor=self.cursor)
        self.cursor.load(position)

    def _as_saved(self, saved: Sequence[SavedSource]) -> "Stream":
        """Return this stream, or the one that an earlier release made if more of the saved sources match that."""

        def count_matches(stream: Stream) -> int:
            headers = [source.queues.header for source in stream._sorted]
            triples = zip(matched(saved, stream._infos, headers), stream._infos, headers, strict=True)
            return sum(match.count_matches(info, header) for match, info, header in triples if match)

        view, task = migrations.as_released(self._view), as_released(self._task)
        if (view is self._view and task is self._task) or count_matches(self) == FULL_MATCH * len(saved):
            return self
        return max([self, Stream(view, task, self._settings, skip=self._skip)], key=count_matches)

    def _position_of(self, state: Mapping[str, Any], *, allow_changes: bool) -> StreamPosition:
        """Return the position that `state` holds, and set `order` to the order that this position belongs to."""
        settings = self._settings.as_saved()
        saved = SavedStream.of(state, list(settings))
        if saved.settings["seed"] != settings["seed"]:
            raise SettingError(
                f"the state is from another shuffle: seed was {saved.settings['seed']!r} and is {settings['seed']}. "
                "Restore the seed. With another one, not even allow_changes=True can tell which rows were used."
            )
        matches = matched(saved.sources, self._infos, [source.queues.header for source in self._sorted])
        order, resumes = self._resumed(saved.sources, matches)

        of_mixture = changes_of_mixture(saved.sources, matches, self._infos)
        changes = [
            f"{name} was {old!r} and is {settings[name]!r}"
            for name, old in saved.settings.items()
            if old != settings[name]
        ]
        changes += of_mixture
        if [match.name for match in matches if match] != [source.name for source in saved.sources if source in matches]:
            changes.append("the sources are in another order")
        if not allow_changes and (found := [*(resume.change for resume in resumes if resume.change), *changes]):
            raise SettingError(
                f"the state is from another corpus or other settings: {'; '.join(found)}. Restore them or, to resume "
                f"with these, {ALLOW_CHANGES}."
            )
        for line in (
            *(f"{resume.change}. {resume.outcome}" for resume in resumes if resume.change),
            *(f"{text}." for text in changes),
        ):
            _log.warning("Since the state was saved at step %d, %s", saved.step, line)

        is_same_mixture = not of_mixture and all(matches)
        set_weights = [match.weight for match in matches if match and match.weight is not None]
        if set_weights and not is_same_mixture:
            _log.warning("The mixture has changed, so its weights replace the weights from set_weights.")
        weights = tuple(set_weights) if set_weights and is_same_mixture else None
        taken = np.array([count for resume in resumes for count in resume.taken], np.int64)
        progress = Progress(taken, np.array([resume.lead for resume in resumes]))
        pass_rates = tuple(self._source_weights.pass_rates(weights))
        if not is_same_mixture or any(resume.change for resume in resumes):
            progress = progress._replace(leads=np.zeros(len(resumes)))
        self.order = order
        return StreamPosition(0, saved.step, progress, pass_rates, weights)

    def _resumed(
        self, saved: Sequence[SavedSource], matches: Sequence[SavedSource | None]
    ) -> tuple[StreamOrder, list[SourceResume]]:
        """Return the order to resume in, and where each source resumes.

        A source that resumes stays sorted as it was. A source that starts again is sorted as usual, with a new shuffle.
        """
        unused = count(max((source.salt for source in saved), default=-1) + 1)
        salts = [match.salt if match else next(unused) for match in matches]
        usual = [QueueLayout(tuple(source.queues.header.units), source.queues.header.zones) for source in self._sorted]
        layouts = [match.layout if match else layout for match, layout in zip(matches, usual, strict=True)]
        as_saved = self._sorted
        if layouts != usual:
            asked = [
                self._usual_layout if layout == other else layout for layout, other in zip(layouts, usual, strict=True)
            ]
            as_saved = self._sorting(asked).sorted(asked)
        order = self._order_of(as_saved, salts)
        resumes = list(map(resumed, (info.name for info in self._infos), matches, order.pass_orders))
        again = [number for number, resume in enumerate(resumes) if resume.starts_again and matches[number]]
        for number in again:
            salts[number] = next(unused)
        for number, resume in enumerate(resumes):
            if resume.starts_again and layouts[number] != usual[number]:
                as_saved[number] = self._sorted[number]
                resumes[number] = resume._replace(taken=[0] * len(self._sorted[number].queues))
            elif not set(self._usual_layout.units) <= set(layouts[number].units):
                _log.warning(
                    "The source %r stays bucketed by %s alone, as when the run began, so its batches may be less full.",
                    self._infos[number].name,
                    layouts[number].units[0],
                )
        return (order if layouts == usual and not again else self._order_of(as_saved, salts)), resumes

    def _sorting(self, layouts: Sequence[QueueLayout]) -> SourceSorter:
        units = {unit for layout in (self._usual_layout, *layouts) for unit in layout.units}
        mixture = self._view.mixture
        if mixture and (mixture.by == "tokens" or mixture.weighs("tokens")):
            units.add("tokens")
        return SourceSorter(
            self._view, self._sources, self._task, Needs("seconds" in units, "tokens" in units), self._skip
        )

    def _order_of(self, sorted_sources: Sequence[SortedSource], salts: Sequence[int]) -> StreamOrder:
        sources = [
            StreamSource(source.name, part.queues, source.positions, salt)
            for source, part, salt in zip(self._sources, sorted_sources, salts, strict=True)
        ]
        pass_rates = self._source_weights.pass_rates(None)
        if not any(pass_rates):
            raise Error(NO_ROWS)
        return StreamOrder(sources, pass_rates, self._settings)

    def _check_rows_fit_budget(self) -> None:
        budget = self._settings.budget
        for source, part in zip(self._sources, self._sorted, strict=True):
            costs = budget.effective_costs(part.queues.longest())
            budget.limits(*costs)
            budget.check(*costs, partial(_locate_longest, source, part.queues), of_all_rows=False)


def _locate_longest(source: SourceRows, queues: Queues, unit: str, queue: int) -> Place:
    return source.view.place(queues.header.longest_rows[unit][queue])


def _with_rows(sources: Sequence[SourceRows]) -> list[SourceRows]:
    kept = [source for source in sources if len(source.positions)]
    if not kept:
        raise Error(NO_ROWS)
    if empty := [source.name for source in sources if not len(source.positions)]:
        _log.warning("%s", describe_empty_sources(empty))
    return kept
