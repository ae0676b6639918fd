"""Dealing (assigning) an epoch's remaining batches to the ranks, so that all get equally many, of similar length.

The next few batches for each rank make a **block**. The block is sorted by length, neighbouring batches make a step,
and these steps are shuffled. The last batches, the **tail**, are split until their count divides by the number of
ranks, and are not reordered. Each step follows from the position before it, so a resume is exact, on any number of
ranks.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from wavefeed.distributed.ranks import Ranks
from wavefeed.errors import SettingError
from wavefeed.plan.epochs.epoch import Epoch
from wavefeed.plan.order import Position, Step
from wavefeed.randomness import uniform

Integers = NDArray[np.int64]


class RemainingBatches:
    """The batches of an epoch that are left at a position. With `drop_last`, there is no tail."""

    def __init__(self, epoch: Epoch, start: Position, ranks: Ranks, *, drop_last: bool = False) -> None:
        self._epoch = epoch
        self._position = start
        self._rank, self._ranks = ranks.rank, ranks.world_size
        self._drop_last = drop_last
        prefix, _, bits = (start.used or f"{start.consumed}:").partition(":")
        self._starts, self._stops = epoch.bounds[:-1].copy(), epoch.bounds[1:]
        self._first = int(np.searchsorted(self._stops, int(prefix), side="right"))
        """The first batch of the current block. All earlier batches have been used."""
        self._starts[self._first : self._first + 1] = int(prefix)
        used = self._first + np.flatnonzero(np.unpackbits(np.frombuffer(bytes.fromhex(bits), np.uint8)))
        self._used_stop = int(used.max(initial=-1)) + 1
        """One past the last batch that has been used."""
        if self._used_stop > len(self._stops) or int(prefix) + self._sizes(used).sum() != start.consumed:
            raise SettingError("the state is damaged: its batches do not add up to its rows. Load another checkpoint.")
        self._is_used = np.zeros(len(self._stops), bool)
        self._is_used[used] = True

    def __len__(self) -> int:
        """Return the number of steps that each rank takes."""
        return -(-len(self._left()) // self._ranks)

    def steps(self) -> Iterator[Step]:
        """Yield this rank's steps. The position after the last step has consumed all of the epoch's rows."""
        while len(left := self._left()):
            bounds = np.append(0, np.cumsum(self._sizes(left)))
            end = self._position.consumed + int(bounds[-1])
            pieces = split_tail(bounds, self._ranks)
            unsplit = len(left) if pieces is bounds else int((pieces[: len(bounds)] != bounds).argmax()) - 1
            in_blocks = left[: unsplit - unsplit % self._ranks]
            for rows in self._blocks(in_blocks) if len(in_blocks) else [self._from_tail(left, bounds, pieces)]:
                if self._position.consumed == end:
                    self._position = Position(self._position.epoch, len(self._epoch.rows))
                yield self._step(rows)

    def _left(self) -> Integers:
        left = self._first + np.flatnonzero(~self._is_used[self._first :])
        return left[: len(left) - len(left) % self._ranks] if self._drop_last else left

    def _sizes(self, batches: Integers) -> Integers:
        return self._stops[batches] - self._starts[batches]

    def _blocks(self, batches: Integers) -> Iterator[slice]:
        """Use up these batches block by block, and yield this rank's rows of each step."""
        while len(batches):
            # After a change of ranks, the block covers all used batches, and is rounded up to whole steps.
            count = int(
                np.searchsorted(batches, max(self._first + self._epoch.block_steps * self._ranks, self._used_stop))
            )
            count += -count % self._ranks
            block, batches = batches[:count], batches[count:]
            if not count:
                self._first = int(batches[0])
            for number, step in enumerate(self._in_steps(block), 1):
                self._is_used[step] = True
                self._used_stop = max(self._used_stop, int(step[-1]) + 1)
                if number * self._ranks == len(block):
                    self._first = int(block[-1]) + 1
                    while self._first < self._used_stop and self._is_used[self._first]:
                        self._first += 1
                self._advance(int(self._sizes(step).sum()))
                yield slice(self._starts[step[self._rank]], self._stops[step[self._rank]])

    def _in_steps(self, block: Integers) -> Integers:
        """Return the batches of a block, shaped (steps, ranks). Removing the first step does not change the others."""
        longest = self._epoch.longest
        if longest is None:
            return block.reshape(-1, self._ranks)
        steps = np.sort(block[np.lexsort((self._sizes(block), longest[block]))].reshape(-1, self._ranks))
        return steps[np.argsort(uniform(steps[:, 0], "steps", self._position.epoch), kind="stable")]

    def _from_tail(self, batches: Integers, bounds: Integers, pieces: Integers) -> slice | None:
        """Use up one piece of the tail for each rank, and return this rank's rows, or None for a filler."""
        rows = None
        if self._rank + 1 < len(pieces):
            low, high = pieces[self._rank : self._rank + 2]
            which = np.searchsorted(bounds, low, side="right") - 1
            start = self._starts[batches[which]] + low - bounds[which]
            rows = slice(start, start + high - low)
        taken = int(pieces[min(self._ranks, len(pieces) - 1)])
        which = np.searchsorted(bounds, taken, side="right") - 1
        self._first = int(np.append(batches, len(self._stops))[which])
        self._starts[self._first : self._first + 1] += taken - bounds[which]
        self._advance(taken)
        return rows

    def _advance(self, rows: int) -> None:
        is_used = self._is_used[self._first : self._used_stop]
        used = f"{self._starts[self._first]}:{np.packbits(is_used).tobytes().hex()}" if is_used.any() else ""
        self._position = replace(self._position, consumed=self._position.consumed + rows, used=used)

    def _step(self, rows: slice | None) -> Step:
        epoch, position = self._epoch, self._position
        chosen = rows or slice(-1, None)
        numbers = epoch.rows[chosen].copy()  # a view would keep the whole epoch in memory
        repeats = [0] * len(numbers) if epoch.repeats is None else epoch.repeats[chosen].tolist()
        variants = None if epoch.variants is None else epoch.variants[chosen].tolist()
        return Step(numbers, repeats, rows is None, position.consumed, variants, position=position)


def split_tail(bounds: NDArray[np.int64], world_size: int) -> NDArray[np.int64]:
    """Return new bounds, with the last batches split until their count divides by `world_size` or all have one row.

    The pieces are even, with the larger ones first. The remainder of a split batch splits into the same pieces again,
    which makes a resume in the tail exact.
    """
    batch = len(bounds) - 1
    missing = -batch % world_size
    cuts: list[int] = []
    while missing and batch:
        batch -= 1
        start = int(bounds[batch])
        size = int(bounds[batch + 1]) - start
        if size > 1:
            pieces = min(size, missing + 1)
            cuts += _even_cuts(start, size, pieces)
            missing -= pieces - 1
    if not cuts:
        return bounds
    cuts.sort()
    return np.insert(bounds, np.searchsorted(bounds, cuts), cuts)


def _even_cuts(start: int, size: int, pieces: int) -> list[int]:
    """Return the indexes at which `size` rows from `start` are split into even pieces, larger first."""
    piece_size, larger_pieces = divmod(size, pieces)
    return [start + piece * piece_size + min(piece, larger_pieces) for piece in range(1, pieces)]
