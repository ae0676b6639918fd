"""Another corpus, from which noises or impulse responses are drawn."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.load import Channel
from wavefeed.audio.samples import Samples
from wavefeed.augment.crop import excerpt, excerpt_of_samples
from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error, SettingError, is_fault_of_the_run
from wavefeed.tables.row import Row, blame
from wavefeed.timing import uncounted

_ATTEMPTS = 8
_KEPT_SAMPLES = 1 << 25  # 128 MB in each process


class _Kept(dict[object, Samples]):
    samples = 0


class Sounds:
    """Each row is as likely as any other. In a mixture, each source has its share. `what` is for messages.

    The shortest rows are kept once they are decoded, as many as fit `_KEPT_SAMPLES`. Which ones depends on the corpus
    alone, because a part of a row that was decoded whole may differ by rounding from a part that was decoded alone.
    """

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
        self._kept = _Kept()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_kept", "_seconds_up_to")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _kept=_Kept())

    def audio(self, row: Row, rate: int, channel: Channel) -> Samples:
        """Return all samples of a drawn row, which must not be changed."""
        key = (row.index, rate, channel)
        samples = self._kept.get(key)
        if samples is None:
            samples = row.audio(rate, channel=channel)
            if self._kept.samples + samples.size <= _KEPT_SAMPLES:
                self._kept[key] = samples
                self._kept.samples += samples.size
        return samples

    def excerpt(self, row: Row, rate: int, count: int, rng: np.random.Generator, channel: Channel) -> Samples:
        """Return `count` samples from anywhere in a drawn row, or all that it has. They must not be changed."""
        if self._seconds_up_to[row.index] * rate > _KEPT_SAMPLES:
            return excerpt(row.clip(), rate, count, rng, channel)
        return excerpt_of_samples(self.audio(row, rate, channel), rate, count, rng)

    @cached_property
    def _seconds_up_to(self) -> NDArray[np.float64]:
        """For each row, the seconds in it and in all shorter rows."""
        durations = self._corpus.durations
        order = np.argsort(durations, kind="stable")
        seconds = np.empty(len(order))
        seconds[order] = np.cumsum(durations[order])
        return seconds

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
