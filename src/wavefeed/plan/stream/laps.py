"""The endless order of each of a source's queues: lap after lap, each over all its rows.

A lap goes through the zones in a shuffled order, and through each cell in the order of a hash of its rows' keys. So any
place in it is found by sorting one cell, and taking rows away leaves the others in their order.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.plan.stream.classes import Integers
from wavefeed.plan.stream.queues import Queues
from wavefeed.randomness import scrambled, shuffled

_KEPT_LAPS = 8


class Mark(NamedTuple):
    """A place in a queue, in terms that outlast the loss of rows."""

    lap: int
    turn: int
    """How many zones of that lap have gone by."""
    identity: int
    """That of the next row, or -1 at the start of the lap."""


class _Cell(NamedTuple):
    """A cell's rows, in the order of one lap."""

    lap: int
    turn: int
    first: int
    """The rows that the queue has given before it, in all laps."""
    places: NDArray[np.uint32]


class Laps:
    """`salt` tells sources apart, whose rows may have the same keys."""

    def __init__(self, queues: Queues, seed: int, salt: int) -> None:
        self.queues = queues
        self.salt = salt
        self._key = (seed, salt)
        self._zone_orders: dict[int, NDArray[np.intp]] = {}
        self._latest_cells: dict[int, _Cell] = {}

    def zone_order(self, lap: int) -> NDArray[np.intp]:
        if lap not in self._zone_orders:
            if len(self._zone_orders) >= _KEPT_LAPS:
                self._zone_orders.clear()
            self._zone_orders[lap] = shuffled(self.queues.header.zones, "zones", *self._key, lap)
        return self._zone_orders[lap]

    def place(self, queue: int, taken: int) -> int:
        """The place in the source of the row that a queue gives after so many."""
        cell = self._cell_after(queue, taken)
        return int(cell.places[taken - cell.first])

    def mark(self, queue: int, taken: int) -> Mark:
        lap, within = divmod(taken, int(self.queues.sizes[queue]))
        if not within:
            return Mark(lap, 0, -1)
        cell = self._cell_after(queue, taken)
        places, keys = self.queues.cell(int(self.zone_order(lap)[cell.turn]), queue)
        which = int(np.searchsorted(places, cell.places[taken - cell.first]))
        return Mark(lap, cell.turn, int(keys[which]) + (int(np.count_nonzero(keys[:which] == keys[which])) << 32))

    def taken_before(self, queue: int, mark: Mark) -> int:
        """The rows that a queue gives before a mark, whose own row it may have lost."""
        taken = mark.lap * int(self.queues.sizes[queue])
        if mark.identity < 0:
            return taken
        order = self.zone_order(mark.lap)
        _, keys = self.queues.cell(int(order[mark.turn]), queue)
        earlier = self._hashes(_told_apart(keys), mark.lap) < self._hashes(np.array([mark.identity]), mark.lap)
        return taken + int(self.queues.cell_sizes[order[: mark.turn], queue].sum()) + int(np.count_nonzero(earlier))

    def _cell_after(self, queue: int, taken: int) -> _Cell:
        cell = self._latest_cells.get(queue)
        if cell is None or not 0 <= taken - cell.first < len(cell.places):
            lap, within = divmod(taken, int(self.queues.sizes[queue]))
            order = self.zone_order(lap)
            ends = np.cumsum(self.queues.cell_sizes[order, queue], dtype=np.int64)
            turn = int(np.searchsorted(ends, within, side="right"))
            places, keys = self.queues.cell(int(order[turn]), queue)
            first = taken - within + int(ends[turn]) - len(places)
            cell = _Cell(lap, turn, first, places[np.argsort(self._hashes(_told_apart(keys), lap))])
            self._latest_cells[queue] = cell
        return cell

    def _hashes(self, identities: Integers, lap: int) -> NDArray[np.uint64]:
        return scrambled(identities, ("lap", *self._key, lap))


def _told_apart(keys: NDArray[np.uint32]) -> Integers:
    """The keys, each with the count of equal ones before it in its upper half."""
    identities = keys.astype(np.int64)
    rising = np.sort(keys)
    if (rising[1:] == rising[:-1]).any():
        equal_before = np.arange(len(keys)) - np.searchsorted(rising, rising)
        identities[np.argsort(keys, kind="stable")] += equal_before << 32
    return identities
