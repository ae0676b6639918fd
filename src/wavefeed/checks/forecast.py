"""What an epoch will look like, from the very plan that a loader runs."""

from dataclasses import dataclass

import numpy as np

from wavefeed.corpus.corpus import Corpus, view_of
from wavefeed.distributed.ranks import Ranks
from wavefeed.plan.budget import Budget, RowCosts
from wavefeed.plan.epochs.deal import split_tail
from wavefeed.plan.inputs import epochs_of


@dataclass(frozen=True)
class Forecast:
    """The figures of one epoch, at a budget and a number of ranks."""

    batch_seconds: float
    ranks: int
    steps: int
    hours: float
    padding: float
    """The share of rows times longest row that is not audio."""
    fillers: int
    batch_rows: dict[str, float]
    heaviest: dict[str, float]
    """The batch with the most seconds, padding included."""


def forecast(corpus: Corpus, batch_seconds: float, ranks: int, seed: int) -> Forecast:
    """The forecast for the first epoch of a task whose costs are the durations."""
    view = view_of(corpus)
    durations = view.durations()
    order = epochs_of(view, RowCosts(durations, None), Budget(batch_seconds, None, None), shuffle=True, seed=seed)
    steps = order.length(Ranks(0, ranks))
    epoch = order.schedule.epoch(0)
    bounds = split_tail(epoch.bounds, ranks)
    seconds = durations[epoch.rows]
    sizes = np.diff(bounds)
    longest = np.maximum.reduceat(seconds, bounds[:-1])
    padded = sizes * longest
    worst = int(padded.argmax())
    padding = 1 - float(seconds.sum() / padded.sum()) if padded.any() else 0.0
    return Forecast(
        batch_seconds=batch_seconds,
        ranks=ranks,
        steps=steps,
        hours=float(seconds.sum()) / 3600,
        padding=padding,
        fillers=steps * ranks - len(sizes),
        batch_rows={"min": int(sizes.min()), "median": float(np.median(sizes)), "max": int(sizes.max())},
        heaviest={"rows": int(sizes[worst]), "longest": float(longest[worst]), "seconds": float(padded[worst])},
    )
