"""Added noise."""

import math
from dataclasses import dataclass, field

import numpy as np

from wavefeed.audio.samples import Samples
from wavefeed.augment.base import Sometimes, decibels, power
from wavefeed.augment.sounds import Sounds
from wavefeed.corpus.corpus import Corpus
from wavefeed.tables.row import Row

_FAINTEST_POWER = 1e-30  # below it, float32 no longer measures a power


@dataclass(frozen=True)
class Noise(Sometimes):
    """Adds a drawn stretch of a drawn row of `corpus`, looped if it is short. A silent clip stays silent.

    A noise with as many channels as the clip is added channel by channel. Any other is averaged, and added to each.

    Args:
        corpus: The noises.
        snr: The clip's mean square over the noise's in decibels, or a range from which that is drawn evenly.
        p: The share of clips that are changed.
    """

    corpus: Corpus
    snr: float | tuple[float, float] = field(default=(10.0, 20.0), kw_only=True)
    _sounds: Sounds = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        decibels("snr", self.snr)
        object.__setattr__(self, "_sounds", Sounds(self.corpus, "the noise"))

    def _applied(self, samples: Samples, rate: int, rng: np.random.Generator) -> Samples:
        count = samples.shape[-1]

        def read(row: Row) -> Samples:
            by_channel = samples.ndim == 2 and row.get("channel") is None
            noise = self._sounds.excerpt(row, rate, count, rng, "all" if by_channel else None)
            if by_channel and len(noise) != len(samples):
                noise = noise.mean(axis=0)
            length = noise.shape[-1]
            if length == count:
                return noise
            first = -rng.integers(length) % length
            return np.tile(noise, 2 + count // length)[..., first : first + count]

        snr = rng.uniform(*decibels("snr", self.snr))
        noise = self._sounds.drawn(read, rng)
        if noise is None:
            return samples
        noise_power = power(noise)
        if noise_power < _FAINTEST_POWER:
            return samples
        return samples + noise * np.float32(math.sqrt(power(samples) / noise_power / 10 ** (snr / 10)))
