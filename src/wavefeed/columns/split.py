"""Dividing rows into groups by a column, and into random parts."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.columns.same_audio import overlapping_clips
from wavefeed.errors import Error, SettingError, real_number, whole_number
from wavefeed.exact import ordered_sum
from wavefeed.problems import Problem
from wavefeed.randomness import shuffled
from wavefeed.tables.column import Numbers
from wavefeed.tables.table import Table
from wavefeed.tables.view import View


def groups_by(view: View, name: str) -> Numbers:
    """Return each row's rank among the distinct values of a column, as text. Every row must have a value."""
    column = view.column_named(name)
    if len(view) and isinstance(view.row(0).stated(column), list | dict):
        raise SettingError(f"{view.name}: the column {name!r} must hold text or numbers.")
    codes, texts = view.codes(column)
    blank = pc.index(pc.equal(texts, pa.scalar("", texts.type)).fill_null(True), True).as_py()
    if blank >= 0:
        raise Problem(
            view.place(int((codes == blank).argmax())), f"it has no {name!r}. Give it one, or filter it out."
        ).as_error()
    ranks: Numbers = np.argsort(pc.sort_indices(texts).to_numpy())[codes]
    return ranks


def split(view: View, shares: Iterable[float], seed: int, apart: str | None) -> list[View]:
    """Return the parts for `Corpus.split`. Rows that share audio or a value of `apart` stay in one part."""
    fractions = (
        [real_number("the size of a part", size, above=0) for size in shares] if isinstance(shares, Iterable) else []
    )
    if len(fractions) < 2:
        raise SettingError(f"split takes the relative size of each part, such as split([0.95, 0.05]), not {shares!r}.")
    unmerged = np.arange(len(view)) if apart is None else groups_by(view, apart)
    groups = unmerged if _has_one_clip(view) else _merged(unmerged, *overlapping_clips(view))
    sizes = np.bincount(groups)
    if len(sizes) < len(fractions):
        unit = "rows" if apart is None else f"values of {apart!r}"
        if (groups != unmerged).any():
            unit = "groups of rows that share audio. Add recordings, or cut them without overlap"
        raise Error(f"{len(fractions)} parts cannot be made of {len(sizes)} {unit}.")
    order = shuffled(len(sizes), "split", whole_number("seed", seed, minimum=0))
    middles = np.cumsum(sizes[order]) - sizes[order] / 2
    wanted_ends = np.cumsum(fractions)[:-1] / ordered_sum(fractions) * len(groups)
    cuts = [0]  # each part gets at least one group
    for part, nearest in enumerate(np.searchsorted(middles, wanted_ends).tolist(), 1):
        parts_left = len(fractions) - part
        cuts.append(min(max(nearest, cuts[-1] + 1), len(sizes) - parts_left))
    parts = np.empty(len(sizes), np.int64)
    parts[order] = np.repeat(np.arange(len(fractions)), np.diff([*cuts, len(sizes)]))
    return [view.where(parts[groups] == part) for part in range(len(fractions))]


def _has_one_clip(view: View) -> bool:
    """Return whether all rows name the same whole file, as in a dry run. There is then no audio to hold out."""
    for rows in (view.sample(2), view):
        files = rows.values(Table.full_paths).unique()
        if len(files) != 1 or files.null_count or rows.has_values("start").any():
            return False
    return True


def _merged(groups: Numbers, rows: Numbers, links: Numbers) -> Numbers:
    """Return each row's group, after merging the groups of `rows` that share a link. Groups keep their order."""
    leaders = np.arange(groups.max(initial=-1) + 1)
    while True:
        linked = leaders[groups[rows]]
        min_leaders = np.full(len(links), len(leaders))
        np.minimum.at(min_leaders, links, linked)
        if (min_leaders[links] == linked).all():
            ranks: Numbers = np.cumsum(leaders == np.arange(len(leaders)))[leaders] - 1
            return ranks[groups]
        np.minimum.at(leaders, linked, min_leaders[links])
        while (leaders[leaders] != leaders).any():
            leaders = leaders[leaders]
