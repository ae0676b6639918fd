"""Statistics of an epoch or a stream before it runs, from the same plan that a loader uses."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wavefeed.corpus.corpus import Corpus
from wavefeed.distributed.ranks import Ranks
from wavefeed.loader.stream.stream import Stream
from wavefeed.plan.budget import Budget, Costs, RowCosts
from wavefeed.plan.epochs.deal import split_tail
from wavefeed.plan.inputs import epochs_of
from wavefeed.plan.stream.stream_order import StreamSettings
from wavefeed.tables.column import Numbers
from wavefeed.tables.row import Row
from wavefeed.tasks.task import Task

_MAX_PLANNED_ROWS = 1_000_000


@dataclass(frozen=True)
class Forecast:
    """The statistics of one epoch or of a stream, for a budget and a number of ranks."""

    batch_seconds: float
    ranks: int
    steps: int
    hours: float
    padding: float
    """The fraction of the padded batches that is not audio."""
    fillers: int
    batch_rows: dict[str, float]
    heaviest: dict[str, float]
    """The batch with the most seconds, padding included."""


@dataclass(frozen=True)
class StreamForecast(Forecast):
    """The statistics of a stream. A long stream is projected from its first `planned_steps`."""

    planned_steps: int
    balance: float
    """The mean rank's load, as a fraction of the largest rank's."""
    sources: list[dict[str, Any]]
    """For each source: its `name`, the `hours` that the stream takes, and the passes over it as `laps`."""


class _Durations(Task):
    """A task that is asked only for its costs."""

    def example(self, row: Row, rng: np.random.Generator) -> None:
        return None

    def collate_arrays(self, examples: list[Any]) -> dict[str, Any]:
        return {}


def forecast(corpus: Corpus, budget: Budget, ranks: int, seed: int) -> Forecast:
    """Return the forecast for the first epoch of a task whose costs are the durations."""
    view = corpus.view
    durations = view.durations()
    order = epochs_of(view, RowCosts(durations, None), budget, shuffle=True, seed=seed)
    steps = order.length(Ranks(0, ranks))
    epoch = order.schedule.epoch(0)
    bounds = split_tail(epoch.bounds, ranks)
    summary = _batch_statistics(durations[epoch.rows], bounds)
    return Forecast(
        batch_seconds=budget.seconds or 0, ranks=ranks, steps=steps, fillers=steps * ranks - len(bounds) + 1, **summary
    )


def stream_forecast(corpus: Corpus, budget: Budget, ranks: int, seed: int, steps: int) -> StreamForecast:
    """Return the forecast for a stream of `steps` steps, of a task whose costs are the durations."""
    view = corpus.view
    order = Stream(view, _Durations(), StreamSettings(steps, budget, seed), skip=False).order
    rows = []
    sources = []
    sizes: list[int] = []
    count = 0
    for dealt, position in order.dealt(order.start, ranks):
        rows.append(order.step_of(dealt.queues, dealt.taken, position).rows)
        sources.append(order.kinds.source_of[dealt.queues])
        sizes += dealt.sizes
        count += len(dealt.queues)
        if count >= _MAX_PLANNED_ROWS:
            break
    scale = steps / len(rows)
    seconds = view.at(np.concatenate(rows)).durations()
    bounds = np.cumsum([0, *sizes])
    summary = _batch_statistics(seconds, bounds)
    summary["hours"] *= scale
    longest = budget.effective_costs(RowCosts(np.maximum.reduceat(seconds, bounds[:-1]), None)).seconds
    work = (np.diff(bounds) * longest).reshape(-1, ranks)
    source_of = np.concatenate(sources)
    by_source = [
        {
            "name": source.name,
            "hours": scale * float(seconds[source_of == number].sum()) / 3600,
            "laps": scale * int((source_of == number).sum()) / source.queues.rows,
        }
        for number, source in enumerate(order.sources)
    ]
    return StreamForecast(
        batch_seconds=budget.seconds or 0,
        ranks=ranks,
        steps=steps,
        fillers=0,
        planned_steps=len(rows),
        balance=float(work.mean(axis=1).sum() / work.max(axis=1).sum()) if work.any() else 1.0,
        sources=by_source,
        **summary,
    )


def _batch_statistics(seconds: Costs, bounds: Numbers) -> dict[str, Any]:
    """Return the statistics that follow from the rows' durations and the batches' boundaries."""
    sizes = np.diff(bounds)
    longest = np.maximum.reduceat(seconds, bounds[:-1])
    padded = sizes * longest
    worst = int(padded.argmax())
    return {
        "hours": float(seconds.sum()) / 3600,
        "padding": 1 - float(seconds.sum() / padded.sum()) if padded.any() else 0.0,
        "batch_rows": {"min": int(sizes.min()), "median": float(np.median(sizes)), "max": int(sizes.max())},
        "heaviest": {"rows": int(sizes[worst]), "longest": float(longest[worst]), "seconds": float(padded[worst])},
    }
