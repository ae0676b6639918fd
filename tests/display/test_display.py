"""Plots, token views and `repr`."""

import io

import numpy as np
import pytest
import torch
from helpers import Draws, Numbers, make_corpus, only_batch
from tokenizer_kinds import KINDS, tokenizer_of

import wavefeed as wf
from wavefeed.display.plot import plot


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    corpus = wf.open(make_corpus(tmp_path_factory.mktemp("two"), [0.5, 0.25]))
    return corpus.join({"id": ["u0", "u1"], "text": ["5 6 7", r"8 $\frac$"], "codes": [[[1, 2, 3]] * 2, [[1]] * 2]})


@pytest.mark.parametrize(
    ("task", "key"),
    [
        (wf.tasks.ASR(features=wf.features.Fbank()), "speech"),
        (wf.tasks.CTC(), "input_values"),
        (wf.tasks.CodecAudio(), "input_values"),
        (wf.tasks.CodecTTS(Numbers()), "labels"),
    ],
)
def test_a_plot_shows_the_batchs_own_values(two, task, key):
    batch = only_batch(two.with_columns(caption="9"), task, workers=0)
    figure = batch.plot()
    figure.savefig(io.BytesIO())
    assert [axes.get_title("left") for axes in figure.axes] == ["u0 5 6 7", r"u1 8 $\frac$"]
    first = figure.axes[0]
    assert np.array_equal(
        first.images[0].get_array().T if first.images else first.lines[0].get_ydata(), batch[key][0].squeeze()
    )
    with pytest.raises(wf.Error, match="the keys of such tensors are"):
        batch.plot("none")


def test_a_token_view_marks_slots_supervision_and_padding(two):
    options = {"template": "3 {audio} 4 "}
    causal = only_batch(two, wf.tasks.SpeechLLM(Numbers(), slots=lambda n: n // 2000, **options), workers=0)
    assert causal.show_tokens(Numbers()) == "1 3[audio × 4]4⟦5 6 7 2⟧"
    assert causal.show_tokens(Numbers(), 1) == "1 3[audio × 2]4⟦8 2⟧[padding × 4]"
    aligned = only_batch(two, wf.tasks.SpeechLLM(Numbers(), layout="aligned", **options), workers=0)
    assert aligned.show_tokens(Numbers()) == "1 3[audio × 3]⟦5 6 7⟧⟦2⟧"
    assert only_batch(two, wf.tasks.CTC(Numbers()), workers=0).show_tokens(Numbers(), 1) == "⟦8⟧[padding × 2]"
    with pytest.raises(wf.Error, match="no `input_ids`"):
        only_batch(two, Draws(), workers=0).show_tokens(Numbers())


@pytest.mark.parametrize("kind", KINDS)
def test_a_token_view_with_real_tokenizers(two, kind):
    tokenizer = tokenizer_of(kind)
    batch = only_batch(two.with_columns(text="the speech"), wf.tasks.SpeechLLM(tokenizer, slots=lambda n: 7), workers=0)
    before, _, answer = batch.show_tokens(tokenizer).partition("⟦")
    assert "[audio × 7]" in before
    assert answer.strip().startswith("the speech")
    assert answer.endswith(">⟧")


def test_reprs(two):
    loader = wf.Loader(two, wf.tasks.ASR(), batch_seconds=0.5, shuffle=False, workers=0)
    assert repr(next(iter(loader))) == (
        "<Batch of 1 row: speech: float32 (1, 8000), speech_lengths: int64 (1,), "
        "text: list of 1, text_lengths: int64 (1,)>"
    )
    assert repr(loader).endswith(
        "train.jsonl: batch_seconds=0.5, 2 steps an epoch on rank 0 of 1; at row 1 of 2 in epoch 0>"
    )
    assert repr(wf.mix([two, two])).endswith(
        "mixed by seconds: 4 rows (0.00 hours) of id, audio, text, duration, codes, source>"
    )


def test_a_packed_batch_without_audio_slots_is_shown(tmp_path):
    tokenizer = wf.text.CharTokenizer([*"abc ", "0", "1", "$"])
    corpus = wf.open(make_corpus(tmp_path, [1, 1])).with_columns(text="ab", codes=lambda row: [1, 0])
    task = wf.tasks.CodecLM(
        tokenizer, prompt=["{text}"], answer=["{codes}", 6], first_code_id=4, codebook_size=2, pack=16
    )
    assert next(iter(wf.Loader(corpus, task, batch_rows=1, workers=0))).show_tokens(tokenizer, row=1) == "ab⟦10$⟧"


@pytest.mark.parametrize("shape", [(1, 50, 8), (1, 8, 50)], ids=["as Parakeet's", "as Whisper's"])
def test_input_features_are_drawn_with_time_across(shape):
    batch = {"input_features": torch.zeros(shape), "attention_mask": torch.ones(1, 50)}
    assert plot(batch, [], None, 1).axes[0].images[0].get_array().shape == (8, 50)
