import numpy as np
import pytest
import torch
from helpers import (
    Numbers,
    assert_equal,
    assert_rows_stand_alone,
    assert_same_batches,
    make_corpus,
    only_batch,
    write_jsonl,
)
from tokenizer_kinds import KINDS, assert_supervised, byte_bpe, tokenizer_of

import wavefeed as wf
from wavefeed.tasks import SpeechLLM

FBANK = wf.features.Fbank()
TEXTS = ["the quick brown fox", "dog"]


def fifth(frames):
    return frames // 5


def clip(path):
    return f"<|startofspeech|>!{path}<|endofspeech|>"


@pytest.fixture
def two(tmp_path):
    """Of 48 and 23 frames."""
    return wf.open(make_corpus(tmp_path, [0.5, 0.25])).join({"id": ["u0", "u1"], "text": TEXTS})


@pytest.fixture
def talks(two, tmp_path):
    turns = [("system", "the fox"), ("user", f"a {clip('1.wav')} the {clip('0.wav')}"), ("assistant", "lazy dog")]
    rows = [[*turns, ("user", f"{clip('1.wav')} over"), ("assistant", "jumps")], [("user", "a"), ("assistant", "fox")]]
    rows = [{"messages": [{"role": role, "content": text} for role, text in row]} for row in rows]
    return wf.open(write_jsonl(tmp_path / "talks.jsonl", [*rows, {"source": "0.wav", "target": "dog"}]))


def test_the_aligned_layouts_worked_example(two):
    corpus = two.join({"id": ["u0", "u1"], "text": ["7 8", "9"], "prompt": ["3", None]})
    batch = only_batch(corpus, SpeechLLM(Numbers(), layout="aligned", prompt="5 6", features=FBANK))
    assert_equal(batch["input_ids"], [[1, 5, 6, -1, -1, -1], [1, 5, 6, -1, -1, -1]])
    assert_equal(batch["attention_mask"], [[1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 1, 0]], torch.bool)
    assert_equal(batch["labels_ids"], [[-100, -100, -100, 7, 8, 2], [-100, -100, -100, 9, 2, -100]])
    assert_equal(batch["label_mask"], [[0, 0, 0, 1, 1, 1], [0, 0, 0, 1, 1, 0]], torch.bool)
    assert_equal(batch["audio_mask"], [[0, 0, 0, 1, 1, 0], [0, 0, 0, 1, 0, 0]], torch.float32)
    assert_equal(batch["text"], [[7, 8], [9, -1]])
    assert_equal(batch["text_lengths"], [2, 1])
    assert (batch["speech"].shape, batch["speech_lengths"].tolist(), len(batch)) == ((2, 48, 80), [48, 23], 9)


def test_the_aligned_prompt(two):
    tokenizer = tokenizer_of("bpe with a chat template")
    ids = only_batch(two, SpeechLLM(tokenizer, layout="aligned"))["input_ids"][0]
    assert tokenizer.decode(ids[ids >= 0]) == "USER: \nINSTRUCTION: Transcribe speech to text.\nINPUT: "


@pytest.mark.parametrize("generate", [False, True])
def test_the_causal_layout(two, generate):
    corpus = two.join({"id": ["u0", "u1"], "text": ["7 8", "9"], "prompt": ["3 4", None]})
    options = {
        "template": "{prompt} {audio} 6",
        "prompt": "5",
        "slots": lambda frames: frames // 20,
        "audio_token_id": 0,
    }
    batch = only_batch(corpus, SpeechLLM(Numbers(), features=FBANK, generate=generate, **options))
    assert_equal(batch["speech_rows"], [0, 1])
    if generate:
        assert_equal(batch["input_ids"], [[1, 3, 4, 0, 0, 6], [2, 2, 1, 5, 0, 6]])
        assert_equal(batch["attention_mask"], [[1] * 6, [0, 0, 1, 1, 1, 1]])
        assert "labels" not in batch
    else:
        assert_equal(batch["input_ids"], [[1, 3, 4, 0, 0, 6, 7, 8, 2], [1, 5, 0, 6, 9, 2, 2, 2, 2]])
        assert_equal(batch["attention_mask"], [[1] * 9, [1] * 6 + [0] * 3])
        assert_equal(batch["labels"], [[-100] * 6 + [7, 8, 2], [-100] * 4 + [9, 2] + [-100] * 3])
    assert_equal(batch["audio_mask"], batch["input_ids"] == 0, torch.bool)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layout", ["causal", "aligned"])
