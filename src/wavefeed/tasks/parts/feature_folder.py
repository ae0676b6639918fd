"""Stored frames: in a prepared column, or in a folder with one file for each row's id."""

import os
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.row import Row
from wavefeed.errors import Error, SettingError
from wavefeed.storage.arrays import NAMED_ARRAYS, read_array, read_named_arrays


class FeatureFolder:
    def __init__(self, folder: str | os.PathLike[str], names: tuple[str, ...]) -> None:
        self._folder, self.names = Path(folder).expanduser().absolute(), names
        if not self._folder.is_dir():
            raise SettingError(f"the feature folder {os.fspath(folder)!r} is not a folder.")

    def locate(self, key: str) -> str:
        if os.path.isabs(key) or ".." in PurePath(key).parts:
            raise Error("its id leads out of the feature folder. Use ids without '..' or a leading '/'.")
        for suffix in NAMED_ARRAYS:
            if os.path.exists(location := f"{self._folder}/{key}{suffix}"):
                return location
        raise Error(f"{self._folder} has no {key} with any of {', '.join(NAMED_ARRAYS)}. Store its features there.")

    def read(self, location: str) -> dict[str, NDArray[Any]]:
        """The arrays as they are stored: (frames, width) or (1, frames, width)."""
        arrays = read_named_arrays(location, self.names)
        return {name: _checked(array, f"{location}: {name!r}") for name, array in arrays.items()}

    def frames(self, location: str) -> int:
        """The length of the longest array."""
        return max(int(array.shape[-2]) for array in self.read(location).values())


def prepared_frames(row: Row, column: str) -> NDArray[Any]:
    """Shaped (frames, width), of the stored type."""
    frames = _checked(read_array(row.path(column)), f"its {column!r}")
    return frames.reshape(frames.shape[-2:])


def _checked(array: NDArray[Any], name: str) -> NDArray[Any]:
    if array.dtype.kind != "f" or array.ndim < 2 or array.shape[:-2] not in ((), (1,)) or not array.size:
        raise Error(f"{name} must be floats shaped (frames, width), not {array.dtype} {array.shape}.")
    if not np.isfinite(array).all():
        raise Error(f"{name} holds NaN or infinite values. Compute it again.")
    return array
