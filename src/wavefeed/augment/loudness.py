"""Setting a clip's loudness."""

import math
from dataclasses import dataclass

import numpy as np

from wavefeed.audio.loudness import loudness
from wavefeed.audio.samples import Samples
from wavefeed.augment.base import Sometimes, decibels


@dataclass(frozen=True)
class Loudness(Sometimes):
    """Scales a clip to a loudness, measured by ITU-R BS.1770. Silence stays as it is, and nothing is clipped.

    Args:
        lufs: The loudness, or a range from which it is drawn evenly.
        p: The share of clips that are changed.
    """

    lufs: float | tuple[float, float] = -23.0

    def __post_init__(self) -> None:
        super().__post_init__()
        decibels("lufs", self.lufs)

    @property
    def in_evaluation(self) -> bool:
        """Whether evaluation keeps it. With one loudness for every clip, it is normalisation."""
        return self.p == 1 and len(set(decibels("lufs", self.lufs))) == 1

    def _applied(self, samples: Samples, rate: int, rng: np.random.Generator) -> Samples:
        gain = rng.uniform(*decibels("lufs", self.lufs)) - loudness(samples, rate)
        return samples * np.float32(10 ** (gain / 20)) if math.isfinite(gain) else samples
