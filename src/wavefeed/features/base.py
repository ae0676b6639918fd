"""What every feature extractor shares."""

import json
from abc import ABC, abstractmethod
from dataclasses import fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wavefeed.errors import Error
from wavefeed.features.spectrum import FilterBank

if TYPE_CHECKING:
    import torch

Settings = dict[str, Any]


class Features(ABC):
    """A feature extractor, which turns one clip at `rate` into frames."""

    rate: int
    _bank: FilterBank
    _window_seconds: ClassVar[float | None] = None
    """The length to which every clip is padded, if there is one."""
    _window_frames: ClassVar[int | None] = None

    @property
    @abstractmethod
    def width(self) -> int:
        """The values in a frame."""

    @abstractmethod
    def frame_count(self, samples: int) -> int:
        """The frames that a clip of so many samples fills, not counting any padding."""

    def __call__(self, samples: "ArrayLike | torch.Tensor", rng: np.random.Generator | None = None) -> "torch.Tensor":
        """A float32 tensor (frames, width) from 1-D float samples whose full scale is 1.0.

        `rng` feeds whatever is random, such as dither. Without it, every call draws the same numbers.
        """
        import torch  # which takes seconds, and workers do without it where they can

        wave = samples.numpy(force=True) if isinstance(samples, torch.Tensor) else np.asarray(samples)
        if wave.ndim != 1:
            raise Error(f"features take one clip of one channel, shaped (samples,), not {wave.shape}.")
        if wave.dtype.kind != "f":
            raise Error(f"features take float samples whose full scale is 1.0, not {wave.dtype}. Divide by full scale.")
        frames = self._frames(wave.astype(np.float32, copy=False), rng)
        return torch.from_numpy(self._padded(frames))

    def _frames(self, samples: NDArray[np.float32], rng: np.random.Generator | None) -> NDArray[np.float32]:
        frames = self._compute(samples, rng)
        if not np.isfinite(frames).all():
            raise Error("the features are not finite: the clip holds NaN, infinite or vastly too large samples.")
        return frames

    @abstractmethod
    def _extended(self, samples: NDArray[np.float32], rng: np.random.Generator | None) -> NDArray[np.float32]:
        """The samples that are cut into frames: checked, dithered, and with their ends mirrored."""

    @abstractmethod
    def _compute(self, samples: NDArray[np.float32], rng: np.random.Generator | None) -> NDArray[np.float32]: ...

    @property
    def _bins(self) -> int:
        """The width before frames are joined."""
        return self.width

    @cached_property
    def _settings(self) -> Settings:
        """The settings that shape its values, as a prepared corpus records it."""
        own: Any = self
        given = {option.name: getattr(own, option.name) for option in fields(own) if option.init}
        as_json = json.dumps(given | self._in_place_of_files(), default=lambda numpy_scalar: numpy_scalar.item())
        settings: Settings = json.loads(as_json)
        return {"class": type(self).__name__} | settings

    def _in_place_of_files(self) -> Settings:
        """For each option that names a file, something that stands for its content."""
        return {}

    def _padded(self, frames: NDArray[np.float32]) -> NDArray[np.float32]:
        """The result of `_frames` at the length of the window, if there is one."""
        return frames

    def _later_steps(self, settings: Settings) -> tuple[str, ...]:
        """The settings that can still be applied to features that were prepared under `settings`."""
        return ()

    def _from_stored(self, frames: NDArray[np.float32], settings: Settings | None) -> NDArray[np.float32]:
        """Take stored features through the steps that they still lack. Those in an ark have no `settings`."""
        if settings is None:
            raise Error(f"it holds stored features, but {type(self).__name__} needs audio. Leave features= out.")
        return frames

    def _require(self, samples: NDArray[np.float32], least: int) -> None:
        if len(samples) < least:
            safe_seconds = max(0.1, round(2 * least / self.rate, 2))
            raise Error(
                f"the clip is too short for one frame: it has {len(samples)} samples, and a frame needs {least}. "
                f"Leave such rows out with corpus.filter(min_seconds={safe_seconds:g})."
            )
