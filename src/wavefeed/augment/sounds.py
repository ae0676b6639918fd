"""Another corpus, from which noises or impulse responses are drawn."""

from collections.abc import Callable

import numpy as np

from wavefeed.audio.samples import Samples
from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error, SettingError, is_fault_of_the_run
from wavefeed.tables.row import Row, blame
from wavefeed.timing import uncounted

_ATTEMPTS = 8


class Sounds:
    """Each row is as likely as any other. In a mixture, each source has its share. `what` is for messages."""

    def __init__(self, corpus: Corpus, what: str) -> None:
        if not isinstance(corpus, Corpus):
            raise SettingError(f"{what} must come from a corpus, as wavefeed.open gives it, not {corpus!r}.")
        if not len(corpus):
            raise SettingError(f"{what} must come from a corpus that has rows. Has a filter left them all out?")
        self._corpus = corpus
        self._what = what
        odds = np.zeros(len(corpus))
        durations = corpus.durations  # which also finds a missing file before training
        for _, places, rows in corpus.view.quotas(durations):
            odds[places] = rows / max(1, len(places))
        self._ends = np.cumsum(odds)

    def drawn(self, read: Callable[[Row], Samples], rng: np.random.Generator) -> Samples | None:
        """What `read` gives for a drawn row. Silence is drawn again, and None means that nothing else came."""
        for _ in range(_ATTEMPTS):
            row = self._corpus[int(np.searchsorted(self._ends[:-1], rng.random() * self._ends[-1], side="right"))]
            try:
                with uncounted(), blame(row):
                    samples = read(row)
            except Error as error:
                if is_fault_of_the_run(error):
                    raise
                raise Error(f"{self._what} that was drawn for it is at fault: {error}") from None
            if samples.any():
                return samples
        return None
