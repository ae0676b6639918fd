"""The base class of all feature extractors."""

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

FeatureSettings = dict[str, Any]


class Features(ABC):
    """A feature extractor, which turns one clip at the sample rate `rate` into frames."""

    rate: int
    _bank: FilterBank
    _window_seconds: ClassVar[float | None] = None
    """The fixed duration to which every clip is padded, if there is one."""
    _window_frames: ClassVar[int | None] = None

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of values in a frame."""

    @abstractmethod
    def frame_count(self, samples: int) -> int:
        """Return the number of frames for a clip, not counting any padding.

        Args:
            samples: Length of the clip, in samples.
        """

    def __call__(self, samples: "ArrayLike | torch.Tensor", rng: np.random.Generator | None = None) -> "torch.Tensor":
        """Compute the features of one clip.

        Args:
            samples: 1-D float samples at the extractor's sample rate, with full scale at 1.0.
            rng: Generator for dither. Without it, every call uses the same random numbers.

        Returns:
            A float32 tensor shaped (frames, width).

        Raises:
            Error: The samples are not 1-D floats, are not finite, or are too few or too many for the extractor.
        """
        import torch  # importing torch takes seconds, so workers avoid it where they can

        wave = samples.numpy(force=True) if isinstance(samples, torch.Tensor) else np.asarray(samples)
        if wave.ndim != 1:
            raise Error(f"features take one clip of one channel, shaped (samples,), not {wave.shape}.")
        if wave.dtype.kind != "f":
            raise Error(
                f"features take float samples whose full scale is 1.0, not {wave.dtype}. "
                "Convert them first: for example, divide int16 by 32768."
            )
        frames = self._frames(wave.astype(np.float32, copy=False), rng)
        return torch.from_numpy(self._padded(frames))

    def _frames(self, samples: NDArray[np.float32], rng: np.random.Generator | None) -> NDArray[np.float32]:
        frames = self._compute(samples, rng)
        if not np.isfinite(frames).all():
            raise Error("the features are not finite: the clip has NaN, infinite or extremely large samples.")
        return frames

    @abstractmethod
    def _extended(self, samples: NDArray[np.float32], rng: np.random.Generator | None) -> NDArray[np.float32]:
        """Return the samples that are split into frames: checked, dithered, and padded at both ends."""

    @abstractmethod
    def _compute(self, samples: NDArray[np.float32], rng: np.random.Generator | None) -> NDArray[np.float32]: ...

    @property
    def _bins(self) -> int:
        """The width before frames are stacked."""
        return self.width

    @cached_property
    def _settings(self) -> FeatureSettings:
        """The options that determine the feature values, in the form that a prepared corpus stores."""
        dataclass: Any = self
        given = {option.name: getattr(dataclass, option.name) for option in fields(dataclass) if option.init}
        as_json = json.dumps(given | self._file_digests(), default=lambda numpy_scalar: numpy_scalar.item())
        settings: FeatureSettings = json.loads(as_json)
        return {"class": type(self).__name__} | settings

    def _file_digests(self) -> FeatureSettings:
        """Return a digest of the file's content for each option that names a file."""
        return {}

    def _padded(self, frames: NDArray[np.float32]) -> NDArray[np.float32]:
        """Pad the result of `_frames` to the fixed number of frames, if there is one."""
        return frames

    def _remaining_steps(self, settings: FeatureSettings) -> tuple[str, ...]:
        """Return the options that can still be applied to features that were prepared with `settings`."""
        return ()

    def _from_stored(self, frames: NDArray[np.float32], settings: FeatureSettings | None) -> NDArray[np.float32]:
        """Apply the remaining steps to stored features. Features from a Kaldi ark have no `settings`."""
        if settings is None:
            raise Error(f"it holds stored features, but {type(self).__name__} needs audio. Remove features=.")
        return frames

    def _require(self, samples: NDArray[np.float32], min_count: int) -> None:
        if len(samples) < min_count:
            safe_seconds = max(0.1, round(2 * min_count / self.rate, 2))
            raise Error(
                f"the clip is too short for one frame: it has {len(samples)} samples, and a frame needs {min_count}. "
                f"Drop such rows with corpus.filter(min_seconds={safe_seconds:g})."
            )
