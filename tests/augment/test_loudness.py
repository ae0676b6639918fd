"""The loudness of BS.1770, against pyloudnorm."""

import numpy as np
import pyloudnorm
import pytest
from sounds import speech

from wavefeed.augment import Loudness


def measured(samples, rate):
    return pyloudnorm.Meter(rate).integrated_loudness(samples.T.astype(np.float64))


@pytest.mark.parametrize("rate", [16_000, 44_100, 48_000])
@pytest.mark.parametrize("channels", [1, 2])
def test_speech_with_a_long_pause_comes_out_as_loud_as_asked(rate, channels):
    samples = np.ascontiguousarray(speech(rate, 4, channels).T, np.float32).squeeze()
    samples[..., rate : 2 * rate] *= 0.001
    assert measured(Loudness(-18)(samples, rate, np.random.default_rng(0)), rate) == pytest.approx(-18, abs=0.1)


def test_the_standards_own_tone():
    """A full-scale sine of 997 Hz measures -3.01 LUFS."""
    tone = np.sin(2 * np.pi * 997 * np.arange(96_000) / 48_000).astype(np.float32)
    assert Loudness(-23.01)(tone, 48_000, np.random.default_rng(0)).max() == pytest.approx(0.1, rel=0.003)


def test_a_range_is_drawn_from_and_silence_and_blips_are_safe():
    samples = speech(16_000, 1).astype(np.float32).ravel()
    rng = np.random.default_rng(0)
    levels = [measured(Loudness((-30, -20))(samples, 16_000, rng), 16_000) for _ in range(30)]
    assert -30.1 < min(levels) < -28 < -22 < max(levels) < -19.9
    assert not Loudness()(samples * 0, 16_000, rng).any()
    assert np.isfinite(Loudness()(samples[8000:8005], 16_000, rng)).all()
