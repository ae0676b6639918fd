"""Mel spectra as librosa defines them: Slaney's filters over frames centred by reflection."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from wavefeed.features.spectrum import FilterBank

WINDOWS: dict[str, Callable[[int], NDArray[np.floating]]] = {
    "hann": np.hanning,
    "hamming": np.hamming,
    "blackman": np.blackman,
    "rectangular": np.ones,
}
_KNEE_HZ = 1000.0  # the scale is linear below the knee, and logarithmic above
_KNEE_MEL = 15.0
_LOG_STEP = np.log(6.4) / 27
_HTK_CORNER_HZ = 700


def slaney_bank(
    *, rate: int, n_mels: int, fft_size: int, hop: int, length: int, window: str, low: float, high: float, power: bool
) -> FilterBank:
    """Return a bank of equal-area filters, with a periodic window of `length` in the middle of each frame."""
    filters = mel_filters(rate=rate, n_mels=n_mels, fft_size=fft_size, low=low, high=high)
    return FilterBank(centred_window(window, length, fft_size), filters, hop=hop, fft_size=fft_size, power=power)


def centred_window(name: str, length: int, fft_size: int) -> NDArray[np.float64]:
    """Return a periodic window of `length`, padded with zeros on both sides to `fft_size`."""
    before = (fft_size - length) // 2
    after = fft_size - length - before
    periodic = WINDOWS[name](length + 1)[:-1]
    return np.pad(periodic, (before, after)).astype(np.float64)


def mel_filters(
    *, rate: int, n_mels: int, fft_size: int, low: float, high: float, htk: bool = False
) -> NDArray[np.float64]:
    """Return triangles shaped (n_mels, fft_size // 2 + 1): equal in area (Slaney) or equal in height (HTK)."""
    if htk:
        edges = np.geomspace(low + _HTK_CORNER_HZ, high + _HTK_CORNER_HZ, n_mels + 2) - _HTK_CORNER_HZ
    else:
        edges = _hertz(np.linspace(_mel(low), _mel(high), n_mels + 2))
    bins = np.fft.rfftfreq(fft_size, 1 / rate)
    triangles = []
    for band in range(n_mels):
        left, centre, right = edges[band : band + 3]
        height = 1 if htk else 2 / (right - left)
        triangles.append(np.interp(bins, [left, centre, right], [0, height, 0]))
    return np.array(triangles)


def reflected(samples: NDArray[np.float32], count: int) -> NDArray[np.float32]:
    """Pad both ends with `count` reflected samples. This is several times faster than np.pad."""
    if len(samples) <= count + 1:
        return np.pad(samples, count, mode="reflect")
    return np.concatenate([samples[count:0:-1], samples, samples[-2 : -count - 2 : -1]])


def _mel(hertz: float) -> float:
    if hertz < _KNEE_HZ:
        return hertz / _KNEE_HZ * _KNEE_MEL
    return _KNEE_MEL + float(np.log(hertz / _KNEE_HZ) / _LOG_STEP)


def _hertz(mels: NDArray[np.floating]) -> NDArray[np.float64]:
    linear = mels / _KNEE_MEL * _KNEE_HZ
    logarithmic = _KNEE_HZ * np.exp((mels - _KNEE_MEL) * _LOG_STEP)
    return np.where(mels < _KNEE_MEL, linear, logarithmic)
