"""Speed perturbation."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from wavefeed.audio.samples import Samples
from wavefeed.audio.tempo import sped_up
from wavefeed.augment.base import as_samples
from wavefeed.errors import SettingError, real_number

_SLOWEST = 0.25
_FASTEST = 4.0


@dataclass(frozen=True)
class Speed:
    """Plays a clip faster or slower, as a tape would: at 1.1 it is that much shorter, and that much higher.

    Args:
        factors: The speeds, each as likely as any other. Repeat one to make it more so.
    """

    factors: Sequence[float] = (0.9, 1.0, 1.1)
    scales_time: ClassVar[bool] = True
    """It changes all of a clip's times by the factor by which it changes its length."""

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

    @property
    def planned_variants(self) -> list[Self]:
        """The same at each of its speeds alone. The plan chooses among these, as they change lengths."""
        variants = [copy.copy(self) for _ in self.factors]
        for variant, factor in zip(variants, self.factors, strict=True):
            object.__setattr__(variant, "factors", (factor,))
        return variants

    def __call__(self, samples: ArrayLike, rate: int, rng: np.random.Generator) -> Samples:
        checked = as_samples(samples)
        speed = _exactly(self.factors[int(rng.integers(len(self.factors)))])
        if checked.shape[-1] <= _FASTEST:
            return checked
        return sped_up(checked, speed) if checked.ndim == 1 else np.stack([sped_up(own, speed) for own in checked])


@lru_cache(maxsize=256)
def _exactly(factor: float) -> Fraction:
    return Fraction(factor).limit_denominator(1 << 30)
