"""A corpus in figures."""

from dataclasses import dataclass

import numpy as np

from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.durations import Seconds
from wavefeed.errors import Error

_QUANTILES = {"min": 0, "p5": 0.05, "median": 0.5, "p95": 0.95, "max": 1}


@dataclass(frozen=True)
class Statistics:
    rows: int
    hours: float
    seconds: dict[str, float] | None
    """Quantiles of the durations, or None if no row has one."""
    rows_without_duration: int
    rows_without_text: int
    columns: list[str]


def statistics(corpus: Corpus, seconds: Seconds) -> Statistics:
    known = seconds[~np.isnan(seconds)]
    quantiles = np.quantile(known, list(_QUANTILES.values())).tolist() if len(known) else None
    return Statistics(
        rows=len(corpus),
        hours=float(known.sum()) / 3600,
        seconds=dict(zip(_QUANTILES, quantiles, strict=True)) if quantiles else None,
        rows_without_duration=len(seconds) - len(known),
        rows_without_text=int(corpus._by_table(lambda table, rows: table.blank("text")[rows], bool).sum()),
        columns=list(corpus.columns),
    )


def require_durations(corpus: Corpus, seconds: Seconds) -> None:
    """Raise the first fault behind the NaNs in `seconds`, with their count."""
    if len(unknown := np.flatnonzero(np.isnan(seconds))):
        try:
            corpus[unknown[0] : unknown[0] + 1].durations  # noqa: B018
        except Error as error:
            raise Error(f"{error}\nRows whose duration is unknown: {len(unknown):,} of {len(seconds):,}.") from None
