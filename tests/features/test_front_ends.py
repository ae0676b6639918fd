"""Each front end against the code that its models were trained with, or else against librosa or torch."""

import lhotse
import librosa
import numpy as np
import pytest
import soundfile
import torch
import transformers as hf
from bigvgan.meldataset import mel_spectrogram
from helpers import arrays_of, noise, only_batch

import wavefeed as wf
from wavefeed.demo.files import MANIFEST
from wavefeed.features import front_end


def _nemo(wave, rate, n_mels=80):
    values = hf.ParakeetFeatureExtractor(feature_size=n_mels)(wave, sampling_rate=rate, return_tensors="pt")
    return values["input_features"][0][values["attention_mask"][0].bool()].numpy()


def _vocos(wave, rate, floor=1e-7):
    options = {"htk": True, "norm": None, "power": 1, "pad_mode": "reflect"}
    mel = librosa.feature.melspectrogram(y=wave, sr=rate, n_fft=1024, hop_length=256, n_mels=100, **options)
    return np.log(np.maximum(mel, floor)).T


def _bigvgan(wave, rate, n_mels=100, fft_size=1024, hop=256, high_freq=None):
    return mel_spectrogram(torch.from_numpy(wave)[None], fft_size, n_mels, rate, hop, fft_size, 0, high_freq)[
        0
    ].T.numpy()


def _vits(wave, rate):
    extended = torch.from_numpy(np.pad(wave, 384, "reflect"))
    spectrum = torch.stft(extended, 1024, 256, window=torch.hann_window(1024), center=False, return_complex=True)
    return (spectrum.abs() ** 2 + 1e-6).sqrt().T.numpy()


def _lhotse(wave, rate):
    return lhotse.Fbank().extract(wave, rate)


def _ast(wave, rate):
    return hf.ASTFeatureExtractor()(wave, sampling_rate=rate)["input_values"][0]


def _w2v_bert(wave, rate):
    values = hf.SeamlessM4TFeatureExtractor()(wave, sampling_rate=rate, return_tensors="np")
    return values["input_features"][0][values["attention_mask"][0].astype(bool)]


CASES = [
    ("nemo", {}, 16_000, _nemo),
    ("nemo", {"n_mels": 128}, 16_000, _nemo),
    ("vocos", {}, 24_000, _vocos),
    ("f5", {}, 24_000, lambda wave, rate: _vocos(wave, rate, 1e-5)),
    ("hifigan", {}, 22_050, lambda wave, rate: _bigvgan(wave, rate, 80, high_freq=8000)),
    ("bigvgan", {}, 24_000, _bigvgan),
    ("bigvgan", {"rate": 44_100, "n_mels": 128, "fft_size": 2048, "hop": 512}, 44_100, _bigvgan),
    ("vits-linear", {}, 22_050, _vits),
    ("lhotse", {}, 16_000, _lhotse),
    ("ast", {}, 16_000, _ast),
    ("w2v-bert", {}, 16_000, _w2v_bert),
]
NAMES = list(dict.fromkeys(name for name, *_ in CASES))


def clips(rate):
    """Speech over a faint hiss, noise of several lengths, and noise round digital silence.

    The hiss fills the bands that resampled speech lacks, where two float32 FFTs give only their own rounding.
    """
    speech = wf.open(MANIFEST)[0].audio(rate)
    yield speech + noise(len(speech) / rate, rate) / 100
    for samples in (2_048, 8_000, 8_159, 8_160, 8_191, 8_192):
        yield noise(samples / rate, rate)
    yield np.concatenate([noise(0.2, rate), np.zeros(rate // 4, np.float32), noise(0.2, rate, seed=1)])


@pytest.mark.parametrize(("name", "options", "rate", "reference"), CASES)
def test_it_is_its_reference(name, options, rate, reference):
    features = front_end(name, **options)
    assert features.rate == rate
    for wave in clips(rate):
        ours = features(wave).numpy()
        theirs = reference(wave, **{"rate": rate} | options)
        assert (ours.shape, ours.dtype) == (theirs.shape, np.float32)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-3)
        assert name == "ast" or features.frame_count(len(wave)) == len(theirs)


@pytest.mark.parametrize(("name", "options", "rate", "reference"), [case for case in CASES if case[2] <= 22_050])
def test_it_is_its_reference_on_ljspeech(samples, name, options, rate, reference):
    for row in wf.open(samples / "ljspeech/metadata_wav.csv"):
        wave = row.audio(rate)
        differences = abs(front_end(name, **options)(wave).numpy() - reference(wave, rate, **options))
        # Lhotse's own rounding comes to 4e-3 here, in the lowest bins of a few fricatives.
        assert (differences > 2e-3).mean() <= (1e-4 if name == "lhotse" else 0)
        assert differences.max() < 1e-2


@pytest.mark.parametrize("name", NAMES)
def test_a_batch_is_the_same_from_workers_a_device_and_prepared_features(tmp_path, name):
    features = front_end(name)
    for number in range(4):
        soundfile.write(tmp_path / f"{number}.wav", noise(0.3 + number / 7, features.rate, number), features.rate)
    corpus = wf.open(tmp_path)
    task = wf.tasks.ASR(features=features)
    batch = only_batch(corpus, task, workers=0)
    for row, frames in zip(corpus, batch["speech"], strict=True):
        own = features(row.audio(features.rate))
        np.testing.assert_array_equal(frames[: len(own)], own)

    prepared = wf.prepare(corpus, name, tmp_path / "prepared", dtype="float32")
    assert len(arrays_of(prepared)) == 4
    for other in (only_batch(corpus, task, features_on="cpu", workers=0), only_batch(prepared, task, workers=0)):
        assert torch.equal(other["speech_lengths"], batch["speech_lengths"])
        torch.testing.assert_close(other["speech"], batch["speech"], rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("name", NAMES)
def test_silence_is_finite(name):
    assert np.isfinite(front_end(name)(np.zeros(8000, np.float32)).numpy()).all()


def test_ast_refuses_a_clip_that_it_would_cut():
    with pytest.raises(wf.Error, match="chunks"):
        front_end("ast")(noise(10.5))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("nemo2", {}, "nemo"),
        ("ast", {"hop": 1}, "no option 'hop'"),
        ("vocos", {"high_freq": 20_000}, "half the sample rate"),
    ],
)
def test_wrong_settings(name, options, message):
    with pytest.raises(ValueError, match=message):
        front_end(name, **options)
