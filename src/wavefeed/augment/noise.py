"""Additive noise."""

import math
from dataclasses import dataclass, field

import numpy as np

from wavefeed.audio.load import to_mono
from wavefeed.audio.samples import Samples
from wavefeed.augment.base import Sometimes, decibels, power
from wavefeed.augment.sounds import Sounds
from wavefeed.corpus.corpus import Corpus
from wavefeed.tables.row import Row

_MIN_POWER = 1e-30  # float32 cannot measure a lower power


@dataclass(frozen=True)
class Noise(Sometimes):
    """Adds a random time span of a random row of a noise corpus, at a given signal-to-noise ratio (SNR).

    A noise that is shorter than the clip is looped. A noise with as many channels as the clip is added channel by
    channel. Any other noise is averaged to mono and added to every channel.

    A silent clip stays silent. If the chosen noise is silent, another is chosen. After eight silent choices, the clip
    is not changed.

    Each worker caches up to 128 MB of decoded noise (35 minutes at 16 kHz), with the shortest rows first. For any other
    row, the chosen span is decoded at each use. So store a large noise corpus as WAV, for example with `wavefeed pack`.

    Args:
        corpus: Corpus of noises. All rows are equally likely. In a mixture, each source is chosen by its weight.
        snr: SNR in dB, or a (min, max) range from which it is chosen uniformly. It compares the mean squares of the
            clip and of the noise, over the whole clip.
        p: Probability that a clip is changed.

    Examples:
        >>> import numpy as np
        >>> samples, rate = wf.load_audio("demo/talks/a.flac", rate=16_000, duration=2.0)
        >>> noise = wf.augment.Noise(wf.open("demo/calls.jsonl"), snr=10)
        >>> added = noise(samples, rate, np.random.default_rng(0)) - samples
        >>> round(float(10 * np.log10(np.mean(samples**2) / np.mean(added**2))))
        10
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
                noise = to_mono(noise.T)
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
        if noise_power < _MIN_POWER:
            return samples
        return samples + noise * np.float32(math.sqrt(power(samples) / noise_power / 10 ** (snr / 10)))
