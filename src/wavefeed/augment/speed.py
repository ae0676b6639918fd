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
    """Changes the speed of a clip by resampling, which changes its length and its pitch together.

    At a factor of 1.1, the duration is divided by 1.1 and all frequencies are multiplied by 1.1. In a loader, the plan
    chooses each row's factor before it makes batches, so budgets still hold. For that reason, `augment=` may have only
    one `Speed` with several factors.

    Args:
        factors: Speed factors from 0.25 to 4, all equally likely. Repeat a factor to make it more likely.

    Examples:
        >>> import numpy as np
        >>> samples, rate = wf.load_audio("demo/talks/a.flac", rate=16_000, duration=1.1)
        >>> len(samples), len(wf.augment.Speed([1.1])(samples, rate, np.random.default_rng(0)))
        (17600, 16000)
        >>> task = wf.tasks.ASR(augment=[wf.augment.Speed([0.9, 1.0, 1.1])])
    """

    factors: Sequence[float] = (0.9, 1.0, 1.1)
    scales_time: ClassVar[bool] = True
    """Tells a task that all times in a clip change by the same factor as its length."""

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
        """One `Speed` for each factor. The plan chooses among them, because they change a clip's length."""
        variants = [copy.copy(self) for _ in self.factors]
        for variant, factor in zip(variants, self.factors, strict=True):
            object.__setattr__(variant, "factors", (factor,))
        return variants

    def __call__(self, samples: ArrayLike, rate: int, rng: np.random.Generator) -> Samples:
        """Return the float32 samples at a random one of the speeds. The length is rounded down.

        Args:
            samples: Float samples, shaped (samples) or (channels, samples).
            rate: Sample rate in Hz. The result has the same rate.
            rng: Generator that chooses the factor.
        """
        checked = as_samples(samples)
        speed = _as_fraction(self.factors[int(rng.integers(len(self.factors)))])
        if checked.shape[-1] <= _FASTEST:
            return checked
        return (
            sped_up(checked, speed) if checked.ndim == 1 else np.stack([sped_up(channel, speed) for channel in checked])
        )


@lru_cache(maxsize=256)
def _as_fraction(factor: float) -> Fraction:
    return Fraction(factor).limit_denominator(1 << 30)
