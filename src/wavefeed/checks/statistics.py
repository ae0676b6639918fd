"""A corpus in figures."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.durations import Seconds
from wavefeed.corpus.standalone import SPEAKERS
from wavefeed.corpus.table import SOURCE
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
        speakers=next(
            (len(_values(corpus, name, seconds).keys() - {None, ""}) for name in SPEAKERS if _has(corpus, name)), None
        ),
        sources=corpus.sources if corpus._mixture or SOURCE not in corpus.columns else _listed_sources(corpus, seconds),
    )


def _has(corpus: Corpus, column: str) -> bool:
    return all(column in table.stored_names for table in corpus._stack.tables)


def _values(corpus: Corpus, column: str, seconds: Seconds) -> dict[str | None, list[float]]:
    """The rows and the seconds that have each value."""
    totals = defaultdict[str | None, list[float]](lambda: [0, 0.0])
    for table, where, rows in corpus._stack.parts(corpus._numbers()):
        own, stored = np.nan_to_num(seconds[where]), table.stored_names[column]
        for places in table.stretches(rows):
            values = table.take(stored, rows[places])
            if values is None:
                values = pa.array(
                    [
                        None if (value := table.cell(row, stored)) is None else str(value)
                        for row in rows[places].tolist()
                    ]
                )
            grouped = pa.table({"value": values.cast(pa.string()), "seconds": own[places]}).group_by("value")
            for total in grouped.aggregate([("seconds", "count"), ("seconds", "sum")]).to_pylist():
                totals[total["value"]][0] += total["seconds_count"]
                totals[total["value"]][1] += total["seconds_sum"]
    return totals


def _listed_sources(corpus: Corpus, seconds: Seconds) -> list[dict[str, Any]]:
    return [
        {
            "name": name or "",
            "rows": rows,
            "hours": total / 3600,
            "epoch_rows": rows,
            "epoch_hours": total / 3600,
            "repeats": 1.0,
        }
        for name, (rows, total) in sorted(_values(corpus, SOURCE, seconds).items(), key=lambda item: -item[1][1])
    ]


def require_durations(corpus: Corpus, seconds: Seconds) -> None:
    """Raise the first fault behind the NaNs in `seconds`, with their count."""
    if len(unknown := np.flatnonzero(np.isnan(seconds))):
        try:
            corpus[unknown[0] : unknown[0] + 1].durations  # noqa: B018
        except Error as error:
            raise Error(f"{error}\nRows whose duration is unknown: {len(unknown):,} of {len(seconds):,}.") from None
