import numpy as np
import pytest
import transformers
from helpers import noise
from references import librosa_log_mel

import wavefeed as wf
from wavefeed.features import Fbank, LogMel, WhisperMel


def whispers_own(wave, n_mels):
    return transformers.WhisperFeatureExtractor(feature_size=n_mels)(wave, sampling_rate=16_000).input_features[0].T


def test_real_speech_agrees_with_the_references(samples):
    worst = dict.fromkeys(["librosa", "SpeechT5", "Whisper 80", "Whisper 128"], 0.0)
    for row in wf.open(samples / "ljspeech"):
        wave = row.audio(16_000)
        speecht5 = transformers.SpeechT5FeatureExtractor()(audio_target=wave, sampling_rate=16_000).input_values[0]
        pairs = [(LogMel(), librosa_log_mel(wave)), (LogMel(), speecht5)]
        pairs += [(WhisperMel(n_mels=n_mels), whispers_own(wave, n_mels)) for n_mels in (80, 128)]
        for name, (features, expected) in zip(worst, pairs, strict=True):
            assert features(wave).shape == expected.shape
            worst[name] = max(worst[name], float(abs(features(wave).numpy() - expected).max()))
    print(worst)
    assert max(worst.values()) < 1e-3


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"rate": 22_050, "low_freq": 0, "high_freq": None},
        {"fft_size": 2048, "hop": 300, "window_length": 1199, "n_mels": 100},
        {"fft_size": 551, "hop": 100, "window": "hamming", "n_mels": 40},
        {"window": "blackman", "low_freq": 1200},
    ],
    ids=str,
)
def test_log_mel_options_agree_with_librosa(settings):
    np.testing.assert_allclose(LogMel(**settings)(noise(1)), librosa_log_mel(noise(1), **settings), atol=1e-4)


@pytest.mark.parametrize("count", [1, 159, 160, 16_001, 479_500, 479_700, 479_999, 480_000])
def test_whisper_at_every_edge(count):
    wave = noise(30)[:count]
    np.testing.assert_allclose(WhisperMel()(wave), whispers_own(wave, 80), atol=1e-3)


def test_silence():
    silence = np.zeros(5000, np.float32)
    np.testing.assert_allclose(WhisperMel()(silence), whispers_own(silence, 80), atol=1e-6)
    np.testing.assert_allclose(LogMel()(silence), -10, atol=1e-5)


def test_whisper_never_cuts():
    with pytest.raises(wf.Error, match="Whisper takes at most 30 s"):
        WhisperMel()(np.zeros(480_001, np.float32))


@pytest.mark.parametrize(
    "features", [Fbank(), Fbank(snip_edges=False, use_energy=True), Fbank(lfr=(7, 6)), LogMel(), LogMel(fft_size=551)]
)
def test_shapes_are_known_beforehand(features):
    for count in range(400, 4000, 16):
        assert features(noise(1)[:count]).shape == (features.frame_count(count), features.width)


@pytest.mark.parametrize(
    "setting", [{"rate": 8000}, {"window_length": 2000}, {"hop": 0}, {"window": "povey"}, {"floor": 0}]
)
def test_bad_settings(setting):
    with pytest.raises(wf.Error, match=next(iter(setting))):
        LogMel(**setting)
