"""A random part of a clip."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from wavefeed.audio.clip import Clip
from wavefeed.audio.load import Channel, Excerpt
from wavefeed.audio.samples import Samples
from wavefeed.augment.base import as_samples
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

    @property
    def crop_seconds(self) -> float:
        """The most that it leaves of a clip."""
        return self.seconds

    def __call__(self, samples: ArrayLike, rate: int, rng: np.random.Generator) -> Samples:
        return _drawn_part(as_samples(samples), samples_kept(self.seconds, rate), rng)


def samples_kept(seconds: float, rate: int) -> int:
    return max(1, int(seconds * rate + 1e-6))


def excerpt(clip: Clip, rate: int, count: int, rng: np.random.Generator, channel: Channel = None) -> Samples:
    """`count` samples from anywhere in a clip, or all that it has. Of a long clip, nothing else is decoded."""
    seconds = count / rate + _SPARE_SECONDS
    if clip.duration > seconds + _LEAST_SAVING_SECONDS:
        return clip.decoded(rate, channel, Excerpt(rng.random(), seconds))[0][..., :count]
    return _drawn_part(clip.audio(rate, channel=channel), count, rng)


def excerpt_of_samples(samples: Samples, rate: int, count: int, rng: np.random.Generator) -> Samples:
    """The same as `excerpt`, with the same random numbers, for a clip that is decoded already."""
    seconds = count / rate + _SPARE_SECONDS
    if samples.shape[-1] / rate > seconds + _LEAST_SAVING_SECONDS:
        first = int(rng.random() * (samples.shape[-1] - math.ceil(seconds * rate) + 1))
        return samples[..., first : first + count]
    return _drawn_part(samples, count, rng)


def _drawn_part(samples: Samples, count: int, rng: np.random.Generator) -> Samples:
    first = rng.integers(max(0, samples.shape[-1] - count) + 1)
    return samples[..., first : first + count]
