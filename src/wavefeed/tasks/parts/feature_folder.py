"""Stored frames in a folder, with one file for each row's id."""

import os
from pathlib import Path, PurePath
from typing import Any

from numpy.typing import NDArray

from wavefeed.errors import Error, SettingError
from wavefeed.storage.arrays import NAMED_ARRAYS, read_named_arrays
from wavefeed.tasks.parts.stored_frames import checked_frames


class FeatureFolder:
    """A folder of files, each of which holds one array for each of `names`."""

    def __init__(self, folder: str | os.PathLike[str], names: tuple[str, ...]) -> None:
        self._folder = Path(folder).expanduser().absolute()
        self.names = names
        if not self._folder.is_dir():
            raise SettingError(f"the feature folder {os.fspath(folder)!r} is not a folder. Check the path.")

    def locate(self, key: str) -> str:
        if os.path.isabs(key) or ".." in PurePath(key).parts:
            raise Error("its id leads out of the feature folder. Use ids without '..' or a leading '/'.")
        for suffix in NAMED_ARRAYS:
            location = f"{self._folder}/{key}{suffix}"
            if os.path.exists(location):
                return location
        raise Error(
            f"{self._folder} has no {key} with any of the suffixes {', '.join(NAMED_ARRAYS)}. Store its features there."
        )

    def read(self, location: str) -> dict[str, NDArray[Any]]:
        """Return the arrays as they are stored: (frames, width) or (1, frames, width)."""
        arrays = read_named_arrays(location, self.names)
        return {name: checked_frames(array, f"{location}: {name!r}") for name, array in arrays.items()}

    def frames(self, location: str) -> int:
        """Return the number of frames in the longest array."""
        return max(int(array.shape[-2]) for array in self.read(location).values())
