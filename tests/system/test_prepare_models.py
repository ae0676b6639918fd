import json
import math

import numpy as np
import pytest
import soundfile
import torch
import transformers
from helpers import Numbers, arrays_of, make_corpus, noise, only_batch
from models import saved_model

import wavefeed as wf
from wavefeed.tasks import Captioning, CodecLM, CodecTTS


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return wf.open(make_corpus(tmp_path_factory.mktemp("data"), [0.31, 4, 0.08, 1.003])).with_columns(caption="3 4")


@pytest.mark.parametrize(
    ("kind", "rate", "hop", "codebooks", "size"),
    [("dac", 44_100, 512, 3, 1024), ("encodec", 24_000, 320, 2, 1024), ("mimi", 24_000, 1920, 4, 2048)],
)
def test_codes_are_the_codecs_own_for_each_clip_alone(corpus, tmp_path, kind, rate, hop, codebooks, size):
    model = saved_model(kind, tmp_path / "model")
    stored = wf.prepare(corpus, tmp_path / "model", tmp_path / "all", workers=0)
    facts = {"rate": rate, "frame_rate": rate / hop, "codebooks": codebooks, "eos_id": size, "bos_id": size + 1}
    assert stored.prepared["codes"].items() >= facts.items()
    arrays = arrays_of(stored, "codes")
    assert len(np.unique(arrays["u1"])) > codebooks
    batch = only_batch(stored, task := CodecTTS(Numbers()), workers=0)
    for row, labels in zip(corpus, batch["labels"], strict=True):
        samples = torch.from_numpy(row.audio(rate))
        frames = math.ceil(len(samples) / hop)
        with torch.no_grad():
            own = model.encode(torch.nn.functional.pad(samples, (0, frames * hop - len(samples)))[None, None])
        assert arrays[row.id].shape == (codebooks, frames)
        assert (arrays[row.id] == own.audio_codes.squeeze().numpy().reshape(codebooks, -1)).mean() > 0.99
        assert (labels[frames, 0], labels[0, 1]) == (size, size + 1)
        assert (task.undelay(labels).numpy() == arrays[row.id]).all()
    assert task.costs(stored)[0]()[1] == (math.ceil(4 * rate / hop) + codebooks) * hop / rate
    alone = wf.prepare(corpus[:1], tmp_path / "model", tmp_path / "alone", codebooks=1, workers=0)
    assert (arrays_of(alone, "codes")["u0"] == arrays["u0"][:1]).all()
    with pytest.raises(wf.Error, match="another codec"):
        wf.Loader(wf.mix([stored, alone]), CodecTTS(Numbers()), batch_rows=1)


def test_a_caption_is_edited_without_loading_the_codec(corpus, tmp_path, monkeypatch):
    saved_model("mimi", tmp_path / "model")
    before = wf.prepare(corpus, tmp_path / "model", tmp_path / "out", workers=1)
    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", None)
    after = wf.prepare(corpus.with_columns(caption="5")[::-1], tmp_path / "model", tmp_path / "out", workers=0)
    assert [row["caption"] for row in after] == ["5"] * 4
    np.testing.assert_equal(arrays_of(after, "codes"), arrays_of(before, "codes"))
    with pytest.raises(wf.Error, match="eos_id=1024 is one of this codec's codes"):
        wf.Loader(after, CodecTTS(Numbers(), eos_id=1024), batch_rows=1)
    with pytest.raises(wf.Error, match="has 4"):
        wf.prepare(corpus, tmp_path / "model", tmp_path / "more", codebooks=5)
    saved_model("mimi", tmp_path / "model", seed=1)
    with pytest.raises(wf.Error, match="model was"):
        wf.prepare(corpus, tmp_path / "model", tmp_path / "out")


def test_a_model_that_lacks_weights_is_refused(corpus, tmp_path):
    saved_model("dac", tmp_path / "model")
    config = tmp_path / "model/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"n_codebooks": 4}))
    with pytest.raises(wf.Error, match="files lack"):
        wf.prepare(corpus, tmp_path / "model", tmp_path / "out", workers=0)


@pytest.mark.parametrize(("kind", "lengths"), [("whisper", [16, 1550]), ("wav2vec2", [15, 1549])])
def test_encoder_outputs_go_to_captioning_unpadded(tmp_path, kind, lengths):
    model, corpus = saved_model(kind, tmp_path / "model"), wf.open(make_corpus(tmp_path / "data", [0.31, 31]))
    stored = wf.prepare(corpus, tmp_path / "model", tmp_path / "out", workers=0)
    batch = only_batch(stored, Captioning(Numbers()), workers=0)
    assert batch["speech_lengths"].tolist() == batch["speech_attention_mask"].sum(1).tolist() == lengths
    extractor = transformers.AutoFeatureExtractor.from_pretrained(tmp_path / "model")
    encoder = model.model.encoder if kind == "whisper" else model.wav2vec2
    expected = encoder(**extractor(corpus[0].audio(), sampling_rate=16_000, return_tensors="pt")).last_hidden_state
    torch.testing.assert_close(batch["speech"][0, : lengths[0]], expected[0, : lengths[0]])


