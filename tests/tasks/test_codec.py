import numpy as np
import pytest
import torch
import transformers
from helpers import Numbers, assert_equal, assert_rows_stand_alone, by_soxr, make_corpus, noise, only_batch
from hypothesis import given
from hypothesis import strategies as st
from task_inputs import CODES, DELAYED, codes_corpus
from tokenizer_kinds import KINDS, tokenizer_of

import wavefeed as wf
from wavefeed.tasks import CodecAudio, CodecTTS


@pytest.fixture
def rows(tmp_path):
    return codes_corpus(tmp_path)


def test_codec_audio(tmp_path):
    batch = only_batch(wf.open(make_corpus(tmp_path, [0.1, 0.2])), CodecAudio(pad_to_multiple_of=512))
    assert (batch["input_values"].shape, batch["input_values"].is_contiguous()) == ((2, 1, 9216), True)
    assert batch["input_values"].dtype == torch.float32
    np.testing.assert_allclose(batch["input_values"][0, 0, :4410], by_soxr(noise(0.1), 16_000, 44_100), atol=1e-6)
    assert not batch["input_values"][0, 0, 4410:].any()
    assert_equal(batch["len_audio"], [[4410], [8820]])
    assert_equal(batch["padding_mask"], [[1] * 4410 + [0] * 4806, [1] * 8820 + [0] * 396], torch.int8)


def test_a_clip_has_as_many_codes_beside_a_long_one(tmp_path):
    codec = transformers.DacModel(transformers.DacConfig(encoder_hidden_size=4, decoder_hidden_size=16, n_codebooks=2))
    corpus, task = wf.open(make_corpus(tmp_path, [0.1, 0.5])), CodecAudio(pad_to_multiple_of=512)
    alone = codec.encode(only_batch(corpus[:1], task)["input_values"]).audio_codes
    assert alone.shape[-1] == -(-only_batch(corpus, task)["len_audio"][0, 0] // 512)


def test_the_delay_patterns_worked_example(rows):
    batch = only_batch(rows, CodecTTS(Numbers()))
    assert_equal(batch["labels"][0].T, DELAYED)
    assert_equal(batch["labels"][1], [[1, 1025, 1025], [1024, 2, 1025], [1024, 1024, 3], [1024] * 3, [-100] * 3])
    assert_equal(batch["input_ids"], [[1, 5, 6], [1, 4, 0]])
    assert_equal(batch["attention_mask"], [[1, 1, 1], [1, 1, 0]])
    assert_equal(batch["prompt_input_ids"], [[0, 1, 7], [1, 8, 9]])
    assert_equal(batch["prompt_attention_mask"], [[0, 1, 1], [1, 1, 1]])
    assert_rows_stand_alone(rows, CodecTTS(Numbers()), ["labels", "input_ids", "attention_mask"])
    assert_rows_stand_alone(rows, CodecTTS(Numbers()), ["prompt_input_ids", "prompt_attention_mask"], left=True)


@given(st.integers(1, 9), st.integers(1, 20), st.integers(0, 5))
def test_undelay_inverts_delay(codebooks, frames, padding):
    task, codes = CodecTTS(Numbers()), np.random.default_rng(frames).integers(1024, size=(codebooks, frames))
    labels = task.delay(codes)
    assert_equal(task.undelay(torch.nn.functional.pad(labels, (0, 0, 0, padding), value=-100)), codes)
    assert_equal(task.undelay(labels[:-2]), codes[:, :-1])  # as when generation stops early


@pytest.mark.parametrize("kind", [*KINDS[:2], *KINDS[4:]])
def test_texts_are_what_their_tokenizer_gives(rows, kind):
    tokenizer = tokenizer_of(kind)
    batch = only_batch(
        rows.with_columns(codes=None), CodecTTS(Numbers(), description_tokenizer=tokenizer, generate=True)
    )
    assert "labels" not in batch
    for row, ids, seen in zip(rows, batch["input_ids"], batch["attention_mask"], strict=True):
        assert ids[seen == 1].tolist() == tokenizer(row["caption"]).input_ids


def test_fixed_lengths_and_budgets(rows):
    def shapes(task):
        return [tuple(only_batch(rows, task)[key].shape) for key in ("labels", "input_ids", "prompt_input_ids")]

    assert shapes(CodecTTS(Numbers(), label_length=9, prompt_length=7, description_length=3)) == [
        (2, 9, 3),
        (2, 3),
        (2, 7),
    ]
    assert shapes(CodecTTS(Numbers(), pad_to_multiple_of=8)) == [(2, 5, 3), (2, 8), (2, 8)]
    assert [cost().tolist() for cost in CodecTTS(Numbers(), frame_rate=10).costs(rows)] == [[0.5, 0.4], [5, 4]]
    assert CodecTTS(Numbers(), pad_to_multiple_of=8).costs(rows)[1]().tolist() == [8, 8]
    assert len(wf.Loader(rows, CodecTTS(Numbers(), generate=True), batch_rows=1)) == 2
    with pytest.raises(wf.Error, match="row 'a': it has 5 steps of labels, but the limit is 4"):
        shapes(CodecTTS(Numbers(), label_length=4))
    with pytest.warns(UserWarning, match="1 of 2 rows, which have over 2 tokens of text"):
        assert [row.id for row in CodecTTS(Numbers(), prompt_length=2).within_limits(rows)] == ["a"]


@pytest.mark.parametrize(
    ("codes", "cause"),
    [
        ([[1], [2, 3]], "unequal length"),
        (DELAYED, "without delay"),
        ([[0.5]] * 3, "integers"),
        ([[1, 2, 3]], r"\(3, frames\)"),
        (None, "integers"),
        ("x.npy", "does not exist"),
    ],
)
def test_bad_codes(rows, codes, cause):
    with pytest.raises(wf.Error, match=f"row 'a': .*{cause}"):
        only_batch(rows.with_columns(codes=lambda row: codes), CodecTTS(Numbers(), codebooks=3))


@pytest.mark.parametrize("delays", [(0, 0, 0), (0, 8, 9), (2, 0, 1)])
def test_any_delays(rows, delays):
    task = CodecTTS(Numbers(), delays=delays)
    labels = only_batch(rows, task)["labels"][0]
    after = max(delays) + 1
    expected = [[1025] * delay + codes + [1024] * (after - delay) for delay, codes in zip(delays, CODES, strict=True)]
    assert_equal(labels.T, expected)
    assert_equal(task.undelay(labels), CODES)
    assert task.costs(rows)[1]()[0] == len(labels)


def test_a_corpus_needs_only_one_of_the_two_texts(rows):
    task = CodecTTS(Numbers())
    assert set(only_batch(rows.with_columns(text=None), task)) == {"input_ids", "attention_mask", "labels"}
    assert set(only_batch(wf.open([{"text": "7", "codes": CODES}]), task)) == {
        "prompt_input_ids",
        "prompt_attention_mask",
        "labels",
    }
    some = rows.with_columns(caption=lambda row: "4" if row.index else None)
    assert_equal(only_batch(some, task)["input_ids"], [[1, 0], [1, 4]])
    with pytest.raises(wf.Error, match="no caption"):
        only_batch(some.with_columns(text=None), task)
