"""Reverberation."""

import math
from dataclasses import dataclass, field

import numpy as np

from wavefeed.audio.samples import Samples
from wavefeed.augment.base import Sometimes, power
from wavefeed.augment.sounds import Sounds
from wavefeed.corpus.corpus import Corpus


@dataclass(frozen=True)
class Reverb(Sometimes):
    """Convolves a clip with a drawn row of `corpus`.

    The response's peak is taken as time zero, so the clip keeps its timing. It keeps its length and its power too.

    Args:
        corpus: Impulse responses. Of several channels, the first is used unless the row picks one: their average
            would be a comb filter.
        p: The share of clips that are changed.
    """

    corpus: Corpus
    _sounds: Sounds = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "_sounds", Sounds(self.corpus, "the impulse response"))

    def _applied(self, samples: Samples, rate: int, rng: np.random.Generator) -> Samples:
        response = self._sounds.drawn(lambda row: row.audio(rate, channel=row.get("channel", 0)), rng)
        if response is None:
            return samples
        peak = int(np.abs(response).argmax())
        wet = _convolved(samples, response[: peak + len(samples)] / abs(response[peak]))[peak : peak + len(samples)]
        wet_power = power(wet)
        return wet * np.float32(math.sqrt(power(samples) / wet_power)) if wet_power else samples


def _convolved(samples: Samples, response: Samples) -> Samples:
    """By overlapping blocks, each a few times as long as the response."""
    tail = len(response) - 1
    size = 1 << min(max(4 * tail, 1024), len(samples) + 2 * tail).bit_length()
    step = size - tail
    blocks = np.pad(samples, (0, -len(samples) % step)).reshape(-1, step)
    pieces = np.fft.irfft(np.fft.rfft(blocks, size) * np.fft.rfft(response, size), size)
    whole = np.zeros((len(blocks) + 1, step), np.float32)
    whole[:-1] = pieces[:, :step]
    whole[1:, :tail] += pieces[:, step:]
    return whole.ravel()
