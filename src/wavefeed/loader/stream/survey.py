"""Reading one source once, to give a `Sorter` its rows' costs and shard groups."""

from collections.abc import Iterable, Mapping
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.loader.costs import TaskCosts
from wavefeed.plan.stream.queues import QueueHeader
from wavefeed.plan.stream.sorting import RowBlock, ShardUse, Sorter
from wavefeed.problems import Problem
from wavefeed.tables.column import Column, Numbers
from wavefeed.tables.group_keys import group_keys
from wavefeed.tables.table import Table
from wavefeed.tables.view import View

_ZONE_BYTES = 1e9  # of groups that are read whole, summed over one zone of each source; up to three zones are in use


class QueueLayout(NamedTuple):
    """How a source is sorted into queues. A run keeps its first layout, because its position counts in those queues."""

    units: tuple[str, ...]
    zones: int | None = None


class CostedBlock(NamedTuple):
    """Consecutive rows of a source, with their costs."""

    rows: View
    costs: TaskCosts
    bad: Mapping[int, Problem]


def surveyed(
    blocks: Iterable[CostedBlock], layout: QueueLayout, spooled_sources: int, scratch: BinaryIO
) -> tuple[Sorter, QueueHeader]:
    """Return a sorter that holds all blocks, and its header.

    `spooled_sources` is the number of the stream's sources whose groups are read whole.
    """
    sorter = Sorter(layout.units, scratch)
    groups = _ShardGroupFinder()
    for rows, costs, bad in blocks:
        is_bad = np.zeros(len(rows), bool)
        is_bad[list(bad)] = True
        sorter.add(
            RowBlock(rows.keys(), rows.gathered(groups.zone_keys, np.uint32), costs.max_costs, costs.variants, is_bad)
        )
    shards = ShardUse(groups.spooled_bytes() * spooled_sources / _ZONE_BYTES) if groups.used else None
    return sorter, sorter.header(shards, layout.zones)


class _ShardGroupFinder:
    """A lookup of each row's group in its shard, which records the groups that are used."""

    def __init__(self) -> None:
        self.used: dict[Table, NDArray[np.bool_]] = {}
        self._keys: dict[Table, Column] = {}

    def zone_keys(self, table: Table, numbers: Numbers) -> NDArray[np.uint32]:
        """Return the key of each row's group, or the row's key if it is in no group."""
        if table not in self._keys:
            self._keys[table] = group_keys(table)
        groups = table.groups(numbers)
        if (groups >= 0).any():
            used = self.used.setdefault(table, np.zeros(len(table.origin.summary.group_bytes), bool))
            used[groups[groups >= 0]] = True
        keys = self._keys[table].numbers(numbers, np.int64, -1)
        return np.where(keys < 0, table.keys(numbers), keys).astype(np.uint32)

    def spooled_bytes(self) -> int:
        return sum(int(np.array(table.origin.summary.group_bytes)[used].sum()) for table, used in self.used.items())
