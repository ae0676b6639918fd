"""A pass over one source, which shows a `Sorter` its rows' costs and where they lie."""

from collections.abc import Iterable, Mapping
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.faults import Fault
from wavefeed.loader.costs import TaskCosts
from wavefeed.plan.stream.queues import Header
from wavefeed.plan.stream.sorting import Shards, Sorter, Stretch
from wavefeed.tables.column import Column, Numbers
from wavefeed.tables.group_keys import group_keys
from wavefeed.tables.table import Table
from wavefeed.tables.view import View

_ZONE_BYTES = 1e9  # of groups that are read whole, in one zone of all sources; up to three are in use at once


class Layout(NamedTuple):
    """How a source is sorted. A run keeps that which it began with, as its counts are of those queues."""

    units: tuple[str, ...]
    zones: int | None = None


class Costed(NamedTuple):
    """Consecutive rows of a source."""

    rows: View
    costs: TaskCosts
    bad: Mapping[int, Fault]


def surveyed(stretches: Iterable[Costed], layout: Layout, rivals: int, scratch: BinaryIO) -> tuple[Sorter, Header]:
    """`rivals` counts the sources of the stream whose groups are read whole."""
    sorter = Sorter(layout.units, scratch)
    groups = _Groups()
    for rows, costs, bad in stretches:
        is_bad = np.zeros(len(rows), bool)
        is_bad[list(bad)] = True
        sorter.add(Stretch(rows.keys(), rows.gathered(groups.homes, np.uint32), costs.most, costs.variants, is_bad))
    shards = Shards(groups.held_bytes() * rivals / _ZONE_BYTES) if groups.used else None
    return sorter, sorter.header(shards, layout.zones)


class _Groups:
    """Finds each row's group in its shard, and which groups are used."""

    def __init__(self) -> None:
        self.used: dict[Table, NDArray[np.bool_]] = {}
        self._keys: dict[Table, Column] = {}

    def homes(self, table: Table, numbers: Numbers) -> NDArray[np.uint32]:
        """The key of each row's group, or its own if it is in none."""
        if table not in self._keys:
            self._keys[table] = group_keys(table)
        groups = table.groups(numbers)
        if (groups >= 0).any():
            used = self.used.setdefault(table, np.zeros(len(table.origin.summary.group_bytes), bool))
            used[groups[groups >= 0]] = True
        keys = self._keys[table].numbers(numbers, np.int64, -1)
        return np.where(keys < 0, table.keys(numbers), keys).astype(np.uint32)

    def held_bytes(self) -> int:
        return sum(int(np.array(table.origin.summary.group_bytes)[used].sum()) for table, used in self.used.items())
