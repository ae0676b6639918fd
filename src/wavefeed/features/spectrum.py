"""A filter bank over each frame's spectrum. This module builds the kernel's tables and calls the kernel."""

import numpy as np
from numpy.typing import NDArray

from wavefeed.features import fallback_spectrum
from wavefeed.features.fallback_spectrum import SpectrumTables
from wavefeed.kernels.fft_tables import fft_order, radices, unit_roots
from wavefeed.kernels.kernel import Arguments, Unavailable, call, compile_ahead

Floats = NDArray[np.float32]
_KERNEL = "spectrum.energies"
_MAX_LANES = 16
_MAX_FALLBACK_FRAMES = 100_000
"""The number of frames that the fallback computes while the kernel compiles. After that, waiting is cheaper."""


class FilterBank:
    """Applies `filters`, shaped (bands, fft_size // 2 + 1), to the spectrum of each frame.

    A frame is as long as `window`, and is padded with zeros to `fft_size`. If `power` is false, the filters apply to
    the magnitude, √(power + `power_offset`).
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
        power_offset: float = 0.0,
    ) -> None:
        self.length = len(window)
        self.hop = hop
        self.bands = len(filters)
        self.exact_window = window
        self.window = window.astype(np.float32)
        self.filters = filters
        self.fft_size = fft_size
        self.remove_mean = remove_mean
        self.preemphasis = preemphasis
        self.power = power
        self.power_offset = power_offset
        points = fft_size if fft_size % 2 else fft_size // 2  # an even number of real samples packs into half as many
        bands, bins = np.nonzero(filters)
        band_starts = np.searchsorted(bands, np.arange(self.bands + 1))  # among the weights that are not zero
        self._scratch = (5 * points + 2) * _MAX_LANES
        tables = SpectrumTables(
            hop=int(hop),
            window=self.window,
            remove_mean=int(remove_mean),
            preemphasis=float(preemphasis),
            passes=radices(points),
            roots=unit_roots(points),
            fft_order=fft_order(points),
            real_roots=unit_roots(fft_size),
            power=int(power),
            power_offset=float(power_offset),
            band_starts=band_starts.astype(np.int64),
            bins=np.ascontiguousarray(bins, np.int64),
            weights=filters[bands, bins].astype(np.float32),
        )
        self._tables = Arguments(*tables)
        self._frames_before_waiting = _MAX_FALLBACK_FRAMES if fallback_spectrum.is_exact(tables) else 0
        empty = np.empty(0, np.float32)
        compile_ahead(_KERNEL, self._tables, Arguments(0.0, empty, empty, self._empty_energies(empty)))

    def __call__(self, samples: Floats, floor: float = 0) -> Floats:
        """Return the energies of all complete frames in `samples`, shaped (frames, bands) and floored at `floor`."""
        try:
            return self.by_kernel(samples, floor, wait=self._frames_before_waiting <= 0)
        except Unavailable:
            energies = self.by_numpy(samples, floor)
            self._frames_before_waiting -= len(energies)
            return energies

    def by_kernel(self, samples: Floats, floor: float, *, wait: bool = True) -> Floats:
        energies = self._empty_energies(samples)
        if not (samples.flags.c_contiguous and samples.flags.aligned):
            samples = samples.copy()
        scratch = np.empty(self._scratch, np.float32)
        call(_KERNEL, self._tables, Arguments(float(floor), samples, scratch, energies), wait=wait)
        return energies

    def by_numpy(self, samples: Floats, floor: float) -> Floats:
        energies = self._empty_energies(samples)
        fallback_spectrum.energies(SpectrumTables(*self._tables.values), floor, samples, energies)
        return energies

    def _empty_energies(self, samples: Floats) -> Floats:
        frames = max(0, 1 + (len(samples) - self.length) // self.hop)
        return np.empty((frames, self.bands), np.float32)
