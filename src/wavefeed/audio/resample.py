"""Changing the rate of a clip."""

import numpy as np
import soxr

from wavefeed.audio.decoder import Samples


def resample(samples: Samples, rate: int, new_rate: int) -> Samples:
    """`samples` at `new_rate`, by soxr's high-quality filter. The length is rounded to the nearest sample."""
    if rate == new_rate:
        return samples
    return np.asarray(soxr.resample(samples, rate, new_rate, quality="HQ"))
