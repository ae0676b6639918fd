"""Cutting a row's other files in step with it: the other side of a pair, and frame labels.

A row that was cut from a longer one has a `Cut` in a hidden column. That is a plain value, so it goes wherever the row
does: to a job, and into the output of `prepare`.
"""

import math
import re
from collections.abc import Callable
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.clip import Clip, clip_at
from wavefeed.audio.load import TOLERANCE_SECONDS, WHOLE_FILE, Span, probe_seconds
from wavefeed.errors import Error
from wavefeed.storage.arrays import array_at, npy_at

_WHOLE_NUMBERS = re.compile(r"[\s\d-]*")
_EDGE_FRAMES = 2  # a model's frames need not reach the ends of the audio


class Cut(TypedDict):
    """Where a row lies in the original: the row of a manifest that it was cut from, perhaps in several steps."""

    start: float
    of: float
    """The original's duration."""
    file_start: float | None
    """Where the original starts in its file, if it is a segment."""
    frame_rates: dict[str, float]
    """The columns of frames, and their frames a second."""
    whole: list[str]
    """The columns that are not to be cut."""


def clip_in_step(location: str, cut: Cut, seconds: float, own_clip: Callable[[], Clip]) -> Clip:
    """The row's part of another file, which must be as long as the original, or as the original's whole file."""
    if not cut["start"] and seconds == cut["of"] and cut["file_start"] is None:
        return clip_at(location, WHOLE_FILE)
    if cut["file_start"] is not None and abs(probe_seconds(location) - cut["of"]) > TOLERANCE_SECONDS:
        file_seconds = probe_seconds(own_clip().location)
        return clip_at(location, Span(cut["file_start"] + cut["start"], seconds, file_seconds, in_step=True))
    return clip_at(location, Span(cut["start"], seconds, cut["of"], in_step=True))


def spells_numbers(text: str) -> bool:
    """Whether a text is whole numbers between spaces, as a line of fairseq's .km file is."""
    return _WHOLE_NUMBERS.fullmatch(text) is not None


def time_axis(column: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    """Integers in a column with "codes" in its name are (codebooks, frames). All else is (frames, width)."""
    are_codes = dtype.kind in "iu" and "codes" in column.split("_")
    return max(0, len(shape) - (1 if are_codes else 2))


def frames_of(column: str, count: int, rate: float, start: float, seconds: float, of: float) -> slice:
    """Those of `count` frames that lie in a stretch of `of` seconds. The last stretch gets as many as there are."""
    if abs(count - of * rate) > TOLERANCE_SECONDS * rate + _EDGE_FRAMES:
        raise Error(
            f"its {column!r} has {count:,} frames, which at {rate:g} a second last {count / rate:.2f} s, but its "
            f"recording lasts {of:.2f} s. Correct the labels or frame_rates=."
        )
    first = min(math.floor(start * rate + 0.5), count)
    return slice(first, min(first + math.floor(seconds * rate + 0.5), count))


def array_in_step(location: str, column: str, cut: Cut, seconds: float) -> NDArray[Any]:
    """The row's frames of an array in a file. Of a .npy file with time as its first axis, no more is read."""

    def own(count: int) -> slice:
        return frames_of(column, count, cut["frame_rates"][column], cut["start"], seconds, cut["of"])

    npy = npy_at(location)
    if npy and time_axis(column, npy.shape, npy.dtype) == 0:
        return npy.rows(own(npy.shape[0]))
    return part_in_time(array_at(location, column), column, own)


def part_in_time(array: NDArray[Any], column: str, choose: Callable[[int], slice]) -> NDArray[Any]:
    """The frames of an array that `choose` picks, given their count."""
    if not array.ndim:
        raise Error(f"its {column!r} is one value, and no frames. Leave it out of frame_rates=.")
    axis = time_axis(column, array.shape, array.dtype)
    return np.take(array, np.arange(array.shape[axis])[choose(array.shape[axis])], axis)
