"""What other libraries compute, for the tests of several packages to compare with."""

import librosa
import numpy as np


def librosa_log_mel(
    wave, rate=16_000, fft_size=1024, hop=256, window_length=None, window="hann", n_mels=80, low_freq=80, high_freq=7600
):
    spectrum = librosa.stft(
        wave, n_fft=fft_size, hop_length=hop, win_length=window_length, window=window, pad_mode="reflect"
    )
    filters = librosa.filters.mel(sr=rate, n_fft=fft_size, n_mels=n_mels, fmin=low_freq, fmax=high_freq)
    return np.log10(np.maximum(1e-10, filters @ abs(spectrum))).T
