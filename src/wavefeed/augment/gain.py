"""A change of level."""

from dataclasses import dataclass

import numpy as np

from wavefeed.audio.samples import Samples
from wavefeed.augment.base import Sometimes, decibels


@dataclass(frozen=True)
class Gain(Sometimes):
    """Scales a clip. Nothing is clipped, so samples may pass full scale.

    Args:
        db: The gain, or a range from which it is drawn evenly.
        p: The share of clips that are changed.
    """

    db: float | tuple[float, float] = (-6.0, 6.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        decibels("db", self.db)

    def _applied(self, samples: Samples, rate: int, rng: np.random.Generator) -> Samples:
        return samples * np.float32(10 ** (rng.uniform(*decibels("db", self.db)) / 20))
