"""Reading arrays from side files: stored features, speaker vectors and codes."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import PurePath
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from wavefeed.errors import Error
from wavefeed.storage.addresses import Address, parse
from wavefeed.storage.ark import NUMPY_MARK, matrix_at
from wavefeed.storage.files import open_blob
from wavefeed.storage.pickles import load_arrays

NAMED_ARRAYS: dict[str, Callable[[BinaryIO], Any]] = {
    ".safetensors": lambda file: safetensors.numpy.load(file.read()),
    ".npz": lambda file: dict(np.load(file, allow_pickle=False)),
    ".pkl": load_arrays,
}


def array_at(location: str, name: str) -> NDArray[Any]:
    """Return the array in a .npy file or an ark. From a file of named arrays, return the only one, or else `name`."""
    address = parse(location)
    if (address.open_ended or address.range) and (matrix := matrix_at(location)):
        return matrix.read()
    with _reading(location) as file:
        data = file.read()
        read_named = NAMED_ARRAYS.get(PurePath(location).suffix) or _reader_by_content(data, address)
        if read_named is None:
            return _npy_array(data)
        found = read_named(io.BytesIO(data))
    arrays = {name: found} if isinstance(found, np.ndarray) else found
    arrays = (
        {key: value for key, value in arrays.items() if isinstance(value, np.ndarray)}
        if isinstance(arrays, dict)
        else {}
    )
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    if name not in arrays:
        raise Error(f"{location} has no array {name!r}. It holds {', '.join(map(repr, arrays)) or 'none'}.")
    return arrays[name]


class Npy(NamedTuple):
    """The header of a .npy file, which allows reading a part of its array."""

    location: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    data_start: int

    def part(self, axis: int, part: slice) -> NDArray[Any]:
        """Read a slice along one axis. The slice must have a start and a stop within that axis."""
        step = math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize
        count = part.stop - part.start
        starts = (line * self.shape[axis] + part.start for line in range(math.prod(self.shape[:axis])))
        with open_blob(self.location) as blob:
            pieces = [blob.read(self.data_start + first * step, count * step) for first in starts]
            if any(len(piece) < count * step for piece in pieces):
                raise Error(f"{blob.name} is truncated. Write it again.")
        return np.frombuffer(bytearray().join(pieces), self.dtype).reshape(
            *self.shape[:axis], count, *self.shape[axis + 1 :]
        )


def npy_at(location: str) -> Npy | None:
    """Return the header at `location`, or None unless it is a .npy file of numbers in row-major order."""
    address = parse(location)
    if address.open_ended or address.range:
        return None
    with open_blob(location) as blob:
        head = blob.read(0, 10)
        if not head.startswith(NUMPY_MARK + b"\x01"):
            return None
        size = int.from_bytes(head[8:], "little")
        try:
            shape, fortran, dtype = _npy_header(head[8:] + blob.read(10, size))
        except Exception:  # reading the whole file reports the error
            return None
    return Npy(location, shape, dtype, 10 + size) if shape and not fortran and dtype.kind in "biuf" else None


def _reader_by_content(data: bytes, address: Address) -> Callable[[BinaryIO], Any] | None:
    """Return the reader for a file of named arrays in a shard, where it has no suffix. Return None for other files."""
    if address.start is None or data.startswith(NUMPY_MARK):
        return None
    if data[8:9] == b"{":  # after the size of its header
        return NAMED_ARRAYS[".safetensors"]
    return NAMED_ARRAYS[".npz" if data.startswith(b"PK") else ".pkl"]


def _npy_array(data: bytes) -> NDArray[Any]:
    if not data.startswith(NUMPY_MARK + b"\x01"):
        return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    start = 10 + int.from_bytes(data[8:10], "little")
    shape, fortran, dtype = _npy_header(data[8:start])
    values = np.frombuffer(data, dtype, count=math.prod(shape), offset=start)
    return values.reshape(shape, order="F" if fortran else "C").copy()


@lru_cache(maxsize=64)
def _npy_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Return the shape, the Fortran-order flag and the dtype in a .npy header.

    The result is cached: parsing takes most of the time to read a speaker vector, and all vectors have the same header.
    """
    return np.lib.format.read_array_header_1_0(io.BytesIO(header))


def read_all_arrays(location: str) -> dict[str, NDArray[Any]]:
    """Return all arrays in a file that has one of the suffixes in `NAMED_ARRAYS`."""
    with _reading(location) as file:
        found = NAMED_ARRAYS[PurePath(location).suffix](file)
        return {name: value for name, value in found.items() if isinstance(value, np.ndarray)}


def read_named_arrays(location: str, names: tuple[str, ...]) -> dict[str, NDArray[Any]]:
    """Return the arrays with these names from a file that has one of the suffixes in `NAMED_ARRAYS`."""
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
                f"{blob.name} cannot be read: {str(error).rstrip('.')}. Write it again with only NumPy arrays in it."
            ) from None
