"""Resampling a whole clip, or a range of samples from a longer file.

The filter is always soxr's high-quality one. Between the usual sample rates our kernel applies it, which is faster.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import soxr

from wavefeed.audio.samples import Samples
from wavefeed.kernels import fallback_resampling
from wavefeed.kernels.fft_tables import fft_order, radices, unit_roots
from wavefeed.kernels.kernel import Arguments, Unavailable, call

_FILTER_HALF_WIDTH = 96  # in samples at the lower rate; further weights are below a millionth of the peak
_MIN_BLOCK = 1000  # samples at the lower rate, so that blocks overlap little
_MAX_BLOCK = 8192
_MAX_RADIX = 7
_MAX_LANES = 16


class SampleRange(NamedTuple):
    """A range of sample indices in a whole file at the sample rate `rate`."""

    rate: int
    first: int
    count: int  # type: ignore[assignment]  # hides the tuple's method


def resampled_length(count: int, rate: int, new_rate: int) -> int:
    """Return the number of samples after resampling, rounded to the nearest as soxr does."""
    return int(count / (rate / new_rate) + 0.5)


def needed_for(wanted: SampleRange, rate: int) -> SampleRange:
    """Return the range at `rate` on which `wanted` depends. It starts at a time when both rates have a sample."""
    if rate == wanted.rate:
        return wanted
    period = rate // math.gcd(rate, wanted.rate)
    margin = math.ceil(_FILTER_HALF_WIDTH * max(1, rate / wanted.rate))
    first = max(0, wanted.first * rate // wanted.rate - margin) // period * period
    stop = (wanted.first + wanted.count) * rate // wanted.rate + margin
    return SampleRange(rate, first, stop - first)


def resampled_range(samples: Samples, given: SampleRange, wanted: SampleRange) -> Samples:
    """Resample the range `given`, which `needed_for` chose, to `wanted`. Missing final samples count as silence."""
    skip = wanted.first - given.first * wanted.rate // given.rate
    stop = skip + wanted.count
    if resampled_length(len(samples), given.rate, wanted.rate) < stop:
        silence = np.zeros((math.ceil(stop * given.rate / wanted.rate) - len(samples), *samples.shape[1:]), np.float32)
        samples = np.concatenate([samples, silence])
    return resample(samples, given.rate, wanted.rate)[skip:stop]


def resample(samples: Samples, rate: int, new_rate: int) -> Samples:
    """Resample `samples`, shaped (samples) or (samples, channels). The length is rounded to the nearest sample."""
    if rate == new_rate:
        return samples
    blocks = _blocks(rate, new_rate)
    if blocks is None or samples.dtype != np.float32:
        return _by_soxr(samples, rate, new_rate)
    length = resampled_length(len(samples), rate, new_rate)
    if samples.ndim == 1:
        return blocks.resampled(samples, length)
    return np.stack([blocks.resampled(channel, length) for channel in samples.T]).T


def _by_soxr(samples: Samples, rate: int, new_rate: int) -> Samples:
    return np.asarray(soxr.resample(samples, rate, new_rate, quality="HQ"))


class _Blocks:
    """The kernel's tables for blocks of `periods` periods. In one period, `period` samples become `new_period`."""

    def __init__(self, period: int, new_period: int, periods: int) -> None:
        self._size = periods * period
        new_size = periods * new_period
        overlap = math.ceil(2 * _FILTER_HALF_WIDTH / min(period, new_period))
        self._hop = (periods - overlap) * period
        self._new_hop = (periods - overlap) * new_period
        # Only the middle of each block is kept. So the clip gets leading zeros, and the first outputs are dropped.
        margin = overlap * new_period // 2
        silent_periods = math.ceil(margin / new_period)
        self._silence = silent_periods * period
        self._dropped = silent_periods * new_period - margin
        self._scratch = (4 * max(self._size, new_size) + 1) * _MAX_LANES

        impulse = np.zeros(self._size, np.float32)
        impulse[periods // 2 * period] = 1
        response = np.abs(np.fft.fft(_by_soxr(impulse, period, new_period).astype(np.float64)))
        frequencies = (np.arange(new_size) + new_size // 2) % new_size - new_size // 2
        in_band = 2 * np.abs(frequencies) < min(self._size, new_size)
        self._tables = Arguments(
            self._hop,
            radices(self._size),
            unit_roots(self._size),
            self._new_hop,
            radices(new_size),
            unit_roots(new_size),
            fft_order(self._size)[frequencies % self._size],
            (in_band * response / new_size).astype(np.float32),
            fft_order(new_size)[margin : margin + self._new_hop].copy(),
        )

    def resampled(self, samples: Samples, length: int) -> Samples:
        """Resample one channel, and return the first `length` samples."""
        count = math.ceil((self._dropped + length) / self._new_hop)
        padded_count = 2 * _MAX_LANES * math.ceil(count / (2 * _MAX_LANES))
        end = self._silence + len(samples)
        padded = np.empty(max(end, padded_count * self._hop + self._size), np.float32)
        padded[: self._silence] = 0
        padded[self._silence : end] = samples
        padded[end:] = 0
        out = np.empty(padded_count * self._new_hop, np.float32)
        scratch = np.empty(self._scratch, np.float32)
        try:
            call("resampling.blocks", self._tables, Arguments(count, padded, scratch, out), wait=False)
        except Unavailable:
            fallback_resampling.blocks(fallback_resampling.ResamplingTables(*self._tables.values), count, padded, out)
        # The addition makes a copy, so a short clip does not keep the large buffer alive. It also turns -0.0 into 0.0,
        # because the kernel and the fallback differ in the sign of zeros.
        return out[self._dropped : self._dropped + length] + np.float32(0)


@lru_cache(maxsize=64)
def _blocks(rate: int, new_rate: int) -> _Blocks | None:
    """Return the tables for these sample rates, or None if the kernel cannot handle their ratio."""
    divisor = math.gcd(rate, new_rate)
    period = rate // divisor
    new_period = new_rate // divisor
    periods = 4
    while periods * min(period, new_period) < _MIN_BLOCK:
        periods *= 2
    if periods * max(period, new_period) > _MAX_BLOCK:
        return None
    if max(radices(period * new_period), default=1) > _MAX_RADIX:
        return None
    return _Blocks(period, new_period, periods)
