"""The result of a comparison with a test set."""

from typing import NamedTuple

from wavefeed.tables.column import Numbers

OVERLAP = "overlap a test clip in the same file"
COPY = "have a copy of a test clip's audio"
SENTENCE = "have a test sentence"
RUN = "share a run of ten words with a test row"


class Leak(NamedTuple):
    """Some rows that leak for one cause. A row may be listed more than once."""

    cause: str
    rows: Numbers
    test_rows: Numbers
    """For each of `rows`, a test row that it shares audio or text with."""
