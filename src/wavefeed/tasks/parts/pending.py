"""Features that a worker leaves undone, for the loader to compute for the whole batch on a device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from wavefeed.audio.samples import Samples
from wavefeed.augment.specaugment import Masks
from wavefeed.errors import Error, SettingError
from wavefeed.tasks.parts.padding import integers, lengths, pad
from wavefeed.tensors import map_leaves

_LOUDEST = 1e9  # the power of louder samples would overflow, and to look for that on a GPU would stall it


def _refuse_use(*arguments: object, **options: object) -> NoReturn:
    raise SettingError(
        "with features_on=, the features do not exist yet in `example` or `collate_arrays`. "
        "Work on them in the task's `after_features`, or leave features_on= out."
    )


class _NoArray:
    """It stands where an array will be. To take it for one is an error that says so."""

    __array__ = __getitem__ = __add__ = __sub__ = __mul__ = __truediv__ = _refuse_use


@dataclass(frozen=True, eq=False)
class PendingClip(_NoArray):
    """Stands for one clip's frames, with all that was drawn for it."""

    samples: Samples
    frames: int
    masks: list[Masks | None]
    """One for each SpecAugment."""

    def __len__(self) -> int:
        return self.frames


def refuse_overflow(samples: Samples) -> None:
    if not max(samples.max(), -samples.min()) < _LOUDEST:
        raise Error("the features would not be finite: the clip holds vastly too large samples.")


class Drawn(NamedTuple):
    """What each SpecAugment drew for a batch. The first two axes are (SpecAugments, rows)."""

    hidden_frames: Any
    hidden_bins: Any
    fills: Any
    """NaN stands for the mean."""
    sources: Any
    """For each frame, the place in the unwarped clip that it comes from. None without a time warp."""

    @classmethod
    def of(cls, clips: Sequence[PendingClip], length: int, bins: int) -> "Drawn":
        size = (len(clips[0].masks), len(clips))
        hidden_frames = np.zeros((*size, length), bool)
        hidden_bins = np.zeros((*size, bins), bool)
        fills = np.zeros(size, np.float32)
        sources = None
        if any(masks and masks.warp for clip in clips for masks in clip.masks):
            sources = np.tile(np.arange(length, dtype=np.float32), (*size, 1))
        for row, clip in enumerate(clips):
            for step, masks in enumerate(clip.masks):
                if masks is None:
                    continue
                for span in masks.frames:
                    hidden_frames[step, row, span] = True
                for span in masks.bins:
                    hidden_bins[step, row, span] = True
                fills[step, row] = np.nan if masks.fill is None else masks.fill
                if masks.warp and sources is not None:
                    sources[step, row, : clip.frames] = masks.sources(clip.frames)
        return cls(hidden_frames, hidden_bins, fills, sources)


class Contents(NamedTuple):
    """Arrays in the worker, and tensors afterwards."""

    samples: Any
    sample_counts: Any
    frame_counts: Any
    drawn: Drawn

    @classmethod
    def of(cls, clips: Sequence[PendingClip], length: int, bins: int) -> "Contents":
        samples = [clip.samples for clip in clips]
        frame_counts = integers([clip.frames for clip in clips])
        return cls(pad(samples), lengths(samples), frame_counts, Drawn.of(clips, length, bins))


@dataclass(frozen=True, eq=False)
class Pending(_NoArray):
    """Stands in a batch for padded frames."""

    extractor: int
    """Which of the task's extractors is to compute them."""
    length: int
    width: int
    fill: float | None
    """For the padding, unless the features pad by themselves."""
    time_last: bool
    contents: Contents

    @property
    def shape(self) -> tuple[int, int, int]:
        """That of the tensor to come."""
        return (len(self), self.width, self.length) if self.time_last else (len(self), self.length, self.width)

    def __len__(self) -> int:
        return len(self.contents.samples)

    def wavefeed_map(self, function: Callable[[Any], Any]) -> "Pending":
        """See `map_leaves`."""
        return replace(self, contents=map_leaves(function, self.contents))
