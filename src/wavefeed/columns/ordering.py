"""Sorting rows, and dropping duplicates."""

import zlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wavefeed.columns.reading import probed_values
from wavefeed.errors import SettingError
from wavefeed.index.values import JSON, flags_in
from wavefeed.tables.column import BLOCK_ROWS, Numbers
from wavefeed.tables.table import Table
from wavefeed.tables.view import View

_MAX_RANKED_TEXTS = 1 << 16
_SAMPLED_TEXTS = 4096


def sorted_rows(view: View, names: Sequence[str], *, reverse: bool) -> View:
    """Return the rows sorted by these columns, for `Corpus.sort`."""
    keys: dict[str, pa.Array] = {}
    for name in names:
        values = probed_values(view, name)
        if values.type == JSON:
            raise SettingError(f"the column {name!r} is nested or mixes types. Sort by a column of texts or numbers.")
        if values.type != pa.null():
            keys[str(len(keys))] = _sort_key(values)
    if not keys:
        return view
    order = pc.sort_indices(pa.table(keys), [(key, "descending" if reverse else "ascending") for key in keys])
    return view.at(order.to_numpy().astype(np.int64))


def _sort_key(values: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """Return values that sort faster: ranks for texts that repeat, and one array instead of many chunks."""
    if values.type != pa.string():
        return values.combine_chunks()
    if len(pc.unique(values[:BLOCK_ROWS])) > _MAX_RANKED_TEXTS:
        return values.cast(pa.large_string()).combine_chunks()
    distinct = pc.unique(values).drop_null()
    return pc.index_in(values, distinct.take(pc.sort_indices(distinct))).combine_chunks()


def unique_rows(view: View, names: Sequence[str]) -> View:
    """Return the rows for `Corpus.unique`. Values are compared by 96-bit hashes, so that they are never copied."""
    columns = [view.column_named(name) for name in names]
    if "duration" in columns:
        view.durations()
    hashes = np.zeros((2, len(view)), np.int64)
    has_value = np.zeros(len(view), bool)
    firsts = [np.empty(0, np.int64)]
    for number, rows in enumerate(view.blocks(BLOCK_ROWS)):
        positions = np.arange(number * BLOCK_ROWS, number * BLOCK_ROWS + len(rows))
        for part in filter(lambda part: len(part.numbers), rows.parts()):
            within = positions[part.positions]
            for column in columns:  # two manifests may have one relative path for different audio
                texts = View([part.table], part.numbers).array(Table.full_paths if column == "audio" else column)
                has_value[within] |= flags_in(texts.is_valid())
                hashes[:, within] = hashes[:, within] * 1_000_003 + _hashes(texts.cast(pa.string()))
        firsts.append(positions[_firsts_of(hashes[:, positions[0] : positions[-1] + 1])])
    candidates = np.concatenate(firsts)
    is_kept = ~has_value
    is_kept[candidates[_firsts_of(hashes.take(candidates, axis=1))]] = True
    return view.where(is_kept)


def _firsts_of(hashes: NDArray[np.int64]) -> Numbers:
    """Return the first position of each distinct pair of hashes, in ascending order."""
    order = np.argsort(hashes[1])
    is_new = np.ones(len(order), bool)
    is_new[1:] = (np.diff(hashes[0][order]) != 0) | (np.diff(hashes[1][order]) != 0)
    return np.sort(np.minimum.reduceat(order, np.flatnonzero(is_new)))


def _hashes(texts: pa.Array) -> NDArray[np.int64]:
    """Return two hashes for each text, shaped (2, texts). They are valid only within this process."""
    if len(pc.unique(texts[:_SAMPLED_TEXTS])) < min(len(texts), _SAMPLED_TEXTS) / 2:  # hash repeated texts only once
        coded = texts.dictionary_encode(null_encoding="encode")
        return _hashes(coded.dictionary)[:, coded.indices.to_numpy()]
    encoded = texts.cast(pa.binary()).fill_null(b"\xff").to_numpy(zero_copy_only=False)
    return np.array([np.fromiter(map(function, encoded), np.int64, len(encoded)) for function in (zlib.crc32, hash)])
