"""Features that a worker defers, so that the loader can compute them for the whole batch on a device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from wavefeed.audio.samples import Samples
from wavefeed.augment.specaugment import Masks
from wavefeed.errors import Error, SettingError
from wavefeed.tasks.parts.padding import integers, lengths, pad
from wavefeed.tensors import map_leaves

_MAX_AMPLITUDE = 1e9  # the power of larger samples would overflow, and checking for that on a GPU would stall it


def _raise_not_computed(*arguments: object, **options: object) -> NoReturn:
    raise SettingError(
        "with features_on=, the features do not exist yet in `example` or `collate_arrays`. "
        "Work on them in the task's `after_features`, or remove features_on=."
    )


class _NoArray:
    """A placeholder for a future array. Using it as an array raises an error that explains why."""

    __array__ = __getitem__ = __add__ = __sub__ = __mul__ = __truediv__ = _raise_not_computed


@dataclass(frozen=True, eq=False)
class PendingClip(_NoArray):
    """A placeholder for one clip's frames, with the clip's samples and its random masks."""

    samples: Samples
    frames: int
    masks: list[Masks | None]
    """The masks of each SpecAugment."""

    def __len__(self) -> int:
        return self.frames


def check_no_overflow(samples: Samples) -> None:
    if not max(samples.max(), -samples.min()) < _MAX_AMPLITUDE:
        raise Error(
            "the features would not be finite: the clip's samples are far too large. Scale them to about -1 to 1."
        )


class BatchMasks(NamedTuple):
    """The random choices of each SpecAugment for a batch. The first two axes are (SpecAugments, rows)."""

    masked_frames: Any
    masked_bins: Any
    fills: Any
    """The value to mask with. NaN means the clip's mean."""
    sources: Any
    """For each frame, its position in the clip before the time warp. None without a time warp."""

    @classmethod
    def from_clips(cls, clips: Sequence[PendingClip], length: int, bins: int) -> Self:
        size = (len(clips[0].masks), len(clips))
        masked_frames = np.zeros((*size, length), bool)
        masked_bins = np.zeros((*size, bins), bool)
        fills = np.zeros(size, np.float32)
        sources = None
        if any(masks and masks.warp for clip in clips for masks in clip.masks):
            sources = np.tile(np.arange(length, dtype=np.float32), (*size, 1))
        for row, clip in enumerate(clips):
            for step, masks in enumerate(clip.masks):
                if masks is None:
                    continue
                for span in masks.frames:
                    masked_frames[step, row, span] = True
                for span in masks.bins:
                    masked_bins[step, row, span] = True
                fills[step, row] = np.nan if masks.fill is None else masks.fill
                if masks.warp and sources is not None:
                    sources[step, row, : clip.frames] = masks.sources(clip.frames)
        return cls(masked_frames, masked_bins, fills, sources)


class PendingInputs(NamedTuple):
    """The inputs from which a batch's features are computed. They are arrays in the worker, and tensors later."""

    samples: Any
    sample_counts: Any
    frame_counts: Any
    masks: BatchMasks

    @classmethod
    def from_clips(cls, clips: Sequence[PendingClip], length: int, bins: int) -> Self:
        samples = [clip.samples for clip in clips]
        frame_counts = integers([clip.frames for clip in clips])
        return cls(pad(samples), lengths(samples), frame_counts, BatchMasks.from_clips(clips, length, bins))


@dataclass(frozen=True, eq=False)
class Pending(_NoArray):
    """A placeholder for the padded frames in a batch."""

    extractor: int
    """The index of the task's extractor that will compute the frames."""
    length: int
    width: int
    fill: float | None
    """The padding value, or None if the extractor does its own padding."""
    time_last: bool
    contents: PendingInputs

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape that the tensor will have."""
        return (len(self), self.width, self.length) if self.time_last else (len(self), self.length, self.width)

    def __len__(self) -> int:
        return len(self.contents.samples)

    def wavefeed_map(self, function: Callable[[Any], Any]) -> "Pending":
        """See `map_leaves`."""
        return replace(self, contents=map_leaves(function, self.contents))
