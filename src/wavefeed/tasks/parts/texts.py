"""Reading the texts of rows, and counting their tokens."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.corpus import Corpus
from wavefeed.tables.row import Row
from wavefeed.tables.sizes import sizes_of

RowCounts = NDArray[np.int64]
MAX_CACHED_PROMPTS = 4096
"""The number of prompts whose rendered template is cached while tokens are counted."""
_Value = TypeVar("_Value")


def text_or(row: Row, column: str, default: str) -> str:
    """Return the text in a column, or `default` if it is missing or empty."""
    return row.text(column) if row.get(column) else default


def token_counts(
    corpus: Corpus,
    read: Callable[[Row], _Value],
    count: Callable[[_Value], int],
    *key: object,
    columns: Sequence[str] | None = None,
) -> RowCounts:
    """Return what `Corpus.measure` returns, as integers. `columns` lists all columns that `read` reads, if known."""
    return sizes_of(corpus.view, read, count, key, columns).astype(np.int64)


def source_has(row: Row, column: str) -> bool:
    """Return whether the corpus that the row came from has `column`. Combining corpora fills it in with None."""
    if column not in row:
        return False
    return row.get(column) is not None or not row.table.column(row.table.names[column]).is_constant
