"""Whatever a task is given as `features=`, behind one interface."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.samples import Samples
from wavefeed.errors import Error, SettingError
from wavefeed.features.base import Features, Settings

Frames = NDArray[np.float32]
MakeFrames = Callable[[Samples], Any]
"""One of `wavefeed.features`, or any function from a clip's samples to its frames."""


def extractor_for(features: MakeFrames) -> "Extractor":
    """Ours run on the kernel directly, which needs no torch. A subclass that has its own `__call__` is called."""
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


def settings_of(features: Features) -> Settings:
    """All the options that shape the extractor's values."""
    return features._settings


class Extractor:
    """A function from samples to frames. One that has a method `frame_count` is asked for that, and for its `rate`."""

    width: int | None = None
    """The values in a frame, where that is known beforehand."""
    bins: int | None = None
    """The width before frames are joined, as LFR does."""
    window_seconds: float | None = None
    """The length to which every clip is padded, if there is one."""
    window_frames: int | None = None
    settings: Settings | None = None
    """All that shapes its values. Without them, no stored features can stand in for its own."""
    batchable: Features | None = None
    """The same features, where `Batched` can compute them on a device."""

    def __init__(self, function: MakeFrames) -> None:
        self._function = function
        self._frame_count: Callable[[int], int] | None = getattr(function, "frame_count", None)
        self.rate: int | None = getattr(function, "rate", None) if self._frame_count else None

    def frames(self, samples: Samples, rng: np.random.Generator | None) -> tuple[Frames, int]:
        """A clip's frames, which the caller may change, and how many of them are its own and not padding."""
        given = self._called(samples, rng)
        if given is None or isinstance(given, Mapping):
            raise SettingError(f"features= must give an array of frames for one clip, not {type(given).__name__}.")
        values = np.asarray(given, np.float32).copy()
        if self._frame_count is None:
            return values, len(values)
        most = self._frame_count(len(samples))
        if len(values) > (self.window_frames or most):
            raise SettingError(
                f"the features have {len(values)} frames, but their frame_count gives {most}. Make the two agree."
            )
        return values, min(len(values), most)

    def most_frames(self, samples: int) -> int:
        """The most frames that a clip of so many samples has."""
        if self._frame_count:
            return self._frame_count(samples)
        return len(self._function(np.zeros(samples, np.float32))) if samples else 0

    def sample_step(self, rate: int) -> int:
        """Lengths are rounded up to this before `most_frames` is asked. A bare function must be tried on each one."""
        return 1 if self._frame_count else -(-rate // 10)

    def padded(self, frames: Frames) -> Frames:
        """The result of `frames` at the length of the window, if there is one."""
        return frames

    def check_prepared(self, settings: Settings) -> None:
        """Refuse features that were prepared under `settings`, unless `from_stored` can make them into its own."""
        _refuse_others(settings, self.settings or {}, ())

    def from_stored(self, frames: Frames, settings: Settings | None) -> Frames:
        """Take stored features through the steps that they still lack. Those in an ark have no `settings`."""
        if settings is None:
            name = type(self._function).__name__
            raise Error(f"it holds stored features, but {name} needs audio. Leave features= out.")
        return frames

    def _called(self, samples: Samples, rng: np.random.Generator | None) -> Any:
        return self._function(samples)


class KernelExtractor(Extractor):
    """One of `wavefeed.features`."""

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

    def check_prepared(self, settings: Settings) -> None:
        _refuse_others(settings, self._features._settings, self._features._later_steps(settings))

    def from_stored(self, frames: Frames, settings: Settings | None) -> Frames:
        return self._features._from_stored(frames, settings)


class SubclassExtractor(Extractor):
    """A subclass of one of ours with its own `__call__`. It gets the row's generator, if it takes one."""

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
    """The samples that `Batched` cuts into frames: checked, dithered, and with their ends mirrored."""
    return features._extended(samples, rng)


def _refuse_others(prepared: Settings, own: Settings, still_to_apply: tuple[str, ...]) -> None:
    for name, value in own.items():
        if prepared.get(name) != value and name not in still_to_apply:
            raise SettingError(
                f"the features were prepared with {name}={prepared.get(name)!r}, but features= has {value!r}. "
                "Make them agree, or read the audio with corpus.with_columns(features=None)."
            )
