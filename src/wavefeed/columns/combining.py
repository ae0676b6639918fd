"""Combining views: one corpus after another, a mixture of corpora, and a mixture of the parts of one corpus."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wavefeed.columns.label_lists import LabelLists
from wavefeed.columns.split import groups_by
from wavefeed.errors import Error, SettingError
from wavefeed.tables.column import Column, Constant, Derived
from wavefeed.tables.mixture import AS_LARGE, Mixture, MixtureSource
from wavefeed.tables.selection import RowRun, Selection, positions_by_code
from wavefeed.tables.table import Table, aligned
from wavefeed.tables.view import View

_MAX_SOURCES = 10_000
GivenWeights = Iterable[float] | Mapping[Any, float] | None


def concatenated(first: View, second: View) -> View:
    """Return the rows of `first` followed by those of `second`, for `Corpus.__add__`."""
    for view in (first, second):
        _check_unweighted(view, "+", "Use wavefeed.mix([a, b]), which keeps them.")
    return _chained([first, second])


def mixed(views: Mapping[str, View], column: str, weights: GivenWeights, *, are_named: bool, **settings: Any) -> View:
    """Return the mixture of `views`, for `wavefeed.mix`.

    The sources of an inner mixture get its name as a prefix if the user chose that name, as `are_named` says.
    """
    parts: list[MixtureSource | Mixture] = []
    labels: list[str | None] = []
    start = 0
    for name, view in views.items():
        label = name if are_named or view.mixture is None or column not in view.columns else None
        whole = MixtureSource(name, start, start + view.table_rows)
        parts.append(view.mixture.within("" if label is None else f"{name}/", start) if view.mixture else whole)
        labels += [label] * len(view.tables)
        start = whole.stop
    mixture = Mixture.checked(parts, list(views), weights, **settings)

    def names_source(table: Table) -> bool:
        return column in table.fields and table.fields[column].names_source

    def with_name_freed(table: Table) -> Table:
        return table if names_source(table) else table.with_fields({column: None}, keep_replaced=True)

    def labelled(table: Table, label: str | None) -> Table:
        names: Column = Constant(label)
        if names_source(table):
            names = table.column(column) if label is None else _Prefixed(label, table.column(column))
        names = Constant(names.at(0)) if table.column(column).is_constant else names
        return table.with_fields({column: table.new_field(column, names, names_source=True)})

    view = _chained([view.over(map(with_name_freed, view.tables)) for view in views.values()])
    return view.over(map(labelled, view.tables, labels)).with_mixture(mixture)


@dataclass(frozen=True, eq=False)
class _Prefixed(Derived, Column):
    prefix: str
    inner: Column

    def at(self, number: int) -> str:
        return f"{self.prefix}/{self.inner.at(number)}"


def _chained(views: Sequence[View]) -> View:
    """Return the rows of all views in order. Each view's tables are copied, because two views may share a row."""
    copies = iter(aligned([table.with_fields({}) for view in views for table in view.tables]))
    tables: list[Table] = []
    runs: list[RowRun] = []
    start = 0
    for view in views:
        tables += view.over(next(copies) for _ in view.tables).slot_tables
        runs += [run.shifted(start) for run in view.selection.runs]
        start += view.table_rows
    return View(tables, Selection(runs))


def balanced(view: View, name: str, weights: GivenWeights, **settings: Any) -> View:
    """Return the mixture for `Corpus.balance`. Each source has a slot for each table that its rows are in."""
    _check_unweighted(view, "balance", "Balance its sources, and mix those.")
    if not len(view):
        raise Error("there are no rows to balance. Has a filter dropped them all?")
    names: list[str] = []
    if lists := LabelLists.of(view, name):
        groups, names, weights = lists.sources(view, name, weights, settings["by"], settings["temperature"])
        settings["temperature"] = 1.0
    else:
        groups = groups_by(view, name)
    count = int(groups.max()) + 1
    if count > _MAX_SOURCES:
        raise SettingError(
            f"{name!r} has {count:,} values, but balance takes at most {_MAX_SOURCES:,}. Group them first."
        )
    old_tables, old_starts = view.slot_tables, np.array(view.slots.starts)
    tables: list[Table] = []
    runs = []
    sources: list[MixtureSource] = []
    start = 0
    for positions in positions_by_code(groups, count):
        numbers = view.numbers(positions)
        slots = np.searchsorted(old_starts, numbers, side="right") - 1
        sizes = np.diff(old_starts) * (np.bincount(slots, minlength=len(old_tables)) > 0)
        tables += [old_tables[slot] for slot in np.flatnonzero(sizes)]
        runs.append(
            RowRun(start, start + int(sizes.sum()), numbers + (np.cumsum(sizes) - sizes - old_starts[:-1])[slots])
        )
        label = names[len(sources)] if names else str(view.row(int(positions[0]))[view.column_named(name)])
        sources.append(MixtureSource(label, start, runs[-1].stop))
        start = runs[-1].stop
    if settings["temperature"] is None:
        settings["temperature"] = 1.0
        weights = [1.0] * len(sources) if weights is None else weights
    mixture = Mixture.checked(sources, [source.name for source in sources], weights, default_until=AS_LARGE, **settings)
    return View(tables, Selection(runs), mixture)


def _check_unweighted(view: View, call: str, fix: str) -> None:
    if view.mixture is not None and view.mixture.is_weighted:
        raise SettingError(f"{call} would lose the weights of the mixture {view.name}. {fix}")
