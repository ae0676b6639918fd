"""Where a random chunk starts in one visit."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from wavefeed.audio.clip import decoded
from wavefeed.audio.loudness import loudness
from wavefeed.corpus.row import Row, moved_to, number_of, table_of
from wavefeed.corpus.timeline.stretches import Stretches
from wavefeed.manifests.annotations.segment import DIGITS
from wavefeed.randomness import uniform
from wavefeed.timing import uncounted

_ATTEMPTS = 8


def grid_point(lowest: Any, positions: Any, place: Any) -> Any:
    """The point that lies at `place`, from 0 to 1, among so many from `lowest` on. They are numbers, or arrays."""
    return lowest + np.minimum(np.floor(place * positions + 1e-9), positions - 1)


@dataclass(frozen=True, eq=False)
class RandomStarts:
    """A region's n chunks each draw from their own n-th of its possible starts, so every epoch covers all of it."""

    stretches: Stretches
    grid: float
    min_lufs: float | None

    def offsets(self, number: int, draw: float) -> Iterator[float]:
        """The chunk's start in its parent for a draw from [0, 1), and then those to try if it is too quiet."""
        lowest, positions, share, shares = (
            self.stretches.columns[name].at(number) for name in ("lowest", "positions", "share", "shares")
        )
        yield round(float(grid_point(lowest, positions, (share + draw) / shares)) * self.grid, DIGITS)
        if self.min_lufs is not None and positions > 1:
            for place in uniform(np.arange(1, _ATTEMPTS), "louder", draw.hex()).tolist():
                yield round(float(grid_point(lowest, positions, place)) * self.grid, DIGITS)


def audible(row: Row, draw: float | None) -> Row:
    """A visit's row at the first of its starts that is loud enough, or else at the loudest. This decodes each."""
    starts = table_of(row).starts
    if starts is None or draw is None or starts.min_lufs is None:
        return row
    loudest = -math.inf
    for offset in starts.offsets(number_of(row), draw):
        candidate = moved_to(row, offset)
        with uncounted():
            lufs = loudness(*decoded(candidate.clip()))
        if lufs > loudest:
            loudest = lufs
            row = candidate
        if lufs >= starts.min_lufs:
            break
    return row
