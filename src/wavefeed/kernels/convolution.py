"""Convolution with a long impulse response, by overlapping blocks.

The lanes hold a block's 16 phases: its samples 0, 16, 32 and so on, then 1, 17, 33, and so on. So nothing is
transposed. The response is real, so two blocks share a transform as its real and imaginary parts.
"""

import numpy as np
from numpy.typing import NDArray

from wavefeed.kernels.compiling import compiled
from wavefeed.kernels.fft import point, rotated, smooth_transform
from wavefeed.kernels.lanes import LANES, load, load_at, multiply_add, splat, store

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]

_PHASES = 16
_PARTS = _PHASES // LANES  # the number of transforms needed for all phases
_FREQUENCIES_AT_ONCE = 16  # so that their stores finish before they are loaded at other offsets


@compiled
def _spectra(real: Floats, imaginary: Floats, passes: Integers, roots: Floats, out: Floats) -> None:
    size = len(roots)
    for part in range(_PARTS):
        data = out[part * 2 * size * LANES :]
        for k in range(size):
            store(data, 2 * k, load(real, k * _PARTS + part))
            store(data, 2 * k + 1, load(imaginary, k * _PARTS + part))
        smooth_transform(data, passes, roots)


@compiled
def _multiply(
    signal: Floats, response: Floats, roots: Floats, frequencies: Integers, rows: Floats, out: Floats
) -> None:
    """Multiply two sets of spectra, and store the result by frequency, with real and imaginary parts swapped.

    Phase p of the result sums phase q of the response times phase p - q of the signal. A negative phase belongs to the
    previous point, which in the spectrum is a rotation. So a row has the rotated phases and then the unrotated ones.
    """
    size = len(roots)
    for first in range(0, size, _FREQUENCIES_AT_ONCE):
        for k in range(_FREQUENCIES_AT_ONCE):
            for part in range(_PARTS):
                re, im = point(signal, part * size + first + k)
                early_re, early_im = rotated(re, im, roots, frequencies[first + k])
                for row, values in enumerate((early_re, re, early_im, im)):
                    store(rows, (4 * k + row) * _PARTS + part, values)
        for k in range(_FREQUENCIES_AT_ONCE):
            for part in range(_PARTS):
                re_re = im_im = re_im = im_re = splat(0)
                for phase in range(_PHASES):
                    at = 2 * LANES * (phase // LANES * size + first + k) + phase % LANES
                    weight_re, weight_im = splat(response[np.uintp(at)]), splat(response[np.uintp(at + LANES)])
                    start = (4 * k + 1) * _PHASES - phase
                    re, im = load_at(rows, start + part * LANES), load_at(rows, start + 2 * _PHASES + part * LANES)
                    re_re, im_im = multiply_add(re, weight_re, re_re), multiply_add(im, weight_im, im_im)
                    re_im, im_re = multiply_add(re, weight_im, re_im), multiply_add(im, weight_re, im_re)
                target = 2 * (part * size + frequencies[first + k])
                store(out, target, re_im + im_re)
                store(out, target + 1, re_re - im_im)


@compiled
def blocks(
    passes: Integers,
    roots: Floats,
    fft_order: Integers,
    frequencies: Integers,
    response: Floats,
    hop: int,
    samples: Floats,
    scratch: Floats,
    out: Floats,
) -> int:
    """Fill `out` with the last `hop` samples of each block's circular convolution, times the transform's size.

    A block has 16 samples for each of `roots`, whose count is a multiple of 16. `response` is one block and then one
    of zeros. Blocks begin every `hop` samples, a multiple of 16, and `out` has room for an even number of them.
    `scratch` has room for six blocks and 1,040 more values.
    """
    size = len(roots)
    span = 2 * size * _PHASES
    scratch = scratch[-np.intp(scratch.ctypes.data) // 4 % _PHASES :]  # a vector that spans two cache lines is slow
    weights, signal, product, rows = scratch[:span], scratch[span : 2 * span], scratch[2 * span :], scratch[3 * span :]
    _spectra(response, response[size * _PHASES :], passes, roots, weights)
    kept = hop // _PHASES
    for start in range(0, len(out), 2 * hop):
        _spectra(samples[start:], samples[start + hop :], passes, roots, signal)
        _multiply(signal, weights, roots, frequencies, rows, product)
        for part in range(_PARTS):
            data = product[part * 2 * size * LANES :]
            smooth_transform(data, passes, roots)  # with the two parts swapped before and after, it is its own inverse
            for n in range(kept):
                im, re = point(data, fft_order[size - kept + n])
                store(out, start // LANES + n * _PARTS + part, re)
                store(out, (start + hop) // LANES + n * _PARTS + part, im)
    return 0
