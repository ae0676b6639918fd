"""The drop-ins for the speech-to-speech dataset that fairseq trains on."""

import importlib

import numpy as np
import pytest
import soxr
import torch
from helpers import noise, only_batch
from references import librosa_log_mel
from task_inputs import wave, write_pairs

import wavefeed as wf
from wavefeed.compat import fairseq
from wavefeed.tasks import SpeechToSpeech


@pytest.fixture
def table(tmp_path):
    return write_pairs(tmp_path)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_compat_logmelfilterbank(dtype):
    mel = fairseq.logmelfilterbank(noise(1).astype(dtype), 22_050, hop_size=200, win_length=800, fmin=None, fmax=None)
    assert mel.dtype == dtype
    np.testing.assert_allclose(
        mel, librosa_log_mel(noise(1), 22_050, 1024, 200, 800, low_freq=0, high_freq=None), atol=1e-4
    )


def test_compat_load_audio_counts_what_it_leaves_out(table):
    with pytest.warns(UserWarning, match="dropped 1 short and 2 long rows of 4"):
        result = fairseq.load_audio(table, 2000, 2000)
    assert result == (str(table.with_name("data")), ["in/1.wav"], [1], 4, [2000], ["out1.wav"], [2600], ["1.npy"])


def test_compat_dataset(table, monkeypatch):
    with pytest.warns(UserWarning, match="1 short"):
        dataset = fairseq.SpeechToSpeechDataset(
            table, 16_000.0, None, 1000, shuffle=False, normalize=True, reduction_factor=2
        )
    assert (len(dataset), dataset.num_tokens(1), dataset.size(1), dataset.sizes.tolist()) == (
        3,
        2000,
        (2000, 2600),
        [4000, 2000, 4000],
    )
    assert (dataset.ordered_indices().tolist(), dataset.can_reuse_epoch_itr_across_epochs, dataset.collater([])) == (
        [2, 0, 1],
        True,
        {},
    )
    dataset.shuffle = True
    assert {tuple(np.random.seed(seed) or dataset.ordered_indices()) for seed in range(9)} == {(2, 0, 1), (0, 2, 1)}

    mels, compute = [], wf.features.LogMel._compute
    monkeypatch.setattr(wf.features.LogMel, "_compute", lambda *arguments: mels.append(1) or compute(*arguments))
    items = [dataset[n] for n in range(3)]
    assert (list(items[0]), len(mels)) == (["id", "source", "target", "spkembs", "audio_name", "tgt_name"], 3)
    ours, expected = (
        dataset.collater(items),
        only_batch(wf.open(table)[:3], SpeechToSpeech(normalize=True, reduction_factor=2), workers=1),
    )
    for got, wanted in [(ours.pop("net_input"), expected.pop("net_input")), (ours, expected)]:
        assert got.keys() == wanted.keys()
        assert all(torch.equal(v, wanted[k]) if torch.is_tensor(v) else v == wanted[k] for k, v in got.items())

    source, source_mel, target, target_mel = dataset.get_audio(1)
    assert (torch.equal(source, items[1]["source"]), torch.equal(target_mel, items[1]["target"]), len(target)) == (
        True,
        True,
        2600,
    )
    np.testing.assert_allclose(source_mel, librosa_log_mel(wave(2000, 1)), atol=1e-4)
    waves, padding = dataset.collater_audio([torch.ones(2), torch.ones(1)], 3)
    assert (waves.tolist(), padding.tolist()) == ([[1, 1, 0], [1, 0, 0]], [[False, False, True], [False, True, True]])
    mono = dataset.postprocess(torch.from_numpy(noise(1, 8000, channels=2)), 8000)
    assert (mono.shape, mono.std().item()) == ((16_000,), pytest.approx(1, abs=0.01))


def test_compat_mel_follows_the_rate(table):
    expected = librosa_log_mel(soxr.resample(wave(1700, 10), 16_000, 24_000), 24_000)
    np.testing.assert_allclose(fairseq.SpeechToSpeechDataset(table, 24_000)[0]["target"], expected, atol=1e-3)


def test_a_fairseq_that_cannot_be_imported_is_reported(tmp_path, monkeypatch):
    (tmp_path / "fairseq.py").write_text("raise ValueError('mutable default')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.warns(UserWarning, match="installed but cannot be imported.*mutable default"):
        importlib.reload(fairseq)


def test_the_dataset_has_the_attributes_of_the_original(table):
    dataset = fairseq.SpeechToSpeechDataset(table, 16_000)
    assert dataset.audio_root == str(table.with_name("data"))
    columns = (dataset.audio_names, dataset.wav_sizes, dataset.tgt_audios, dataset.tgt_sizes, dataset.tgt_spkembs)
    assert [column[1] for column in columns] == ["in/1.wav", 2000, "out1.wav", 2600, "1.npy"]
