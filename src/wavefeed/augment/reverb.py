"""Reverberation."""

import math
from dataclasses import dataclass, field
from itertools import cycle

import numpy as np

from wavefeed.audio.convolve import convolved
from wavefeed.audio.samples import Samples
from wavefeed.augment.base import Sometimes, power
from wavefeed.augment.sounds import Sounds
from wavefeed.corpus.corpus import Corpus
from wavefeed.tables.row import Row


@dataclass(frozen=True)
class Reverb(Sometimes):
    """Convolves a clip with a random impulse response. The clip keeps its length and its power.

    The peak of the response is taken as time zero, so the clip also keeps its timing. A response with as many channels
    as the clip is applied channel by channel, which keeps the delays between the channels. Otherwise the first channel
    is used, or the one that the response's row names. An average of the channels would act as a comb filter.

    If the chosen response is silent, another is chosen. After eight silent choices, the clip is not changed. Each
    worker caches up to 128 MB of decoded responses.

    Args:
        corpus: Corpus of impulse responses. All rows are equally likely. In a mixture, each source is chosen by its
            weight.
        p: Probability that a clip is changed.
    """

    corpus: Corpus
    _sounds: Sounds = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "_sounds", Sounds(self.corpus, "the impulse response"))

    def _applied(self, samples: Samples, rate: int, rng: np.random.Generator) -> Samples:
        def read(row: Row) -> Samples:
            if row.get("channel") is not None:
                return self._sounds.audio(row, rate, None)[None]
            responses = self._sounds.audio(row, rate, "all")
            return responses if samples.ndim == 2 and len(responses) == len(samples) else responses[:1]

        responses = self._sounds.drawn(read, rng)
        if responses is None:
            return samples
        count = samples.shape[-1]
        magnitudes = np.abs(responses).max(axis=0)
        peak = int(magnitudes.argmax())
        pairs = zip(np.atleast_2d(samples), cycle(responses[:, : peak + count] / magnitudes[peak]))
        wet = np.stack([convolved(*pair, peak) for pair in pairs]).reshape(samples.shape)
        wet_power = power(wet)
        return wet * np.float32(math.sqrt(power(samples) / wet_power)) if wet_power else samples
