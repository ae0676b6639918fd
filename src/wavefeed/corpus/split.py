"""Dividing rows into parts at random."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wavefeed.corpus.columns import Numbers
from wavefeed.corpus.predicates import column_of
from wavefeed.corpus.table import Table
from wavefeed.corpus.view import View
from wavefeed.errors import Error, SettingError, real_number
from wavefeed.exact import sum_in_turn
from wavefeed.faults import Fault
from wavefeed.manifests.splits import is_of_split
from wavefeed.randomness import shuffled


def checked_shares(shares: Iterable[float]) -> list[float]:
    checked = [real_number("a share", share, above=0) for share in shares] if isinstance(shares, Iterable) else []
    if len(checked) < 2:
        raise SettingError(f"split takes the share of each part, such as split([0.95, 0.05]), not {shares!r}.")
    return checked


def groups_by(view: View, column: str) -> NDArray[np.int64]:
    """A number for each row, the same for equal values of `column`. It does not depend on the rows' order."""
    if not all(column in table.names for table in view.tables):
        raise SettingError(f"there is no column {column!r}. The columns are {', '.join(map(repr, view.columns))}.")
    seen: dict[str, int] = {}

    def in_order_seen(table: Table, numbers: Numbers) -> NDArray[np.int64]:
        found = np.empty(len(numbers), np.int64)
        for places in table.stretches(numbers):
            coded = _texts(table, column, numbers[places]).dictionary_encode()
            known = np.array([seen.setdefault(value, len(seen)) for value in coded.dictionary.to_pylist()])
            found[places] = known[coded.indices.to_numpy()]
        return found

    groups = view.gathered(in_order_seen, np.int64)
    ranks: NDArray[np.int64] = np.argsort([seen[value] for value in sorted(seen)])[groups]
    return ranks


def parts_of(groups: NDArray[np.int64], shares: list[float], seed: int, unit: str) -> NDArray[np.int64]:
    """The part that each row falls in. Groups stay whole, and each part gets at least one."""
    sizes = np.bincount(groups)
    if len(sizes) < len(shares):
        raise Error(f"{len(shares)} parts cannot be made of {len(sizes)} {unit}.")
    order = shuffled(len(sizes), "split", seed)
    middles = np.cumsum(sizes[order]) - sizes[order] / 2
    wanted_ends = np.cumsum(shares)[:-1] / sum_in_turn(shares) * len(groups)
    cuts = [0]
    for part, nearest in enumerate(np.searchsorted(middles, wanted_ends).tolist(), 1):
        parts_left = len(shares) - part
        cuts.append(min(max(nearest, cuts[-1] + 1), len(sizes) - parts_left))
    parts = np.empty(len(sizes), np.int64)
    parts[order] = np.repeat(np.arange(len(shares)), np.diff([*cuts, len(sizes)]))
    return parts[groups]


def _texts(table: Table, column: str, numbers: Numbers) -> pa.Array:
    """These rows' values as text. Each must have one."""
    try:
        values = column_of(table, table.names[column], numbers).cast(pa.string())
    except pa.ArrowException:
        raise SettingError(f"{table.name}: the column {column!r} must hold text or numbers.") from None
    blank = pc.index(pc.equal(values, "").fill_null(True), True).as_py()
    if blank >= 0:
        raise Fault(
            table.place(int(numbers[blank])), f"it has no {column!r}. Give it one, or filter it out."
        ).as_error()
    return values


def rows_of_split(view: View, split: str) -> View:
    """The rows whose `split` column has this value. Without the column, the split must have chosen the files."""
    if "split" not in view.columns:
        if all(
            is_of_split(table.name, split) or any(is_of_split(own.name, split) for own in table.sources)
            for table in view.tables
        ):
            return view
        raise SettingError(f"{view.name}: it has no column or file for the split {split!r}. Leave split= out.")
    groups = groups_by(view, "split")
    _, firsts = np.unique(groups, return_index=True)
    names = [str(view.row(int(place))["split"]) for place in firsts]
    if split not in names:
        raise SettingError(f"{view.name}: it has no split {split!r}. Pass one of {', '.join(map(repr, names))}.")
    return view.where(groups == names.index(split))
