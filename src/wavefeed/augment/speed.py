"""Speed perturbation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from wavefeed.audio.resample import sped_up
from wavefeed.audio.samples import Samples
from wavefeed.augment.base import as_clip
from wavefeed.errors import SettingError, real_number

_SLOWEST, _FASTEST = 0.25, 4.0


@dataclass(frozen=True)
class Speed:
    """Plays a clip faster or slower, as a tape would: at 1.1 it is that much shorter, and that much higher.

    Args:
        factors: The speeds, each as likely as any other. Repeat one to make it more so.
    """

    factors: Sequence[float] = (0.9, 1.0, 1.1)

    def __post_init__(self) -> None:
        given = self.factors if isinstance(self.factors, Iterable) else [self.factors]
        factors = tuple(real_number("a factor of speed", factor) for factor in given)
        if not factors or not _SLOWEST <= min(factors) <= max(factors) <= _FASTEST:
            raise SettingError(f"factors must be speeds from {_SLOWEST:g} to {_FASTEST:g}, not {self.factors!r}.")
        object.__setattr__(self, "factors", factors)

    @property
    def stretch(self) -> float:
        """The largest factor by which a clip's length is multiplied."""
        return 1 / min(self.factors)

    def __call__(self, samples: ArrayLike, rate: int, rng: np.random.Generator) -> Samples:
        clip, speed = as_clip(samples), _exactly(self.factors[int(rng.integers(len(self.factors)))])
        return sped_up(clip, speed) if len(clip) > _FASTEST else clip


@lru_cache(maxsize=256)
def _exactly(factor: float) -> Fraction:
    return Fraction(factor).limit_denominator(1 << 30)
