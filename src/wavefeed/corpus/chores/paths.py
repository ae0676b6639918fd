"""Putting the root before many relative paths at once."""

import os

import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.corpus.columns import Numbers, Root
from wavefeed.corpus.table import Table

_ABSOLUTE = r"^(/|\w+://)"


def with_folder(paths: pa.Array, table: Table, numbers: Numbers, column: str) -> pa.Array:
    """These rows' paths, each after its root unless it is absolute. That locates a plain path in a local root."""
    roots = table.own_roots.get(column, table.roots)
    if isinstance(roots, Root):
        folders = os.path.join(roots.folder, "")
    else:
        folders = pa.array([os.path.join(roots.at(number).folder, "") for number in numbers.tolist()], pa.string())
    return pc.if_else(
        pc.match_substring_regex(paths, _ABSOLUTE), paths, pc.binary_join_element_wise(folders, paths, "")
    )
