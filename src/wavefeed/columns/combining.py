"""Views of several tables: one corpus after another, a mixture of corpora, and a mixture of the parts of one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wavefeed.columns.label_lists import LabelLists
from wavefeed.columns.split import groups_by
from wavefeed.errors import Error, SettingError
from wavefeed.tables.column import Column, Constant, Derived
from wavefeed.tables.mixture import AS_LARGE, Mixture, Source
from wavefeed.tables.selection import Run, Selection, positions_by_code
from wavefeed.tables.table import Table, aligned
from wavefeed.tables.view import View

_MOST_SOURCES = 10_000
Weights = Iterable[float] | Mapping[Any, float] | None


def concatenated(first: View, second: View) -> View:
    """`Corpus.__add__`."""
    for view in (first, second):
        _refuse_weights(view, "+", "Use wavefeed.mix([a, b]), which keeps them.")
    return _in_turn([first, second])


def mixed(views: Mapping[str, View], column: str, weights: Weights, *, are_named: bool, **settings: Any) -> View:
    """`wavefeed.mix`. Unless the user has named the views, an inner mixture has no name to put before its sources'."""
    parts: list[Source | Mixture] = []
    labels: list[str | None] = []
    start = 0
    for name, view in views.items():
        label = name if are_named or view.mixture is None or column not in view.columns else None
        whole = Source(name, start, start + view.table_rows)
        parts.append(view.mixture.within("" if label is None else f"{name}/", start) if view.mixture else whole)
        labels += [label] * len(view.tables)
        start = whole.stop
    mixture = Mixture.checked(parts, list(views), weights, **settings)

    def names_source(table: Table) -> bool:
        return column in table.fields and table.fields[column].names_source

    def making_room(table: Table) -> Table:
        return table if names_source(table) else table.with_fields({column: None}, keep_replaced=True)

    def labelled(table: Table, label: str | None) -> Table:
        names: Column = Constant(label)
        if names_source(table):
            names = table.column(column) if label is None else _Prefixed(label, table.column(column))
        names = Constant(names.at(0)) if table.column(column).is_constant else names
        return table.with_fields({column: table.new_field(column, names, names_source=True)})

    view = _in_turn([view.over(map(making_room, view.tables)) for view in views.values()])
    return view.over(map(labelled, view.tables, labels)).with_mixture(mixture)


@dataclass(frozen=True, eq=False)
class _Prefixed(Derived, Column):
    prefix: str
    inner: Column

    def at(self, number: int) -> str:
        return f"{self.prefix}/{self.inner.at(number)}"


def _in_turn(views: Sequence[View]) -> View:
    """Return the rows of all views. Each gets its own copies of its tables, because two may have the same row."""
    copies = iter(aligned([table.with_fields({}) for view in views for table in view.tables]))
    tables: list[Table] = []
    runs: list[Run] = []
    start = 0
    for view in views:
        tables += view.over(next(copies) for _ in view.tables).slot_tables
        runs += [run.shifted(start) for run in view.selection.runs]
        start += view.table_rows
    return View(tables, Selection(runs))


def balanced(view: View, name: str, weights: Weights, **settings: Any) -> View:
    """`Corpus.balance`. Each source has a slot for each table that its rows are in."""
    _refuse_weights(view, "balance", "Balance its sources, and mix those.")
    if not len(view):
        raise Error("there are no rows to balance. Has a filter dropped them all?")
    names: list[str] = []
    if lists := LabelLists.of(view, name):
        groups, names, weights = lists.sources(view, name, weights, settings["by"], settings["temperature"])
        settings["temperature"] = 1.0
    else:
        groups = groups_by(view, name)
    count = int(groups.max()) + 1
    if count > _MOST_SOURCES:
        raise SettingError(f"{name!r} has {count:,} values, and balance takes {_MOST_SOURCES:,}. Group them first.")
    old_tables, old_starts = view.slot_tables, np.array(view.slots.starts)
    tables: list[Table] = []
    runs = []
    sources: list[Source] = []
    start = 0
    for positions in positions_by_code(groups, count):
        numbers = view.numbers(positions)
        slots = np.searchsorted(old_starts, numbers, side="right") - 1
        sizes = np.diff(old_starts) * (np.bincount(slots, minlength=len(old_tables)) > 0)
        tables += [old_tables[slot] for slot in np.flatnonzero(sizes)]
        runs.append(Run(start, start + int(sizes.sum()), numbers + (np.cumsum(sizes) - sizes - old_starts[:-1])[slots]))
        label = names[len(sources)] if names else str(view.row(int(positions[0]))[view.column_named(name)])
        sources.append(Source(label, start, runs[-1].stop))
        start = runs[-1].stop
    if settings["temperature"] is None:
        settings["temperature"] = 1.0
        weights = [1.0] * len(sources) if weights is None else weights
    mixture = Mixture.checked(sources, [source.name for source in sources], weights, usual_until=AS_LARGE, **settings)
    return View(tables, Selection(runs), mixture)


def _refuse_weights(view: View, call: str, fix: str) -> None:
    if view.mixture is not None and view.mixture.has_shares:
        raise SettingError(f"{call} would lose the weights of the mixture {view.name}. {fix}")
