"""Recomputing in float64 the few frames for which float32 is not precise enough.

The rounding error of an FFT is proportional to the frame's loudest band. In a band that is 90 dB quieter, the logarithm
may be wrong by 2e-3. About one frame in thirty of studio speech has such a band. Our references, the filter banks of
Transformers, use float64.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from wavefeed.features.spectrum import FilterBank, Floats

_FAINT_RATIO = np.float32(1e-9)


def recompute_faint_bands(bank: FilterBank, samples: Floats, energies: Floats, floor: float) -> None:
    """Correct `energies` in place. They must be the result of `bank` for the power spectrum of `samples`."""
    is_faint = energies.min(axis=1) < _FAINT_RATIO * energies.max(axis=1)
    if not is_faint.any():
        return
    frames = sliding_window_view(samples, bank.length)[:: bank.hop][is_faint].astype(np.float64)
    if bank.remove_mean:
        frames -= frames.mean(axis=1, keepdims=True)
    frames[:, 1:] -= bank.preemphasis * frames[:, :-1]
    frames[:, 0] *= 1 - bank.preemphasis
    spectrum = np.fft.rfft(frames * bank.exact_window, bank.fft_size)
    energies[is_faint] = np.maximum((spectrum.real**2 + spectrum.imag**2) @ bank.filters.T, floor)
