"""The base class of the front ends, and the steps from filter-bank energies to frames."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.features.base import Features

Floats = NDArray[np.float32]


class Deviation(NamedTuple):
    """The formula for a bin's standard deviation over a clip of n frames.

    It is √(sum of squares / (n - `correction`) + `within_root`) + `after_root`.
    """

    correction: int = 1
    within_root: float = 0.0
    after_root: float = 0.0


class PostProcessing(NamedTuple):
    """The operations on the energies, in order. `FrontEnd` applies them to a clip, and `Batched` to a batch."""

    floor: float = 0.0
    offset: float = 0.0
    log: bool = True
    spread: Deviation | None = None
    """If set, each bin is normalised to zero mean and unit variance over the clip."""
    mean: float = 0.0
    deviation: float = 1.0
    joined: int = 1
    """The number of consecutive frames that are stacked into one. Leftover frames are dropped."""


class FrontEnd(Features):
    """An extractor that is a filter bank followed by `PostProcessing`."""

    _steps: PostProcessing

    @property
    def width(self) -> int:
        return self._bins * self._steps.joined

    @property
    def _bins(self) -> int:
        return self._bank.bands

    @property
    def _min_frames(self) -> int:
        """The minimum number of filter-bank frames that the steps need."""
        return max(self._steps.joined, 2 if self._steps.spread else 1)

    def _energies(self, extended: Floats) -> Floats:
        return self._bank(extended, self._steps.floor)

    def _compute(self, samples: Floats, rng: np.random.Generator | None) -> Floats:
        steps = self._steps
        frames = self._energies(self._extended(samples, rng))
        if steps.offset:
            frames += np.float32(steps.offset)
        if steps.log:
            np.log(frames, out=frames)
        if steps.spread:
            _standardise(frames, steps.spread)
        if (steps.mean, steps.deviation) != (0, 1):
            frames -= np.float32(steps.mean)
            frames /= np.float32(steps.deviation)
        count = len(frames) // steps.joined
        return frames[: count * steps.joined].reshape(count, self.width)


def _standardise(frames: Floats, spread: Deviation) -> None:
    frames -= frames.mean(axis=0, dtype=np.float64).astype(np.float32)
    variance = np.einsum("tb,tb->b", frames, frames) / np.float32(len(frames) - spread.correction)
    deviation = np.sqrt(variance + np.float32(spread.within_root)) + np.float32(spread.after_root)
    frames /= np.where(deviation > 0, deviation, np.float32(1))  # a bin of digital silence stays 0
