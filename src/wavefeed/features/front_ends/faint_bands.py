"""Computing again in float64 the few frames that float32 gets wrong.

An FFT's rounding goes by a frame's loudest band. Where another is 90 dB fainter, its logarithm may be off by 2e-3.
That is about one frame in thirty of studio speech. Transformers' filter banks, which are our references, use float64.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from wavefeed.features.spectrum import FilterBank, Floats

_FAINT = np.float32(1e-9)


def mend_faint_bands(bank: FilterBank, samples: Floats, energies: Floats, floor: float) -> None:
    """Correct `energies` in place, which are what `bank` gave for the power spectrum of `samples`."""
    is_faint = energies.min(axis=1) < _FAINT * energies.max(axis=1)
    if not is_faint.any():
        return
    frames = sliding_window_view(samples, bank.length)[:: bank.hop][is_faint].astype(np.float64)
    if bank.remove_mean:
        frames -= frames.mean(axis=1, keepdims=True)
    frames[:, 1:] -= bank.preemphasis * frames[:, :-1]
    frames[:, 0] *= 1 - bank.preemphasis
    spectrum = np.fft.rfft(frames * bank.exact_window, bank.fft_size)
    energies[is_faint] = np.maximum((spectrum.real**2 + spectrum.imag**2) @ bank.filters.T, floor)
