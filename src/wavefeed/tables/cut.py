"""Reading the part of a cut row's other files that belongs to it: the other side of a pair, and frame labels.

A cut row keeps the time span of its **original**: the manifest row that it was cut from, perhaps in several steps. All
times count from the start of the row's audio file, so the other files stay aligned when the row's start changes.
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
_INTEGERS = re.compile(r"[\s\d-]*")


def span_columns(column: str) -> tuple[str, str]:
    """Return the hidden columns that hold a cut row's time span at the moment when `column` was added to it."""
    return f"{ORIGINAL_START}:{column}", f"{ORIGINAL_SECONDS}:{column}"


class Cut(NamedTuple):
    """The time span of a cut row, and the time spans that one of its other files may cover."""

    start: float
    seconds: float
    spans: list[tuple[float | None, float]]
    """The start and duration of each span that the other file may cover, the most likely first."""
    file_seconds: Callable[[], float]
    """A function that returns the duration of the row's whole audio file."""

    def clip(self, location: str) -> Clip:
        """Return the row's part of another audio file."""
        offset, total = self._offset_and_total(lambda: probe_seconds(location), TOLERANCE_SECONDS)
        if offset < 0:
            raise Error(f"it starts {-offset:g} s before its other audio does. Give the row a later start.")
        is_all = not offset and self.seconds == total and self.spans[0][0] is None
        return Clip.of_span(location, WHOLE_FILE if is_all else Span(offset, self.seconds, total, in_step=True))

    def frames(self, location: str, column: str, rate: float) -> NDArray[Any]:
        """Return the row's frames of an array in a file. From a .npy file, only those frames are read."""

        def choose(count: int) -> slice:
            offset, total = self._offset_and_total(lambda: count / rate, TOLERANCE_SECONDS + EDGE_FRAMES / rate)
            return frames_in_span(column, count, rate, offset, self.seconds, total)

        if npy := npy_at(location):
            axis = time_axis(column, npy.shape, npy.dtype)
            return npy.part(axis, choose(npy.shape[axis]))
        return part_in_time(array_at(location, column), column, choose)

    def _offset_and_total(self, length: Callable[[], float], tolerance: float) -> tuple[float, float]:
        """Return the row's offset in the other file, and the duration that this file must have.

        The file's length decides which of `spans` it covers.
        """
        start, total = self.spans[0]
        if len(self.spans) > 1 or start is not None:
            seconds = length()
            matching = [span for span in self.spans if abs(span[1] - seconds) <= tolerance]
            if matching or start is not None:
                start, total = matching[0] if matching else (None, self.file_seconds())
        return round(self.start - (start or 0), DIGITS), total


def is_integer_text(text: str) -> bool:
    """Return whether a text consists of integers between spaces, like a line of fairseq's .km file."""
    return _INTEGERS.fullmatch(text) is not None


def time_axis(column: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    """Return the axis of an array that runs along time.

    Integers in a column with "codes" in its name are shaped (codebooks, frames). All other arrays are (frames, width).
    """
    are_codes = dtype.kind in "iu" and "codes" in column.split("_")
    return max(0, len(shape) - (1 if are_codes else 2))


def frames_in_span(column: str, count: int, rate: float, offset: float, seconds: float, total: float) -> slice:
    """Return the slice of frames for the time span of `seconds` that starts at `offset`.

    The whole array has `count` frames at `rate` per second, and covers `total` seconds. The slice stops at the last
    frame.
    """
    if abs(count - total * rate) > TOLERANCE_SECONDS * rate + EDGE_FRAMES:
        raise Error(
            f"its {column!r} has {count:,} frames, which last {count / rate:.2f} s at {rate:g} per second, but its "
            f"recording lasts {total:.2f} s. Correct the labels or frame_rates=."
        )
    check_span_inside(column, offset + 0.5 / rate, seconds, total)
    first = min(math.floor(offset * rate + 0.5), count)
    return slice(first, min(first + math.floor(seconds * rate + 0.5), count))


def check_span_inside(column: str, offset: float, seconds: float, total: float) -> None:
    """Raise an error if a time span reaches outside the `total` seconds that a column covers."""
    if offset < 0 or offset + seconds > total + 2 * TOLERANCE_SECONDS:
        raise Error(
            f"it reaches outside the {total:g} s that its {column!r} covers. Change its times before the rows are "
            f"stored, or remove the column with with_columns({column}=None)."
        )


def part_in_time(array: NDArray[Any], column: str, choose: Callable[[int], slice]) -> NDArray[Any]:
    """Return the frames of an array that `choose` selects. `choose` is given the number of frames."""
    if not array.ndim:
        raise Error(f"its {column!r} is a single value, not an array of frames. Remove it from frame_rates=.")
    axis = time_axis(column, array.shape, array.dtype)
    return array[(*[slice(None)] * axis, choose(array.shape[axis]))].copy()
