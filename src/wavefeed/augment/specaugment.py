"""SpecAugment (Park and others, 2019). Drawing is apart from applying, which may happen on another device."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wavefeed.errors import Error, real_number, share, whole_number


class Masks(NamedTuple):
    """All that was drawn for one clip."""

    frames: list[slice]
    bins: list[slice]
    warp: tuple[int, int] | None
    """A frame, and where it moves to."""
    fill: float | None

    def sources(self, length: int) -> NDArray[np.float32]:
        """For each frame, the place in the unwarped clip that it comes from."""
        before, after = self.warp or (0, 0)
        return np.interp(np.arange(length), [0, after, length - 1], [0, before, length - 1]).astype(np.float32)

    def apply(self, frames: NDArray[Any], bins: int) -> None:
        """In place. A frame may be several of `bins` values joined, as after LFR, and each gets the same masks."""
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
    """Masks bands of frequency and spans of time in a clip's own frames, never in its padding.

    Wherever it stands in `augment=`, it comes after the features.

    Args:
        freq_masks, freq_width: The number of bands, and the most bins in each.
        time_masks, time_width: The number of spans, and the most frames in each.
        time_share: The most of a clip that its spans may cover together.
        time_warp: The most frames by which one drawn frame is moved, stretching the rest to fit.
        fill: The value in a mask. By default the mean of the clip's features.
        p: The share of clips that are changed.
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
    """It is called with a clip's frames, and not with its samples."""

    def __post_init__(self) -> None:
        for name in ("freq_masks", "freq_width", "time_masks", "time_width", "time_warp"):
            whole_number(name, getattr(self, name), least=0)
        share("time_share", self.time_share)
        share("p", self.p)
        if self.fill is not None:
            real_number("fill", self.fill)

    def __call__(self, frames: ArrayLike, rng: np.random.Generator) -> NDArray[np.floating]:
        """A masked copy of one clip's features, shaped (frames, bins)."""
        masked = np.asarray(frames).copy()
        if masked.ndim != 2 or masked.dtype.kind != "f" or not masked.size:
            raise Error(f"SpecAugment takes floats shaped (frames, bins), not {masked.dtype} {masked.shape}.")
        if masks := self._drawn(len(masked), masked.shape[1], rng):
            masks.apply(masked, masked.shape[1])
        return masked

    def _drawn(self, frames: int, bins: int, rng: np.random.Generator) -> Masks | None:
        chance, centre, shift, *draws = rng.random(3 + 2 * (self.freq_masks + self.time_masks)).tolist()
        if chance >= self.p:
            return None

        def span(size: int, widest: int) -> slice:
            width = int(draws.pop() * (min(widest, size) + 1))
            first = int(draws.pop() * (size - width + 1))
            return slice(first, first + width)

        warp = None
        reach = self.time_warp
        if reach and frames > 2 * reach + 2:  # neither end moves
            frame = reach + 1 + int(centre * (frames - 2 * reach - 2))
            warp = frame, frame - reach + int(shift * (2 * reach + 1))
        longest = min(self.time_width, int(self.time_share * frames / max(1, self.time_masks)))
        return Masks(
            [span(frames, longest) for _ in range(self.time_masks)],
            [span(bins, self.freq_width) for _ in range(self.freq_masks)],
            warp,
            self.fill,
        )
