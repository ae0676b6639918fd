"""Convolution with a long impulse response."""

import math
from functools import lru_cache

import numpy as np

from wavefeed.audio.samples import Samples
from wavefeed.kernels.fft_tables import fft_order, radices, unit_roots
from wavefeed.kernels.kernel import Arguments, Unavailable, call

_PHASES = 16  # samples per point of the kernel's FFT
_EXTRA_SCRATCH = 1040
_BLOCK_SIZES = np.sort(np.outer(256 << np.arange(22), (4, 5, 6)).ravel())


def convolved(samples: Samples, response: Samples, first: int) -> Samples:
    """Return `len(samples)` samples of the convolution, starting at `first`, which is an index into `response`."""
    tail = _PHASES * math.ceil((len(response) - 1) / _PHASES)
    sizes = _BLOCK_SIZES[tail < _BLOCK_SIZES]
    pairs = -(-len(samples) // (2 * (sizes - tail)))
    best = ((2 * pairs + 1) * sizes * np.log2(sizes) ** 2).argmin()  # large blocks also miss the CPU cache
    size = int(sizes[best])
    hop = size - tail
    out = np.empty(2 * pairs[best] * hop, np.float32)
    padded = np.zeros(len(out) + tail, np.float32)
    before = tail - first
    padded[before : before + len(samples)] = samples
    weights = np.zeros(2 * size, np.float32)
    weights[: len(response)] = response * np.float32(_PHASES / size)
    scratch = np.empty(6 * size + _EXTRA_SCRATCH, np.float32)
    try:
        call("convolution.blocks", _tables(size // _PHASES), Arguments(weights, hop, padded, scratch, out))
    except Unavailable:
        blocks = np.lib.stride_tricks.sliding_window_view(padded, size)[::hop]
        out[:] = np.fft.irfft(np.fft.rfft(blocks) * np.fft.rfft(response, size))[:, tail:].ravel()
    return out[: len(samples)]


@lru_cache(maxsize=32)
def _tables(points: int) -> Arguments:
    order = fft_order(points)
    return Arguments(radices(points), unit_roots(points), order, order.argsort())
