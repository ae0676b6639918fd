"""What an epoch will look like, from the very plan that a loader runs."""

from dataclasses import dataclass

import numpy as np

from wavefeed.corpus.corpus import Corpus
from wavefeed.plan.epochs.deal import split_tail
from wavefeed.plan.plan import Plan


@dataclass(frozen=True)
class Forecast:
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
    """For the first epoch of a task whose costs are the durations."""
    plan = Plan(corpus, batch_seconds=batch_seconds, seed=seed, rank=0, world_size=ranks)
    epoch = plan._schedule._epoch(0)
    bounds, seconds = split_tail(epoch.bounds, ranks), corpus.durations[epoch.rows]
    sizes, longest = np.diff(bounds), np.maximum.reduceat(seconds, bounds[:-1])
    padded = sizes * longest
    worst = int(padded.argmax())
    return Forecast(
        batch_seconds,
        ranks,
        len(plan),
        float(seconds.sum()) / 3600,
        1 - float(seconds.sum() / padded.sum()) if padded.any() else 0.0,
        len(plan) * ranks - len(sizes),
        {"min": int(sizes.min()), "median": float(np.median(sizes)), "max": int(sizes.max())},
        {"rows": int(sizes[worst]), "longest": float(longest[worst]), "seconds": float(padded[worst])},
    )
