"""Matrices in Kaldi's binary archives: plain (FM, DM) and compressed (CM, CM2, CM3)."""

import os
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.errors import Error
from wavefeed.storage.files import open_bytes, split_offset

FRAME_SECONDS = 0.01  # an ark does not record its frame shift; this is Kaldi's default
BINARY_MARK = b"\0B"
_CELLS = {b"FM": "<f4", b"DM": "<f8", b"CM": "u1", b"CM2": "<u2", b"CM3": "u1"}
_QUARTILE_CODES = (0, 64, 192, 255)  # CM maps a byte linearly between a column's minimum, quartiles and maximum


@dataclass(frozen=True)
class Matrix:
    """A matrix's header."""

    location: str
    kind: bytes
    rows: int
    columns: int
    least: float
    span: float
    offset: int

    def read(self) -> NDArray[np.float32]:
        """The values, shaped (rows, columns)."""
        cell, quartile_bytes = np.dtype(_CELLS[self.kind]), 8 * self.columns * (self.kind == b"CM")
        size = quartile_bytes + self.rows * self.columns * cell.itemsize
        with open_bytes(self.location) as file:
            if self.offset + size > os.fstat(file.fileno()).st_size:
                raise Error(f"{self.location}: the ark ends within this matrix. Copy it again.")
            data = os.pread(file.fileno(), size, self.offset)
        cells = np.frombuffer(data, cell, offset=quartile_bytes)
        if self.kind == b"CM":  # stored by column, each under its own quartiles
            quartiles = self._scaled(np.frombuffer(data, "<u2", 4 * self.columns)).reshape(-1, 4)
            by_column = zip(cells.reshape(self.columns, -1), quartiles, strict=True)
            values = np.stack([np.interp(codes, _QUARTILE_CODES, marks) for codes, marks in by_column], axis=1)
        else:
            values = (cells if cell.kind == "f" else self._scaled(cells)).reshape(self.rows, self.columns)
        if not np.isfinite(values).all():
            raise Error(f"{self.location} holds NaN or infinite features. Compute them again, or remove the row.")
        return values.astype(np.float32)

    def _scaled(self, codes: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(self.least + codes * (self.span / np.iinfo(codes.dtype).max))


def matrix_at(location: str) -> Matrix | None:
    """The matrix that `file.ark:offset` points to, or None if `location` is anything else."""
    if split_offset(location)[1] is None:
        return None
    with open_bytes(location) as file:
        start, head = file.tell(), file.read(32)
    if not head.startswith(BINARY_MARK):
        return None
    kind, _, rest = head[2:].partition(b" ")
    layout = struct.Struct("<ffii" if kind.startswith(b"C") else "<xixi")
    if kind not in _CELLS or len(rest) < layout.size:
        raise Error(f"{location} is not a matrix of features, or is cut short. Check the offset.")
    least, span, rows, columns = (0.0, 0.0, *layout.unpack_from(rest))[-4:]
    if rows <= 0 or columns <= 0:
        raise Error(f"{location} is an empty matrix. Remove the row.")
    return Matrix(location, kind, int(rows), int(columns), least, span, start + 3 + len(kind) + layout.size)
