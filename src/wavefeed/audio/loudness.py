"""Integrated loudness, by ITU-R BS.1770."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.convolve import convolved
from wavefeed.audio.samples import Samples

_STEP_SECONDS = 0.1
_STEPS_PER_BLOCK = 4
_OFFSET_DB = -0.691  # cancels the filter's gain at 1 kHz
_ABSOLUTE_GATE_LUFS = -70.0
_RELATIVE_GATE = 0.1  # of the power
_CHANNEL_WEIGHTS = {5: (1, 1, 1, 1.41, 1.41), 6: (1, 1, 1, 0, 1.41, 1.41)}  # surround weighs more, and LFE is ignored
_RESPONSE_SECONDS = 0.06  # by then the impulse response has decayed by more than 100 dB
# The standard gives the two stages of its K-weighting for 48 kHz, as numerators and denominators.
_STANDARD_RATE = 48_000
_STAGES = (
    ((1.53512485958697, -2.69169618940638, 1.19839281085285), (1.0, -1.69065929318241, 0.73248077421585)),
    ((1.0, -2.0, 1.0), (1.0, -1.99004745483398, 0.99007225036621)),
)


def loudness(samples: Samples, rate: int) -> float:
    """Return the loudness in LUFS of samples shaped (samples) or (channels, samples).

    Silence, which is anything under -70 LUFS, gives minus infinity. A clip that is shorter than the standard's block of
    0.4 s is measured as one block.
    """
    channels = np.atleast_2d(samples)
    weights = _CHANNEL_WEIGHTS.get(len(channels), [1] * len(channels))
    powers = np.sum(
        [weight * _block_powers(channel, rate) for weight, channel in zip(weights, channels, strict=True)], axis=0
    )
    powers = powers[powers > 10 ** ((_ABSOLUTE_GATE_LUFS - _OFFSET_DB) / 10)]
    if not len(powers):
        return -math.inf
    return _OFFSET_DB + 10 * math.log10(powers[powers > _RELATIVE_GATE * powers.mean()].mean())


def _block_powers(samples: Samples, rate: int) -> NDArray[np.float64]:
    """Return the mean square of one weighted channel in each block. Blocks overlap by three quarters."""
    squares = np.square(convolved(samples, _weighting(rate), 0), dtype=np.float64)
    step = max(1, round(_STEP_SECONDS * rate))
    steps = len(squares) // step
    if steps < _STEPS_PER_BLOCK:
        return np.array([squares.mean()])
    step_powers = squares[: steps * step].reshape(steps, step).mean(axis=1)
    return np.asarray(np.lib.stride_tricks.sliding_window_view(step_powers, _STEPS_PER_BLOCK).mean(axis=1))


@lru_cache(maxsize=16)
def _weighting(rate: int) -> Samples:
    """Return an impulse response at this sample rate with the frequency response of the standard's filter."""
    size = 2 * math.ceil(_RESPONSE_SECONDS * rate / 2)
    hertz = np.minimum(np.fft.rfftfreq(size, 1 / rate), _STANDARD_RATE / 2)
    delay = np.exp(-2j * np.pi * hertz / _STANDARD_RATE)
    response = np.ones(len(hertz), complex)
    for numerator, denominator in _STAGES:
        response *= np.polyval(numerator[::-1], delay) / np.polyval(denominator[::-1], delay)
    # At other sample rates the response also rings a little before its peak, so the peak is moved away from the start.
    return np.roll(np.fft.irfft(response, size), size // 64).astype(np.float32)
