"""A random part of a clip."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from wavefeed.audio.load import Excerpt
from wavefeed.audio.samples import Samples
from wavefeed.augment.base import as_clip
from wavefeed.corpus.row import Row
from wavefeed.errors import real_number

_SPARE_SECONDS = 0.002  # for the rounding of lengths at two rates
_LEAST_SAVING_SECONDS = 0.5


@dataclass(frozen=True)
class Crop:
    """Keeps `seconds` of a longer clip, from a place that is drawn evenly. A shorter clip is kept whole.

    A task refuses it where the batch holds a transcript. As the first augmentation, it has only that part decoded.
    """

    seconds: float

    def __post_init__(self) -> None:
        real_number("seconds", self.seconds, above=0)

    def __call__(self, samples: ArrayLike, rate: int, rng: np.random.Generator) -> Samples:
        clip, count = as_clip(samples), self._count(rate)
        first = rng.integers(max(0, len(clip) - count) + 1)
        return clip[first : first + count]

    def _of_row(self, row: Row, rate: int, rng: np.random.Generator) -> Samples:
        return excerpt(row, rate, self._count(rate), rng)

    def _count(self, rate: int) -> int:
        return max(1, int(self.seconds * rate + 1e-6))


def excerpt(row: Row, rate: int, count: int, rng: np.random.Generator) -> Samples:
    """`count` samples from anywhere in a row, or all that it has."""
    seconds = count / rate + _SPARE_SECONDS
    if row.duration > seconds + _LEAST_SAVING_SECONDS:
        return row._read(rate, None, Excerpt(rng.random(), seconds))[:count]
    samples = row.audio(rate)
    first = rng.integers(max(0, len(samples) - count) + 1)
    return samples[first : first + count]
