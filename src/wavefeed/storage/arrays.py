"""Side files of arrays: stored features, speaker vectors, codes."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import PurePath
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from wavefeed.errors import Error
from wavefeed.storage.files import open_blob
from wavefeed.storage.pickles import load_arrays

NAMED_ARRAYS: dict[str, Callable[[BinaryIO], Any]] = {
    ".safetensors": lambda file: safetensors.numpy.load(file.read()),
    ".npz": lambda file: dict(np.load(file, allow_pickle=False)),
    ".pkl": load_arrays,
}


def read_array(location: str) -> NDArray[Any]:
    """The array in a .npy file."""
    with _reading(location) as file:
        data = file.read()
        if not data.startswith(b"\x93NUMPY\x01"):
            return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
        start = 10 + int.from_bytes(data[8:10], "little")
        shape, fortran, dtype = _npy_header(data[8:start])
        values = np.frombuffer(data, dtype, count=math.prod(shape), offset=start)
        return values.reshape(shape, order="F" if fortran else "C").copy()


@lru_cache(maxsize=64)
def _npy_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, the order and the type in a .npy header.

    Parsing this takes longer than all else in reading a speaker vector, and all of them have the same one.
    """
    return np.lib.format.read_array_header_1_0(io.BytesIO(header))


def read_all_arrays(location: str) -> dict[str, NDArray[Any]]:
    """The arrays in a file with one of the suffixes in `NAMED_ARRAYS`."""
    with _reading(location) as file:
        found = NAMED_ARRAYS[PurePath(location).suffix](file)
        return {name: value for name, value in found.items() if isinstance(value, np.ndarray)}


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
    with open_blob(location, whole=True) as blob:
        file = io.BytesIO(blob.read(0, blob.size))
        try:
            yield file
        except Exception as error:  # a damaged file can make these readers raise nearly anything
            raise Error(
                f"{blob.name} cannot be read: {str(error).rstrip('.')}. Write it again as plain arrays."
            ) from None
