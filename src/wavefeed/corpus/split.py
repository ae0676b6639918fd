"""Dividing rows into parts at random."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wavefeed.corpus.durations import Rows
from wavefeed.corpus.predicates import column_of
from wavefeed.corpus.stack import Stack
from wavefeed.errors import Error, SettingError, real_number
from wavefeed.randomness import shuffled


def checked_shares(shares: Iterable[float]) -> list[float]:
    checked = [real_number("a share", share, above=0) for share in shares] if isinstance(shares, Iterable) else []
    if len(checked) < 2:
        raise SettingError(f"split takes the share of each part, such as split([0.95, 0.05]), not {shares!r}.")
    return checked


def groups_by(stack: Stack, numbers: Rows, column: str) -> NDArray[np.int64]:
    """A number for each row, the same for equal values of `column`. It does not depend on the rows' order."""
    if not all(column in table.stored_names for table in stack.tables):
        raise SettingError(f"there is no column {column!r}. The columns are {', '.join(map(repr, stack.columns))}.")
    seen: dict[str, int] = {}
    groups = np.empty(len(numbers), np.int64)
    for table, where, own in stack.parts(numbers):
        found = np.empty(len(own), np.int64)
        for places in table.stretches(own):
            try:
                values = column_of(table, table.stored_names[column], own[places]).cast(pa.string())
            except pa.ArrowException:
                raise SettingError(f"{table.name}: the column {column!r} must hold text or numbers.") from None
            if (blank := pc.index(pc.equal(values, "").fill_null(True), True).as_py()) >= 0:
                raise Error(
                    f"{table.place(int(own[places[blank]]))}: it has no {column!r}. Give it one, or filter it out."
                )
            coded = values.dictionary_encode()
            known = np.array([seen.setdefault(value, len(seen)) for value in coded.dictionary.to_pylist()])
            found[places] = known[coded.indices.to_numpy()]
        groups[where] = found
    return np.argsort([seen[value] for value in sorted(seen)])[groups]


def parts_of(groups: NDArray[np.int64], shares: list[float], seed: int, unit: str) -> NDArray[np.int64]:
    """The part that each row falls in. Groups stay whole, and each part gets at least one."""
    sizes = np.bincount(groups)
    if len(sizes) < len(shares):
        raise Error(f"{len(shares)} parts cannot be made of {len(sizes)} {unit}.")
    order = shuffled(len(sizes), "split", seed)
    ends = np.cumsum(sizes[order])
    nearest = np.searchsorted(ends - sizes[order] / 2, np.cumsum(shares)[:-1] / sum(shares) * len(groups))
    cuts = [0]
    for later, cut in zip(range(len(shares) - 1, 0, -1), nearest.tolist(), strict=True):
        cuts.append(min(max(cut, cuts[-1] + 1), len(sizes) - later))
    parts = np.empty(len(sizes), np.int64)
    parts[order] = np.repeat(np.arange(len(shares)), np.diff([*cuts, len(sizes)]))
    return parts[groups]
