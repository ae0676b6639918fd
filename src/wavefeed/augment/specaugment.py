"""SpecAugment (Park and others, 2019). Choosing the masks is separate from applying them, possibly on a GPU."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wavefeed.errors import Error, fraction, real_number, whole_number


class Masks(NamedTuple):
    """The random choices of SpecAugment for one clip."""

    frames: list[slice]
    bins: list[slice]
    warp: tuple[int, int] | None
    """The index of one frame before and after the time warp."""
    fill: float | None

    def sources(self, length: int) -> NDArray[np.float32]:
        """Return, for each warped frame, its fractional index in the original clip."""
        before, after = self.warp or (0, 0)
        return np.interp(np.arange(length), [0, after, length - 1], [0, before, length - 1]).astype(np.float32)

    def apply(self, frames: NDArray[Any], bins: int) -> None:
        """Warp and mask `frames` in place. After LFR, each stacked frame of `bins` values gets the same masks."""
        fill = frames.mean(dtype=np.result_type(frames, np.float32)) if self.fill is None else self.fill
        if self.warp:
            sources = self.sources(len(frames))
            lower = np.minimum(sources.astype(np.intp), len(frames) - 2)
            below = frames[lower]
            frames[:] = below + (frames[lower + 1] - below) * (sources - lower.astype(np.float32))[:, None]
        for span in self.frames:
            frames[span] = fill
        for span in self.bins:
            frames.reshape(len(frames), -1, bins)[:, :, span] = fill


@dataclass(frozen=True, kw_only=True)
class SpecAugment:
    """Masks random frequency bands and time spans in a clip's features, but never in their padding.

    It always runs after feature extraction, wherever it is in `augment=`. After LFR (low frame rate), each of the
    stacked frames gets the same frequency masks.

    Args:
        freq_masks: Number of frequency masks.
        freq_width: Maximum width of a frequency mask, in bins.
        time_masks: Number of time masks.
        time_width: Maximum width of a time mask, in frames.
        time_share: Maximum fraction of the clip that all time masks cover together.
        time_warp: Maximum time warp, in frames. One random frame moves by up to this many, and the frames on both sides
            are interpolated to fit. 0 turns warping off.
        fill: Value of the masked features. None uses the mean of the clip's features.
        p: Probability that a clip is changed.

    Examples:
        >>> import numpy as np
        >>> frames = np.ones((200, 80), np.float32)
        >>> masked = wf.augment.SpecAugment(fill=0.0)(frames, np.random.default_rng(0))
        >>> masked.shape, float(masked.min())
        ((200, 80), 0.0)
        >>> task = wf.tasks.ASR(features=wf.features.Fbank(), augment=[wf.augment.SpecAugment()])
    """

    freq_masks: int = 2
    freq_width: int = 27
    time_masks: int = 2
    time_width: int = 100
    time_share: float = 0.2
    time_warp: int = 0
    fill: float | None = None
    p: float = 1.0
    on_frames: ClassVar[bool] = True
    """Tells a task to call this augmentation with a clip's frames, not with its samples."""

    def __post_init__(self) -> None:
        for name in ("freq_masks", "freq_width", "time_masks", "time_width", "time_warp"):
            whole_number(name, getattr(self, name), minimum=0)
        fraction("time_share", self.time_share)
        fraction("p", self.p)
        if self.fill is not None:
            real_number("fill", self.fill)

    def __call__(self, frames: ArrayLike, rng: np.random.Generator) -> NDArray[np.floating]:
        """Return a masked copy of one clip's features.

        Args:
            frames: Float features, shaped (frames, bins).
            rng: Generator that chooses the masks.
        """
        masked = np.asarray(frames).copy()
        if masked.ndim != 2 or masked.dtype.kind != "f" or not masked.size:
            raise Error(f"SpecAugment takes floats shaped (frames, bins), not {masked.dtype} {masked.shape}.")
        if masks := self._drawn(len(masked), masked.shape[1], rng):
            masks.apply(masked, masked.shape[1])
        return masked

    def _drawn(self, frames: int, bins: int, rng: np.random.Generator) -> Masks | None:
        chance, centre, shift, *numbers = rng.random(3 + 2 * (self.freq_masks + self.time_masks)).tolist()
        if chance >= self.p:
            return None

        def span(size: int, max_width: int) -> slice:
            width = int(numbers.pop() * (min(max_width, size) + 1))
            first = int(numbers.pop() * (size - width + 1))
            return slice(first, first + width)

        warp = None
        max_shift = self.time_warp
        if max_shift and frames > 2 * max_shift + 2:  # neither end moves
            frame = max_shift + 1 + int(centre * (frames - 2 * max_shift - 2))
            warp = frame, frame - max_shift + int(shift * (2 * max_shift + 1))
        max_frames = min(self.time_width, int(self.time_share * frames / max(1, self.time_masks)))
        return Masks(
            [span(frames, max_frames) for _ in range(self.time_masks)],
            [span(bins, self.freq_width) for _ in range(self.freq_masks)],
            warp,
            self.fill,
        )
