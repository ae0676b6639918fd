"""Columns that an Arrow expression computes. They are computed once, and kept in the cache."""

import hashlib
import pickle
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.corpus.columns import ArrowFile, Numbers, Stored
from wavefeed.corpus.predicates import column_of, read_by
from wavefeed.corpus.table import Table
from wavefeed.errors import SettingError
from wavefeed.index.column_file import write_columns
from wavefeed.index.values import JSON, in_places, to_array
from wavefeed.manifests.readers.arrow import as_column
from wavefeed.storage.cache import made_once

_ROWS_AT_ONCE = 1 << 16
_VALUE = "wavefeed:value"


def computed(expression: pc.Expression, name: str, table: Table, numbers: Numbers) -> pa.Array:
    """The new column's values in these rows."""
    groups = list(table.stretches(numbers))
    pieces = [_of_near_rows(expression, name, table, numbers[places]) for places in groups]
    return in_places([pa.nulls(0), *pieces], np.concatenate([np.empty(0, np.int64), *groups]))


def cached(expression: pc.Expression, name: str, table: Table, numbers: Numbers) -> Stored:
    """The same as a column of the whole table, which is null in other rows. The table's `content` must be known."""
    is_wanted = np.zeros(table.size, bool)
    is_wanted[numbers] = True

    def batches() -> Iterator[dict[str, pa.Array]]:
        for first in range(0, table.size, _ROWS_AT_ONCE):
            own = is_wanted[first : first + _ROWS_AT_ONCE]
            if not own.any():
                yield {_VALUE: pa.nulls(len(own))}
                continue
            values = _of_near_rows(expression, name, table, first + np.flatnonzero(own))
            table.release_pages()
            yield {_VALUE: values if own.all() else values.take(pa.array(np.cumsum(own) - 1, mask=~own))}

    key = hashlib.sha256(pickle.dumps(expression) + np.packbits(is_wanted).tobytes()).hexdigest()
    path = table.cache_file(".columns", table.content, sorted(table.names.items()), key, name == "text", pa.__version__)
    made_once(path, lambda out: write_columns(out, batches()), private=True)
    return ArrowFile(path).columns()[_VALUE]


def _of_near_rows(expression: pc.Expression, name: str, table: Table, numbers: Numbers) -> pa.Array:
    from pyarrow import acero  # it takes a while to import

    columns = {own: column_of(table, column, numbers) for own, column in read_by(expression, table).items()}
    source = acero.TableSourceNodeOptions(pa.table(columns | {_VALUE: pa.nulls(len(numbers))}))
    steps = [("table_source", source), ("project", acero.ProjectNodeOptions([expression], [_VALUE]))]
    try:
        result = acero.Declaration.from_sequence([acero.Declaration(*step) for step in steps]).to_table(
            use_threads=False
        )
    except (pa.ArrowException, TypeError) as error:
        raise SettingError(
            f"{table.name}: {name}={expression} cannot be computed: {str(error).splitlines()[0][:200]}. "
            f"The columns are {', '.join(map(repr, table.listed))}."
        ) from None
    values = result[_VALUE].combine_chunks()
    values = values if values.type == pa.bool_() else to_array(as_column(values))
    if name == "text" and values.type in (pa.float64(), pa.bool_(), JSON):
        raise SettingError(f"the new text must be text, but {expression} gives {result[_VALUE].type}.")
    return values.cast(pa.string()) if name == "text" else values
