import numpy as np
import pytest
import soundfile
import torch
import transformers
from helpers import by_soxr, make_corpus, noise, only_batch, word_error_rate, write_jsonl

import wavefeed as wf
from wavefeed.text import CharTokenizer


@pytest.fixture
def two(tmp_path):
    return wf.open(make_corpus(tmp_path, [0.5, 0.25]))


def test_waveforms_and_strings(two):
    batch = only_batch(two, wf.tasks.ASR())
    assert list(batch) == ["speech", "speech_lengths", "text", "text_lengths"]
    expected = np.stack([noise(0.5), np.pad(noise(0.25, seed=1), (0, 4000))])
    torch.testing.assert_close(batch["speech"], torch.from_numpy(expected), rtol=0, atol=0)
    torch.testing.assert_close(batch["speech_lengths"], torch.tensor([8000, 4000]))
    assert (batch["text"], batch["text_lengths"].tolist()) == (["c", "ab c"], [1, 4])


def test_features_and_tokens(two):
    fbank = wf.features.Fbank()
    batch = only_batch(two, wf.tasks.ASR(tokenizer=CharTokenizer(list("c ab")), features=fbank))
    assert (batch["speech"].shape, batch["speech_lengths"].tolist()) == ((2, 48, 80), [48, 23])
    assert torch.equal(batch["speech"][1, :23], fbank(noise(0.25, seed=1)))
    assert not batch["speech"][1, 23:].any()
    torch.testing.assert_close(batch["text"], torch.tensor([[0, -1, -1, -1], [2, 3, 1, 0]]))
    torch.testing.assert_close(batch["text_lengths"], torch.tensor([1, 4]))


def test_the_rate_follows_the_features(two):
    narrow = wf.features.Fbank(rate=8000, n_mels=40)
    assert only_batch(two, wf.tasks.ASR(features=narrow))["speech"].shape == (2, 48, 40)
    assert only_batch(two, wf.tasks.ASR(features=lambda wave: wave.reshape(-1, 100), rate=8000))["speech"].shape == (
        2,
        40,
        100,
    )
    for options, cause in [
        ({"features": narrow, "rate": 16_000}, "same rate"),
        ({"features": wf.features.Fbank}, "extractor"),
        ({"tokenizer": "bert"}, "encode"),
    ]:
        with pytest.raises(wf.Error, match=cause):
            wf.tasks.ASR(**options)


def test_empty_and_missing_transcripts(two, tmp_path):
    task = wf.tasks.ASR(tokenizer=CharTokenizer(["a"]))
    corpus = wf.open(write_jsonl(tmp_path / "m.jsonl", [{"audio": "0.wav", "text": ""}, {"audio": "1.wav"}]))
    torch.testing.assert_close(only_batch(corpus[:1], task)["text"], torch.zeros((1, 0), dtype=torch.int64))
    with pytest.raises(wf.Error, match=r"m\.jsonl:2: row '1\.wav': it has no transcript"):
        only_batch(corpus, wf.tasks.ASR())
    audio_only = wf.open(write_jsonl(tmp_path / "m.jsonl", [{"audio": "0.wav"}]))
    assert list(only_batch(audio_only, wf.tasks.ASR())) == ["speech", "speech_lengths"]
    with pytest.raises(wf.Error, match="no transcript"):
        only_batch(audio_only, task)


def test_a_budget_of_tokens(manifest):
    batches = list(
        wf.Loader(wf.open(manifest), wf.tasks.ASR(tokenizer=CharTokenizer(list("abc"))), batch_tokens=30, workers=0)
    )
    assert max(batch["text"].numel() for batch in batches) in range(25, 31)
    assert sum(len(batch.ids) for batch in batches) == 40


def ljspeech_batches(samples, suffix):
    return wf.Loader(wf.open(samples / f"ljspeech/metadata_{suffix}.csv"), wf.tasks.ASR(), batch_seconds=30, workers=0)


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3"])
def test_real_speech_arrives_as_soxr_resamples_it(samples, suffix):
    seen = []
    for batch in ljspeech_batches(samples, suffix):
        for key, speech, length in zip(batch.ids, batch["speech"], batch["speech_lengths"], strict=True):
            expected = by_soxr(*soundfile.read(samples / "ljspeech" / key), 16_000)
            assert length == len(expected)
            np.testing.assert_allclose(speech[:length], expected, atol=1e-5 if suffix == "mp3" else 2e-6)
            seen.append(key)
    assert sorted(seen) == [f"wavs/LJ001-000{n}.{suffix}" for n in range(1, 9)]


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3"])
def test_wav2vec2_transcribes_the_batches(samples, suffix):
    name = "facebook/wav2vec2-base-960h"
    model, tokenizer = (
        transformers.AutoModelForCTC.from_pretrained(name),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    truth = {row.id: row["text"] for row in wf.open(samples / "ljspeech")}
    references, hypotheses = [], []
    for batch in ljspeech_batches(samples, suffix):
        with torch.inference_mode():
            hypotheses += tokenizer.batch_decode(model(batch["speech"]).logits.argmax(-1))
        references += [truth[key.removeprefix("wavs/").removesuffix(f".{suffix}")] for key in batch.ids]
    print(f"{suffix}: word error rate {word_error_rate(references, hypotheses):.1%}")
    assert len(references) == 8
    assert word_error_rate(references, hypotheses) < 0.05


def test_a_clip_that_whispers_features_cannot_hold_is_found_before_the_first_batch():
    corpus = wf.open([{"id": str(seconds), "audio": "a.wav", "duration": seconds} for seconds in (30, 31)])
    task = wf.tasks.ASR(features=wf.features.WhisperMel())
    with pytest.raises(wf.Error, match=r"row '31'.*limit is 30"):
        wf.Loader(corpus, task, batch_rows=1)
    with pytest.warns(UserWarning, match="Dropped 1 of"):
        assert [row.id for row in task.within_limits(corpus)] == ["30"]
