import importlib
import sys
import types

import numpy as np
import pytest
import soundfile
import soxr
import torch
import transformers
from helpers import assert_equal, assert_rows_stand_alone, noise, only_batch
from test_mel import librosa_log_mel

import wavefeed as wf
from wavefeed.compat import fairseq
from wavefeed.tasks import SpeechToSpeech

SIZES = [(4000, 1700), (2000, 2600), (4000, 800), (900, 9000)]  # the targets have 7, 11, 4 and 36 frames


def wave(samples, seed):
    return noise(1, seed=seed)[:samples]


@pytest.fixture
def table(tmp_path):
    (tmp_path / "data/in").mkdir(parents=True)
    lines = [str(tmp_path / "data")]
    for n, (source, target) in enumerate(SIZES):
        soundfile.write(tmp_path / f"data/in/{n}.wav", wave(source, n), 16_000)
        soundfile.write(tmp_path / f"data/out{n}.wav", wave(target, 10 + n), 16_000)
        np.save(tmp_path / f"data/{n}.npy", np.full((1, 512) if n else 512, n, np.float32))
        lines.append(f"in/{n}.wav\t{source}\tout{n}.wav\t{target}\t{n}.npy")
    (tmp_path / "train.tsv").write_text("\n".join(lines) + "\n")
    return tmp_path / "train.tsv"


