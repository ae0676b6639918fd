"""Random gain."""

from dataclasses import dataclass

import numpy as np

from wavefeed.audio.samples import Samples
from wavefeed.augment.base import Sometimes, decibels


@dataclass(frozen=True)
class Gain(Sometimes):
    """Scales a clip by a fixed or random gain. Nothing is clipped, so samples may exceed 1.0.

    Args:
        db: Gain in dB, or a (min, max) range from which it is chosen uniformly.
        p: Probability that a clip is changed.
    """

    db: float | tuple[float, float] = (-6.0, 6.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        decibels("db", self.db)

    def _applied(self, samples: Samples, rate: int, rng: np.random.Generator) -> Samples:
        return samples * np.float32(10 ** (rng.uniform(*decibels("db", self.db)) / 20))