def test_exactly_the_answer_is_supervised(two, kind, layout):
    tokenizer, key = tokenizer_of(kind), "labels" if layout == "causal" else "labels_ids"
    task = SpeechLLM(tokenizer, layout=layout, features=FBANK)
    batch = only_batch(two, task)
    for labels, seen, text in zip(batch[key], batch["attention_mask"], TEXTS, strict=True):
        assert_supervised(tokenizer, labels, text, chat=layout == "causal")
        assert seen.sum() == (labels != -100).nonzero().max() + 1  # the end token is seen, though it may be the pad
    assert_rows_stand_alone(two, task, ["speech", "input_ids", "attention_mask", key, "audio_mask"])


@pytest.mark.parametrize("kind", KINDS)
def test_generation_starts_where_the_answer_does(two, kind):
    taught = only_batch(two, SpeechLLM(tokenizer_of(kind), features=FBANK))
    task = SpeechLLM(tokenizer_of(kind), features=FBANK, generate=True)
    asked = only_batch(two.with_columns(text=None), task)
    for n in range(2):
        prompt = asked["input_ids"][n, asked["attention_mask"][n] == 1]
        assert_equal(prompt, taught["input_ids"][n, : (taught["labels"][n] != -100).nonzero().min()])
    assert_rows_stand_alone(two, task, ["input_ids", "attention_mask", "audio_mask"], left=True)


@pytest.mark.parametrize("kind", [KINDS[2], KINDS[4]])
def test_a_conversation_follows_the_chat_template(talks, kind):
    tokenizer = tokenizer_of(kind)
    slot = tokenizer.convert_tokens_to_ids("#")
    batch = only_batch(talks, SpeechLLM(tokenizer, features=FBANK, slots=fifth, audio_token_id=slot))
    expected = tokenizer.apply_chat_template(talks[0]["messages"], tokenize=False)
    expected = expected.replace(clip("1.wav"), "#" * 4).replace(clip("0.wav"), "#" * 9).removesuffix("\n")
    assert tokenizer.decode(batch["input_ids"][0, batch["attention_mask"][0] == 1]) == expected
    supervised = [tokenizer.decode(labels[labels != -100]) for labels in batch["labels"]]
    assert supervised == ["lazy dog<|im_end|>jumps<|im_end|>", "fox<|im_end|>", "dog<|im_end|>"]
    assert (batch["speech_rows"].tolist(), batch["speech_lengths"].tolist()) == ([0, 0, 0, 2], [23, 48, 23, 48])
    assert batch["audio_mask"].sum(1).tolist() == [17, 0, 9]
    assert_equal(batch["speech"][1], FBANK(talks[2].audio()), torch.float32)


def test_a_conversation_without_a_chat_template(talks):
    tokenizer = tokenizer_of("bpe without pad")
    ids = only_batch(talks[:1], SpeechLLM(tokenizer, features=FBANK, generate=True))
    text = tokenizer.decode(ids["input_ids"][~ids["audio_mask"]])
    assert text == "SYSTEM: the fox\nUSER: a  the \nASSISTANT: lazy dog<|endoftext|>\nUSER:  over\nASSISTANT: "
    assert only_batch(talks[1:2], SpeechLLM(tokenizer, features=FBANK))["speech"].shape == (0, 0, 80)
    assert talks.durations.tolist() == [1.0, 0.0, 0.5]


def test_a_template_that_ends_no_turn_gets_eos(two):
    tokenizer = byte_bpe(chat_template="{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}")
    assert_supervised(tokenizer, only_batch(two, SpeechLLM(tokenizer, features=FBANK))["labels"][0], TEXTS[0])


def test_slots_get_true_frame_counts_beside_whispers_padding(talks):
    task = SpeechLLM(Numbers(), features=wf.features.WhisperMel(), slots=fifth)
    batch = only_batch(talks, task)
    assert (batch["speech"].shape, batch["speech_lengths"].tolist()) == ((4, 3000, 80), [25, 50, 25, 50])
    assert batch["audio_mask"].sum(1).tolist() == [20, 0, 10]
    assert task.costs(talks)[0]().tolist() == [90, 0, 30]


