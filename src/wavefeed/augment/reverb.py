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
    """Convolves a clip with a drawn row of `corpus`.

    The response's peak is taken as time zero, so the clip keeps its timing. It keeps its length and its power too.

    Args:
        corpus: Impulse responses. Of several channels, the first is used unless the row picks one: their average
            would be a comb filter. A clip with as many channels gets one for each, with the delays between them.
        p: The share of clips that are changed.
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
        strengths = np.abs(responses).max(axis=0)
        peak = int(strengths.argmax())
        pairs = zip(np.atleast_2d(samples), cycle(responses[:, : peak + count] / strengths[peak]))
        wet = np.stack([convolved(*pair, peak) for pair in pairs]).reshape(samples.shape)
        wet_power = power(wet)
        return wet * np.float32(math.sqrt(power(samples) / wet_power)) if wet_power else samples
