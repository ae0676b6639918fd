"""Random cropping."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from wavefeed.audio.clip import Clip
from wavefeed.audio.load import Channel, Excerpt
from wavefeed.audio.samples import Samples
from wavefeed.augment.base import as_samples
from wavefeed.errors import real_number

_MARGIN_SECONDS = 0.002  # covers the rounding of lengths at two sample rates
_MIN_SAVING_SECONDS = 0.5


@dataclass(frozen=True)
class Crop:
    """Keeps a random time span of a longer clip. A shorter clip is kept whole.

    The start is chosen uniformly. If `Crop` is the first augmentation in the list, only the span that it keeps is
    decoded. A task whose batches hold a transcript raises an error, because the text would no longer match the audio.

    Args:
        seconds: Duration to keep, in seconds.
    """

    seconds: float

    def __post_init__(self) -> None:
        real_number("seconds", self.seconds, above=0)

    @property
    def crop_seconds(self) -> float:
        """The maximum duration of the result, in seconds."""
        return self.seconds

    def __call__(self, samples: ArrayLike, rate: int, rng: np.random.Generator) -> Samples:
        """Return a random time span of the samples, as float32.

        Args:
            samples: Float samples, shaped (samples) or (channels, samples).
            rate: Sample rate in Hz.
            rng: Generator that chooses the start.
        """
        return _random_part(as_samples(samples), samples_kept(self.seconds, rate), rng)


def samples_kept(seconds: float, rate: int) -> int:
    return max(1, int(seconds * rate + 1e-6))


def excerpt(clip: Clip, rate: int, count: int, rng: np.random.Generator, channel: Channel = None) -> Samples:
    """Return up to `count` samples from a random position in a clip. Of a long clip, only those are decoded."""
    seconds = count / rate + _MARGIN_SECONDS
    if clip.duration > seconds + _MIN_SAVING_SECONDS:
        return clip.decoded(rate, channel, Excerpt(rng.random(), seconds))[0][..., :count]
    return _random_part(clip.audio(rate, channel=channel), count, rng)


def excerpt_of_samples(samples: Samples, rate: int, count: int, rng: np.random.Generator) -> Samples:
    """Return what `excerpt` would, with the same random numbers, for a clip that is already decoded."""
    seconds = count / rate + _MARGIN_SECONDS
    if samples.shape[-1] / rate > seconds + _MIN_SAVING_SECONDS:
        first = int(rng.random() * (samples.shape[-1] - math.ceil(seconds * rate) + 1))
        return samples[..., first : first + count]
    return _random_part(samples, count, rng)


def _random_part(samples: Samples, count: int, rng: np.random.Generator) -> Samples:
    first = rng.integers(max(0, samples.shape[-1] - count) + 1)
    return samples[..., first : first + count]
