"""Random choice from a corpus of noises or impulse responses."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.load import Channel
from wavefeed.audio.samples import Samples
from wavefeed.augment.crop import excerpt, excerpt_of_samples
from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error, SettingError, is_run_error
from wavefeed.tables.row import Row, blame
from wavefeed.timing import uncounted

_ATTEMPTS = 8
_KEPT_SAMPLES = 1 << 25  # 128 MB in each process


class _Cache(dict[object, Samples]):
    samples = 0


class Sounds:
    """A corpus of noises or impulse responses, with a cache of decoded rows. `what` names a row in messages.

    All rows are equally likely. In a mixture, each source is chosen by its weight.

    `excerpt` caches the shortest rows, as many as fit in `_KEPT_SAMPLES`. That set must depend only on the corpus, not
    on the order of use, because a slice of a fully decoded row may differ by rounding from a part that is decoded
    alone.
    """

    def __init__(self, corpus: Corpus, what: str) -> None:
        if not isinstance(corpus, Corpus):
            raise SettingError(f"{what} must come from a corpus, not {corpus!r}. Open it with wavefeed.open.")
        if not len(corpus):
            raise SettingError(
                f"{what} must come from a corpus that has rows. Check whether a filter dropped them all."
            )
        self._corpus = corpus
        self._what = what
        weights = np.zeros(len(corpus))
        durations = corpus.durations  # this also reports a missing file before training starts
        for _, indices, rows in corpus.view.quotas(durations):
            weights[indices] = rows / max(1, len(indices))
        self._ends = np.cumsum(weights)
        self._kept = _Cache()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_kept", "_seconds_up_to")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _kept=_Cache())

    def audio(self, row: Row, rate: int, channel: Channel) -> Samples:
        """Return all samples of a row. They may be cached, so the caller must not modify them."""
        key = (row.index, rate, channel)
        samples = self._kept.get(key)
        if samples is None:
            samples = row.audio(rate, channel=channel)
            if self._kept.samples + samples.size <= _KEPT_SAMPLES:
                self._kept[key] = samples
                self._kept.samples += samples.size
        return samples

    def excerpt(self, row: Row, rate: int, count: int, rng: np.random.Generator, channel: Channel) -> Samples:
        """Return up to `count` samples from a random position in a row. The caller must not modify them."""
        if self._seconds_up_to[row.index] * rate > _KEPT_SAMPLES:
            return excerpt(row.clip(), rate, count, rng, channel)
        return excerpt_of_samples(self.audio(row, rate, channel), rate, count, rng)

    @cached_property
    def _seconds_up_to(self) -> NDArray[np.float64]:
        """For each row, the total duration of that row and all shorter rows."""
        durations = self._corpus.durations
        order = np.argsort(durations, kind="stable")
        seconds = np.empty(len(order))
        seconds[order] = np.cumsum(durations[order])
        return seconds

    def drawn(self, read: Callable[[Row], Samples], rng: np.random.Generator) -> Samples | None:
        """Return `read(row)` for a random row. Try another row after silence, and return None if all were silent."""
        for _ in range(_ATTEMPTS):
            row = self._corpus[int(np.searchsorted(self._ends[:-1], rng.random() * self._ends[-1], side="right"))]
            try:
                with uncounted(), blame(row):
                    samples = read(row)
            except Error as error:
                if is_run_error(error):
                    raise
                raise Error(f"{self._what} that was chosen for this row cannot be used: {error}") from None
            if samples.any():
                return samples
        return None
