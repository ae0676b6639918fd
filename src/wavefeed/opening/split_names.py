"""A `split` column for a corpus whose folders or files are named after a training split and a held-out one."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.columns.named_splits import SPLIT
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.splits import SPLIT_WORD, kind_of_split, split_word
from wavefeed.storage.paths import address_of
from wavefeed.tables.column import Column, Constant, Derived, Numbers
from wavefeed.tables.field import Field
from wavefeed.tables.table import Table

_UNNAMED = "other"


def with_splits_of_files(table: Table, manifest: Manifest, format: str) -> Table:
    """Return the table of several shards, or of a folder of audio, with the split that each row's file is in."""
    if format in ("folder", "librispeech") and manifest.files:
        names, column = (
            {name.rpartition("/")[0] for name in manifest.files},
            _Named(table.column("audio"), "", "[^/]*$"),
        )
    else:
        addresses = list(map(address_of, manifest.parts))
        common = _common_folder(addresses)
        names, column = (
            {address.removeprefix(common) for address in addresses},
            _Named(table.full_paths(), common, "#.*"),
        )
    return table.with_fields({SPLIT: Field(column)}) if SPLIT not in table.names and _are_splits(names) else table


def with_splits_of_manifests(tables: Sequence[Table]) -> list[Table]:
    """Return the tables of several manifests, each with the split that it is named after."""
    common = _common_folder([table.origin.name for table in tables])
    names = [table.origin.name.removeprefix(common) for table in tables]
    if any(SPLIT in table.names for table in tables) or not _are_splits(set(names)):
        return list(tables)
    columns = (Constant(split_word(name) or _UNNAMED) for name in names)
    return [table.with_fields({SPLIT: Field(column)}) for table, column in zip(tables, columns, strict=True)]


def _common_folder(paths: list[str]) -> str:
    return "".join(os.path.commonprefix(paths).rpartition("/")[:2])  # noqa: RUF071, as URLs are among them


def _are_splits(names: set[str]) -> bool:
    kinds = set(map(kind_of_split, names)) - {None}
    return "train" in kinds and len(kinds) > 1


@dataclass(frozen=True, eq=False)
class _Named(Derived, Column):
    """A column of the first split name in each path, between the prefix `folder` and the pattern `ending`."""

    paths: Column
    folder: str
    ending: str

    def at(self, number: int) -> str:
        return str(self._names(pa.array([self.paths.at(number)], pa.string()))[0].as_py())

    def values(self, numbers: Numbers) -> pa.Array:
        return self._names(self.paths.values(numbers).cast(pa.string()))

    def _names(self, paths: pa.Array) -> pa.Array:
        paths = pc.replace_substring_regex(pc.utf8_slice_codeunits(paths, len(self.folder)), self.ending, "")
        return pc.struct_field(pc.extract_regex(pc.utf8_lower(paths), SPLIT_WORD), 0).fill_null(_UNNAMED)
