"""Why something is missing from a cut corpus. Each cause is worded to go before its count in a message."""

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
"""The causes by which `windows` would lose transcribed speech, each with a fix."""

Counts = Counter[str]
"""How much each cause has dropped."""
EXAMPLE = "example: "
"""Goes before a cause, for the number of the first row that it applies to, plus 1."""


def count(counts: Counts, cause: str, rows: Sequence[int] | np.ndarray) -> None:
    """Count a dropped segment of each of these rows."""
    counts[cause] += len(rows)
    if len(rows):
        counts.setdefault(EXAMPLE + cause, int(rows[0]) + 1)
