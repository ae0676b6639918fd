"""Reading a cut row's part of its other files: the other side of a pair, and frame labels.

A cut row keeps the time span of the **original**: the row of a manifest that it was cut from, perhaps in several steps.
All times count from the start of the row's audio file, so the other files follow when the row's start changes.
"""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.clip import Clip
from wavefeed.audio.load import TOLERANCE_SECONDS, WHOLE_FILE, Span, probe_seconds
from wavefeed.errors import Error
from wavefeed.manifests.annotations.segment import DIGITS
from wavefeed.storage.arrays import array_at, npy_at

ORIGINAL_START = "wavefeed:original_start"
"""The hidden column of the original's start. It is None for a whole file."""
ORIGINAL_SECONDS = "wavefeed:original_duration"
"""The hidden column of the original's duration. It is None for a row that was never cut."""
EDGE_FRAMES = 2  # a model's frames need not reach the ends of the audio
_WHOLE_NUMBERS = re.compile(r"[\s\d-]*")


def span_columns(column: str) -> tuple[str, str]:
    """Return the hidden columns that hold a cut row's time span at the moment when `column` was added to it."""
    return f"{ORIGINAL_START}:{column}", f"{ORIGINAL_SECONDS}:{column}"


class Cut(NamedTuple):
    """Where a cut row is, and which time spans one of its other files may cover."""

    start: float
    seconds: float
    spans: list[tuple[float | None, float]]
    """The start and the duration of each, the likeliest first."""
    file_seconds: Callable[[], float]
    """Gives the duration of the row's whole audio file."""

    def clip(self, location: str) -> Clip:
        """Return the row's part of another audio file."""
        offset, total = self._within(lambda: probe_seconds(location), TOLERANCE_SECONDS)
        if offset < 0:
            raise Error(f"it starts {-offset:g} s before its other audio does. Give it a later start.")
        is_all = not offset and self.seconds == total and self.spans[0][0] is None
        return Clip.of_span(location, WHOLE_FILE if is_all else Span(offset, self.seconds, total, in_step=True))

    def frames(self, location: str, column: str, rate: float) -> NDArray[Any]:
        """Return the row's frames of an array in a file. Of a .npy file, no more than those is read."""

        def choose(count: int) -> slice:
            offset, total = self._within(lambda: count / rate, TOLERANCE_SECONDS + EDGE_FRAMES / rate)
            return frames_in_span(column, count, rate, offset, self.seconds, total)

        if npy := npy_at(location):
            axis = time_axis(column, npy.shape, npy.dtype)
            return npy.part(axis, choose(npy.shape[axis]))
        return part_in_time(array_at(location, column), column, choose)

    def _within(self, length: Callable[[], float], tolerance: float) -> tuple[float, float]:
        """Return the row's offset in a file, and the duration that the file must have. Its length tells its span."""
        start, total = self.spans[0]
        if len(self.spans) > 1 or start is not None:
            seconds = length()
            fitting = [span for span in self.spans if abs(span[1] - seconds) <= tolerance]
            if fitting or start is not None:
                start, total = fitting[0] if fitting else (None, self.file_seconds())
        return round(self.start - (start or 0), DIGITS), total


def spells_numbers(text: str) -> bool:
    """Return whether a text is whole numbers between spaces, as a line of fairseq's .km file is."""
    return _WHOLE_NUMBERS.fullmatch(text) is not None


def time_axis(column: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    """Integers in a column with "codes" in its name are (codebooks, frames). All other arrays are (frames, width)."""
    are_codes = dtype.kind in "iu" and "codes" in column.split("_")
    return max(0, len(shape) - (1 if are_codes else 2))


def frames_in_span(column: str, count: int, rate: float, offset: float, seconds: float, total: float) -> slice:
    """Return the frames in a time span, of `count` that last `total` seconds. The last span gets all that are left."""
    if abs(count - total * rate) > TOLERANCE_SECONDS * rate + EDGE_FRAMES:
        raise Error(
            f"its {column!r} has {count:,} frames, which at {rate:g} a second last {count / rate:.2f} s, but its "
            f"recording lasts {total:.2f} s. Correct the labels or frame_rates=."
        )
    refuse_span_outside(column, offset + 0.5 / rate, seconds, total)
    first = min(math.floor(offset * rate + 0.5), count)
    return slice(first, min(first + math.floor(seconds * rate + 0.5), count))


def refuse_span_outside(column: str, offset: float, seconds: float, total: float) -> None:
    if offset < 0 or offset + seconds > total + 2 * TOLERANCE_SECONDS:
        raise Error(
            f"it reaches outside the {total:g} s that its {column!r} covers. Change its times before the rows are "
            f"stored, or remove the column with with_columns({column}=None)."
        )


def part_in_time(array: NDArray[Any], column: str, choose: Callable[[int], slice]) -> NDArray[Any]:
    """Return the frames of an array that `choose` picks, given their count."""
    if not array.ndim:
        raise Error(f"its {column!r} is one value, and no frames. Remove it from frame_rates=.")
    axis = time_axis(column, array.shape, array.dtype)
    return array[(*[slice(None)] * axis, choose(array.shape[axis]))].copy()
