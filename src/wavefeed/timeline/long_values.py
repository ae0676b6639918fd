"""A long recording's words or frame labels, stored in pieces, so that a cut row reads only the pieces it needs."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from wavefeed.index.values import numbers_in
from wavefeed.manifests.annotations.segment import Segment, is_timed, times_of
from wavefeed.manifests.json_values import json_default
from wavefeed.tables.column import ArrowFile, Derived
from wavefeed.tables.cut import time_axis
from wavefeed.tables.view import ColumnBatch, View
from wavefeed.timeline.spans import VERSION

_PIECE_ITEMS = 16
_PIECE_FRAMES = 256
_MIN_PIECES = 4  # a shorter value is read whole
_SECONDS_AT_ONCE = 100_000
_TYPES = {"lows": pa.float64(), "highs": pa.float64(), "pieces": pa.string()}

_Piece = tuple[float, float, Any]
"""The start and end of a piece, in seconds or in frames, and its value."""


@dataclass(frozen=True, eq=False)
class LongValues(Derived):
    """For each row of a table, the pieces of its value as JSON. A row whose value is short has none."""

    name: str
    file: ArrowFile

    @classmethod
    def of(cls, rows: View, name: str, samples: list[Any], *, are_frames: bool) -> "LongValues | None":
        """Return the pieces of a column, or None if none of its sampled values is long."""

        def pieces_of(value: Any) -> list[_Piece] | None:
            with suppress(ValueError, IndexError):  # reading the value later raises a clear error
                found = _frame_pieces(value, name) if are_frames else _item_pieces(value)
                pieces = [(low, high, json.dumps(part, default=json_default)) for low, high, part in found]
                return pieces if len(pieces) >= _MIN_PIECES else None
            return None

        def batch_of(block: View) -> ColumnBatch:
            values = list(block.each(lambda row: pieces_of(row.stated(name))))
            return {
                column: pa.array(
                    [[piece[index] for piece in value] if value else None for value in values], pa.list_(kind)
                )
                for index, (column, kind) in enumerate(_TYPES.items())
            }

        if not any(map(pieces_of, samples)):
            return None
        block_rows = math.ceil(_SECONDS_AT_ONCE / rows.floats("duration").mean())
        return cls(
            name,
            rows.cached_columns([name], [VERSION, name, are_frames], lambda: rows.table_batches(batch_of, block_rows)),
        )

    def items(self, number: int, start: float, end: float) -> list[Segment] | None:
        """Return the items of all pieces that overlap a time span, or None if the row has no pieces."""
        lows, highs, pieces = (self.file.contents[column][number].values for column in _TYPES)
        if pieces is None:
            return None
        near = np.flatnonzero((numbers_in(lows, np.float64) <= end) & (numbers_in(highs, np.float64) >= start))
        return [item for index in near.tolist() for item in json.loads(pieces[index].as_py())]

    def frames(self, number: int, choose: Callable[[int], slice]) -> Any:
        """Return the frames that `choose` selects from their total number, or None if the row has no pieces."""
        _, highs, pieces = (self.file.contents[column][number].values for column in _TYPES)
        if pieces is None:
            return None
        chosen = choose(int(highs[-1].as_py()))
        first = min(chosen.start // _PIECE_FRAMES, len(pieces) - 1)
        values = list(map(json.loads, pieces[first : chosen.stop // _PIECE_FRAMES + 1].to_pylist()))
        chosen = slice(chosen.start - first * _PIECE_FRAMES, chosen.stop - first * _PIECE_FRAMES)
        if isinstance(values[0], str):
            return " ".join(" ".join(values).split()[chosen])
        arrays = list(map(np.asarray, values))
        axis = time_axis(self.name, arrays[0].shape, arrays[0].dtype)
        return np.concatenate(arrays, axis).take(range(chosen.start, chosen.stop), axis).tolist()


def _item_pieces(value: Any) -> Iterator[_Piece]:
    """Yield the pieces of a timed list. An item without times stays in the piece of the item before it."""
    times = list(map(times_of, value)) if is_timed(value) else []
    firsts = [0, *[index for index, pair in enumerate(times) if pair][_PIECE_ITEMS::_PIECE_ITEMS]]
    for first, stop in zip(firsts, [*firsts[1:], len(times)], strict=True) if times else ():
        edges = [math.inf if time is None else time for pair in times[first:stop] if pair for time in pair]
        yield min(edges), max(edges), value[first:stop]


def _frame_pieces(value: Any, name: str) -> Iterator[_Piece]:
    if isinstance(value, str | list):
        frames = np.array(value.split(), object) if isinstance(value, str) else np.asarray(value)
        axis = time_axis(name, frames.shape, frames.dtype)
        for first in range(0, frames.shape[axis], _PIECE_FRAMES):
            stop = min(first + _PIECE_FRAMES, frames.shape[axis])
            piece = frames.take(np.arange(first, stop), axis).tolist()
            yield first, stop, " ".join(piece) if isinstance(value, str) else piece
