"""Convolution with a long response."""

import numpy as np

from wavefeed.audio.samples import Samples


def convolved(samples: Samples, response: Samples) -> Samples:
    """The whole convolution of one channel, and then zeros. It goes by blocks a few times as long as the response."""
    tail = len(response) - 1
    size = 1 << min(max(4 * tail, 1024), len(samples) + 2 * tail).bit_length()
    step = size - tail
    blocks = np.pad(samples, (0, -len(samples) % step)).reshape(-1, step)
    pieces = np.fft.irfft(np.fft.rfft(blocks, size) * np.fft.rfft(response, size), size)
    whole = np.zeros((len(blocks) + 1, step), np.float32)
    whole[:-1] = pieces[:, :step]
    whole[1:, :tail] += pieces[:, step:]
    return whole.ravel()
