"""A task's list of augmentations, and what it does to lengths."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wavefeed.audio.samples import Samples
from wavefeed.augment.crop import Crop
from wavefeed.augment.specaugment import Masks, SpecAugment
from wavefeed.augment.speed import Speed
from wavefeed.corpus.durations import Seconds
from wavefeed.corpus.row import Row
from wavefeed.errors import Error, SettingError, real_number
from wavefeed.timing import stage

_OnSamples = Callable[[Samples, int, np.random.Generator], Any]
Augmentation = _OnSamples | SpecAugment


class Chain:
    def __init__(self, steps: Sequence[Augmentation]) -> None:
        if not isinstance(steps, Sequence) or not all(callable(step) and not isinstance(step, type) for step in steps):
            raise SettingError(
                "augment must be a list of augmentations such as wavefeed.augment.Speed(), or of functions of "
                f"(samples, rate, rng), not {steps!r}."
            )
        self.on_frames = [step for step in steps if isinstance(step, SpecAugment)]
        self.on_samples = [(step, _stretch(step)) for step in steps if not isinstance(step, SpecAugment)]
        self.crops = any(isinstance(step, Crop) for step in steps)
        self.variants: list[Chain] = []
        """The same with each speed in turn, where there are several. A plan can then choose a row's."""
        if len(speeds := [place for place, step in enumerate(steps) if _speeds(step)]) > 1:
            raise SettingError("augment holds more than one Speed with several factors. Give all factors to one.")
        for place in speeds:
            self.variants = [Chain([*steps[:place], Speed([f]), *steps[place + 1 :]]) for f in _speeds(steps[place])]

    def for_row(self, row: Row) -> "Chain":
        """With the speed that the plan chose, if it did."""
        return self if row._variant is None or not self.variants else self.variants[row._variant % len(self.variants)]

    def longest(self, seconds: Seconds) -> Seconds:
        """The most that clips of these durations can last afterwards."""
        for step, stretch in self.on_samples:
            seconds = np.minimum(seconds, step.seconds) if isinstance(step, Crop) else seconds * stretch
        return seconds

    def of_row(self, row: Row, rate: int, rng: np.random.Generator) -> Samples:
        if self.on_samples and isinstance(crop := self.on_samples[0][0], Crop):
            return self.of_samples(crop._of_row(row, rate, rng), rate, rng, done=1)
        return self.of_samples(row.audio(rate), rate, rng)

    def of_samples(self, samples: Samples, rate: int, rng: np.random.Generator, done: int = 0) -> Samples:
        for step, stretch in self.on_samples[done:]:
            with stage("augment"):
                most, samples = math.ceil(len(samples) * stretch), np.asarray(step(samples, rate, rng), np.float32)
            if samples.ndim != 1 or not 0 < len(samples) <= most:
                raise SettingError(
                    f"an augmentation gave samples shaped {samples.shape}, where 1 to {most} are budgeted. If it "
                    "lengthens a clip, give it an attribute `stretch`: the largest factor by which it does."
                )
        if self.on_samples and not np.isfinite(samples).all():
            raise Error("an augmentation gave NaN or infinite samples.")
        return samples

    def masks(self, frames: int, bins: int, rng: np.random.Generator) -> list[Masks | None]:
        return [step._drawn(frames, bins, rng) for step in self.on_frames]


def _stretch(step: _OnSamples) -> float:
    return real_number("stretch", getattr(step, "stretch", 1), above=0)


def _speeds(step: Augmentation) -> Sequence[float]:
    return step.factors if isinstance(step, Speed) and len(step.factors) > 1 else ()
