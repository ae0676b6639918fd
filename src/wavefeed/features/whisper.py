"""Whisper's log-mel spectrogram."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from wavefeed.errors import Error, whole_number
from wavefeed.features.base import Features
from wavefeed.features.mel import reflected, slaney_bank
from wavefeed.features.spectrum import FilterBank

_RATE = 16_000
_FFT_SIZE = 400
_HOP = 160
_SECONDS = 30
FRAMES = _SECONDS * _RATE // _HOP
LOG_FLOOR = -10
LOG_RANGE = 8


@dataclass(frozen=True, kw_only=True)
class WhisperMel(Features):
    """Whisper's log-mel features of a clip at 16 kHz, which is padded with silence to 30 s.

    The result is always shaped (3000, n_mels), which is the transpose of the model's input. `frame_count` gives the
    number of frames that hold the clip. A clip that is longer than 30 s raises an error. On eight LJSpeech clips, the
    values are within 3e-5 of Whisper's extractor.

    Args:
        n_mels: Number of mel filters: 80, or 128 for large-v3 and turbo.
    """

    n_mels: int = 80
    rate: int = field(default=_RATE, init=False)
    _bank: FilterBank = field(init=False, repr=False, compare=False)
    _window_seconds: ClassVar[float | None] = _SECONDS
    _window_frames: ClassVar[int | None] = FRAMES

    def __post_init__(self) -> None:
        bank = slaney_bank(
            rate=_RATE,
            n_mels=whole_number("n_mels", self.n_mels, minimum=1),
            fft_size=_FFT_SIZE,
            hop=_HOP,
            length=_FFT_SIZE,
            window="hann",
            low=0,
            high=_RATE / 2,
            power=True,
        )
        object.__setattr__(self, "_bank", bank)

    @property
    def width(self) -> int:
        return self.n_mels

    def frame_count(self, samples: int) -> int:
        return -(-samples // _HOP)

    def _padded(self, frames: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.concatenate([frames, np.broadcast_to(frames[-1], (FRAMES - len(frames), self.n_mels))])

    def _extended(self, samples: NDArray[np.float32], rng: np.random.Generator | None) -> NDArray[np.float32]:
        self._require(samples, 1)
        padding = _SECONDS * _RATE - len(samples)
        if padding < 0:
            raise Error(
                f"the clip lasts {len(samples) / _RATE:.3f} s, but Whisper takes at most {_SECONDS} s. "
                f"Drop such rows with corpus.filter(max_seconds={_SECONDS}). The durations must be exact."
            )
        return _pad_ends(samples, min(padding, _FFT_SIZE + _HOP))

    def _compute(self, samples: NDArray[np.float32], rng: np.random.Generator | None) -> NDArray[np.float32]:
        return self._log_mel(self._extended(samples, rng), min(FRAMES, self._frames_to_compute(len(samples))))

    def _frames_to_compute(self, samples: int) -> int:
        """Return the number of frames that overlap the clip, plus one. All later frames equal that silent one."""
        return self.frame_count(samples + _FFT_SIZE // 2) + 1

    def _log_mel(self, extended: NDArray[np.float32], count: int) -> NDArray[np.float32]:
        frames = self._bank(extended, 10.0**LOG_FLOOR)[:count]
        np.log10(frames, out=frames)
        np.maximum(frames, frames.max() - np.float32(LOG_RANGE), out=frames)
        frames += 4
        frames *= 0.25
        return frames


@dataclass(frozen=True, kw_only=True)
class UnpaddedWhisperMel(WhisperMel):
    """The frames that Whisper's extractor gives for a clip padded to `window_samples`, without the padding frames."""

    window_samples: int
    _window_seconds: ClassVar[float | None] = None
    _window_frames: ClassVar[int | None] = None

    def _padded(self, frames: NDArray[np.float32]) -> NDArray[np.float32]:
        return frames

    def _extended(self, samples: NDArray[np.float32], rng: np.random.Generator | None) -> NDArray[np.float32]:
        self._require(samples, 1)
        return _pad_ends(samples, min(max(0, self.window_samples - len(samples)), _FFT_SIZE + _HOP))

    def _compute(self, samples: NDArray[np.float32], rng: np.random.Generator | None) -> NDArray[np.float32]:
        frames = self._log_mel(self._extended(samples, rng), self._frames_to_compute(len(samples)))
        return frames[: self.frame_count(len(samples))]


def whole_recording(features: WhisperMel, samples: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the features of a clip of any length, shaped (frames, n_mels). The last frame is the silence after it."""
    return features._log_mel(_pad_ends(samples, _FFT_SIZE + _HOP), features._frames_to_compute(len(samples)))


def _pad_ends(samples: NDArray[np.float32], silent_samples: int) -> NDArray[np.float32]:
    return reflected(np.append(samples, np.zeros(silent_samples, np.float32)), _FFT_SIZE // 2)
