"""The texts of rows, and their counts of tokens."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.corpus import Corpus
from wavefeed.tables.row import Row
from wavefeed.tables.sizes import sizes_of

Counts = NDArray[np.int64]
MOST_KEPT_PROMPTS = 4096
"""While tokens are counted, the template is rendered once for each of this many prompts."""
_Text = TypeVar("_Text")


def text_or(row: Row, column: str, default: str) -> str:
    """The text in a column that may be absent or blank."""
    return row.text(column) if row.get(column) else default


def token_counts(
    corpus: Corpus,
    read: Callable[[Row], _Text],
    count: Callable[[_Text], int],
    *key: object,
    columns: Sequence[str] | None = None,
) -> Counts:
    """As `Corpus.measure`, in whole numbers. `columns` names all that `read` reads, if that is known."""
    return sizes_of(corpus.view, read, count, key, columns).astype(np.int64)


def source_has(row: Row, column: str) -> bool:
    """Return whether the corpus that the row came from has `column`. Combining corpora fills it in with None."""
    if column not in row:
        return False
    return row.get(column) is not None or not row.table.column(row.table.names[column]).is_constant
