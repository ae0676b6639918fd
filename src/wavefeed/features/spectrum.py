"""A filter bank over each frame's spectrum: the tables for its kernel, the call, and the same in plain NumPy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from wavefeed.kernels.kernel import Arguments, Unavailable, call, compile_ahead

Floats = NDArray[np.float32]
_KERNEL = "spectrum.energies"
_MOST_LANES = 16
_PLAIN_FRAMES = 128  # at once, which bounds the memory that plain code takes


class FilterBank:
    """Applies `filters`, shaped (bands, fft_size // 2 + 1), to the spectrum of each frame.

    A frame is as long as `window`, and is followed by zeros up to `fft_size`.
    """

    def __init__(
        self,
        window: NDArray[np.float64],
        filters: NDArray[np.float64],
        *,
        hop: int,
        fft_size: int,
        remove_mean: bool = False,
        preemphasis: float = 0.0,
        power: bool = True,
    ) -> None:
        self.length = len(window)
        self.hop = hop
        self.bands = len(filters)
        self.window = window.astype(np.float32)
        self.filters = filters
        self.fft_size = fft_size
        self.remove_mean = remove_mean
        self.preemphasis = preemphasis
        self.power = power
        points = fft_size if fft_size % 2 else fft_size // 2  # an even count of real samples is half as many points
        bands, bins = np.nonzero(filters)
        band_starts = np.searchsorted(bands, np.arange(self.bands + 1))  # among the weights that are not zero
        self._scratch = (5 * points + 2) * _MOST_LANES
        self._tables = Arguments(
            int(hop),
            self.window,
            int(remove_mean),
            float(preemphasis),
            _radices(points),
            _unit_roots(points),
            _places(points),
            _unit_roots(fft_size),
            int(power),
            band_starts.astype(np.int64),
            np.ascontiguousarray(bins, np.int64),
            filters[bands, bins].astype(np.float32),
        )
        nothing = np.empty(0, np.float32)
        compile_ahead(_KERNEL, self._tables, Arguments(0.0, nothing, nothing, self._empty_energies(nothing)))

    def __call__(self, samples: Floats, floor: float = 0) -> Floats:
        """The energies of every frame that lies wholly within `samples`, shaped (frames, bands), at least `floor`."""
        try:
            return self.by_kernel(samples, floor)
        except Unavailable:
            return self.by_numpy(samples, floor)

    def by_kernel(self, samples: Floats, floor: float) -> Floats:
        energies = self._empty_energies(samples)
        if not (samples.flags.c_contiguous and samples.flags.aligned):
            samples = samples.copy()
        scratch = np.empty(self._scratch, np.float32)
        call(_KERNEL, self._tables, Arguments(float(floor), samples, scratch, energies))
        return energies

    def by_numpy(self, samples: Floats, floor: float) -> Floats:
        """The kernel's stand-in and its oracle. It works in float64, so the two differ by the kernel's rounding."""
        energies = self._empty_energies(samples)
        if not len(energies):
            return energies
        frames = sliding_window_view(samples, self.length)[:: self.hop]
        with np.errstate(over="ignore", invalid="ignore"):  # the extractor refuses what is not finite
            for first in range(0, len(frames), _PLAIN_FRAMES):
                block = slice(first, first + _PLAIN_FRAMES)
                energies[block] = np.maximum(self._spectra(frames[block]) @ self.filters.T, floor)
        return energies

    def _spectra(self, frames: Floats) -> Floats:
        """The power or the magnitude of each frame, shaped (frames, fft_size // 2 + 1)."""
        signal = frames.astype(np.float64)
        if self.remove_mean:
            signal -= signal.mean(axis=1, keepdims=True)
        if self.preemphasis:
            previous = np.concatenate([signal[:, :1], signal[:, :-1]], axis=1)
            signal -= self.preemphasis * previous
        spectra = np.fft.rfft(signal * self.window, self.fft_size)
        power = (spectra.real**2 + spectra.imag**2).astype(np.float32)  # which overflows where the kernel does
        return power if self.power else np.sqrt(power)

    def _empty_energies(self, samples: Floats) -> Floats:
        frames = max(0, 1 + (len(samples) - self.length) // self.hop)
        return np.empty((frames, self.bands), np.float32)


def _radices(size: int) -> NDArray[np.int64]:
    """The radix of each pass: fours where possible, and primes for the rest."""
    found = []
    for radix in (4, *range(2, size + 1)):
        while size % radix == 0:
            found.append(radix)
            size //= radix
    return np.array(found, np.int64)


def _unit_roots(size: int) -> NDArray[np.float32]:
    """exp(-2πik / size) for each k, shaped (size, 2)."""
    angles = -2 * np.pi * np.arange(size) / size
    return np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)


def _places(size: int) -> NDArray[np.int64]:
    """The point at which the FFT leaves each frequency."""
    rest = np.arange(size)
    place = np.zeros(size, np.int64)
    for radix in _radices(size):
        size //= radix
        place += rest % radix * size
        rest //= radix
    return place
