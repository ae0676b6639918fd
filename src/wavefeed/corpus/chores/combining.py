"""One corpus after another, and a mixture of the parts of one."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from wavefeed.corpus.labels import aligned
from wavefeed.corpus.mixture import Mixture, Source
from wavefeed.corpus.selection import Run, Selection
from wavefeed.corpus.split import groups_by
from wavefeed.corpus.table import Table
from wavefeed.corpus.view import View
from wavefeed.errors import Error, SettingError

_MOST_SOURCES = 10_000


def concatenated(first: View, second: View) -> View:
    """`Corpus.__add__`."""
    for view in (first, second):
        _refuse_weights(view, "+", "Use wavefeed.mix([a, b]), which keeps them.")
    runs = [*first.selection.runs, *(run.shifted(first.table_rows) for run in second.selection.runs)]
    return View(aligned([*first.tables, *second.tables]), Selection(runs))


def balanced(view: View, name: str, weights: Iterable[float] | Mapping[Any, float] | None, **settings: Any) -> View:
    """`Corpus.balance`. Each source has the tables that its rows lie in, which are shared and not copied."""
    _refuse_weights(view, "balance", "Balance its sources, and mix those.")
    if not len(view):
        raise Error("there are no rows to balance. Has a filter left them all out?")
    column = view.column_named(name)
    groups = groups_by(view, column)
    sizes = np.bincount(groups)
    if len(sizes) > _MOST_SOURCES:
        raise SettingError(
            f"{name!r} has {len(sizes):,} values, and balance takes {_MOST_SOURCES:,}. Group them first."
        )
    tables: list[Table] = []
    runs = []
    sources = []
    start = 0
    for places in np.split(np.argsort(groups, kind="stable"), np.cumsum(sizes)[:-1]):
        chosen = np.empty(len(places), np.int64)
        rows = 0
        for part in view.at(places).parts():
            if len(part.numbers):
                chosen[part.places] = part.numbers + rows
                tables.append(part.table)
                rows += part.table.size
        runs.append(Run(start, start + rows, chosen))
        sources.append(Source(str(view.row(int(places[0]))[column]), start, start + rows))
        start += rows
    if settings["temperature"] is None:
        settings["temperature"] = 1.0
        weights = [1.0] * len(sources) if weights is None else weights
    return View(tables, Selection(runs), Mixture.checked(sources, [own.name for own in sources], weights, **settings))


def _refuse_weights(view: View, call: str, remedy: str) -> None:
    if view.mixture is not None and view.mixture.has_shares:
        raise SettingError(f"{call} would lose the weights of the mixture {view.name}. {remedy}")
