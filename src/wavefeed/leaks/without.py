"""`Corpus.without`. The training set is read a block at a time, so memory grows only with the test set."""

from collections.abc import Iterator

import numpy as np

from wavefeed.errors import log_note
from wavefeed.leaks.audio import audio_leaks
from wavefeed.leaks.leak import COPY, OVERLAP, RUN, SENTENCE, Leak
from wavefeed.leaks.texts import text_leaks
from wavefeed.tables.view import View


def leaks_of(view: View, test: View, by: str | None = None) -> Iterator[Leak]:
    """Yield the leaks of audio, and then those of text. `by` chooses one of the two."""
    if len(view) and len(test):
        yield from audio_leaks(view, test) if by != "text" else ()
        yield from text_leaks(view, test) if by != "audio" else ()


def without_leaks(view: View, test: View, by: str | None) -> View:
    """Return the rows that do not leak, and log how many do. A row is counted under the first of its causes."""
    causes = (OVERLAP, COPY, SENTENCE, RUN)
    first_cause = np.full(len(view), len(causes), np.uint8)
    for cause, rows, _ in leaks_of(view, test, by):
        first_cause[rows] = np.minimum(first_cause[rows], causes.index(cause))
    kept = first_cause == len(causes)
    counts = [f"{count:,} {cause}" for index, cause in enumerate(causes) if (count := (first_cause == index).sum())]
    if counts:
        log_note(f"Dropped {len(view) - kept.sum():,} of {len(view):,} rows for {test.name}: {'; '.join(counts)}.")
    return view.where(kept) if counts else view
