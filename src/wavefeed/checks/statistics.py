"""Statistics of a corpus."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wavefeed.columns.filters import text_lengths
from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error
from wavefeed.tables.column import Seconds
from wavefeed.tables.roots import SOURCE
from wavefeed.tables.side_files import SPEAKERS
from wavefeed.tables.view import View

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
    speakers: int | None
    sources: list[dict[str, Any]]
    """The same as `Corpus.sources`. Without a mixture, the sources are the values of the `source` column."""


def readable_durations(corpus: Corpus) -> Seconds:
    """Return each row's duration in seconds, or NaN where its audio cannot be read."""
    return corpus.view.readable_durations()


def statistics(corpus: Corpus, seconds: Seconds) -> Statistics:
    """Return the statistics of a corpus whose `readable_durations` are `seconds`."""
    view = corpus.view
    known = seconds[~np.isnan(seconds)]
    quantiles = None
    if len(known):
        quantiles = dict(zip(_QUANTILES, np.quantile(known, list(_QUANTILES.values())).tolist(), strict=True))
    has_listed_sources = view.mixture is None and SOURCE in corpus.columns
    return Statistics(
        rows=len(corpus),
        hours=float(known.sum()) / 3600,
        seconds=quantiles,
        rows_without_duration=len(seconds) - len(known),
        rows_without_text=int((text_lengths(view) == 0).sum()),
        columns=list(corpus.columns),
        speakers=_speakers(view),
        sources=_listed_sources(view, seconds) if has_listed_sources else corpus.sources,
    )


def require_durations(corpus: Corpus, seconds: Seconds) -> None:
    """Raise an error if `seconds` has NaNs, with the first cause and their count."""
    unknown = np.flatnonzero(np.isnan(seconds))
    problems = corpus.view.at(unknown[:1]).probe(keep_problems=True)
    for problem in problems.values():
        raise Error(f"{problem}\nRows whose duration is unknown: {len(unknown):,} of {len(seconds):,}.")


def _speakers(view: View) -> int | None:
    """Return the number of speakers, or None if no column names them."""
    for column in SPEAKERS:
        if all(column in table.names for table in view.tables):
            return len(set(view.codes(view.column_named(column))[1].to_pylist()) - {None, ""})
    return None


def _listed_sources(view: View, seconds: Seconds) -> list[dict[str, Any]]:
    """Return the values of the `source` column in the form of `Corpus.sources`, with the most hours first."""
    sources = []
    codes, names = view.codes(SOURCE)
    totals = zip(
        names.to_pylist(), np.bincount(codes).tolist(), np.bincount(codes, np.nan_to_num(seconds) / 3600), strict=True
    )
    for name, rows, hours in sorted(totals, key=lambda total: -total[2]):
        source = {"name": name or "", "rows": rows, "hours": float(hours)}
        sources.append(source | {"epoch_rows": rows, "epoch_hours": float(hours), "repeats": 1.0})
    return sources
