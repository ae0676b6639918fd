"""The base class and the helpers that the augmentations share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wavefeed.audio.samples import Samples
from wavefeed.errors import Error, SettingError, fraction, is_list, real_number
from wavefeed.limits import CHANNELS


@dataclass(frozen=True, kw_only=True)
class Sometimes(ABC):
    """An augmentation that is applied with probability `p` and keeps the number of samples."""

    p: float = 1.0

    def __post_init__(self) -> None:
        fraction("p", self.p)

    def __call__(self, samples: ArrayLike, rate: int, rng: np.random.Generator) -> Samples:
        """Return the augmented float32 samples. The input array is never modified.

        Args:
            samples: Float samples, shaped (samples) or (channels, samples).
            rate: Sample rate in Hz.
            rng: Generator for all random choices.
        """
        checked = as_samples(samples)
        return self._applied(checked, rate, rng) if rng.random() < self.p else checked

    @abstractmethod
    def _applied(self, samples: Samples, rate: int, rng: np.random.Generator) -> Samples: ...


def as_samples(samples: ArrayLike) -> Samples:
    """Check the input of an augmentation, and return it as float32."""
    array = np.asarray(samples)
    is_multichannel = array.ndim == 2 and len(array) <= min(CHANNELS, array.shape[1])
    if not (array.ndim == 1 or is_multichannel) or array.dtype.kind != "f" or not array.size:
        raise Error(
            "an augmentation takes float samples, shaped (samples) or (channels, samples), "
            f"not {array.dtype} shaped {array.shape}."
        )
    return array.astype(np.float32, copy=False)


def power(samples: Samples) -> float:
    """Return the mean square. NumPy sums it, because a sum by BLAS may depend on threads and memory alignment."""
    return float(np.square(samples).sum()) / samples.size


def decibels(name: str, value: Any) -> tuple[float, float]:
    """Check a setting that is one number or a range, and return it as (min, max)."""
    bounds = [real_number(name, bound) for bound in (value if is_list(value) else (value, value))]
    if len(bounds) != 2 or not -200 <= bounds[0] <= bounds[1] <= 200:
        raise SettingError(f"{name} must be one number or a range (min, max), from -200 to 200 dB, not {value!r}.")
    return bounds[0], bounds[1]
