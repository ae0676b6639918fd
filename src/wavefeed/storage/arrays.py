"""Side files of arrays: stored features, speaker vectors, codes."""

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
    """The array in a .npy file or an ark. Of a file of named arrays, the only one, or else the one called `name`."""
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
        {key: own for key, own in arrays.items() if isinstance(own, np.ndarray)} if isinstance(arrays, dict) else {}
    )
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    if name not in arrays:
        raise Error(f"{location} has no array {name!r}. It holds {', '.join(map(repr, arrays)) or 'none'}.")
    return arrays[name]


class Npy(NamedTuple):
    """An array in a .npy file, of which a part can be read alone."""

    location: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    data_start: int

    def part(self, axis: int, part: slice) -> NDArray[Any]:
        """A slice along one axis, which has a start and a stop within it."""
        step = math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize
        count = part.stop - part.start
        firsts = (line * self.shape[axis] + part.start for line in range(math.prod(self.shape[:axis])))
        with open_blob(self.location) as blob:
            pieces = [blob.read(self.data_start + first * step, count * step) for first in firsts]
            if any(len(piece) < count * step for piece in pieces):
                raise Error(f"{blob.name} is truncated. Write it again.")
        return np.frombuffer(bytearray().join(pieces), self.dtype).reshape(
            *self.shape[:axis], count, *self.shape[axis + 1 :]
        )


def npy_at(location: str) -> Npy | None:
    """The outline of the array at `location`, if that is a plain .npy file of numbers, row after row."""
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
        except Exception:  # reading it whole says what is wrong
            return None
    return Npy(location, shape, dtype, 10 + size) if shape and not fortran and dtype.kind in "biuf" else None


def _reader_by_content(data: bytes, address: Address) -> Callable[[BinaryIO], Any] | None:
    """The reader for a file of named arrays that lies in a shard, where it has no suffix. None for any other."""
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
