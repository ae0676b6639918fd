import numpy as np
import pytest
import soundfile
import torch
import transformers
from helpers import assert_equal, assert_rows_stand_alone, by_soxr, noise, only_batch
from references import librosa_log_mel
from task_inputs import SIZES, wave, write_pairs

import wavefeed as wf
from wavefeed.compat import fairseq
from wavefeed.tasks import SpeechToSpeech


@pytest.fixture
def table(tmp_path):
    return write_pairs(tmp_path)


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
    expected = librosa_log_mel(by_soxr(both.mean(1), 22_050, 16_000))
    np.testing.assert_allclose(only_batch(wf.open(table)[:1], SpeechToSpeech())["target"][0], expected, atol=1e-3)


def test_the_budget_bounds_the_target_too(table):
    assert SpeechToSpeech().costs(wf.open(table))[0]().tolist() == [max(sizes) / 16_000 for sizes in SIZES]
    with pytest.raises(
        wf.Error,
        match=r"train\.tsv:5: row 'in/3\.wav': it costs 0\.5625 seconds.*within_limits\(corpus, batch_seconds=0\.5\)",
    ):
        wf.Loader(wf.open(table), SpeechToSpeech(), batch_seconds=0.5)
    with pytest.warns(UserWarning, match="Dropped 1 of 4 rows"):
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
