"""What every feature extractor shares."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from wavefeed.errors import Error


class Features(ABC):
    """Turns one clip at `rate` into frames."""

    rate: int
    _window_seconds: ClassVar[float | None] = None
    """The length to which every clip is padded, if there is one."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The values in a frame."""

    @abstractmethod
    def frame_count(self, samples: int) -> int:
        """The frames that a clip of so many samples fills, not counting any padding."""

    def __call__(self, samples: ArrayLike | torch.Tensor, rng: np.random.Generator | None = None) -> torch.Tensor:
        """A float32 tensor (frames, width) from 1-D float samples whose full scale is 1.0.

        `rng` feeds whatever is random, such as dither. Without it, every call draws the same numbers.
        """
        wave = samples.numpy(force=True) if isinstance(samples, torch.Tensor) else np.asarray(samples)
        if wave.ndim != 1:
            raise Error(f"features take one clip of one channel, shaped (samples,), not {wave.shape}.")
        if wave.dtype.kind != "f":
            raise Error(f"features take float samples whose full scale is 1.0, not {wave.dtype}. Divide by full scale.")
        frames = self._compute(wave.astype(np.float32, copy=False), rng)
        if not np.isfinite(frames).all():
            raise Error("the features are not finite: the clip holds NaN, infinite or vastly too large samples.")
        return torch.from_numpy(frames)

    @abstractmethod
    def _compute(self, samples: NDArray[np.float32], rng: np.random.Generator | None) -> NDArray[np.float32]: ...

    def _from_stored(self, frames: NDArray[np.float32]) -> NDArray[np.float32]:
        """Take features that were computed earlier through the steps that follow the filters."""
        raise Error(f"it holds stored features, but {type(self).__name__} needs audio. Leave features= out.")

    def _require(self, samples: NDArray[np.float32], least: int) -> None:
        if len(samples) < least:
            raise Error(
                f"the clip is too short for one frame: it has {len(samples)} samples, and a frame needs {least}. "
                f"Leave such rows out with corpus.filter(min_seconds={max(0.1, round(2 * least / self.rate, 2)):g})."
            )
