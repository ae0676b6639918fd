"""Playing a clip faster or slower."""

import math
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.resample import resample
from wavefeed.audio.samples import Samples
from wavefeed.kernels.kernel import Arguments, Unavailable, call

# These must match the kernel: the outputs in a block, and the periods of the filter that it computes at once.
_BLOCK = 16
_PERIODS = 8
_MAX_PHASES = 100
# From Kaiser's formulas, for 100 dB of attenuation above Nyquist and a flat response up to 90% of it.
# The width is in samples at the lower rate.
_HALF_WIDTH = 64
_BETA = 10.06
_CUT_OFF = 0.95


def sped_up(samples: Samples, speed: Fraction) -> Samples:
    """Return `samples` played `speed` times as fast. The length is rounded down."""
    length = len(samples) * speed.denominator // speed.numerator
    if speed == 1 or speed.denominator > _MAX_PHASES:
        return resample(samples, speed.numerator, speed.denominator)[:length]
    arguments, margin = _polyphase(speed)
    table, starts, step = arguments.values
    blocks, taps, _ = table.shape
    periods = _PERIODS * -(-len(samples) // (_PERIODS * step))  # rounded up to a multiple of _PERIODS
    out = np.empty((periods, blocks * _BLOCK), np.float32)
    padded = np.zeros(periods * step + taps, np.float32)
    padded[margin : margin + len(samples)] = samples
    try:
        call("polyphase.filtered", arguments, Arguments(padded, out))
    except Unavailable:
        _filter_by_numpy(table, starts, step, padded, out)
    return out.ravel()[:length]


def _filter_by_numpy(table: Samples, starts: NDArray[np.int64], step: int, samples: Samples, out: Samples) -> None:
    """Do the kernel's work in NumPy."""
    windows = np.lib.stride_tricks.sliding_window_view(samples, table.shape[1])
    for block, (weights, start) in enumerate(zip(table, starts, strict=True)):
        out[:, block * _BLOCK : (block + 1) * _BLOCK] = windows[start::step][: len(out)] @ weights


@lru_cache(maxsize=64)
def _polyphase(speed: Fraction) -> tuple[Arguments, int]:
    """Return the kernel's tables, and the number of zeros to put before a clip.

    The filter repeats after a period, in which `step` input samples give `outputs` output samples. The tables are the
    weights, shaped (blocks, taps, outputs in a block), the sample at which each block's taps start, and `step`.
    """
    outputs = math.lcm(speed.denominator, _BLOCK)
    step = int(outputs * speed)
    slower = max(1.0, float(speed))
    margin = math.ceil(_HALF_WIDTH * slower)
    output_times = (np.arange(outputs) * speed.numerator / speed.denominator).reshape(-1, 1, _BLOCK)
    starts = output_times[:, 0, 0].astype(np.int64)
    taps = np.arange(2 * margin + math.ceil(_BLOCK * speed) + 1)
    tap_times = starts[:, None] + taps - margin
    offsets = (tap_times[..., None] - output_times) / slower
    kaiser = np.i0(_BETA * np.sqrt(np.maximum(0, 1 - (offsets / _HALF_WIDTH) ** 2))) / np.i0(_BETA)
    low_pass = _CUT_OFF / slower * np.sinc(_CUT_OFF * offsets)
    within_width = abs(offsets) < _HALF_WIDTH
    table = low_pass * kaiser * within_width
    return Arguments(table.astype(np.float32), starts, step), margin
