"""Reading stored features: Kaldi's matrices, uncompressed (FM, DM) or compressed (CM, CM2, CM3), and NumPy's."""

import io
import struct
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.errors import Error
from wavefeed.storage.addresses import is_command, parse
from wavefeed.storage.blobs import Blob
from wavefeed.storage.files import open_blob
from wavefeed.storage.lilcom import decompressed

FRAME_SECONDS = 0.01  # an ark does not record its frame shift; this is Kaldi's default
BINARY_MARK = b"\0B"
NUMPY_MARK = b"\x93NUMPY"
_OVERSHOOT_FRAMES = 3  # Kaldi lets a range run this far past the end, as times are rounded
_CELLS = {b"FM": "<f4", b"DM": "<f8", b"CM": "u1", b"CM2": "<u2", b"CM3": "u1"}
_QUARTILE_CODES = (0, 64, 192, 255)  # CM maps a byte linearly between a column's minimum, quartiles and maximum


@dataclass(frozen=True, eq=False)
class Matrix:
    """A matrix's header."""

    location: str
    kind: bytes
    """Kaldi's name for the matrix's type, or NumPy's dtype string."""
    shape: tuple[int, int]
    offset: int
    """The byte offset at which the header ends."""
    minimum: float = 0.0
    span: float = 0.0
    """The codes of a compressed matrix stand for values from `minimum` to `minimum + span`."""
    by_column: bool = False
    part: tuple[slice, slice] = (slice(None), slice(None))
    """The rows and columns that the location selects."""
    values: NDArray[np.float32] | None = None
    """All the values, for a format that must be decoded to find its shape."""

    @property
    def rows(self) -> int:
        return len(range(self.shape[0])[self.part[0]])

    def read(self) -> NDArray[np.float32]:
        """Return the selected values, shaped (rows, columns)."""
        if self.values is not None:
            return self.values[self.part].copy()
        rows, columns = self.shape
        cell = np.dtype(_CELLS.get(self.kind) or self.kind.decode())
        quartile_bytes = 8 * columns if self.kind == b"CM" else 0
        size = quartile_bytes + rows * columns * cell.itemsize
        with open_blob(self.location) as blob:
            if self.offset + size > blob.size:
                raise Error(f"{blob.name}: the ark ends within this matrix. Copy it again.", kind="cut_audio")
            data = blob.read(self.offset, size)
        cells = np.frombuffer(data, cell, offset=quartile_bytes)
        if self.kind == b"CM":
            values = self._from_quartiles(cells, np.frombuffer(data, "<u2", 4 * columns))
        else:
            values = cells if cell.kind == "f" else self._scaled(cells)
            values = values.reshape(self.shape, order="F" if self.by_column else "C")
        values = values[self.part]
        if not np.isfinite(values).all():
            raise Error(
                f"{blob.name} holds NaN or infinite features. Compute them again, or remove the row.",
                kind="nan_samples",
            )
        return np.array(values, np.float32, order="C")

    def _from_quartiles(self, codes: NDArray[Any], quartile_codes: NDArray[Any]) -> NDArray[Any]:
        """Decode a CM matrix. It is stored by column, and each column has separate quartiles."""
        quartiles = self._scaled(quartile_codes).reshape(-1, 4)
        columns = zip(codes.reshape(self.shape[1], -1), quartiles, strict=True)
        return np.stack([np.interp(column, _QUARTILE_CODES, marks) for column, marks in columns], axis=1)

    def _scaled(self, codes: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(self.minimum + codes * (self.span / np.iinfo(codes.dtype).max))


def matrix_at(location: str) -> Matrix | None:
    """Return the matrix in a .npy file, in lilcom or at `file.ark:offset`, or None for any other location."""
    address = parse(location)
    in_archive = address.start is not None and (address.size is None or address.lilcom or address.file.endswith(".zip"))
    is_npy = address.file.partition("?")[0].endswith(".npy")
    if is_command(location) or not (in_archive or is_npy):
        return None
    with open_blob(location) as blob:
        head = blob.read(0, 256)
    if address.lilcom is not None:
        values = decompressed(location, address.lilcom)
        matrix = Matrix(location, b"", (values.shape[0], values.shape[1]), 0, values=values)
    elif head.startswith(BINARY_MARK):
        matrix = _kaldi_header(location, blob, head)
    elif head.startswith(NUMPY_MARK):
        matrix = _numpy_header(location, blob, head)
    else:
        return None
    if min(matrix.shape) <= 0:
        raise Error(f"{blob.name} is an empty matrix. Remove the row.")
    if address.range:
        return replace(matrix, part=_part(blob.name, address.range, matrix.shape))
    return matrix


def _kaldi_header(location: str, blob: Blob, head: bytes) -> Matrix:
    kind, _, rest = head[2:].partition(b" ")
    compressed = kind.startswith(b"C")
    layout = struct.Struct("<ffii" if compressed else "<xixi")
    if kind not in _CELLS or len(rest) < layout.size:
        raise Error(f"{blob.name} is not a matrix of features, or is truncated. Check the offset.")
    offset = len(BINARY_MARK) + len(kind) + 1 + layout.size
    if compressed:
        minimum, span, rows, columns = layout.unpack_from(rest)
        return Matrix(location, kind, (rows, columns), offset, minimum, span)
    rows, columns = layout.unpack_from(rest)
    return Matrix(location, kind, (rows, columns), offset)


def _numpy_header(location: str, blob: Blob, head: bytes) -> Matrix:
    file = io.BytesIO(head[8:])
    try:
        (rows, columns), by_column, dtype = np.lib.format.read_array_header_1_0(file)
        if dtype.kind != "f":
            raise ValueError
    except Exception:  # a damaged header can make NumPy raise nearly anything
        raise Error(f"{blob.name} is not a matrix of floats, shaped (frames, width). Write it again.") from None
    return Matrix(location, dtype.str.encode(), (rows, columns), 8 + file.tell(), by_column=by_column)


def _part(name: str, text: str, shape: tuple[int, int]) -> tuple[slice, slice]:
    """Parse Kaldi's `[first:last]` or `[first:last,first:last]` into row and column slices. `last` is inclusive."""
    row_range, _, column_range = text.partition(",")
    rows = _slice_of(row_range, shape[0], slack=_OVERSHOOT_FRAMES)
    columns = _slice_of(column_range or ":", shape[1], slack=0)
    if rows is None or columns is None:
        raise Error(
            f"{name}: the range is outside the matrix, which is {shape[0]} by {shape[1]}. Correct it.",
            kind="segment_out_of_range",
        )
    return rows, columns


def _slice_of(text: str, size: int, slack: int) -> slice | None:
    """Parse `first:last` or `:`. Return None unless the slice starts within `size` and ends at most `slack` past it."""
    if text == ":":
        return slice(0, size)
    first, _, last = text.partition(":")
    if not (first.isdecimal() and last.isdecimal()):
        return None
    start = int(first)
    stop = int(last) + 1
    if start >= min(stop, size) or stop > size + slack:
        return None
    return slice(start, stop)
