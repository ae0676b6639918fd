"""Changing the rate of a clip, or of a stretch of a longer one.

The filter is always soxr's high-quality one. Between the usual rates our kernel applies it, which is faster.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import soxr

from wavefeed.audio.samples import Samples
from wavefeed.kernels import plain_resampling
from wavefeed.kernels.fft_tables import places, radices, unit_roots
from wavefeed.kernels.kernel import Arguments, Unavailable, call

_REACH = 96  # samples at the lower rate, past which the filter's weights are below a millionth of its peak
_LEAST_BLOCK = 1000  # samples at the lower rate, so that blocks overlap little
_LARGEST_BLOCK = 8192
_LARGEST_RADIX = 7
_MOST_LANES = 16


class Stretch(NamedTuple):
    """Some of the samples that a whole file has at a rate."""

    rate: int
    first: int
    count: int  # type: ignore[assignment]  # in place of the tuple's method


def resampled_length(count: int, rate: int, new_rate: int) -> int:
    """The nearest number of samples, computed as soxr does."""
    return int(count / (rate / new_rate) + 0.5)


def needed_for(wanted: Stretch, rate: int) -> Stretch:
    """The samples at `rate` on which `wanted` depends. They begin at a time when both rates have a sample."""
    if rate == wanted.rate:
        return wanted
    period = rate // math.gcd(rate, wanted.rate)
    reach = math.ceil(_REACH * max(1, rate / wanted.rate))
    first = max(0, wanted.first * rate // wanted.rate - reach) // period * period
    stop = (wanted.first + wanted.count) * rate // wanted.rate + reach
    return Stretch(rate, first, stop - first)


def resampled_stretch(samples: Samples, given: Stretch, wanted: Stretch) -> Samples:
    """`wanted`, from the samples of `given`, which `needed_for` chose. Any that are missing at their end are silent."""
    skip = wanted.first - given.first * wanted.rate // given.rate
    stop = skip + wanted.count
    if resampled_length(len(samples), given.rate, wanted.rate) < stop:
        silence = np.zeros((math.ceil(stop * given.rate / wanted.rate) - len(samples), *samples.shape[1:]), np.float32)
        samples = np.concatenate([samples, silence])
    return resample(samples, given.rate, wanted.rate)[skip:stop]


def resample(samples: Samples, rate: int, new_rate: int) -> Samples:
    """`samples`, shaped (samples) or (samples, channels), at `new_rate`. The length rounds to the nearest sample."""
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
    """The kernel's tables, for blocks of so many periods. In a period, `period` samples become `new_period`."""

    def __init__(self, period: int, new_period: int, periods: int) -> None:
        self._size = periods * period
        new_size = periods * new_period
        overlap = math.ceil(2 * _REACH / min(period, new_period))
        self._hop = (periods - overlap) * period
        self._new_hop = (periods - overlap) * new_period
        # The middle of each block is kept. So silence goes before the clip, and part of what that gives is dropped.
        margin = overlap * new_period // 2
        silent_periods = math.ceil(margin / new_period)
        self._silence = silent_periods * period
        self._dropped = silent_periods * new_period - margin
        self._scratch = (4 * max(self._size, new_size) + 1) * _MOST_LANES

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
            places(self._size)[frequencies % self._size],
            (in_band * response / new_size).astype(np.float32),
            places(new_size)[margin : margin + self._new_hop].copy(),
        )

    def resampled(self, samples: Samples, length: int) -> Samples:
        """The first `length` new samples of one channel."""
        count = math.ceil((self._dropped + length) / self._new_hop)
        room = 2 * _MOST_LANES * math.ceil(count / (2 * _MOST_LANES))
        end = self._silence + len(samples)
        padded = np.empty(max(end, room * self._hop + self._size), np.float32)
        padded[: self._silence] = 0
        padded[self._silence : end] = samples
        padded[end:] = 0
        out = np.empty(room * self._new_hop, np.float32)
        scratch = np.empty(self._scratch, np.float32)
        try:
            call("resampling.blocks", self._tables, Arguments(count, padded, scratch, out), wait=False)
        except Unavailable:
            plain_resampling.blocks(plain_resampling.Tables(*self._tables.values), count, padded, out)
        # A copy, so that the room is not kept with a short clip. Adding 0 mends the sign of zeros, in which the kernel
        # and the plain code differ.
        return out[self._dropped : self._dropped + length] + np.float32(0)


@lru_cache(maxsize=64)
def _blocks(rate: int, new_rate: int) -> _Blocks | None:
    """The tables for these rates, or None if their ratio does not suit the kernel."""
    divisor = math.gcd(rate, new_rate)
    period = rate // divisor
    new_period = new_rate // divisor
    periods = 4
    while periods * min(period, new_period) < _LEAST_BLOCK:
        periods *= 2
    if periods * max(period, new_period) > _LARGEST_BLOCK:
        return None
    if max(radices(period * new_period), default=1) > _LARGEST_RADIX:
        return None
    return _Blocks(period, new_period, periods)
