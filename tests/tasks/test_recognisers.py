"""tasks.Whisper and tasks.CTC."""

import json

import numpy as np
import pytest
import torch
import transformers
from helpers import assert_equal, assert_rows_stand_alone, make_corpus, noise, only_batch, word_error_rate
from tokenizer_kinds import byte_bpe

import wavefeed as wf

WHISPER = "openai/whisper-tiny"


@pytest.fixture(scope="module")
def tokenizer():
    return byte_bpe([f"<|{name}|>" for name in ("en", "de", "transcribe", "translate", "notimestamps")])


@pytest.fixture
def two(tmp_path):
    return wf.open(make_corpus(tmp_path, [0.5, 0.25]))


def test_whisper_takes_language_and_task_row_by_row(two, tokenizer):
    corpus = two.join({"id": ["u0", "u1"], "language": [None, "German"], "task": [None, "translate"]})
    task = wf.tasks.Whisper(tokenizer, language="en", n_mels=128)
    batch = only_batch(corpus, task)
    assert [tokenizer.decode(labels[labels != -100]) for labels in batch["labels"]] == [
        "<|en|><|transcribe|><|notimestamps|> c<|endoftext|>",
        "<|de|><|translate|><|notimestamps|> ab c<|endoftext|>",
    ]
    theirs = transformers.WhisperFeatureExtractor(128)([row.audio() for row in two], sampling_rate=16_000)
    np.testing.assert_allclose(batch["input_features"], theirs.input_features, atol=1e-3)
    assert (list(batch), batch["input_features"].is_contiguous()) == (["input_features", "labels"], True)
    assert_rows_stand_alone(corpus, task, list(batch))


def test_a_whisper_row_costs_30_seconds(manifest, tokenizer):
    assert len(wf.Loader(wf.open(manifest), wf.tasks.Whisper(tokenizer, language="en"), batch_seconds=120)) == 10


def test_whisper_refuses_or_filters_before_training(tmp_path, tokenizer):
    corpus = wf.open(make_corpus(tmp_path, [30.0, 30.01, 1.0, 1.0]))
    corpus = corpus.with_columns(text=lambda row: "@" * {"u2": 444, "u3": 443}.get(row.id, 1))
    task = wf.tasks.Whisper(tokenizer, language="en")
    for rows, cause in [(corpus, r"row 'u1': it has 30\.01 seconds"), (corpus[2:], "row 'u2': it has 449 tokens")]:
        with pytest.raises(wf.Error, match=cause):
            wf.Loader(rows, task, batch_rows=1)
    with pytest.warns(UserWarning, match="Dropped 1 of 4 rows"):
        batch = only_batch(task.within_limits(corpus), task)
    assert (batch.ids, batch["labels"].shape) == (["u0", "u3"], (2, 448))


def test_whisper_guesses_no_language(two, tokenizer):
    for corpus, cause in [(two, "its language is unknown"), (two.with_columns(language="xx"), "'xx' is not one")]:
        with pytest.raises(wf.Error, match=f"row 'u0': {cause}"):
            wf.Loader(corpus, wf.tasks.Whisper(tokenizer), batch_rows=1)
    with pytest.raises(wf.Error, match="a Whisper model's"):
        wf.tasks.Whisper(byte_bpe())
    assert list(only_batch(wf.open(two.view.name, columns={"text": None}), wf.tasks.Whisper(tokenizer))) == [
        "input_features"
    ]


@pytest.mark.parametrize("masked", [False, True])
def test_ctc_follows_its_processor(two, tmp_path, masked):
    (tmp_path / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(["<pad>", "<unk>", *"|ABC"])}))
    extractor = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=masked)
    task = wf.tasks.CTC(
        transformers.Wav2Vec2Processor(extractor, transformers.Wav2Vec2CTCTokenizer(tmp_path / "vocab.json"))
    )
    corpus = two.with_columns(text=lambda row: row["text"].upper())
    batch = only_batch(corpus, task)
    theirs = extractor(
        [noise(0.5), noise(0.25, seed=1)], sampling_rate=16_000, padding=True, return_attention_mask=True
    )
    np.testing.assert_allclose(batch["input_values"], np.array(theirs.input_values), atol=1e-5)
    assert_equal(batch["labels"], [[5, -100, -100, -100], [3, 4, 2, 5]])
    assert ("attention_mask" in batch) == masked
    if masked:
        assert_equal(batch["attention_mask"], np.array(theirs.attention_mask))
    assert_rows_stand_alone(corpus, task, list(batch))
    assert "labels" not in only_batch(two.with_columns(text=None), task)
    with pytest.raises(wf.Error, match=r"row 'u0': most of the text 'abc abc' is unknown.*upper"):
        only_batch(two.with_columns(text="abc abc"), task)


@pytest.mark.slow
def test_whisper_transcribes_the_batches(samples):
    processor = transformers.WhisperProcessor.from_pretrained(WHISPER, language="en", task="transcribe")
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    references, hypotheses = [], []
    for batch in wf.Loader(wf.open(samples / "ljspeech"), wf.tasks.Whisper(processor), batch_rows=4, workers=1):
        with torch.inference_mode():
            tokens = model.generate(batch["input_features"], language="en", task="transcribe")
        hypotheses += processor.batch_decode(tokens, skip_special_tokens=True)
        for row, labels in zip(batch.rows, batch["labels"], strict=True):
            references.append(row["text"])
            start, *rest = processor.tokenizer(" " + row["text"]).input_ids
            assert (start, rest) == (model.config.decoder_start_token_id, labels[labels != -100].tolist())
    print(f"whisper: word error rate {word_error_rate(references, hypotheses):.1%}")
    assert len(references) == 8
    assert word_error_rate(references, hypotheses) < 0.1
