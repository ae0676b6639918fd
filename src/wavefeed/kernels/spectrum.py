"""Samples to filter-bank energies in one pass: framing, window, FFT, power and filters, all within the L1 cache."""

import numpy as np
from numpy.typing import NDArray

from wavefeed.kernels.compiling import compiled
from wavefeed.kernels.fft import point, rotated, transform
from wavefeed.kernels.lanes import LANES, at_least, gather, load, root, scatter, splat, store, transpose

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]


@compiled
def _frame(
    samples: Floats, first: int, hop: int, last: int, window: Floats, remove_mean: int, preemphasis: float, out: Floats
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
def _power_of_packed(data: Floats, fft_order: Integers, roots: Floats, out: Floats) -> None:
    """Store the power spectrum of real frames whose even and odd samples were the FFT's real and imaginary parts."""
    points, quarter = len(fft_order), splat(0.25)
    for k in range(points // 2 + 1):
        ar, ai = point(data, fft_order[k])
        br, bi = point(data, fft_order[points - k if k else 0])
        even_re, even_im = ar + br, ai - bi
        odd_re, odd_im = rotated(ai + bi, br - ar, roots, k)
        re, im = even_re + odd_re, even_im + odd_im
        store(out, k, (re * re + im * im) * quarter)
        re, im = even_re - odd_re, even_im - odd_im
        store(out, points - k, (re * re + im * im) * quarter)


@compiled
def energies(
    hop: int,
    window: Floats,
    remove_mean: int,
    preemphasis: float,
    passes: Integers,
    roots: Floats,
    fft_order: Integers,
    real_roots: Floats,
    power: int,
    power_offset: float,
    band_starts: Integers,
    bins: Integers,
    weights: Floats,
    floor: float,
    samples: Floats,
    scratch: Floats,
    out: Floats,
) -> int:
    """Fill `out`, shaped (frames, bands). `scratch` holds five of the widest vectors for each point, and two more."""
    frames, bands = out.shape
    size, span = len(real_roots), 2 * len(roots) * LANES
    scratch = scratch[-np.intp(scratch.ctypes.data) // 4 % LANES :]  # a vector that spans two cache lines is slow
    data, spectrum, spare = scratch[:span], scratch[2 * span :], scratch[span : 2 * span]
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
                re, im = point(data, fft_order[k])
                store(spectrum, k, re * re + im * im)
        else:
            _power_of_packed(data, fft_order, real_roots, spectrum)
        if not power:
            for k in range(size // 2 + 1):
                store(spectrum, k, root(load(spectrum, k) + splat(power_offset)))
        for band in range(bands):
            energy = splat(0)
            for entry in range(np.uintp(band_starts[band]), np.uintp(band_starts[band + 1])):
                energy = energy + load(spectrum, bins[entry]) * splat(weights[entry])
            scatter(out, first * bands + band, bands, last, at_least(energy, splat(floor)))
    return 0
