"""The two orders in which surround sound's channels come. An Ogg is read in Vorbis's, and any other file in WAV's."""

import numpy as np

from wavefeed.audio.samples import Samples

# By the number of channels, the place in Vorbis's order of each channel in WAV's. Other numbers have one order.
_VORBIS_PLACES = {
    3: (0, 2, 1),
    5: (0, 2, 1, 3, 4),
    6: (0, 2, 1, 5, 3, 4),
    7: (0, 2, 1, 6, 5, 3, 4),
    8: (0, 2, 1, 7, 5, 6, 3, 4),
}


def in_wav_order(samples: Samples) -> Samples:
    """Samples in Vorbis's order, shaped (samples, channels), in WAV's."""
    places = _VORBIS_PLACES.get(samples.shape[1])
    return samples[:, places] if places else samples


def in_vorbis_order(samples: Samples) -> Samples:
    """The reverse of `in_wav_order`."""
    places = _VORBIS_PLACES.get(samples.shape[1])
    return samples[:, np.argsort(places)] if places else samples
