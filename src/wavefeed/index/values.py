"""How a column without a role is stored.

Scalars of one type get that Arrow type. Anything else is stored as JSON text, because Arrow's nested types would change
it: a dict would gain the keys of the dicts in other rows.
"""

import json
from collections.abc import Sequence
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from wavefeed.manifests.chunk import Column
from wavefeed.manifests.json_values import json_default

_ROWS_FOR_ONE_LOOKUP = 1000  # copying this many rows takes as long as looking up one
JSON = pa.large_string()  # the type that marks a column of JSON text


def to_array(values: Column) -> pa.Array:
    """Return the values as the Arrow array that stores them."""
    if isinstance(values, pa.Array):
        return values
    kinds = set(map(type, values)) - {NoneType}
    if kinds <= {int, float} or kinds in ({str}, {bool}):
        try:
            return pa.array(values)
        except (OverflowError, pa.ArrowInvalid):  # an integer that neither int64 nor float64 holds
            pass
    return _as_json(values)


class CommonType:
    """Finds the Arrow type that can hold all the included arrays without changing a value."""

    def __init__(self) -> None:
        self._types: set[pa.DataType] = set()
        self._fits_float = True

    def include(self, array: pa.Array) -> None:
        if array.type != pa.null():
            self._types.add(array.type)
        if array.type == pa.int64():
            try:
                array.cast(pa.float64())
            except pa.ArrowInvalid:
                self._fits_float = False

    @property
    def type(self) -> pa.DataType:
        if self._types == {pa.int64(), pa.float64()} and self._fits_float:
            return pa.float64()
        return JSON if len(self._types) > 1 else next(iter(self._types), pa.null())


def converted(array: pa.Array, to: pa.DataType) -> pa.Array:
    """Return `array` in the type that `CommonType` found for its column."""
    if to == JSON and array.type != JSON:
        return _as_json(array.to_pylist())
    return array.cast(to)


def numbers_in(column: pa.Array | pa.ChunkedArray, dtype: DTypeLike, missing: float = 0) -> NDArray[Any]:
    """Return a column of type `dtype` as a NumPy array. Arrow's `to_numpy` imports pandas, which takes 0.3 s."""
    parts = [np.empty(0, dtype)]
    for chunk in filter(len, getattr(column, "chunks", [column])):
        validity, data = chunk.buffers()
        rows = slice(chunk.offset, chunk.offset + len(chunk))
        numbers = np.frombuffer(data, dtype, rows.stop)[rows]
        if chunk.null_count:
            present = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[rows]
            numbers = np.where(present, numbers, missing)
        parts.append(numbers)
    return np.concatenate(parts, dtype=dtype)


def numbers_at(column: pa.ChunkedArray, rows: NDArray[np.int64], dtype: DTypeLike, missing: float = 0) -> NDArray[Any]:
    """Return some rows of a column as a NumPy array. Only the range of rows that contains them is read."""
    if not len(rows):
        return np.empty(0, dtype)
    first = int(rows.min())
    span = int(rows.max()) + 1 - first
    if len(rows) * _ROWS_FOR_ONE_LOOKUP < span:
        values = (column[row].as_py() for row in rows.tolist())
        return np.array([missing if value is None else value for value in values], dtype)
    part = column[first : first + span]
    wanted = pa.from_numpy_dtype(dtype)
    found: NDArray[Any] = numbers_in(part if part.type == wanted else part.cast(wanted), dtype, missing)[rows - first]
    return found


def taken(column: pa.ChunkedArray, rows: NDArray[np.int64]) -> pa.Array:
    """Return the values of some rows, in the given order. Arrow's `take` would first concatenate all the chunks."""
    is_ascending = (rows[1:] > rows[:-1]).all()
    if len(rows) and is_ascending and rows[-1] - rows[0] == len(rows) - 1:
        chunks = column[rows[0] : rows[-1] + 1].chunks
        return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    starts = np.cumsum([0, *map(len, column.chunks)])
    order = np.arange(len(rows)) if is_ascending else np.argsort(rows)
    ascending = rows[order]
    bounds = np.searchsorted(ascending, starts)
    pieces = [
        column.chunk(chunk).take(ascending[bounds[chunk] : bounds[chunk + 1]] - starts[chunk])
        for chunk in np.flatnonzero(np.diff(bounds)).tolist()
    ]
    return in_positions(pieces or [pa.array([], column.type)], order)


def in_positions(pieces: Sequence[pa.Array], positions: NDArray[np.integer]) -> pa.Array:
    """Concatenate the pieces, and move the i-th value to `positions[i]`. The pieces may differ in type."""
    values = pieces[0] if len(pieces) == 1 else pa.concat_arrays(of_one_type(pieces))
    if (positions[1:] > positions[:-1]).all():
        return values
    inverse = np.empty(len(positions), np.int64)
    inverse[positions] = np.arange(len(positions))
    return values.take(inverse)


def as_python(values: pa.Array | pa.ChunkedArray) -> list[Any]:
    """Return stored values as Python values, with JSON parsed."""
    listed: list[Any] = values.to_pylist()
    return [text and json.loads(text) for text in listed] if values.type == JSON else listed


def of_one_type(pieces: Sequence[pa.Array]) -> list[pa.Array]:
    kind = CommonType()
    for piece in pieces:
        kind.include(piece)
    return [converted(piece, kind.type) for piece in pieces]


def flags_in(column: pa.Array | pa.ChunkedArray) -> NDArray[np.bool_]:
    """Return a column of booleans as a NumPy array. A missing value becomes False."""
    return numbers_in(column.cast(pa.int8()), np.int8).astype(bool)


def _as_json(values: list[Any]) -> pa.Array:
    return pa.array(
        [None if value is None else json.dumps(value, ensure_ascii=False, default=json_default) for value in values],
        JSON,
    )
