"""Finding rows by their positions and their ids."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wavefeed.errors import ColumnError, Error, SettingError
from wavefeed.index.values import flags_in, numbers_in
from wavefeed.tables.column import Numbers
from wavefeed.tables.view import View


def checked_positions(given: NDArray[Any], rows: int) -> Numbers:
    """Convert a mask, or positions that may count from the end, to positions from 0."""
    if given.dtype == bool and given.shape == (rows,):
        return np.flatnonzero(given)
    if given.ndim != 1 or (given.dtype.kind not in "iu" and len(given)):
        raise SettingError(f"select takes whole numbers, ids, or True or False for each of the {rows:,} rows.")
    outside = given[(given < -rows) | (given >= rows)]
    if len(outside):
        raise SettingError(f"there is no row {outside[0]} in a corpus of {rows:,}.")
    return given.astype(np.int64) % max(1, rows)


def positions_with_id(view: View, key: str) -> Numbers:
    return np.flatnonzero(flags_in(pc.equal(view.values("id").cast(pa.string()), key)))


def position_of_id(view: View, key: str) -> int:
    positions = positions_with_id(view, key)
    if len(positions) == 1:
        return int(positions[0])
    fix = " Use corpus.unique() to keep the first of each." if len(positions) else ""
    if not len(positions) and key in view.tables[0].names:
        fix = f" For the column, use corpus.column({key!r})."
    raise ColumnError(f"{view.name}: {len(positions) or 'no'} rows have the id {key!r}.{fix}")


def positions_of_ids(view: View, ids: list[str]) -> Numbers:
    """Return the position of the one row that has each of `ids`."""
    wanted = pa.array(ids).dictionary_encode()
    id_indexes = numbers_in(pc.index_in(view.values("id").cast(pa.string()), wanted.dictionary), np.int32, -1)
    hits = np.flatnonzero(id_indexes >= 0)
    counts = np.bincount(id_indexes[hits], minlength=len(wanted.dictionary))
    bad_ids = np.flatnonzero(counts != 1)
    if len(bad_ids):
        raise Error(
            f"{view.name}: {counts[bad_ids[0]] or 'no'} rows have the id {wanted.dictionary[bad_ids[0]].as_py()!r}. "
            f"Ids that do not name exactly one row: {len(bad_ids):,} of {len(counts):,}. Remove them, or select by "
            "position."
        )
    positions: Numbers = hits[np.argsort(id_indexes[hits])][wanted.indices.to_numpy()]
    return positions
