"""Where a random chunk starts in one visit."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from wavefeed.audio.loudness import loudness
from wavefeed.manifests.annotations.segment import DIGITS
from wavefeed.randomness import uniform
from wavefeed.tables.column import Column, Derived
from wavefeed.tables.row import Row
from wavefeed.timeline.spans import Spans
from wavefeed.timing import uncounted

_ATTEMPTS = 8


def grid_point(lowest: Any, positions: Any, fraction: Any) -> Any:
    """Return the point at `fraction`, from 0 to 1, among so many from `lowest` on. They are numbers, or arrays."""
    return lowest + np.minimum(np.floor(fraction * positions + 1e-9), positions - 1)


@dataclass(frozen=True, eq=False)
class RandomStarts(Derived, Column):
    """The starts in the file. A region's n chunks each choose within an n-th of it, so every epoch covers all of it."""

    spans: Spans
    grid: float
    min_lufs: float | None

    def at(self, number: int) -> float | None:
        start: float | None = self.spans.columns["start"].at(number)
        return start

    def drawn(self, number: int, offset: float) -> float | None:
        parent_start = self.spans.parent.column("start").at(self.spans.columns["parent"].at(number))
        return None if self.at(number) is None else round((parent_start or 0) + offset, DIGITS)

    def offsets(self, number: int, draw: float) -> Iterator[float]:
        """The chunk's start in its parent for a draw from [0, 1), and then those to try if it is too quiet."""
        lowest, positions, share, shares = (
            self.spans.columns[name].at(number) for name in ("lowest", "positions", "share", "shares")
        )
        yield round(float(grid_point(lowest, positions, (share + draw) / shares)) * self.grid, DIGITS)
        if self.min_lufs is not None and positions > 1:
            for fraction in uniform(np.arange(1, _ATTEMPTS), "louder", draw.hex()).tolist():
                yield round(float(grid_point(lowest, positions, fraction)) * self.grid, DIGITS)


def audible(row: Row, draw: float | None) -> Row:
    """A visit's row at the first of its starts that is loud enough, or else at the loudest. This decodes each."""
    starts = row.table.fields["start"].starts
    if starts is None or draw is None or starts.min_lufs is None:
        return row
    loudest = -math.inf
    for offset in starts.offsets(row.number, draw):
        candidate = Row(row.table, row.number, row.index, variant=row.variant, offset=offset)
        with uncounted():
            lufs = loudness(*candidate.clip().decoded())
        if lufs > loudest:
            loudest = lufs
            row = candidate
        if lufs >= starts.min_lufs:
            break
    return row
