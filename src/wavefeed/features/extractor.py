"""One interface for everything that a task accepts as `features=`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.samples import Samples
from wavefeed.errors import Error, SettingError
from wavefeed.features.base import Features, FeatureSettings

Frames = NDArray[np.float32]
MakeFrames = Callable[[Samples], Any]
"""One of `wavefeed.features`, or any function from a clip's samples to its frames."""


def extractor_for(features: MakeFrames) -> "Extractor":
    """Wrap the value of `features=` in an `Extractor`.

    A built-in extractor runs on the kernel directly, which needs no torch. A subclass that overrides `__call__` is
    called like any other function.
    """
    if isinstance(features, type) or not callable(features):
        raise SettingError(f"features must be an extractor such as wavefeed.features.Fbank(), not {features!r}.")
    if hasattr(features, "model_input_names") or hasattr(features, "feature_extractor"):
        raise SettingError(
            f"{type(features).__name__} makes whole batches for one model, and features= takes a function from samples "
            "to frames. Use wavefeed.tasks.Processor(processor), tasks.Whisper(processor) or one of wavefeed.features."
        )
    if not isinstance(features, Features):
        return Extractor(features)
    return KernelExtractor(features) if type(features).__call__ is Features.__call__ else SubclassExtractor(features)


def settings_of(features: Features) -> FeatureSettings:
    """Return all options that determine the extractor's values."""
    return features._settings


class Extractor:
    """A function from samples to frames. If it has a method `frame_count`, that and its `rate` are used."""

    width: int | None = None
    """The number of values in a frame, if it is known in advance."""
    bins: int | None = None
    """The width before frames are stacked, as LFR does."""
    window_seconds: float | None = None
    """The fixed duration to which every clip is padded, if there is one."""
    window_frames: int | None = None
    settings: FeatureSettings | None = None
    """The options that determine the feature values. Without them, stored features cannot be matched."""
    batchable: Features | None = None
    """The extractor itself, if `Batched` can compute its features on a device."""

    def __init__(self, function: MakeFrames) -> None:
        self._function = function
        self._frame_count: Callable[[int], int] | None = getattr(function, "frame_count", None)
        self.rate: int | None = getattr(function, "rate", None) if self._frame_count else None

    def frames(self, samples: Samples, rng: np.random.Generator | None) -> tuple[Frames, int]:
        """Return a clip's frames, which the caller may modify, and how many of them are not padding."""
        result = self._called(samples, rng)
        if result is None or isinstance(result, Mapping):
            raise SettingError(f"features= must return an array of frames for one clip, not {type(result).__name__}.")
        values = np.asarray(result, np.float32).copy()
        if self._frame_count is None:
            return values, len(values)
        max_count = self._frame_count(len(samples))
        if len(values) > (self.window_frames or max_count):
            raise SettingError(
                f"the features have {len(values)} frames, but their frame_count gives {max_count}. Make the two agree."
            )
        return values, min(len(values), max_count)

    def most_frames(self, samples: int) -> int:
        """Return the maximum number of frames for a clip of this many samples."""
        if self._frame_count:
            return self._frame_count(samples)
        return len(self._function(np.zeros(samples, np.float32))) if samples else 0

    def sample_step(self, rate: int) -> int:
        """Return the multiple to which lengths are rounded up for `most_frames`.

        A function without `frame_count` must be run once for each length, so it gets a coarse step.
        """
        return 1 if self._frame_count else -(-rate // 10)

    def padded(self, frames: Frames) -> Frames:
        """Pad the result of `frames` to the fixed number of frames, if there is one."""
        return frames

    def check_prepared(self, settings: FeatureSettings) -> None:
        """Raise an error unless `from_stored` can turn features prepared with `settings` into this extractor's."""
        _check_same_settings(settings, self.settings or {}, ())

    def from_stored(self, frames: Frames, settings: FeatureSettings | None) -> Frames:
        """Apply the remaining steps to stored features. Features from a Kaldi ark have no `settings`."""
        if settings is None:
            name = type(self._function).__name__
            raise Error(f"it holds stored features, but {name} needs audio. Remove features=.")
        return frames

    def _called(self, samples: Samples, rng: np.random.Generator | None) -> Any:
        return self._function(samples)


class KernelExtractor(Extractor):
    """A built-in extractor from `wavefeed.features`."""

    def __init__(self, features: Features) -> None:
        super().__init__(features)
        self._features = features
        self.width = features.width
        self.bins = features._bins
        self.window_seconds = features._window_seconds
        self.window_frames = features._window_frames
        self.settings = features._settings
        self.batchable = features

    def frames(self, samples: Samples, rng: np.random.Generator | None) -> tuple[Frames, int]:
        return self._features._frames(samples, rng), self._features.frame_count(len(samples))

    def padded(self, frames: Frames) -> Frames:
        return self._features._padded(frames)

    def check_prepared(self, settings: FeatureSettings) -> None:
        _check_same_settings(settings, self._features._settings, self._features._remaining_steps(settings))

    def from_stored(self, frames: Frames, settings: FeatureSettings | None) -> Frames:
        return self._features._from_stored(frames, settings)


class SubclassExtractor(Extractor):
    """A subclass of a built-in extractor that overrides `__call__`. It gets the row's generator if it takes one."""

    def __init__(self, features: Features) -> None:
        super().__init__(features)
        self._features = features
        self.window_seconds = features._window_seconds
        self.window_frames = features._window_frames
        self.settings = features._settings | {"own_call": True}
        try:
            inspect.signature(features).bind("samples", "rng")
            self._takes_rng = True
        except TypeError:
            self._takes_rng = False

    def _called(self, samples: Samples, rng: np.random.Generator | None) -> Any:
        return self._features(samples, rng) if self._takes_rng else self._features(samples)


def extended(features: Features, samples: Samples, rng: np.random.Generator) -> Samples:
    """Return the samples that `Batched` splits into frames: checked, dithered, and padded at both ends."""
    return features._extended(samples, rng)


def _check_same_settings(prepared: FeatureSettings, wanted: FeatureSettings, still_to_apply: tuple[str, ...]) -> None:
    for name, value in wanted.items():
        if prepared.get(name) != value and name not in still_to_apply:
            raise SettingError(
                f"the features were prepared with {name}={prepared.get(name)!r}, but features= has {value!r}. "
                "Make them agree, or read the audio with corpus.with_columns(features=None)."
            )
