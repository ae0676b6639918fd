"""Loudness normalisation."""

import math
from dataclasses import dataclass

import numpy as np

from wavefeed.audio.loudness import loudness
from wavefeed.audio.samples import Samples
from wavefeed.augment.base import Sometimes, decibels


@dataclass(frozen=True)
class Loudness(Sometimes):
    """Scales a clip to a target loudness, measured by ITU-R BS.1770.

    A clip below -70 LUFS counts as silent and is not changed. Nothing is clipped, so samples may exceed 1.0.

    Args:
        lufs: Target loudness in LUFS, or a (min, max) range from which it is chosen uniformly.
        p: Probability that a clip is changed.
    """

    lufs: float | tuple[float, float] = -23.0

    def __post_init__(self) -> None:
        super().__post_init__()
        decibels("lufs", self.lufs)

    @property
    def in_evaluation(self) -> bool:
        """Whether evaluation keeps this step. It does if every clip is normalised to the same loudness."""
        return self.p == 1 and len(set(decibels("lufs", self.lufs))) == 1

    def _applied(self, samples: Samples, rate: int, rng: np.random.Generator) -> Samples:
        gain = rng.uniform(*decibels("lufs", self.lufs)) - loudness(samples, rate)
        return samples * np.float32(10 ** (gain / 20)) if math.isfinite(gain) else samples
