"""Reading a row's codec codes from any storage, and measuring them across a corpus."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.storage.arrays import array_at
from wavefeed.tables import prepared
from wavefeed.tables.prepared import CODES
from wavefeed.tables.row import Row
from wavefeed.tables.sizes import sizes_of_files
from wavefeed.tables.view import View
from wavefeed.tasks.parts.texts import RowCounts


def codes_of(row: Row, column: str = CODES) -> Any:
    """Return the row's codes without checking them. Lists stay lists, because their lengths may differ."""
    codes = row[column]
    if codes is None:
        row.check_not_outdated(column)
    return codes if codes is None or isinstance(codes, list) else row.array(column)


def are_prepared(view: View, column: str = CODES) -> bool:
    """Return whether `prepare` made every row's codes, so that their lengths are in a column."""
    return all(codec.get("kind") == "codes" for codec in prepared.distinct_facts(view, column))


def sizes_of_codes(view: View, size: Callable[[Any], int], key: object, column: str = CODES) -> RowCounts:
    """Return `size(codes)` for each row. `size` must never return 0.

    The sizes of codes in files are cached under `key`, so each file is opened only once.
    """
    sizes = np.fromiter(view.each(lambda row: 0 if _in_file(row, column) else size(codes_of(row, column))), np.int64)
    in_files = sizes == 0
    sizes[in_files] = sizes_of_files(
        view.where(in_files), lambda row: row.path(column), lambda path: size(array_at(path, column)), key
    )
    return sizes


def as_array(values: Any) -> NDArray[Any]:
    return values.numpy(force=True) if hasattr(values, "detach") else np.asarray(values)


def _in_file(row: Row, column: str) -> bool:
    return isinstance(row[column], str | os.PathLike)
