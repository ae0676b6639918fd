"""Finding the rows that `Corpus.select` is given."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wavefeed.corpus.column_values import whole_column
from wavefeed.corpus.columns import Numbers
from wavefeed.corpus.predicates import column_of
from wavefeed.corpus.table import Table
from wavefeed.corpus.view import View
from wavefeed.errors import ColumnError, Error, SettingError
from wavefeed.index.values import flags_in


def checked_places(given: NDArray[Any], rows: int) -> Numbers:
    """The places that `given` stands for: places, which may count from the end, or a mask."""
    if given.dtype == bool and given.shape == (rows,):
        return np.flatnonzero(given)
    if given.ndim != 1 or (given.dtype.kind not in "iu" and len(given)):
        raise SettingError(f"select takes whole numbers, ids, or True or False for each of the {rows:,} rows.")
    outside = given[(given < -rows) | (given >= rows)]
    if len(outside):
        raise SettingError(f"there is no row {outside[0]} in a corpus of {rows:,}.")
    return given.astype(np.int64) % max(1, rows)


def places_with_id(view: View, key: str) -> Numbers:
    is_it = pc.equal(whole_column(view, "id").cast(pa.string()), key).fill_null(False)
    return np.flatnonzero(flags_in(is_it))


def place_of_id(view: View, key: str) -> int:
    places = places_with_id(view, key)
    if len(places) == 1:
        return int(places[0])
    remedy = " Use corpus.unique() to keep the first of each." if len(places) else ""
    if not len(places) and key in view.tables[0].names:
        remedy = f" For the column, use corpus.column({key!r})."
    raise ColumnError(f"{view.name}: {len(places) or 'no'} rows have the id {key!r}.{remedy}")


def places_of(view: View, ids: list[str]) -> Numbers:
    """The place of the row that has each of `ids`."""
    wanted = pa.array(ids).dictionary_encode()

    def which_wanted(table: Table, rows: Numbers) -> Numbers:
        found = np.empty(len(rows), np.int64)
        for places in table.stretches(rows):
            found[places] = pc.index_in(column_of(table, "id", rows[places]), wanted.dictionary).fill_null(-1)
        return found

    which = view.gathered(which_wanted, np.int64)
    hits = np.flatnonzero(which >= 0)
    counts = np.bincount(which[hits], minlength=len(wanted.dictionary))
    odd = np.flatnonzero(counts != 1)
    if len(odd):
        raise Error(
            f"{view.name}: {counts[odd[0]] or 'no'} rows have the id {wanted.dictionary[odd[0]].as_py()!r}. "
            f"Ids that do not name one row: {len(odd):,} of {len(counts):,}."
        )
    places: Numbers = hits[np.argsort(which[hits])][wanted.indices.to_numpy()]
    return places
