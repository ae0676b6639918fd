"""Warnings about a clip that decodes: silence, clipping and upsampling."""

from collections.abc import Iterator

import numpy as np

from wavefeed.audio.samples import Samples
from wavefeed.audio.spectrogram import powers

_SILENT_DB = -60
_CLIPPED_FRACTION = 0.001
_FULL_SCALE = 0.99
_LOWER_RATES = (8_000, 11_025, 16_000, 22_050, 24_000)
_CLIFF_DB = 25
_FFT_SIZE = 512


def sound_warnings(samples: Samples, rate: int) -> Iterator[tuple[str, str]]:
    """Yield the kind and the cause of each warning."""
    level = 10 * np.log10(np.var(samples, dtype=np.float64) + 1e-20)
    if level < _SILENT_DB:
        how_far = f", at {-level:.0f} dB below full scale" if level > -150 else ""
        yield "silence", f"it is silent{how_far}."
        return
    clipped = _clipped_fraction(samples)
    if clipped > _CLIPPED_FRACTION:
        yield "clipping", f"{clipped:.1%} of its samples are stuck at full scale."
    lower = _lower_rate(samples, rate)
    if lower:
        cause = f"its sample rate is {rate:,} Hz, but its spectrum ends at {lower // 2:,} Hz"
        yield "upsampled", f"{cause}, as if made from {lower:,} Hz or compressed at a low bit rate."


def _clipped_fraction(samples: Samples) -> float:
    """Return the fraction of samples that are at full scale and equal to the one before."""
    loud = np.abs(samples) >= _FULL_SCALE
    unchanged = samples[1:] == samples[:-1]
    return float((loud[1:] & unchanged).mean())


def _lower_rate(samples: Samples, rate: int) -> int | None:
    """Return a sample rate at whose Nyquist frequency the spectrum drops sharply and stays low, if there is one."""
    if len(samples) < 4 * _FFT_SIZE:
        return None
    spectrum = 10 * np.log10(powers(samples, _FFT_SIZE, 128).mean(axis=0) + 1e-30)
    for lower in _LOWER_RATES:
        if lower > 0.75 * rate:
            break
        edge = lower / 2 / rate * _FFT_SIZE  # the bin of its Nyquist frequency
        below = spectrum[int(0.75 * edge) : int(0.9 * edge) + 1]
        above = spectrum[int(1.1 * edge) + 2 :]
        if np.median(below) - above.max() > _CLIFF_DB:
            return lower
    return None
