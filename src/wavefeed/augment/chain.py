"""A task's list of augmentations, and its effect on clip lengths.

An augmentation is a function of `(samples, rate, rng)`. It can describe itself in optional attributes, which
docs/features.md lists: `stretch`, `crop_seconds`, `planned_variants`, `scales_time`, `on_frames` and `in_evaluation`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.clip import Clip
from wavefeed.audio.load import TOLERANCE_SECONDS, Channel
from wavefeed.audio.samples import Samples
from wavefeed.augment.crop import Crop, excerpt, samples_kept
from wavefeed.augment.specaugment import Masks, SpecAugment
from wavefeed.errors import Error, SettingError, real_number
from wavefeed.tables.column import Seconds
from wavefeed.timing import stage

Augmentation = Callable[..., Any]


class _OnSamples:
    """An augmentation of samples and its optional attributes. A call checks that the result fits the budget."""

    def __init__(self, function: Augmentation) -> None:
        self.function = function
        self.stretch = real_number("stretch", getattr(function, "stretch", 1), above=0)
        self.scales_time = bool(getattr(function, "scales_time", False))
        seconds = getattr(function, "crop_seconds", None)
        self.crop_seconds = None if seconds is None else real_number("crop_seconds", seconds, above=0)

    def __call__(self, samples: Samples, rate: int, rng: np.random.Generator) -> Samples:
        max_count = math.ceil(samples.shape[-1] * self.stretch)
        if self.crop_seconds is not None:
            max_count = min(max_count, math.ceil(self.crop_seconds * rate))
        with stage("augment"):
            changed = np.asarray(self.function(samples, rate, rng), np.float32)
        if samples.ndim == 2 and changed.shape[:-1] != samples.shape[:-1]:
            raise SettingError(
                f"an augmentation changed the shape of the samples from {samples.shape} to {changed.shape}. With "
                'channel="all", it gets (channels, samples), and must keep the channels.'
            )
        if changed.ndim != samples.ndim or not 0 < changed.shape[-1] <= max_count:
            raise SettingError(
                f"an augmentation returned samples shaped {changed.shape}, but 1 to {max_count} are budgeted. If it "
                "lengthens a clip, set its attribute `stretch` to the largest factor by which it does."
            )
        return changed


class Chain:
    """Augmentations that are applied in order: on the samples first, and on the frames after feature extraction."""

    def __init__(self, steps: Sequence[Augmentation]) -> None:
        if not isinstance(steps, Sequence) or not all(callable(step) and not isinstance(step, type) for step in steps):
            raise SettingError(
                "augment must be a list of augmentations such as wavefeed.augment.Speed(), or of functions of "
                f"(samples, rate, rng), not {steps!r}."
            )
        self.on_frames = [step for step in steps if getattr(step, "on_frames", False)]
        self.on_samples = [_OnSamples(step) for step in steps if not getattr(step, "on_frames", False)]
        self.crops = any(step.crop_seconds is not None for step in self.on_samples)
        self.variants = _variants_of(steps)
        """One copy of the chain for each variant, such as each speed. The plan chooses one for each row."""

    @property
    def draws_masks(self) -> bool:
        """Whether every step on frames can be expressed as `masks`, which another device can apply."""
        return all(map(_draws_masks, self.on_frames))

    def for_evaluation(self) -> "Chain":
        """Return the chain for evaluation: the steps that set `in_evaluation`, and by default those that crop."""
        steps = [*(step.function for step in self.on_samples), *self.on_frames]
        kept = [step for step in steps if getattr(step, "in_evaluation", getattr(step, "crop_seconds", None))]
        return self if len(kept) == len(steps) else Chain(kept)

    def chosen(self, variant: int | None) -> "Chain":
        """Return the chain for the variant that the plan chose, or this chain if it chose none."""
        return self if variant is None or not self.variants else self.variants[variant % len(self.variants)]

    def longest(self, seconds: Seconds) -> Seconds:
        """Return the maximum duration after augmentation of clips with these durations."""
        for step in self.on_samples:
            if step.stretch != 1:
                seconds = seconds * step.stretch
            if step.crop_seconds is not None:
                seconds = np.minimum(seconds, step.crop_seconds)
        return seconds

    def samples_of(
        self, clip: Clip, rate: int, rng: np.random.Generator, channel: Channel = None
    ) -> tuple[Samples, float | None]:
        """Decode and augment a clip, and return its samples and its time scale.

        The time scale is the factor by which all times in the clip were multiplied, or None if they changed in another
        way. If the first step is a `Crop`, only the part that it keeps is decoded.
        """
        steps = self.on_samples
        if not steps:
            return clip.audio(rate, channel=channel), 1.0
        if crop_count := self._samples_of_first_crop(rate):
            return self._applied(steps[1:], excerpt(clip, rate, crop_count, rng, channel), rate, rng)
        return self._applied(steps, clip.audio(rate, channel=channel), rate, rng)

    def aligned_samples_of(
        self, clips: Sequence[Clip], rate: int, rng: np.random.Generator, channel: Channel = None
    ) -> list[tuple[Samples, float | None]]:
        """Return `samples_of` for several clips of equal length, with the same random numbers for each."""
        seconds = [clip.duration for clip in clips]
        if max(seconds) - min(seconds) > TOLERANCE_SECONDS:
            raise Error(
                f"its clips last {min(seconds):.2f} and {max(seconds):.2f} s, so they cannot be aligned. "
                "Give them the same duration, or remove the row."
            )
        steps, crop_count = self.on_samples, self._samples_of_first_crop(rate)
        if crop_count and (excess := int(min(seconds) * rate) - crop_count) > 0:
            start = int(rng.integers(excess + 1)) / rate
            clips, steps = [clip.part(start, crop_count / rate) for clip in clips], steps[1:]
        decoded = [clip.audio(rate, channel=channel) for clip in clips]
        length, state, results = min(samples.shape[-1] for samples in decoded), rng.bit_generator.state, []
        for samples in decoded:
            rng.bit_generator.state = state
            results.append(self._applied(steps, samples[..., :length], rate, rng))
        return results

    def _samples_of_first_crop(self, rate: int) -> int | None:
        for first in self.on_samples[:1]:
            if first.crop_seconds is not None and type(first.function).__call__ is Crop.__call__:
                return samples_kept(first.crop_seconds, rate)
        return None

    def _applied(
        self, steps: list[_OnSamples], samples: Samples, rate: int, rng: np.random.Generator
    ) -> tuple[Samples, float | None]:
        time_scale = None if self.crops else 1.0
        for step in steps:
            count = samples.shape[-1]
            samples = step(samples, rate, rng)
            if time_scale is not None and samples.shape[-1] != count:
                time_scale = time_scale * samples.shape[-1] / count if step.scales_time else None
        if not np.isfinite(samples).all():
            raise Error("an augmentation gave NaN or infinite samples.")
        return samples, time_scale

    def change_frames(self, frames: NDArray[Any], bins: int | None, rng: np.random.Generator) -> None:
        """Augment one clip's frames in place. After LFR, a frame holds several stacked frames of `bins` values."""
        if not self.on_frames:
            return
        if frames.ndim != 2:
            raise SettingError("SpecAugment masks features shaped (frames, bins). Give the task features=.")
        bins = bins or frames.shape[1]
        with stage("augment"):
            for step in self.on_frames:
                if not _draws_masks(step):
                    frames[:] = _called_on_frames(step, frames, rng)
                elif masks := _masks(step, len(frames), bins, rng):
                    masks.apply(frames, bins)

    def masks(self, frames: int, bins: int, rng: np.random.Generator) -> list[Masks | None]:
        """Return each step's random masks for a clip of this size. This requires `draws_masks`."""
        return [_masks(step, frames, bins, rng) for step in self.on_frames]


