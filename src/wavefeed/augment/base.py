"""What the augmentations share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wavefeed.audio.samples import Samples
from wavefeed.errors import Error, SettingError, is_list, real_number, share
from wavefeed.limits import CHANNELS


@dataclass(frozen=True, kw_only=True)
class Sometimes(ABC):
    """A change to a clip's samples that keeps their count, made with probability `p`."""

    p: float = 1.0

    def __post_init__(self) -> None:
        share("p", self.p)

    def __call__(self, samples: ArrayLike, rate: int, rng: np.random.Generator) -> Samples:
        """New samples, or the same ones. Those given are never changed."""
        checked = as_samples(samples)
        return self._applied(checked, rate, rng) if rng.random() < self.p else checked

    @abstractmethod
    def _applied(self, samples: Samples, rate: int, rng: np.random.Generator) -> Samples: ...


def as_samples(samples: ArrayLike) -> Samples:
    """What an augmentation is given, checked."""
    given = np.asarray(samples)
    is_by_channel = given.ndim == 2 and len(given) <= min(CHANNELS, given.shape[1])
    if not (given.ndim == 1 or is_by_channel) or given.dtype.kind != "f" or not given.size:
        raise Error(
            "an augmentation takes float samples, shaped (samples) or (channels, samples), "
            f"not {given.dtype} shaped {given.shape}."
        )
    return given.astype(np.float32, copy=False)


def power(samples: Samples) -> float:
    """The mean square. NumPy's own sums depend on neither threads nor alignment, as those of BLAS may."""
    return float(np.square(samples).sum()) / samples.size


def decibels(name: str, value: Any) -> tuple[float, float]:
    """A setting that is one number or a range, as a range."""
    ends = [real_number(name, end) for end in (value if is_list(value) else (value, value))]
    if len(ends) != 2 or not -200 <= ends[0] <= ends[1] <= 200:
        raise SettingError(f"{name} must be decibels, as one number or as (lowest, highest), not {value!r}.")
    return ends[0], ends[1]
