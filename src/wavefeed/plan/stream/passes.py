"""The endless order of each of a source's queues: one pass over all its rows after another.

A pass goes through the zones in a shuffled order, and through each cell in the order of a hash of its rows' keys. So
any position is found by sorting one cell, and removing rows does not change the order of the others.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.plan.stream.classes import Integers
from wavefeed.plan.stream.queues import Queues
from wavefeed.randomness import scrambled, shuffled

_CACHED_PASSES = 8


class QueueMark(NamedTuple):
    """A position in a queue, in a form that stays valid when rows are removed."""

    pass_index: int
    zones_done: int
    """The number of zones that this pass has finished."""
    identity: int
    """The next row's value from `_unique_identities`, or -1 at the start of the pass."""


class _Cell(NamedTuple):
    """A cell's rows, in the order of one pass."""

    pass_index: int
    zones_done: int
    first: int
    """The number of rows that the queue gives before this cell, in all passes."""
    indexes: NDArray[np.uint32]


class PassOrder:
    """The order of one source's rows in every pass. `salt` separates sources whose rows have the same keys."""

    def __init__(self, queues: Queues, seed: int, salt: int) -> None:
        self.queues = queues
        self.salt = salt
        self._key = (seed, salt)
        self._zone_orders: dict[int, NDArray[np.intp]] = {}
        self._latest_cells: dict[int, _Cell] = {}

    def zone_order(self, pass_index: int) -> NDArray[np.intp]:
        if pass_index not in self._zone_orders:
            if len(self._zone_orders) >= _CACHED_PASSES:
                self._zone_orders.clear()
            self._zone_orders[pass_index] = shuffled(self.queues.header.zones, "zones", *self._key, pass_index)
        return self._zone_orders[pass_index]

    def row_index(self, queue: int, taken: int) -> int:
        """Return the index in the source of the row that a queue gives after `taken` rows."""
        cell = self._cell_after(queue, taken)
        return int(cell.indexes[taken - cell.first])

    def mark(self, queue: int, taken: int) -> QueueMark:
        pass_index, within = divmod(taken, int(self.queues.sizes[queue]))
        if not within:
            return QueueMark(pass_index, 0, -1)
        cell = self._cell_after(queue, taken)
        indexes, keys = self.queues.cell(int(self.zone_order(pass_index)[cell.zones_done]), queue)
        which = int(np.searchsorted(indexes, cell.indexes[taken - cell.first]))
        return QueueMark(
            pass_index, cell.zones_done, int(keys[which]) + (int(np.count_nonzero(keys[:which] == keys[which])) << 32)
        )

    def taken_before(self, queue: int, mark: QueueMark) -> int:
        """Return the number of rows that a queue gives before a mark. The marked row may have been removed."""
        taken = mark.pass_index * int(self.queues.sizes[queue])
        if mark.identity < 0:
            return taken
        order = self.zone_order(mark.pass_index)
        _, keys = self.queues.cell(int(order[mark.zones_done]), queue)
        earlier = self._hashes(_unique_identities(keys), mark.pass_index) < self._hashes(
            np.array([mark.identity]), mark.pass_index
        )
        return (
            taken + int(self.queues.cell_sizes[order[: mark.zones_done], queue].sum()) + int(np.count_nonzero(earlier))
        )

    def _cell_after(self, queue: int, taken: int) -> _Cell:
        cell = self._latest_cells.get(queue)
        if cell is None or not 0 <= taken - cell.first < len(cell.indexes):
            pass_index, within = divmod(taken, int(self.queues.sizes[queue]))
            order = self.zone_order(pass_index)
            ends = np.cumsum(self.queues.cell_sizes[order, queue], dtype=np.int64)
            zones_done = int(np.searchsorted(ends, within, side="right"))
            indexes, keys = self.queues.cell(int(order[zones_done]), queue)
            first = taken - within + int(ends[zones_done]) - len(indexes)
            cell = _Cell(
                pass_index, zones_done, first, indexes[np.argsort(self._hashes(_unique_identities(keys), pass_index))]
            )
            self._latest_cells[queue] = cell
        return cell

    def _hashes(self, identities: Integers, pass_index: int) -> NDArray[np.uint64]:
        return scrambled(identities, ("lap", *self._key, pass_index))  # saved states rely on the word "lap"


def _unique_identities(keys: NDArray[np.uint32]) -> Integers:
    """Return the keys, made unique: the upper 32 bits count the equal keys that come earlier."""
    identities = keys.astype(np.int64)
    rising = np.sort(keys)
    if (rising[1:] == rising[:-1]).any():
        equal_before = np.arange(len(keys)) - np.searchsorted(rising, rising)
        identities[np.argsort(keys, kind="stable")] += equal_before << 32
    return identities
