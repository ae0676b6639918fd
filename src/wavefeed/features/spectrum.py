"""Samples to filter-bank energies in one pass: framing, window, FFT, power and filters, all within the L1 cache."""

import numpy as np
from numpy.typing import NDArray

from wavefeed.compiling import compiled
from wavefeed.features import fft
from wavefeed.features.fft import point, rotated, transform
from wavefeed.lanes import LANES, gather, load, root, scatter, splat, store, transpose

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]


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
        self.length, self.hop, self.bands = len(window), hop, len(filters)
        self.window, self.filters, self.fft_size = window.astype(np.float32), filters, fft_size
        self.remove_mean, self.preemphasis, self.power = remove_mean, preemphasis, power
        points = fft_size if fft_size % 2 else fft_size // 2  # an even count of real samples is half as many points
        bands, bins = np.nonzero(filters)
        self._tables = (
            self.window,
            remove_mean,
            float(preemphasis),
            fft.radices(points),
            fft.unit_roots(points),
            fft.places(points),
            fft.unit_roots(fft_size),
            power,
            np.searchsorted(bands, np.arange(self.bands + 1)).astype(np.int64),
            np.ascontiguousarray(bins, np.int64),
            filters[bands, bins].astype(np.float32),
        )

    def __call__(self, samples: Floats) -> Floats:
        """The energies of every frame that lies wholly within `samples`, shaped (frames, bands)."""
        energies = np.empty((max(0, 1 + (len(samples) - self.length) // self.hop), self.bands), np.float32)
        samples = np.require(samples, np.float32, ["C", "A", "W"])  # one array type, so one compiled kernel
        _energies(samples, self.hop, *self._tables, energies)
        return energies


@compiled
def _vectors(count: int) -> Floats:
    return np.empty(count * LANES, np.float32)


@compiled
def _frame(
    samples: Floats, first: int, hop: int, last: int, window: Floats, remove_mean: bool, preemphasis: float, out: Floats
) -> None:
    """Put windowed frames into `out`: sample i of the frame at `first + lane * hop` goes to vector i."""
    whole = len(window) - len(window) % LANES
    for i in range(0, whole, LANES):
        transpose(samples, first + i, hop, last, out, i)
    for i in range(whole, len(window)):
        store(out, i, gather(samples, first + i, hop, last))
    total = splat(0)
    for i in range(len(window) if remove_mean else 0):
        total = total + load(out, i)
    mean = total * splat(1 / len(window))
    previous = load(out, 0) - mean
    for i in range(len(window)):
        sample = load(out, i) - mean
        store(out, i, (sample - splat(preemphasis) * previous) * splat(window[i]))
        previous = sample
    for i in range(len(window), len(out) // LANES):
        store(out, i, splat(0))


@compiled
def _power_of_packed(data: Floats, places: Integers, roots: Floats, out: Floats) -> None:
    """The power spectrum of real frames whose even and odd samples were transformed as real and imaginary parts."""
    points, quarter = len(places), splat(0.25)
    for k in range(points // 2 + 1):
        ar, ai = point(data, places[k])
        br, bi = point(data, places[points - k if k else 0])
        even_re, even_im = ar + br, ai - bi
        odd_re, odd_im = rotated(ai + bi, br - ar, roots, k)
        re, im = even_re + odd_re, even_im + odd_im
        store(out, k, (re * re + im * im) * quarter)
        re, im = even_re - odd_re, even_im - odd_im
        store(out, points - k, (re * re + im * im) * quarter)


@compiled
def _energies(
    samples: Floats,
    hop: int,
    window: Floats,
    remove_mean: bool,
    preemphasis: float,
    passes: Integers,
    roots: Floats,
    places: Integers,
    real_roots: Floats,
    power: bool,
    band_starts: Integers,
    bins: Integers,
    weights: Floats,
    out: Floats,
) -> None:
    frames, bands = out.shape
    size, points = len(real_roots), len(roots)
    data, spare, spectrum = _vectors(2 * points), _vectors(2 * points), _vectors(size // 2 + 1)
    for first in range(0, frames, LANES):
        last = min(LANES, frames - first) - 1  # lanes past the final frame repeat it
        _frame(samples, first * hop, hop, last, window, remove_mean, preemphasis, data)
        if size % 2:
            for i in range(size - 1, -1, -1):
                store(data, 2 * i, load(data, i))
                store(data, 2 * i + 1, splat(0))
        transform(data, passes, roots, spare)
        if size % 2:
            for k in range(size // 2 + 1):
                re, im = point(data, places[k])
                store(spectrum, k, re * re + im * im)
        else:
            _power_of_packed(data, places, real_roots, spectrum)
        if not power:
            for k in range(size // 2 + 1):
                store(spectrum, k, root(load(spectrum, k)))
        for band in range(bands):
            energy = splat(0)
            for entry in range(np.uintp(band_starts[band]), np.uintp(band_starts[band + 1])):
                energy = energy + load(spectrum, bins[entry]) * splat(weights[entry])
            scatter(out, first * bands + band, bands, last, energy)
