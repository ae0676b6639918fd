"""The texts of rows, and their counts of tokens."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.row import Row

Counts = NDArray[np.int64]
_Text = TypeVar("_Text")


def text_or(row: Row, column: str, default: str) -> str:
    """The text in a column that may be absent or blank."""
    return row.text(column) if row.get(column) else default


def token_counts(corpus: Corpus, read: Callable[[Row], _Text], count: Callable[[_Text], int], *key: object) -> Counts:
    """As `Corpus.measure`, in whole numbers."""
    return corpus.measure(read, count, key=key).astype(np.int64)
