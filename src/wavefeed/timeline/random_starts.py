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
from wavefeed.timeline.spans import CutSpans
from wavefeed.timing import uncounted

_ATTEMPTS = 8


def grid_point(lowest: Any, positions: Any, fraction: Any) -> Any:
    """Return the point at `fraction`, from 0 to 1, of `positions` points from `lowest`. Takes numbers or arrays."""
    return lowest + np.minimum(np.floor(fraction * positions + 1e-9), positions - 1)


@dataclass(frozen=True, eq=False)
class RandomStarts(Derived, Column):
    """The starts of random chunks in their files.

    Each of a region's n chunks starts within a different n-th of the region, so every epoch covers the whole region.
    """

    spans: CutSpans
    grid: float
    min_lufs: float | None

    def at(self, number: int) -> float | None:
        start: float | None = self.spans.columns["start"].at(number)
        return start

    def at_offset(self, number: int, offset: float) -> float | None:
        parent_start = self.spans.parent.column("start").at(self.spans.columns["parent"].at(number))
        return None if self.at(number) is None else round((parent_start or 0) + offset, DIGITS)

    def offsets(self, number: int, draw: float) -> Iterator[float]:
        """Yield the chunk's start in its parent for a `draw` in [0, 1), then others to try if it is too quiet."""
        lowest, positions, part, parts = (
            self.spans.columns[name].at(number) for name in ("lowest", "positions", "share", "shares")
        )
        yield round(float(grid_point(lowest, positions, (part + draw) / parts)) * self.grid, DIGITS)
        if self.min_lufs is not None and positions > 1:
            for fraction in uniform(np.arange(1, _ATTEMPTS), "louder", draw.hex()).tolist():
                yield round(float(grid_point(lowest, positions, fraction)) * self.grid, DIGITS)


def loud_enough_row(row: Row, draw: float | None) -> Row:
    """Return a random chunk at its first start that is loud enough, or else at the loudest. Each try is decoded."""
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