@pytest.mark.gpu
def test_on_gpus(corpus, tmp_path):
    saved_model("wav2vec2", tmp_path / "model")
    here, there = (
        wf.prepare(corpus, tmp_path / "model", tmp_path / d, device=d, shard_rows=1) for d in ("cpu", "cuda")
    )
    torch.testing.assert_close(arrays_of(there), arrays_of(here), atol=0.02, rtol=0)


@pytest.mark.gpu
def test_a_codec_gives_the_cpus_codes_on_a_gpu(corpus, tmp_path):
    """Rounding may tip a few that lie between two entries. TF32 would change about one in twenty."""
    saved_model("mimi", tmp_path / "model")
    here, there = (
        arrays_of(wf.prepare(corpus, tmp_path / "model", tmp_path / d, device=d), "codes") for d in ("cpu", "cuda")
    )
    assert np.mean(np.concatenate([(here[key] == there[key]).ravel() for key in here])) > 0.995


def test_each_channel_gets_its_own_codes(tmp_path):
    saved_model("dac", tmp_path / "model")
    soundfile.write(tmp_path / "a.wav", noise(0.5, channels=2), 16_000)
    both, left, right = (
        wf.prepare(wf.open(tmp_path / "a.wav"), tmp_path / "model", tmp_path / str(channel), channel=channel, workers=0)
        for channel in ("all", 0, 1)
    )
    assert np.array_equal(both[0].array("codes"), [left[0].array("codes"), right[0].array("codes")])
    assert not np.array_equal(*both[0].array("codes"))
    assert both[0]["codes_length"] == left[0]["codes_length"] == 44


@pytest.mark.parametrize(
    ("kind", "rate", "frame_rate", "codebooks", "size"),
    [("wavtokenizer", 24_000, 40, 1, 4096), ("xcodec", 16_000, 50, 8, 1024), ("liquid_codec", 24_000, 12.5, 12, 2016)],
)
def test_any_other_codec_gets_what_its_extractor_gives(corpus, tmp_path, kind, rate, frame_rate, codebooks, size):
    model = saved_model(kind, tmp_path / "model")
    stored = wf.prepare(corpus[:2], tmp_path / "model", tmp_path / "out", workers=0)
    facts = {"rate": rate, "frame_rate": frame_rate, "codebooks": codebooks, "codebook_size": size}
    assert stored.prepared["codes"].items() >= facts.items()
    inputs = transformers.AutoFeatureExtractor.from_pretrained(tmp_path / "model")(
        corpus[1].audio(rate), sampling_rate=rate, return_tensors="pt"
    )
    codes = arrays_of(stored, "codes")["u1"]
    assert codes.shape == (codebooks, pytest.approx(4 * frame_rate, abs=1))
    assert (codes == model.encode(inputs[model.main_input_name]).audio_codes[0].numpy()).mean() > 0.99

    batch = only_batch(stored[1:], task := CodecLM(Numbers(), first_code_id=10), workers=0)
    assert batch["input_ids"][0, 1:-1].tolist() == (codes.T + 10 + size * np.arange(codebooks)).ravel().tolist()
    assert task.costs(stored)[1]()[1] == batch["input_ids"].shape[1]


@pytest.mark.parametrize(("kind", "largest"), [("mimi", 3), ("dac", 1)])
def test_a_codec_runs_in_batches_only_where_the_codes_stay_the_same(tmp_path, monkeypatch, kind, largest):
    from wavefeed.preparation.work.model import CodecWork

    corpus = wf.open(make_corpus(tmp_path / "data", [0.9, 1.31, 0.08, 1.003]))
    saved_model(kind, tmp_path / "model")
    alone = wf.prepare(corpus, tmp_path / "model", tmp_path / "alone", workers=0)
    batches, codes_of = [], CodecWork.codes_of
    monkeypatch.setattr(CodecWork, "codes_of", lambda codec, clips: batches.append(clips) or codes_of(codec, clips))
    batched = wf.prepare(corpus, tmp_path / "model", tmp_path / "batched", batch_rows=4, workers=0)
    np.testing.assert_equal(arrays_of(batched, "codes"), arrays_of(alone, "codes"))
    assert batched.prepared == alone.prepared
    assert max(map(len, batches[-4 if largest == 1 else -2 :])) == largest


@pytest.mark.gpu
def test_a_class_gets_its_gpu_and_batches_on_it(corpus, tmp_path):
    class Devices:
        def __init__(self, device):
            self.device = device

        def __call__(self, batch):
            return [str(batch["speech"].device) == self.device != "cpu"] * len(batch.rows)

    stored = wf.prepare(corpus, Devices, tmp_path / "out", task=wf.tasks.ASR(), batch_rows=2, device="cuda")
    assert stored.column("result").to_pylist() == [True] * 4
