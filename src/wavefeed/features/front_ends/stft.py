"""The front ends whose originals use torch.stft: those of NeMo, vocoders and mel TTS models."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from wavefeed.errors import SettingError, real_number, whole_number
from wavefeed.features.front_ends.base import Deviation, Floats, FrontEnd, PostProcessing
from wavefeed.features.mel import centred_window, mel_filters, reflected
from wavefeed.features.spectrum import FilterBank

_PREEMPHASIS = np.float32(0.97)


@dataclass(frozen=True, kw_only=True)
class _Stft(FrontEnd):
    rate: int
    n_mels: int | None
    """None keeps every bin of the spectrum."""
    fft_size: int = 1024
    hop: int = 256
    window_length: int | None = None
    low_freq: float = 0.0
    high_freq: float | None = None
    _bank: FilterBank = field(init=False, repr=False, compare=False)
    _steps: PostProcessing = field(init=False, repr=False, compare=False)

    def _checked_window_length(self) -> int:
        fft_size = whole_number("fft_size", self.fft_size, minimum=2)
        length = (
            fft_size if self.window_length is None else whole_number("window_length", self.window_length, minimum=2)
        )
        if max(length, whole_number("hop", self.hop, minimum=1)) > fft_size:
            raise SettingError(f"window_length={length} and hop={self.hop} may be at most fft_size={fft_size}.")
        return length

    def _filters(self, *, htk: bool = False) -> NDArray[np.float64]:
        rate = whole_number("rate", self.rate, minimum=1)
        if self.n_mels is None:
            return np.eye(self.fft_size // 2 + 1)
        low = real_number("low_freq", self.low_freq, minimum=0)
        high = rate / 2 if self.high_freq is None else real_number("high_freq", self.high_freq, above=low)
        if not low < high <= rate / 2:
            raise SettingError(
                f"the filters would span {low:g} to {high:g} Hz. Set low_freq= below high_freq=, and both "
                f"within half the sample rate, {rate / 2:g} Hz."
            )
        n_mels = whole_number("n_mels", self.n_mels, minimum=1)
        return mel_filters(rate=rate, n_mels=n_mels, fft_size=self.fft_size, low=low, high=high, htk=htk)


@dataclass(frozen=True, kw_only=True)
class VocoderSpectrogram(_Stft):
    """The magnitude spectrum under a periodic Hann window, with the clip's ends mirrored."""

    centred: bool
    """Frame i is centred on sample i * hop. Otherwise it is centred on the middle of hop i."""
    htk: bool = False
    power_offset: float = 0.0
    floor: float | None = None
    """The minimum value before the natural logarithm. With None, no logarithm is taken."""

    def __post_init__(self) -> None:
        window = centred_window("hann", self._checked_window_length(), self.fft_size)
        filters = self._filters(htk=self.htk)
        bank = FilterBank(
            window, filters, hop=self.hop, fft_size=self.fft_size, power=False, power_offset=self.power_offset
        )
        object.__setattr__(self, "_bank", bank)
        object.__setattr__(self, "_steps", PostProcessing(floor=self.floor or 0.0, log=self.floor is not None))

    def frame_count(self, samples: int) -> int:
        return max(0, 1 + (samples + 2 * self._edge - self.fft_size) // self.hop)

    @property
    def _edge(self) -> int:
        return (self.fft_size if self.centred else self.fft_size - self.hop) // 2

    def _extended(self, samples: Floats, rng: np.random.Generator | None) -> Floats:
        self._require(samples, max(1, self.fft_size - 2 * self._edge))
        return reflected(samples, self._edge)


@dataclass(frozen=True, kw_only=True)
class NemoMel(_Stft):
    """NeMo's log mel power spectrogram, normalised over the clip. Only NeMo's valid frames are computed."""

    def __post_init__(self) -> None:
        window = np.hanning(self._checked_window_length()).astype(np.float64)
        object.__setattr__(self, "_bank", FilterBank(window, self._filters(), hop=self.hop, fft_size=self.fft_size))
        object.__setattr__(self, "_steps", PostProcessing(offset=2.0**-24, spread=Deviation(after_root=1e-5)))

    def frame_count(self, samples: int) -> int:
        return (samples - self.fft_size % 2) // self.hop

    def _extended(self, samples: Floats, rng: np.random.Generator | None) -> Floats:
        """Pre-emphasise the samples, and pad them with zeros.

        NeMo puts the window in the middle of the FFT frame, and we put it at the start. The power is the same.
        """
        self._require(samples, self._min_frames * self.hop + self.fft_size % 2)
        length = self._bank.length
        before = self.fft_size // 2 - (self.fft_size - length) // 2
        extended = np.zeros(before + len(samples) + length, np.float32)
        emphasised = extended[before : before + len(samples)]
        np.multiply(samples[:-1], -_PREEMPHASIS, out=emphasised[1:])
        emphasised += samples
        return extended[: (self.frame_count(len(samples)) - 1) * self.hop + length]
