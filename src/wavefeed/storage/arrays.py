"""Side files of arrays: stored features, speaker vectors, codes."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from wavefeed.errors import Error
from wavefeed.storage.files import open_bytes
from wavefeed.storage.pickles import load_arrays

NAMED_ARRAYS: dict[str, Callable[[BinaryIO], Any]] = {
    ".safetensors": lambda file: safetensors.numpy.load(file.read()),
    ".npz": lambda file: dict(np.load(file, allow_pickle=False)),
    ".pkl": load_arrays,
}


def read_array(location: str) -> NDArray[Any]:
    """The array in a .npy file."""
    with _reading(location) as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def read_named_arrays(location: str, names: tuple[str, ...]) -> dict[str, NDArray[Any]]:
    """The arrays of these names from a file with one of the suffixes in `NAMED_ARRAYS`."""
    with _reading(location) as file:
        found = NAMED_ARRAYS[PurePath(location).suffix](file)
    for name in names:
        if not isinstance(found, dict) or not isinstance(found.get(name), np.ndarray):
            held = ", ".join(map(repr, found)) if isinstance(found, dict) else f"a {type(found).__name__}"
            raise Error(f"{location} has no array {name!r}. It holds {held}.")
    return {name: found[name] for name in names}


@contextmanager
def _reading(location: str) -> Iterator[BinaryIO]:
    with io.BufferedReader(open_bytes(location)) as file:
        try:
            yield file
        except Exception as error:  # a damaged file can make these readers raise nearly anything
            raise Error(
                f"{location} cannot be read: {str(error).rstrip('.')}. Write it again as plain arrays."
            ) from None
