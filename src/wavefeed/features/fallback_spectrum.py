"""The NumPy fallback for `kernels/spectrum.py`, which is also its reference in tests.

It does the same float32 operations as the kernel, in the same order. The last axis of each array is the frames.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from wavefeed.kernels.fallback_fft import ComplexArray, transform

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]

_EXACT_RADICES = (2, 4, 5)  # for other radices the kernel has one general pass, which compiles faster
_FRAMES_AT_ONCE = 256  # so that the arrays stay in the processor's cache


class SpectrumTables(NamedTuple):
    """The kernel's first arguments, which are the same for every clip."""

    hop: int
    window: Floats
    remove_mean: int
    preemphasis: float
    passes: Integers
    """The radix of each pass of the complex FFT."""
    roots: Floats
    fft_order: Integers
    """The index of each frequency in the output of that FFT."""
    real_roots: Floats
    """One root of unity for each sample of a zero-padded frame."""
    power: int
    power_offset: float
    """The value that is added to the power before the square root."""
    band_starts: Integers
    """Where each band begins in `bins` and `weights`, and where the last one ends."""
    bins: Integers
    weights: Floats


def is_exact(tables: SpectrumTables) -> bool:
    """Return whether `energies` is bit-identical to the kernel. Other sizes use NumPy's FFT, which rounds otherwise."""
    return len(tables.real_roots) % 2 == 0 and all(radix in _EXACT_RADICES for radix in tables.passes.tolist())


def energies(tables: SpectrumTables, floor: float, samples: Floats, out: Floats) -> None:
    """Fill `out`, shaped (frames, bands)."""
    power_of = _power_as_in_kernel if is_exact(tables) else _power_by_numpy
    with np.errstate(all="ignore"):  # the extractor raises an error for values that are not finite
        for first in range(0, len(out), _FRAMES_AT_ONCE):
            block = slice(first, first + _FRAMES_AT_ONCE)
            frames = sliding_window_view(samples, len(tables.window))[:: tables.hop][block]
            power = power_of(tables, _windowed(tables, frames.T.copy()))
            spectrum = power if tables.power else np.sqrt(power + np.float32(tables.power_offset))
            out[block] = np.maximum(_filtered(tables, spectrum), np.float32(floor)).T


def _windowed(tables: SpectrumTables, frames: Floats) -> Floats:
    """Remove each frame's mean, pre-emphasise it, apply the window, and pad it with zeros."""
    length, count = frames.shape
    if tables.remove_mean:
        totals = np.cumsum(frames, axis=0)[-1]  # `sum` may add in another order
        frames = frames - totals * np.float32(1 / length)
    previous = np.concatenate([frames[:1], frames[:-1]])
    padded = np.zeros((len(tables.real_roots), count), np.float32)
    padded[:length] = (frames - np.float32(tables.preemphasis) * previous) * tables.window[:, None]
    return padded


def _power_as_in_kernel(tables: SpectrumTables, frames: Floats) -> Floats:
    """Return the power spectrum, by an FFT that takes the even and odd samples as real and imaginary parts."""
    packed = transform(ComplexArray(frames[0::2], frames[1::2]), tables.passes, tables.roots)
    points = len(tables.fft_order)
    k = np.arange(points // 2 + 1)
    a = ComplexArray(packed.re[tables.fft_order[k]], packed.im[tables.fft_order[k]])
    b = ComplexArray(packed.re[tables.fft_order[-k]], packed.im[tables.fft_order[-k]])
    even = ComplexArray(a.re + b.re, a.im - b.im)
    odd = ComplexArray(a.im + b.im, b.re - a.re).rotated(tables.real_roots[k])
    power = np.empty((points + 1, frames.shape[1]), np.float32)
    power[k] = _squared(even.plus(odd)) * np.float32(0.25)
    power[points - k] = _squared(even.minus(odd)) * np.float32(0.25)
    return power


def _power_by_numpy(tables: SpectrumTables, frames: Floats) -> Floats:
    spectrum = np.fft.rfft(frames.astype(np.float64), axis=0)
    return _squared(ComplexArray(spectrum.real.astype(np.float32), spectrum.imag.astype(np.float32)))


def _squared(points: ComplexArray) -> Floats:
    return points.re * points.re + points.im * points.im


def _filtered(tables: SpectrumTables, spectrum: Floats) -> Floats:
    """Return each band's weighted sum. Step n adds the n-th term of every band that has one."""
    widths = np.diff(tables.band_starts)
    sums = np.zeros((len(widths), spectrum.shape[1]), np.float32)
    for step in range(widths.max()):
        bands = np.flatnonzero(widths > step)
        entries = tables.band_starts[bands] + step
        sums[bands] += spectrum[tables.bins[entries]] * tables.weights[entries, None]
    return sums
