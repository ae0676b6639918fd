"""The two channel orders of surround sound. An Ogg file is read in Vorbis order, and any other file in WAV order."""

import numpy as np

from wavefeed.audio.samples import Samples

# By channel count: for each channel in WAV order, its index in Vorbis order. For other counts the orders are equal.
_VORBIS_INDICES = {
    3: (0, 2, 1),
    5: (0, 2, 1, 3, 4),
    6: (0, 2, 1, 5, 3, 4),
    7: (0, 2, 1, 6, 5, 3, 4),
    8: (0, 2, 1, 7, 5, 6, 3, 4),
}


def in_wav_order(samples: Samples) -> Samples:
    """Reorder samples shaped (samples, channels) from Vorbis order to WAV order."""
    indices = _VORBIS_INDICES.get(samples.shape[1])
    return samples[:, indices] if indices else samples


def in_vorbis_order(samples: Samples) -> Samples:
    """Reorder samples shaped (samples, channels) from WAV order to Vorbis order."""
    indices = _VORBIS_INDICES.get(samples.shape[1])
    return samples[:, np.argsort(indices)] if indices else samples
