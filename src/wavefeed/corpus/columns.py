"""Where a column's values come from, and where its relative paths start."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wavefeed.errors import Error
from wavefeed.index.schema import read_index
from wavefeed.index.values import JSON
from wavefeed.manifests.annotations.segment import with_usual_keys
from wavefeed.storage.access import Access, Location
from wavefeed.storage.addresses import is_command, is_relative, joined, without_root_variable
from wavefeed.storage.cache import release_pages
from wavefeed.storage.pipes import as_pipe

Numbers = NDArray[np.int64]
"""Rows, by their numbers in a table or their places in a corpus."""
Seconds = NDArray[np.float64]

SOURCE = "source"
"""The column that picks a row's root, where `root=` is a dict."""
OTHERS = "*"
"""The key of that dict for all other sources."""


class Column(ABC):
    """A value for each row of a table."""

    @abstractmethod
    def at(self, number: int) -> Any:
        """One row's value, or None."""

    def take(self, numbers: Numbers) -> pa.Array | None:
        """The values of rows that lie close together, in rising order. None unless Arrow holds them as they are."""
        return None

    def drawn(self, number: int, offset: float) -> Any:
        """The value of a random chunk that starts so many seconds into its recording."""
        return self.at(number)

    @property
    def identity(self) -> str | None:
        """Stands for all its values, if anything short does."""
        return None


class ArrowFile:
    """A file of columns, mapped into memory. It pickles as its path, so all processes share the same pages."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.contents, self._data = read_index(path)

    def columns(self) -> dict[str, "Stored"]:
        return {name: Stored(self, name) for name in self.contents.column_names}

    def release_pages(self) -> None:
        release_pages(self._data)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrowFile, (self.path,)


class Stored(Column):
    """A column of an Arrow file."""

    def __init__(self, file: ArrowFile, name: str) -> None:
        self.file = file
        self._name = name
        self.array: pa.ChunkedArray = file.contents[name]
        self._is_json = self.array.type == JSON

    def at(self, number: int) -> Any:
        value = self.array[number].as_py()
        return json.loads(value) if self._is_json and value is not None else value

    def take(self, numbers: Numbers) -> pa.Array | None:
        return None if self._is_json else self.as_stored(numbers)

    def as_stored(self, numbers: Numbers) -> pa.Array:
        """As `take`, but a column of JSON gives its text."""
        first = numbers[0]
        near = self.array[first : numbers[-1] + 1].combine_chunks()
        return near if len(near) == len(numbers) and (np.diff(numbers) == 1).all() else near.take(numbers - first)

    def mapped_anew(self) -> "Stored":
        """The same column, for one pass over much of it. The pages that are read leave this process with it."""
        return Stored(ArrowFile(self.file.path), self._name)

    @property
    def identity(self) -> str:
        return f"{self.file.path.parent.name}/{self.file.path.name}/{self._name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return Stored, (self.file, self._name)


@dataclass(frozen=True, eq=False)
class SegmentLists(Column):
    """Stored lists of segments, in which each gets the four usual keys beside those that it was written with."""

    lists: Stored

    def at(self, number: int) -> Any:
        return with_usual_keys(self.lists.at(number))

    @property
    def identity(self) -> str:
        return self.lists.identity


@dataclass(frozen=True)
class Constant(Column):
    """The same value for every row."""

    value: Any

    def at(self, number: int) -> Any:
        return self.value

    def take(self, numbers: Numbers) -> pa.Array | None:
        is_plain = type(self.value) in (str, float, bool, type(None))
        return pa.repeat(self.value, len(numbers)) if is_plain else None


ABSENT = Constant(None)


class Root(NamedTuple):
    """A folder that relative paths start from, with the settings by which its files are reached."""

    folder: str
    access: Access

    def at(self, number: int) -> "Root":
        """One root serves as the `Roots` of all rows."""
        return self

    def locate(self, path: str, column: str) -> Location:
        """Where a path that is given in `column` leads."""
        if isinstance(path, Location):  # a function of a row took it from `row.path`, perhaps of another corpus
            return Location(path, path.access, path.folder, column, path.root)
        path = as_pipe(without_root_variable(path))
        if is_command(path):
            return Location(path, self.access, self.folder, column)
        if is_relative(path):
            return Location(joined(self.folder, path), self.access, "", column, self.folder)
        return Location(path, self.access, "", column, "")


class Roots(Protocol):
    """A root for each row of a table."""

    def at(self, number: int, /) -> Root: ...


@dataclass(frozen=True, eq=False)
class PickedRoots:
    """For each row, the root that goes with its value in `picker`."""

    picker: Column
    by_value: Mapping[str, Root]

    def at(self, number: int) -> Root:
        value = self.picker.at(number)
        root = self.by_value.get(str(value), self.by_value.get(OTHERS))
        if root is None:
            raise Error(f"root= has no folder for its source, {value!r}. Add one, or add '*' for all other sources.")
        return root
