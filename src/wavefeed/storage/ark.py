"""Stored features: Kaldi's matrices, plain (FM, DM) and compressed (CM, CM2, CM3), and NumPy's."""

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

FRAME_SECONDS = 0.01  # an ark does not record its frame shift; this is Kaldi's default
BINARY_MARK, NUMPY_MARK = b"\0B", b"\x93NUMPY"
_OVERSHOOT_FRAMES = 3  # Kaldi lets a range run this far past the end, as times are rounded
_CELLS = {b"FM": "<f4", b"DM": "<f8", b"CM": "u1", b"CM2": "<u2", b"CM3": "u1"}
_QUARTILE_CODES = (0, 64, 192, 255)  # CM maps a byte linearly between a column's minimum, quartiles and maximum


@dataclass(frozen=True)
class Matrix:
    """A matrix's header."""

    location: str
    kind: bytes
    shape: tuple[int, int]
    offset: int
    least: float = 0.0
    span: float = 0.0
    by_column: bool = False
    part: tuple[slice, slice] = (slice(None), slice(None))

    @property
    def rows(self) -> int:
        return len(range(self.shape[0])[self.part[0]])

    def read(self) -> NDArray[np.float32]:
        """The values, shaped (rows, columns)."""
        rows, columns = self.shape
        cell, quartile_bytes = np.dtype(_CELLS.get(self.kind) or self.kind.decode()), 8 * columns * (self.kind == b"CM")
        size = quartile_bytes + rows * columns * cell.itemsize
        with open_blob(self.location) as blob:
            if self.offset + size > blob.size:
                raise Error(f"{blob.name}: the ark ends within this matrix. Copy it again.", kind="cut_audio")
            data = blob.read(self.offset, size)
        cells = np.frombuffer(data, cell, offset=quartile_bytes)
        if self.kind == b"CM":  # stored by column, each under its own quartiles
            quartiles = self._scaled(np.frombuffer(data, "<u2", 4 * columns)).reshape(-1, 4)
            by_column = zip(cells.reshape(columns, -1), quartiles, strict=True)
            values = np.stack([np.interp(codes, _QUARTILE_CODES, marks) for codes, marks in by_column], axis=1)
        else:
            values = (cells if cell.kind == "f" else self._scaled(cells)).reshape(
                self.shape, order="F" if self.by_column else "C"
            )
        if not np.isfinite(values := values[self.part]).all():
            raise Error(
                f"{blob.name} holds NaN or infinite features. Compute them again, or remove the row.",
                kind="nan_samples",
            )
        return np.array(values, np.float32, order="C")

    def _scaled(self, codes: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(self.least + codes * (self.span / np.iinfo(codes.dtype).max))


def matrix_at(location: str) -> Matrix | None:
    """The matrix in a .npy file or at `file.ark:offset`, or None if `location` is anything else."""
    address = parse(location)
    in_archive = address.start is not None and (address.size is None or address.file.endswith(".zip"))
    if is_command(location) or not (in_archive or address.file.partition("?")[0].endswith(".npy")):
        return None
    with open_blob(location) as blob:
        head = blob.read(0, 256)
    if not head.startswith((BINARY_MARK, NUMPY_MARK)):
        return None
    matrix = (_kaldi_header if head.startswith(BINARY_MARK) else _numpy_header)(location, blob, head)
    if min(matrix.shape) <= 0:
        raise Error(f"{blob.name} is an empty matrix. Remove the row.")
    return replace(matrix, part=_part(blob.name, address.range, matrix.shape)) if address.range else matrix


def _kaldi_header(location: str, blob: Blob, head: bytes) -> Matrix:
    kind, _, rest = head[2:].partition(b" ")
    layout = struct.Struct("<ffii" if kind.startswith(b"C") else "<xixi")
    if kind not in _CELLS or len(rest) < layout.size:
        raise Error(f"{blob.name} is not a matrix of features, or is cut short. Check the offset.")
    least, span, rows, columns = (0.0, 0.0, *layout.unpack_from(rest))[-4:]
    return Matrix(location, kind, (int(rows), int(columns)), 3 + len(kind) + layout.size, least, span)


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
    """Kaldi's `[first:last]` or `[first:last,first:last]`, which include their ends."""
    rows, _, columns = text.partition(",")
    slices = []
    for bounds, size, slack in ((rows, shape[0], _OVERSHOOT_FRAMES), (columns or ":", shape[1], 0)):
        first, _, last = (f"0:{size - 1}" if bounds == ":" else bounds).partition(":")
        if not (
            first.isdecimal()
            and last.isdecimal()
            and int(first) <= min(int(last), size - 1)
            and int(last) < size + slack
        ):
            raise Error(
                f"{name}: the range does not lie within the matrix, which is {shape[0]} by {shape[1]}. Correct it.",
                kind="segment_out_of_range",
            )
        slices.append(slice(int(first), int(last) + 1))
    return slices[0], slices[1]
