"""A corpus in figures."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from wavefeed.corpus.columns import SOURCE, Seconds
from wavefeed.corpus.corpus import Corpus, view_of
from wavefeed.corpus.predicates import column_of, text_lengths
from wavefeed.corpus.side_files import SPEAKERS
from wavefeed.corpus.view import View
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
    speakers: int | None
    sources: list[dict[str, Any]]
    """As `Corpus.sources`. Those of a corpus that is no mixture are the values of its `source` column."""


@dataclass
class _Total:
    rows: int = 0
    seconds: float = 0.0


def readable_durations(corpus: Corpus) -> Seconds:
    """Each row's duration, or NaN where its audio is at fault."""
    return view_of(corpus).readable_durations()


def statistics(corpus: Corpus, seconds: Seconds) -> Statistics:
    """The figures of a corpus whose `readable_durations` are `seconds`."""
    view = view_of(corpus)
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
        rows_without_text=int((view.gathered(text_lengths, np.int64) == 0).sum()),
        columns=list(corpus.columns),
        speakers=_speakers(view, seconds),
        sources=_listed_sources(view, seconds) if has_listed_sources else corpus.sources,
    )


def require_durations(corpus: Corpus, seconds: Seconds) -> None:
    """Raise the first fault behind the NaNs in `seconds`, with their count."""
    unknown = np.flatnonzero(np.isnan(seconds))
    faults = view_of(corpus).at(unknown[:1]).probe(keep_faults=True)
    for fault in faults.values():
        raise Error(f"{fault}\nRows whose duration is unknown: {len(unknown):,} of {len(seconds):,}.")


def _speakers(view: View, seconds: Seconds) -> int | None:
    """How many there are, or None if no column names them."""
    for column in SPEAKERS:
        if all(column in table.names for table in view.tables):
            return len(_totals(view, column, seconds).keys() - {None, ""})
    return None


def _totals(view: View, column: str, seconds: Seconds) -> dict[str | None, _Total]:
    """The rows and the seconds that have each value of a column."""
    totals = defaultdict[str | None, _Total](_Total)
    for table, places, numbers, _ in view.parts():
        own_seconds = np.nan_to_num(seconds[places])
        for stretch in table.stretches(numbers):
            values = column_of(table, table.names[column], numbers[stretch], as_text=True)
            grouped = pa.table({"value": values, "seconds": own_seconds[stretch]}).group_by("value")
            for group in grouped.aggregate([("seconds", "count"), ("seconds", "sum")]).to_pylist():
                totals[group["value"]].rows += group["seconds_count"]
                totals[group["value"]].seconds += group["seconds_sum"]
    return totals


def _listed_sources(view: View, seconds: Seconds) -> list[dict[str, Any]]:
    """The values of the `source` column, as `Corpus.sources` would give them, with the most hours first."""
    sources = []
    for name, total in sorted(_totals(view, SOURCE, seconds).items(), key=lambda item: -item[1].seconds):
        hours = total.seconds / 3600
        own = {"name": name or "", "rows": total.rows, "hours": hours}
        sources.append(own | {"epoch_rows": total.rows, "epoch_hours": hours, "repeats": 1.0})
    return sources
