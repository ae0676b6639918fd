"""The folders that relative paths start from, as columns."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.errors import Error
from wavefeed.storage.access import Access, Location, withheld_url
from wavefeed.storage.addresses import (
    from_windows,
    is_command,
    is_of_windows,
    is_relative,
    joined,
    without_root_variable,
)
from wavefeed.storage.cache import key_of
from wavefeed.storage.pipes import as_pipe
from wavefeed.tables.column import Column, Derived, Numbers

SOURCE = "source"
"""The column that picks a row's root if `root=` is a dict."""
_OTHERS = "*"


@dataclass(frozen=True)
class Root(Column):
    """A folder, with the settings for accessing its files. A root is also a constant column of itself."""

    folder: str
    access: Access
    is_constant = True

    @property
    def identity(self) -> str:
        return self.folder

    def at(self, number: int) -> "Root":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Root, (withheld_url(self.folder), self.access)

    def __fspath__(self) -> str:
        return self.folder

    def locate(self, path: str, column: str) -> Location:
        """Return the location of a path that is given in `column`."""
        if isinstance(path, Location):  # a function of a row took it from `row.path`, perhaps of another corpus
            return Location(path, path.access, path.folder, column, path.root)
        path = as_pipe(without_root_variable(from_windows(path, self.folder) if is_of_windows(path) else path))
        if is_command(path):
            return Location(path, self.access, self.folder, column)
        if is_relative(path):
            return Location(joined(self.folder, path), self.access, "", column, self.folder)
        return Location(path, self.access, "", column, "")


@dataclass(frozen=True, eq=False)
class PickedRoots(Column):
    """A column of roots, in which each row has the root for its value in `picker`."""

    picker: Column
    by_value: Mapping[str, Root]

    @property
    def identity(self) -> str | None:
        folders = {value: root.folder for value, root in self.by_value.items()}
        return self.picker.identity and key_of(self.picker.identity, folders)

    def at(self, number: int) -> Root:
        value = self.picker.at(number)
        root = self.by_value.get(str(value), self.by_value.get(_OTHERS))
        if root is None:
            raise Error(f"root= has no folder for its source, {value!r}. Add one, or add '*' for all other sources.")
        return root

    def each(self, numbers: Numbers) -> list[Root]:
        codes = self.picker.values(numbers).cast(pa.string()).dictionary_encode(null_encoding="encode").indices
        _, firsts = np.unique(codes, return_index=True)
        return list(np.array(super().each(numbers[firsts]))[codes])


@dataclass(frozen=True, eq=False)
class FullPaths(Derived, Column):
    """A column of paths, each joined to its root's folder. For an ordinary local path, this is its location."""

    paths: Column
    roots: Column

    def at(self, number: int) -> str | None:
        path: str | None = self.paths.at(number)
        return path and (path if "://" in path else os.path.join(self.roots.at(number).folder, path))

    def values(self, numbers: Numbers) -> pa.Array:
        return with_folders(
            self.paths.values(numbers), self.roots.each(numbers[:1] if self.roots.is_constant else numbers)
        )


def with_folders(paths: pa.Array, roots: list[Root]) -> pa.Array:
    """Join each relative path to the folder of its root. `roots` has one root for each path, or one for all."""
    folders = pa.array([os.path.join(root.folder, "") for root in roots], pa.string())
    paths = paths.cast(pa.string())
    full = pc.binary_join_element_wise(folders[0] if len(folders) == 1 else folders, paths, "")
    return pc.if_else(pc.match_substring_regex(paths, r"^(/|\w+://)"), paths, full)
