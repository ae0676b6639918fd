"""Features that a worker leaves undone, for the loader to compute for the whole batch on a device."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.augment.specaugment import Masks
from wavefeed.errors import Error
from wavefeed.features.base import Features
from wavefeed.tasks.parts.padding import integers, padded, round_up

_LOUDEST = 1e9  # the power of louder samples would overflow, and to look for that on a GPU would stall it


class Wave(NamedTuple):
    """One clip, with all that was drawn for it."""

    samples: NDArray[np.float32]
    frames: int
    masks: list[Masks | None]

    @classmethod
    def of(cls, features: Features, samples: NDArray[np.float32], rng: np.random.Generator) -> "Wave":
        if not max(samples.max(), -samples.min()) < _LOUDEST:
            raise Error("the features would not be finite: the clip holds vastly too large samples.")
        return cls(features._extended(samples, rng), features.frame_count(len(samples)), [])


class Pending(NamedTuple):
    """It stands in a batch for a tensor of this `shape`. It holds arrays in the worker, and tensors afterwards."""

    shape: tuple[int, int, int]
    fill: float | None
    """For the padding, unless the features pad by themselves."""
    samples: Any
    counts: Any
    frames: Any
    # One entry for each SpecAugment:
    hidden_frames: Any
    hidden_bins: Any
    mask_values: Any
    """NaN stands for the mean."""
    sources: Any
    """None without a time warp."""

    @classmethod
    def of(cls, features: Features, waves: Sequence[Wave], fill: float = 0, multiple: int = 1) -> "Pending":
        frames = integers([wave.frames for wave in waves])
        length, size = (
            features._window_frames or round_up(int(frames.max()), multiple),
            (len(waves[0].masks), len(waves)),
        )
        in_time, in_bins = np.zeros((*size, length), bool), np.zeros((*size, features._bins), bool)
        values, sources = np.zeros(size, np.float32), None
        for row, wave in enumerate(waves):
            for step, masks in ((step, masks) for step, masks in enumerate(wave.masks) if masks):
                for hidden, spans in ((in_time, masks.frames), (in_bins, masks.bins)):
                    for span in spans:
                        hidden[step, row, span] = True
                values[step, row] = np.nan if masks.fill is None else masks.fill
                if masks.warp:
                    sources = np.tile(np.arange(length, dtype=np.float32), (*size, 1)) if sources is None else sources
                    sources[step, row, : wave.frames] = masks.sources(wave.frames)
        samples = [wave.samples for wave in waves]
        return cls(
            (len(waves), length, features.width),
            None if features._window_frames else fill,
            padded(samples, 0),
            integers(list(map(len, samples))),
            frames,
            in_time,
            in_bins,
            values,
            sources,
        )
