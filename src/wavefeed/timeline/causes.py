"""The causes for which cutting drops something. Each is worded so that a message can put its count after it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

NO_SEGMENTS = "rows without segments"
BAD_SEGMENTS = "rows with a bad segment"
OUTSIDE = "segments that reach outside their row"
NO_LENGTH = "segments of no length"
UNANNOTATED = "segments that overlap an unannotated time span"
NO_TEXT = "segments without text"
REPEATED = "segments with the times, speaker and text of another"
ALTERNATIVE = "segments that give other text for the times of another, as a second translation does"
TOO_LONG = "segments that are longer than a window"
LONG_OVERLAP = "segments that overlap each other for longer than a window"
MIXED = "segments that overlap one that apart= separates from them"
BESIDE_UNUSED = "segments that overlap a segment that is not used"
TOO_SHORT = "chunks shorter than min_seconds"
NOT_ANNOTATED = "rows with nothing annotated"

LOSSES = {
    OUTSIDE: "Correct their times",
    ALTERNATIVE: "Filter the rows first",
    TOO_LONG: "Make the windows longer",
    LONG_OVERLAP: "Make the windows longer",
    MIXED: "Remove apart=",
    BESIDE_UNUSED: "Call windows() before any filter or split",
}
"""The causes for which `windows` would lose transcribed speech, each with its fix."""

DropCounts = Counter[str]
"""The number of dropped items for each cause."""
EXAMPLE = "example: "
"""The prefix for a cause under which `DropCounts` stores the number of the first affected row, plus 1."""


def count(counts: DropCounts, cause: str, rows: Sequence[int] | np.ndarray) -> None:
    """Count one dropped segment for each of these rows, and remember the first row as the example."""
    counts[cause] += len(rows)
    if len(rows):
        counts.setdefault(EXAMPLE + cause, int(rows[0]) + 1)
