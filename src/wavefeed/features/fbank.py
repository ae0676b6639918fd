"""Kaldi's log mel filter-bank features."""

from collections.abc import Callable
from dataclasses import dataclass, field
from os import PathLike

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from wavefeed.errors import Error, SettingError, is_list, one_of, real_number, whole_number
from wavefeed.features.base import Features, FeatureSettings
from wavefeed.features.cmvn import Cmvn
from wavefeed.features.lfr import low_frame_rate
from wavefeed.features.spectrum import FilterBank

FULL_SCALE = 32768  # Kaldi does not scale 16-bit samples
FLOOR = np.finfo(np.float32).eps
_WINDOWS: dict[str, Callable[[int], NDArray[np.floating]]] = {
    "povey": lambda length: np.hanning(length) ** 0.85,
    "hamming": np.hamming,
    "hanning": np.hanning,
    "blackman": np.blackman,
    "sine": lambda length: np.sin(np.linspace(0, np.pi, length)),
    "rectangular": np.ones,
}


@dataclass(frozen=True, kw_only=True)
class Fbank(Features):
    """Kaldi's log mel filter-bank features, with optional LFR and CMVN.

    The defaults are Kaldi's, except for 80 bins and no dither. Pass samples with full scale at 1.0: the extractor
    multiplies them by 32768 itself. There is no VTLN or HTK mode.

    On eight LJSpeech clips at 16 kHz, the mean absolute difference from kaldi-native-fbank is under 1e-5, and the
    largest is 0.009. The largest differences are in the lowest bins during fricatives, where float32 rounding dominates
    in both implementations.

    Args:
        n_mels: Number of mel filters.
        rate: Sample rate of the input, in Hz.
        frame_length_ms: Frame length in milliseconds.
        frame_shift_ms: Step between frames, in milliseconds.
        window: Window function: "povey", "hamming", "hanning", "blackman", "sine" or "rectangular".
        dither: Standard deviation of added noise, in 16-bit steps. The noise comes from `rng` in `fbank(samples, rng)`,
            which in a loader is the row's generator. It is added once to the clip, while Kaldi adds it to each frame. A
            frame's statistics are the same.
        preemphasis: Pre-emphasis coefficient.
        remove_dc_offset: Subtract each frame's mean.
        round_to_power_of_two: Pad each frame with zeros to a power of two for the FFT.
        snip_edges: Keep only the frames that fit completely inside the clip. Otherwise its ends are mirrored.
        low_freq: Lower edge of the filters, in Hz.
        high_freq: Upper edge of the filters, in Hz. A value of 0 or less is an offset from the Nyquist frequency.
        use_power: Filter the power spectrum. Otherwise the magnitude spectrum is filtered.
        use_log: Take the natural logarithm. Values are first floored at float32's epsilon.
        use_energy: Add each frame's raw log energy as the first column. It is measured before pre-emphasis and
            windowing.
        energy_floor: Minimum energy for `use_energy`, before the logarithm.
        lfr: Low frame rate (LFR): (m, n) stacks m neighbouring frames and keeps every n-th result. At the ends of the
            clip, the first or last frame is repeated.
        cmvn: File of global statistics for cepstral mean and variance normalisation (CMVN). It can be FunASR's
            `am.mvn`, WeNet's JSON, or Kaldi's statistics as text. The statistics must be as wide as the frames, either
            before or after LFR.

    Examples:
        >>> samples, rate = wf.load_audio("demo/talks/a.flac", rate=16_000, duration=2.0)
        >>> wf.features.Fbank()(samples).shape
        torch.Size([198, 80])

        FunASR's features, to which you would add `cmvn="am.mvn"`:

        >>> wf.features.Fbank(window="hamming", dither=1.0, lfr=(7, 6))(samples).shape
        torch.Size([33, 560])
    """

    n_mels: int = 80
    rate: int = 16_000
    frame_length_ms: float = 25.0
    frame_shift_ms: float = 10.0
    window: str = "povey"
    dither: float = 0.0
    preemphasis: float = 0.97
    remove_dc_offset: bool = True
    round_to_power_of_two: bool = True
    snip_edges: bool = True
    low_freq: float = 20.0
    high_freq: float = 0.0
    use_power: bool = True
    use_log: bool = True
    use_energy: bool = False
    energy_floor: float = 0.0
    lfr: tuple[int, int] | None = None
    cmvn: str | PathLike[str] | None = None
    _bank: FilterBank = field(init=False, repr=False, compare=False)
    _cmvn: Cmvn | None = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        whole_number("n_mels", self.n_mels, minimum=1)
        whole_number("rate", self.rate, minimum=1)
        one_of("window", self.window, _WINDOWS)
        real_number("high_freq", self.high_freq)
        for name in ("dither", "preemphasis", "low_freq", "energy_floor"):
            real_number(name, getattr(self, name), minimum=0)
        if self.lfr is not None:
            if not is_list(self.lfr) or len(self.lfr) != 2:
                raise SettingError(f"lfr must be two numbers such as (7, 6), not {self.lfr!r}.")
            object.__setattr__(self, "lfr", tuple(whole_number("lfr", part, minimum=1) for part in self.lfr))
        length = self._samples_in("frame_length_ms", minimum=2)
        hop = self._samples_in("frame_shift_ms", minimum=1)
        fft_size = _next_power_of_two(length) if self.round_to_power_of_two else length
        bank = FilterBank(
            _WINDOWS[self.window](length).astype(np.float64) * FULL_SCALE,
            self._filters(fft_size),
            hop=hop,
            fft_size=fft_size,
            remove_mean=bool(self.remove_dc_offset),
            preemphasis=self.preemphasis,
            power=bool(self.use_power),
        )
        object.__setattr__(self, "_bank", bank)
        object.__setattr__(self, "_cmvn", None if self.cmvn is None else self._read_cmvn(self.cmvn))

    @property
    def width(self) -> int:
        return self._bins * self._stacked

    def frame_count(self, samples: int) -> int:
        frames = self._frames_before_lfr(samples)
        if not self.lfr:
            return frames
        _, step = self.lfr
        return (frames + step - 1) // step

    @property
    def _stacked(self) -> int:
        """The number of frames that LFR stacks into one."""
        return self.lfr[0] if self.lfr else 1

    def _frames_before_lfr(self, samples: int) -> int:
        hop = self._bank.hop
        if self.snip_edges:
            return max(0, 1 + (samples - self._bank.length) // hop)
        return (samples + hop // 2) // hop

    def _samples_in(self, name: str, *, minimum: int) -> int:
        """Convert the option `name` from milliseconds to a number of samples."""
        milliseconds = real_number(name, getattr(self, name), above=0)
        count = int(self.rate * milliseconds / 1000 + 1e-6)
        if count < minimum:
            raise SettingError(
                f"{name}={milliseconds:g} is {count} samples at {self.rate} Hz, but at least {minimum} are needed. "
                "Give the value in milliseconds."
            )
        return count

    def _filters(self, fft_size: int) -> NDArray[np.float64]:
        """Return triangles of equal width on the mel scale, shaped (n_mels, fft_size // 2 + 1)."""
        nyquist = self.rate / 2
        high = self.high_freq if self.high_freq > 0 else nyquist + self.high_freq
        if not self.low_freq < high <= nyquist:
            raise SettingError(
                f"the filters would span {self.low_freq:g} to {high:g} Hz. Set low_freq= below high_freq=, and both "
                f"within half the sample rate, {nyquist:g} Hz."
            )
        edges, width = np.linspace(_mel(self.low_freq), _mel(high), self.n_mels + 2, retstep=True)
        bins = _mel(np.fft.rfftfreq(fft_size, 1 / self.rate))
        filters = np.maximum(0, 1 - abs(bins - edges[1:-1, None]) / width)
        filters[:, -1] = 0  # Kaldi never reads the last bin
        return np.asarray(filters)

    def _read_cmvn(self, path: str | PathLike[str]) -> Cmvn:
        cmvn = Cmvn.read(path)
        if len(cmvn.shift) == self._bins:  # statistics from before LFR
            return Cmvn(np.tile(cmvn.shift, self._stacked), np.tile(cmvn.scale, self._stacked))
        if len(cmvn.shift) != self.width:
            raise SettingError(
                f"{path}: the CMVN statistics are {len(cmvn.shift)} wide, but the features are {self.width}. "
                "Set n_mels and lfr as they were for these statistics; FunASR's 560 are n_mels=80, lfr=(7, 6)."
            )
        return cmvn

    def _extended(self, samples: NDArray[np.float32], rng: np.random.Generator | None) -> NDArray[np.float32]:
        samples_for_a_frame = self._bank.length if self.snip_edges else (self._bank.hop + 1) // 2
        self._require(samples, samples_for_a_frame)
        if self.dither:
            rng = rng or np.random.default_rng(0)
            noise = rng.standard_normal(len(samples), np.float32)
            samples = samples + noise * np.float32(self.dither / FULL_SCALE)
        return samples if self.snip_edges else self._mirror_ends(samples)

    def _compute(self, samples: NDArray[np.float32], rng: np.random.Generator | None) -> NDArray[np.float32]:
        samples = self._extended(samples, rng)
        frames = self._bank(samples, float(FLOOR) if self.use_log else 0.0)
        if self.use_log:
            np.log(frames, out=frames)
        if self.use_energy:
            frames = np.column_stack([self._log_energy(samples), frames])
        return self._from_stored(frames, None)

    @property
    def _bins(self) -> int:
        return self.n_mels + self.use_energy

    def _file_digests(self) -> FeatureSettings:
        return {"cmvn": self._cmvn.digest() if self._cmvn else None}

    def _remaining_steps(self, settings: FeatureSettings) -> tuple[str, ...]:
        if settings.get("cmvn"):
            return ()
        return ("cmvn",) if settings.get("lfr") else ("lfr", "cmvn")

    def _from_stored(self, frames: NDArray[np.float32], settings: FeatureSettings | None) -> NDArray[np.float32]:
        steps = self._remaining_steps(settings or {})
        if "lfr" in steps and frames.shape[1] != self._bins:
            raise Error(
                f"its stored features are {frames.shape[1]} wide, but n_mels={self.n_mels}. "
                "Set n_mels= to the value with which they were computed."
            )
        if self.lfr and "lfr" in steps:
            frames = low_frame_rate(frames, *self.lfr)
        if self._cmvn and "cmvn" in steps:
            self._cmvn.apply(frames)
        return frames

    def _mirror_ends(self, samples: NDArray[np.float32]) -> NDArray[np.float32]:
        """Extend the clip so that frame i is centred on the middle of shift i."""
        length = self._bank.length
        hop = self._bank.hop
        frames = self._frames_before_lfr(len(samples))
        mirrored = np.pad(samples, length, mode="symmetric")
        start = length + hop // 2 - length // 2
        end = start + (frames - 1) * hop + length
        return mirrored[start:end]

    def _log_energy(self, samples: NDArray[np.float32]) -> NDArray[np.float32]:
        frames = sliding_window_view(samples, self._bank.length)[:: self._bank.hop] * np.float32(FULL_SCALE)
        if self.remove_dc_offset:
            frames -= frames.mean(axis=1, keepdims=True)
        energies = (frames**2).sum(axis=1)
        floor = max(float(FLOOR), self.energy_floor)
        return np.asarray(np.log(np.maximum(energies, floor)), np.float32)


def _next_power_of_two(count: int) -> int:
    """Return the smallest power of two that is at least `count`."""
    return 1 << (count - 1).bit_length()


def _mel(hertz: float | NDArray[np.floating]) -> NDArray[np.float64]:
    return 1127 * np.log1p(np.asarray(hertz, np.float64) / 700)
