"""The log-mel spectrogram of SpeechT5 and its vocoders."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from wavefeed.errors import SettingError, one_of, real_number, whole_number
from wavefeed.features.base import Features
from wavefeed.features.mel import WINDOWS, reflected, slaney_bank
from wavefeed.features.spectrum import FilterBank


@dataclass(frozen=True, kw_only=True)
class LogMel(Features):
    """The log-mel spectrogram of SpeechT5 and its vocoders: log10 of Slaney mel filters over the magnitude spectrum.

    Frames are centred, and the clip is padded by reflection. With an even `fft_size`, N samples give 1 + N // hop
    frames. On eight LJSpeech clips, the values are within 3e-4 of librosa and of SpeechT5's extractor.

    Args:
        n_mels: Number of mel filters.
        rate: Sample rate of the input, in Hz.
        fft_size: Frame length and FFT size, in samples.
        hop: Step between frames, in samples.
        window_length: Length of the window function, in samples. It may be at most `fft_size`, which is the default.
        window: Window function: "hann", "hamming", "blackman" or "rectangular". All are periodic.
        low_freq: Lower edge of the filters, in Hz.
        high_freq: Upper edge of the filters, in Hz. None means the Nyquist frequency.
        floor: Minimum value before the logarithm.

    Examples:
        >>> samples, rate = wf.load_audio("demo/talks/a.flac", rate=16_000, duration=2.0)
        >>> wf.features.LogMel()(samples).shape
        torch.Size([126, 80])
    """

    n_mels: int = 80
    rate: int = 16_000
    fft_size: int = 1024
    hop: int = 256
    window_length: int | None = None
    window: str = "hann"
    low_freq: float = 80.0
    high_freq: float | None = 7600.0
    floor: float = 1e-10
    _bank: FilterBank = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        rate = whole_number("rate", self.rate, minimum=1)
        fft_size = whole_number("fft_size", self.fft_size, minimum=2)
        length = (
            fft_size if self.window_length is None else whole_number("window_length", self.window_length, minimum=2)
        )
        low = real_number("low_freq", self.low_freq, minimum=0)
        high = rate / 2 if self.high_freq is None else real_number("high_freq", self.high_freq, above=low)
        one_of("window", self.window, WINDOWS)
        real_number("floor", self.floor, above=0)
        if length > fft_size:
            raise SettingError(f"window_length={length} is more than fft_size={fft_size}. Use a shorter window.")
        if not low < high <= rate / 2:
            raise SettingError(
                f"the filters would span {low:g} to {high:g} Hz. Set low_freq= below high_freq=, and both "
                f"within half the sample rate, {rate / 2:g} Hz."
            )
        bank = slaney_bank(
            rate=rate,
            n_mels=whole_number("n_mels", self.n_mels, minimum=1),
            fft_size=fft_size,
            hop=whole_number("hop", self.hop, minimum=1),
            length=length,
            window=self.window,
            low=low,
            high=high,
            power=False,
        )
        object.__setattr__(self, "_bank", bank)

    @property
    def width(self) -> int:
        return self.n_mels

    def frame_count(self, samples: int) -> int:
        return 1 + (samples - self.fft_size % 2) // self.hop

    def _extended(self, samples: NDArray[np.float32], rng: np.random.Generator | None) -> NDArray[np.float32]:
        self._require(samples, 1)
        return reflected(samples, self.fft_size // 2)

    def _compute(self, samples: NDArray[np.float32], rng: np.random.Generator | None) -> NDArray[np.float32]:
        frames = self._bank(self._extended(samples, rng), self.floor)
        np.log10(frames, out=frames)
        return frames