def _variants_of(steps: Sequence[Augmentation]) -> list[Chain]:
    choices = [list(getattr(step, "planned_variants", ())) for step in steps]
    indices = [index for index, variants in enumerate(choices) if len(variants) > 1]
    if not indices:
        return []
    if len(indices) > 1:
        raise SettingError(
            "augment= has more than one Speed with several factors, or other augmentation with planned_variants. "
            "The plan can choose for only one, so put all factors into one Speed."
        )
    (index,) = indices
    return [Chain([*steps[:index], variant, *steps[index + 1 :]]) for variant in choices[index]]


def _draws_masks(step: Augmentation) -> bool:
    """Return whether `step` only applies SpecAugment's masks. A subclass that overrides `__call__` may do anything."""
    return type(step).__call__ is SpecAugment.__call__


def _masks(step: Any, frames: int, bins: int, rng: np.random.Generator) -> Masks | None:
    return SpecAugment._drawn(step, frames, bins, rng)


def _called_on_frames(step: Augmentation, frames: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    changed = np.asarray(step(frames, rng))
    if changed.shape != frames.shape:
        raise SettingError(f"an augmentation of frames must keep their shape {frames.shape}, but gave {changed.shape}.")
    if not np.isfinite(changed).all():
        raise Error("an augmentation gave NaN or infinite frames.")
    return changed