@pytest.mark.parametrize(
    "options",
    [
        {"features": FBANK, "slots": fifth},
        {"features": wf.features.Fbank(lfr=(7, 6)), "generate": True},
        {"features": lambda wave: wave[::1000, None]},
        {"slots": lambda samples: samples // 640},
        {"layout": "aligned"},
    ],
)
def test_the_token_budget_bounds_text_plus_slots(manifest, options):
    corpus = wf.open(manifest).with_columns(duration=lambda row: row.duration - 0.09)  # as understated as may pass
    task = SpeechLLM(tokenizer_of("bpe with a chat template"), **options)
    batches = list(wf.Loader(corpus, task, batch_tokens=300, workers=0))
    assert 250 < max(batch["input_ids"].numel() for batch in batches) <= 300


def test_costs_of_conversations(talks):
    task = SpeechLLM(tokenizer_of("bpe with a chat template"), features=FBANK, slots=fifth)
    seconds, tokens = (cost() for cost in task.costs(talks))
    assert seconds.tolist() == [1.0, 0.0, 0.5]
    assert (tokens - only_batch(talks, task)["attention_mask"].sum(1).numpy()).tolist() == [6, 0, 2]  # 0.1 s a clip


def test_an_over_long_answer_is_refused_or_counted(two):
    corpus = two.with_columns(text=lambda row: "7 " * (50 if row.id == "u1" else 1))
    task = SpeechLLM(Numbers(), features=FBANK, slots=fifth, max_tokens=12)
    with pytest.raises(
        wf.Error, match=r"train\.jsonl:2: row 'u1': it has 56 tokens, but the limit is 12.*within_limits"
    ):
        wf.Loader(corpus, task, batch_rows=1)
    with pytest.warns(UserWarning, match="Dropped 1 of 2 rows"):
        assert only_batch(task.within_limits(corpus), task)["input_ids"].shape == (1, 12)


def test_augmentation_is_budgeted_and_seeded(manifest):
    def slower(samples, rate, rng):
        return np.resize(samples, int(len(samples) * rng.uniform(1, 1.5)))

    with pytest.raises(wf.Error, match="stretch"):
        only_batch(wf.open(manifest), SpeechLLM(Numbers(), augment=[slower]))
    slower.stretch = 1.5
    task = SpeechLLM(Numbers(), augment=[slower], slots=lambda samples: samples // 800)
    here, there = (
        list(wf.Loader(wf.open(manifest), task, batch_seconds=4, batch_tokens=99, workers=n)) for n in (0, 1)
    )
    assert_same_batches(here, there)
    assert all(batch["speech"].numel() <= 64_000 and batch["input_ids"].numel() <= 99 for batch in here)


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ("hello", "must be a list"),
        ([{"role": "user", "content": [{"type": "text"}]}], "must be a list"),
        ([{"role": "user", "content": clip("0.wav")}], "no turn of the assistant"),
        ([{"role": "user", "content": "<|startofspeech|>0.wav"}], "write a clip as"),
        ([{"role": "user", "content": clip("9.wav")}, {"role": "assistant", "content": "1"}], r"9\.wav does not exist"),
        ([{"role": "user", "content": "\0"}, {"role": "assistant", "content": "1"}], "control character"),
    ],
)
def test_bad_messages(two, tmp_path, messages, cause):
    with pytest.raises(wf.Error, match=rf"m\.jsonl:1: .*{cause}"):
        only_batch(wf.open(write_jsonl(tmp_path / "m.jsonl", [{"messages": messages}])), SpeechLLM(Numbers()))


def test_bad_settings(two):
    for options, cause in [
        ({"layout": "sideways"}, "layout"),
        ({"layout": "aligned", "generate": True}, "causal layout"),
        ({"template": "{prompt}"}, "audio"),
        ({"slots": 5}, "function"),
        ({"slots": lambda frames: frames / 7}, r"row 'u0': slots\(8000\) must be a whole number"),
    ]:
        with pytest.raises(wf.Error, match=cause):
            only_batch(two, SpeechLLM(Numbers(), **options))
    with pytest.raises(wf.Error, match="eos_id="):
        SpeechLLM(wf.text.CharTokenizer(["a"]))


def test_funasrs_published_messages(samples, two, tmp_path):
    published = wf.open(samples / "funasr/val_example.jsonl")

    def local(row):
        return [
            turn | {"content": turn["content"].split("<|")[0] + clip(tmp_path / "0.wav") * ("<|" in turn["content"])}
            for turn in row["messages"]
        ]

    tokenizer = tokenizer_of("bpe with a chat template")
    batch = only_batch(published.with_columns(messages=local), SpeechLLM(tokenizer, features=FBANK))
    for row, labels in zip(published, batch["labels"], strict=True):
        assert_supervised(tokenizer, labels, row["messages"][-1]["content"], chat=True)
