"""The interface of a column, and the basic kinds of column."""

import json
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from pathlib import Path
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from wavefeed.index.schema import read_index
from wavefeed.index.values import JSON, as_python, flags_in, in_positions, numbers_at, numbers_in, taken, to_array
from wavefeed.storage.cache import key_of, release_pages

Numbers = NDArray[np.int64]
"""An array of row numbers in a table, or of row positions in a view."""
Seconds = NDArray[np.float64]
Flags = NDArray[np.bool_]
BLOCK_ROWS = 1 << 18
"""The number of rows whose values are read at once."""


class Column(ABC):
    """A value for each row of a table. A subclass must define `at`, and may override other methods for speed."""

    is_constant = False

    @property
    def identity(self) -> str | None:
        """A cache key that changes whenever any value changes. None if a user's function computes the values."""
        return None

    @abstractmethod
    def at(self, number: int) -> Any:
        """Return one row's value, or None."""

    def at_offset(self, number: int, offset: float) -> Any:
        """Return the value of a random chunk that starts `offset` seconds into its recording."""
        return self.at(number)

    def each(self, numbers: Numbers) -> list[Any]:
        """Return the Python value of each of these rows."""
        return list(map(self.at, numbers.tolist()))

    def values(self, numbers: Numbers) -> pa.Array:
        """Return these rows' values as an Arrow array. As in an index, nested and mixed values are JSON text."""
        return as_stored(self.each(numbers))

    def numbers(self, numbers: Numbers, dtype: DTypeLike = np.float64, missing: float = np.nan) -> NDArray[Any]:
        """Return `values` of a numeric column as a NumPy array."""
        return numbers_in(self.values(numbers).cast(pa.from_numpy_dtype(dtype)), dtype, missing)

    def mapped(self) -> pa.ChunkedArray | None:
        """Return all values if they are memory-mapped and need no copy, and otherwise None."""
        return None

    def as_written(self) -> "Column":
        """Return the raw column if this one only normalises it, and otherwise self. Both are null in the same rows."""
        return self

    def release_pages(self) -> None:  # noqa: B027
        """Free the memory that reading the column has mapped."""

    def picked(self, picks: "Column") -> "Column":
        """Return a column for another table, in which row i has this column's value at row `picks[i]`."""
        return self if self.is_constant else Picked(self, picks)


def as_stored(values: list[Any]) -> pa.Array:
    """Convert Python values to an Arrow array in the form that `Column.values` returns."""
    return to_array(
        values if set(map(type, values)) <= {str, int, float, bool, NoneType} else list(map(_as_builtin, values))
    )


def _as_builtin(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return str(os.fspath(value))
    return value.item() if isinstance(value, np.generic) else value


@dataclass(frozen=True, eq=False)
class Derived:
    """A dataclass whose identity is a hash of its class name and fields.

    Each field must be JSON-safe or have an identity. Renaming a subclass changes the names of cached files.
    """

    def __post_init__(self) -> None:
        parts = [getattr(self, field.name) for field in fields(self)]
        names = [getattr(part, "identity", [part]) for part in parts]
        vars(self)["_identity"] = None if None in names else key_of(type(self).__name__, names)

    @property
    def identity(self) -> str | None:
        identity: str | None = vars(self)["_identity"]
        return identity


class ArrowFile:
    """A memory-mapped file of columns. Only its path is pickled, so all processes share the same pages."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.identity = f"{path.parent.name}/{path.name}"
        self.contents, self.data = read_index(path)

    def columns(self) -> dict[str, "Stored"]:
        return {name: Stored(self, name) for name in self.contents.column_names}

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrowFile, (self.path,)


class Stored(Column):
    """A column of an Arrow file."""

    def __init__(self, file: ArrowFile, name: str) -> None:
        self.file = file
        self._name = name
        self.array: pa.ChunkedArray = file.contents[name]
        self._is_json = self.array.type == JSON

    @property
    def identity(self) -> str:
        return f"{self.file.identity}/{self._name}"

    def at(self, number: int) -> Any:
        value = self.array[number].as_py()
        return json.loads(value) if self._is_json and value is not None else value

    def each(self, numbers: Numbers) -> list[Any]:
        return as_python(self.values(numbers))

    def values(self, numbers: Numbers) -> pa.Array:
        return taken(self.array, numbers)

    def numbers(self, numbers: Numbers, dtype: DTypeLike = np.float64, missing: float = np.nan) -> NDArray[Any]:
        return numbers_at(self.array, numbers, dtype, missing)

    def mapped(self) -> pa.ChunkedArray:
        return self.array

    def release_pages(self) -> None:
        release_pages(self.file.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return Stored, (self.file, self._name)


@dataclass(frozen=True)
class Constant(Column):
    """The same value for every row."""

    value: Any
    is_constant = True

    @property
    def identity(self) -> str | None:
        return ascii(self.value) if type(self.value) in (str, int, float, bool, type(None)) else None

    def at(self, number: int) -> Any:
        return self.value

    def values(self, numbers: Numbers) -> pa.Array:
        return pa.repeat(as_stored([self.value])[0], len(numbers))


ABSENT = Constant(None)


@dataclass(frozen=True, eq=False)
class Picked(Derived, Column):
    """A column in which row i has the value of `source` at row `picks[i]`."""

    source: Column
    picks: Column

    def at(self, number: int) -> Any:
        return self.source.at(self.picks.at(number))

    def values(self, numbers: Numbers) -> pa.Array:
        distinct, positions = np.unique(self.picks.numbers(numbers, np.int64, 0), return_inverse=True)
        return self.source.values(distinct).take(positions)

    def numbers(self, numbers: Numbers, dtype: DTypeLike = np.float64, missing: float = np.nan) -> NDArray[Any]:
        return self.source.numbers(self.picks.numbers(numbers, np.int64, 0), dtype, missing)


@dataclass(frozen=True, eq=False)
class Either(Derived, Column):
    """A column with the values of `first`, or of `second` in rows where `decider` (by default `first`) is None."""

    first: Column
    second: Column
    decider: Column | None = None

    def at(self, number: int) -> Any:
        value = self.first.at(number)
        return self.second.at(number) if (self.decider.at(number) if self.decider else value) is None else value

    def values(self, numbers: Numbers) -> pa.Array:
        values = self.first.values(numbers)
        is_missing = flags_in((self.decider.values(numbers) if self.decider else values).is_null())
        return with_replaced(values, is_missing, self.second.values(numbers[is_missing]))


def with_replaced(values: pa.Array, where: Flags, others: pa.Array) -> pa.Array:
    """Return `values` with the items of `others`, in order, where the mask is true. The two types may differ."""
    if not where.any():
        return values
    return in_positions([values.filter(~where), others], np.argsort(where, kind="stable"))
