"""Reading and checking stored frames."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.errors import Error
from wavefeed.tables.row import Row


def stored_frames(row: Row, column: str, *, by_channel: bool = False) -> NDArray[Any]:
    """Return the row's array in `column`, in its stored type, as (frames, width) or (channels, frames, width)."""
    array = row.array(column)
    if by_channel:
        return np.stack([checked_frames(channel, f"each channel of its {column!r}") for channel in array])
    frames = checked_frames(array, f"its {column!r}")
    return frames.reshape(frames.shape[-2:])


def checked_frames(array: NDArray[Any], name: str) -> NDArray[Any]:
    """Return `array` if it has finite floats shaped (frames, width) or (1, frames, width). `name` is for errors."""
    if array.dtype.kind != "f" or array.ndim < 2 or array.shape[:-2] not in ((), (1,)) or not array.size:
        raise Error(f"{name} must be floats shaped (frames, width), not {array.dtype} {array.shape}.")
    if not np.isfinite(array).all():
        raise Error(f"{name} holds NaN or infinite values. Compute it again.")
    return array
