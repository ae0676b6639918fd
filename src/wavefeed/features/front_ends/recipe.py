"""What the front ends share: the steps from a filter bank's energies to the frames."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.features.base import Features

Floats = NDArray[np.float32]


class Spread(NamedTuple):
    """A bin's spread over a clip of n frames: √(squares / (n - `correction`) + `within_root`) + `after_root`."""

    correction: int = 1
    within_root: float = 0.0
    after_root: float = 0.0


class Steps(NamedTuple):
    """What is done to the energies, in this order. `Recipe` does it for a clip, and `Batched` for a batch."""

    floor: float = 0.0
    offset: float = 0.0
    log: bool = True
    spread: Spread | None = None
    """With one, each bin loses its mean over the clip and is divided by its spread."""
    mean: float = 0.0
    deviation: float = 1.0
    joined: int = 1
    """So many frames in a row become one. Any that are left over are dropped."""


class Recipe(Features):
    """An extractor that is a filter bank followed by `Steps`."""

    _steps: Steps

    @property
    def width(self) -> int:
        return self._bins * self._steps.joined

    @property
    def _bins(self) -> int:
        return self._bank.bands

    @property
    def _least_frames(self) -> int:
        """The frames of the filter bank that the steps need."""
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


def _standardise(frames: Floats, spread: Spread) -> None:
    frames -= frames.mean(axis=0, dtype=np.float64).astype(np.float32)
    variance = np.einsum("tb,tb->b", frames, frames) / np.float32(len(frames) - spread.correction)
    deviation = np.sqrt(variance + np.float32(spread.within_root)) + np.float32(spread.after_root)
    frames /= np.where(deviation > 0, deviation, np.float32(1))  # a bin of digital silence stays 0