@pytest.mark.parametrize("factor", [1, 2, 3])
def test_the_fairseq_layout(table, factor):
    batch = only_batch(wf.open(table)[1:3], SpeechToSpeech(reduction_factor=factor))
    inputs = batch.pop("net_input")
    assert_equal(inputs["source"], np.stack([np.pad(wave(2000, 1), (0, 2000)), wave(4000, 2)]), torch.float32)
    assert_equal(inputs["padding_mask"], [[0] * 2000 + [1] * 2000, [0] * 4000], torch.bool)
    assert_equal(inputs["tgt_lengths"], [11 // factor, 4 // factor])
    assert_equal(inputs["spkembs"], [[1] * 512, [2] * 512], torch.float32)
    mels = np.stack([librosa_log_mel(wave(2600, 11)), np.pad(librosa_log_mel(wave(800, 12)), ((0, 7), (0, 0)))])
    np.testing.assert_allclose(batch["target"], mels, atol=1e-4)
    previous = [np.zeros((2, 80))] + [mels[:, step * factor - 1] for step in range(1, 11 // factor)]
    np.testing.assert_allclose(inputs["prev_output_tokens"], np.stack(previous, 1), atol=1e-4)
    assert torch.equal(batch.pop("dec_target"), batch.pop("target"))
    assert_equal(batch.pop("labels"), [[0] * 10 + [1], [0] * 3 + [1] * 8], torch.float32)
    for key, expected in [("id", [0, 1]), ("src_lengths", [2000, 4000]), ("dec_target_lengths", [11, 4])]:
        assert_equal(batch.pop(key), expected)
    assert (inputs["task_name"], len(inputs)) == ("s2s", 6)
    assert batch == {
        "ntokens": 6000,
        "task_name": "s2s",
        "name": ["in.1-out1.wav", "in.2-out2.wav"],
        "tgt_name": ["out1.wav", "out2.wav"],
    }


def test_the_hugging_face_layout(table):
    corpus, task = wf.open(table)[:2], SpeechToSpeech(layout="huggingface", normalize=True)
    batch = only_batch(corpus, task)
    assert list(batch) == ["input_values", "attention_mask", "labels", "speaker_embeddings"]
    theirs = transformers.SpeechT5FeatureExtractor()([wave(4000, 0), wave(2000, 1)], sampling_rate=16_000, padding=True)
    assert_equal(batch["attention_mask"], np.array(theirs.attention_mask))
    source = torch.from_numpy(wave(2000, 1))
    torch.testing.assert_close(batch["input_values"][1, :2000], torch.nn.functional.layer_norm(source, (2000,)))
    assert (batch["labels"] == -100).all(2).tolist() == [[False] * 7 + [True] * 5, [False] * 11 + [True]]
    np.testing.assert_allclose(batch["labels"][0, :7], librosa_log_mel(wave(1700, 10)), atol=1e-4)
    assert_rows_stand_alone(corpus, task, list(batch))


def test_a_stereo_target_at_another_rate(table):
    both = noise(0.3, 22_050, channels=2)
    soundfile.write(table.with_name("data") / "out0.wav", both, 22_050)
    expected = librosa_log_mel(soxr.resample(both.mean(1), 22_050, 16_000))
    np.testing.assert_allclose(only_batch(wf.open(table)[:1], SpeechToSpeech())["target"][0], expected, atol=1e-3)


def test_the_budget_bounds_the_target_too(table):
    assert SpeechToSpeech().costs(wf.open(table))[0]().tolist() == [max(sizes) / 16_000 for sizes in SIZES]
    with pytest.raises(
        wf.Error,
        match=r"train\.tsv:5: row 'in/3\.wav': it costs 0\.5625 seconds.*within_limits\(corpus, batch_seconds=0\.5\)",
    ):
        wf.Loader(wf.open(table), SpeechToSpeech(), batch_seconds=0.5)
    with pytest.warns(UserWarning, match="Left out 1 of 4 rows"):
        assert len(SpeechToSpeech().within_limits(wf.open(table), batch_seconds=0.5)) == 3


@pytest.mark.parametrize(
    ("vector", "cause"),
    [
        (np.ones(192), r"shaped \(192,\), not 512"),
        (np.ones((2, 256)), "not 512"),
        (np.full(512, np.nan), "NaN"),
        (np.array([None]), "cannot be read"),
    ],
)
def test_a_bad_speaker_vector_names_the_row(table, vector, cause):
    np.save(table.with_name("data") / "1.npy", vector)
    with pytest.raises(wf.Error, match=rf"train\.tsv:3: row 'in/1\.wav': .*{cause}"):
        only_batch(wf.open(table), SpeechToSpeech())


def test_the_tables_root_and_faults(table):
    lines = table.read_text().splitlines()
    table.write_text("\r\n".join(["data", *lines[1:]]))
    assert wf.open(table)[0].duration == 0.25
    table.write_text('"data"\n"in/0.wav"\t4000.0\t"out0.wav"\t1.7E+03\t"0.npy"\n')
    assert fairseq.load_audio(table, None, None) == (
        "data",
        ["in/0.wav"],
        [0],
        1,
        [4000],
        ["out0.wav"],
        [1700],
        ["0.npy"],
    )
    table.write_text("\n".join(["/gone", *lines[1:]]))
    assert wf.open(table, root=table.with_name("data"))[0].duration == 0.25
    for content, cause in [
        ([*lines[:2], "a.wav\t12"], r"tsv:3: row 'a\.wav': .*five fields"),
        (lines[1:], "root folder"),
        ([".", "a\t16.000\tb\t1\tc"], "source_samples must be a whole number"),
    ]:
        table.write_text("\n".join(content))
        with pytest.raises(wf.Error, match=cause):
            wf.open(table, format="fairseq-s2s")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_compat_logmelfilterbank(dtype):
    mel = fairseq.logmelfilterbank(noise(1).astype(dtype), 22_050, hop_size=200, win_length=800, fmin=None, fmax=None)
    assert mel.dtype == dtype
    np.testing.assert_allclose(
        mel, librosa_log_mel(noise(1), 22_050, 1024, 200, 800, low_freq=0, high_freq=None), atol=1e-4
    )


def test_compat_load_audio_counts_what_it_leaves_out(table):
    with pytest.warns(UserWarning, match="left out 1 short and 2 long rows of 4"):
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


def test_compat_is_a_fairseq_dataset_where_fairseq_imports(monkeypatch):
    """With a stand-in, because fairseq does not install on this Python."""
    base = type("FairseqDataset", (), {})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "fairseq.data", types.SimpleNamespace(FairseqDataset=base))
        assert issubclass(importlib.reload(fairseq).SpeechToSpeechDataset, base)
    assert issubclass(importlib.reload(fairseq).SpeechToSpeechDataset, torch.utils.data.Dataset)
