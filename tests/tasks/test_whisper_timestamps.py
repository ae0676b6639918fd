"""tasks.Whisper on windows: timestamps, context, no speech, and whole recordings."""

import re

import numpy as np
import pytest
import soundfile
import transformers
from helpers import noise, only_batch, write_jsonl
from tokenizer_kinds import byte_bpe

import wavefeed as wf
from wavefeed.augment import Speed

NAMES = [
    "startoftranscript",
    "en",
    "de",
    "zh",
    "yue",
    "transcribe",
    "translate",
    "startofprev",
    "nospeech",
    "notimestamps",
]
SEGMENTS = [(1.0, 2.5, "Hello."), (2.5, 4.01, "Again."), (9.0, 10.0, "Bye.")]
PREFIX = "<|en|><|transcribe|>"


@pytest.fixture(scope="module")
def tokenizer():
    tokenizer = byte_bpe()
    times = [f"{tick * 0.02:.2f}" for tick in range(1501)]
    tokenizer.add_tokens([f"<|{name}|>" for name in (*NAMES, *times)])
    return tokenizer


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("talk")
    soundfile.write(folder / "talk.wav", noise(10.5), 16_000)
    segments = [{"start": start, "end": end, "text": text} for start, end, text in SEGMENTS]
    return wf.open(write_jsonl(folder / "m.jsonl", [{"id": "talk", "audio": "talk.wav", "segments": segments}]))


def spelt(tokenizer, batch, key="labels"):
    return [tokenizer.decode(ids[ids != -100]).removesuffix("<|endoftext|>") for ids in batch[key]]


def labels_of(tokenizer, corpus, **options):
    task = wf.tasks.Whisper(tokenizer, language="en", **options)
    return spelt(tokenizer, only_batch(corpus, task, workers=0))


def test_times_count_from_the_windows_start(tokenizer, talk):
    assert labels_of(tokenizer, talk.windows(5), timestamps=True) == [
        f"{PREFIX}<|0.00|> Hello.<|1.50|><|1.50|> Again.<|3.02|>",
        f"{PREFIX}<|0.00|> Bye.<|1.00|>",
    ]


def test_a_stretch_without_speech_gets_the_no_speech_token(tokenizer, talk):
    for options in ({}, {"timestamps": True}):
        assert labels_of(tokenizer, talk.windows(5, no_speech=1), **options)[1] == "<|nospeech|>"


@pytest.mark.parametrize(
    ("text", "space"),
    [
        ("Bye", " "),
        ("안녕", " "),
        ("Привет", " "),
        ("12", " "),
        ("你好", ""),
        ("「はい」", ""),
        ("3个", ""),
        ("ไทย", ""),
    ],
)
def test_labels_begin_with_a_space_in_scripts_that_have_spaces(tokenizer, talk, text, space):
    rows = talk.segments()[:1].with_columns(text=text)
    assert labels_of(tokenizer, rows) == [f"{PREFIX}<|notimestamps|>{space}{text}"]
    assert labels_of(tokenizer, rows.windows(5), timestamps=True) == [f"{PREFIX}<|0.00|>{space}{text}<|1.50|>"]


def test_a_translation_is_the_target_of_the_rows_that_translate(tokenizer, talk):
    def targets(corpus, **options):
        return [labels.rpartition("|> ")[2] for labels in labels_of(tokenizer, corpus, **options)]

    plain = talk.segments()
    both = plain.join({"id": [row.id for row in plain], "translation": ["One!", "Two!", None]})
    assert targets(both) == ["Hello.", "Again.", "Bye."]
    assert targets(both[:2] + plain[2:], task="translate") == ["One!", "Two!", "Bye."]
    assert targets(both[:2].with_columns(task=lambda row: "translate" if row.index else None)) == ["Hello.", "Two!"]
    lowered = both[:2].with_columns(text=lambda row: row["translation"].lower().strip("!"))
    assert targets(lowered, task="translate") == ["one", "two"]
    assert targets(both[:2].with_columns(text=None), task="translate") == ["One!", "Two!"]
    with pytest.raises(wf.Error, match="its task is to translate, but it has no 'translation'"):
        targets(both, task="translate")


@pytest.mark.parametrize("settings", [{}, {"steps": 20}])
def test_a_state_from_before_the_leading_space_loads_exactly(tokenizer, talk, settings):
    def loader(**options):
        task = wf.tasks.Whisper(tokenizer, language="en", **options)
        return wf.Loader(talk.segments(), task, batch_tokens=14, workers=0, **settings)

    released, resumed = loader(leading_space=False), loader()
    batches = iter(released)
    next(batches)
    resumed.load_state_dict(released.state_dict())
    assert [batch.ids for batch in resumed] == [batch.ids for batch in batches]


def test_the_leading_space_can_be_chosen(tokenizer, talk):
    for options, space in [({"leading_space": False}, ""), ({"leading_space": True}, " "), ({"timestamps": 1e-9}, " ")]:
        assert labels_of(tokenizer, talk.windows(5), **options)[1] == f"{PREFIX}<|notimestamps|>{space}Bye."


def test_context_is_given_to_the_decoder_and_not_trained_on(tokenizer, talk):
    task = wf.tasks.Whisper(tokenizer, language="en", context=True)
    batch = only_batch(talk.windows(5)[1:], task, workers=0)
    answer = f"<|startoftranscript|>{PREFIX}<|notimestamps|> Bye."
    assert spelt(tokenizer, batch, "decoder_input_ids") == [f"<|startofprev|> Hello. Again.{answer}"]
    assert spelt(tokenizer, batch) == [answer]
    (inputs,), (labels,) = batch["decoder_input_ids"], batch["labels"]
    assert all(label in (-100, following) for label, following in zip(labels[:-1], inputs[1:], strict=True))


def test_long_context_loses_its_beginning_and_the_labels_nothing(tokenizer, talk):
    rows = talk.windows(5)[1:].with_columns(previous_text="@" * 900 + "!")
    for max_tokens, context in [(448, 223), (30, None)]:
        task = wf.tasks.Whisper(tokenizer, language="en", context=True, max_tokens=max_tokens)
        batch = only_batch(rows, task, workers=0)
        assert re.fullmatch(r"<\|startofprev\|>@+!<\|startoft.* Bye\.", spelt(tokenizer, batch, "decoder_input_ids")[0])
        assert context in (None, (batch["labels"] == -100).sum())
        assert batch["labels"].shape[1] == task.costs(rows)[1][0] <= max_tokens


def test_shares_of_the_rows_get_times_and_context(tokenizer, talk):
    task = wf.tasks.Whisper(tokenizer, language="en", timestamps=0.25, context=0.5)
    row = talk.windows(5)[1]
    examples = [task.example(row, np.random.default_rng(seed)) for seed in range(500)]
    texts = [tokenizer.decode(example["decoder_input_ids"]) for example in examples]
    assert np.mean(["<|0.00|>" in text for text in texts]) == pytest.approx(0.25, abs=0.08)
    assert np.mean(["Hello" in text for text in texts]) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(("speed", "ends"), [(0.8, ["1.88", "3.76"]), (1.25, ["1.20", "2.40"])])
def test_times_follow_a_change_of_speed(tokenizer, talk, speed, ends):
    (labels,) = labels_of(tokenizer, talk.windows(5)[:1], timestamps=True, augment=[Speed([speed])])
    assert re.findall(r"\.<\|([\d.]+)\|>", labels) == ends


def test_times_that_would_be_wrong_are_refused(tokenizer, talk):
    def trimmed(samples, rate, rng):
        return samples[800:]

    windows = talk.windows(5)
    for corpus, options, cause in [
        (windows, {"augment": [trimmed]}, "moved the audio in time"),
        (
            windows.with_columns(text="other words"),
            {},
            r"differs from the text of its segments.*segments\(\)\.with_columns",
        ),
        (talk.segments(), {}, r"windows\(30\)"),
        (talk.chunks(2).with_columns(text="Hello."), {}, "each of its segments whole"),
        (talk.segments().with_columns(text="<|20.00|> Hi.<|21.00|>"), {}, "reach past"),
    ]:
        with pytest.raises(wf.Error, match=cause):
            labels_of(tokenizer, corpus, timestamps=True, **options)
    upper = talk.segments().with_columns(text=lambda row: row["text"].upper()).windows(5)
    assert labels_of(tokenizer, upper, timestamps=True)[1] == f"{PREFIX}<|0.00|> BYE.<|1.00|>"


def test_a_transcript_may_spell_its_own_times(tokenizer, talk):
    rows = talk.segments()[:1].with_columns(text="<|0.10|> One.<|0.80|><|1.00|>")
    assert labels_of(tokenizer, rows) == [f"{PREFIX}<|0.10|> One.<|0.80|><|1.00|>"]
    assert labels_of(tokenizer, rows, timestamps=False) == [f"{PREFIX}<|notimestamps|> One."]


@pytest.mark.parametrize("seed", range(12))
def test_times_never_go_back_and_no_word_is_lost(tokenizer, talk, seed):
    rng = np.random.default_rng(seed)
    spans = set(
        zip(rng.integers(0, 2 ** (seed % 10 + 1), 6).tolist(), rng.choice([1, 2, 30, 150], 6).tolist(), strict=True)
    )
    segments = [{"start": start / 100, "end": (start + size) / 100, "text": "ab"} for start, size in spans]
    rows = talk.with_columns(segments=lambda row: segments).windows(30)
    task = wf.tasks.Whisper(tokenizer, language="en", timestamps=True)
    labels = task.example(rows[0], np.random.default_rng(0))["labels"]
    times = np.array(re.findall(r"<\|([\d.]+)\|>", tokenizer.decode(labels)), float)
    assert (np.diff(times) >= 0).all()
    assert (times[::2] < times[1::2]).all()
    assert times[-1] == pytest.approx(rows[0].duration, abs=0.031)
    assert tokenizer.decode(labels).count("ab") == len(spans)
    assert len(labels) <= task.costs(rows)[1][0]


def test_language_tags_as_corpora_write_them(tokenizer, talk):
    tags = {"en-US": "en", "en_us": "en", "zh-CN": "zh", "cmn_hans_cn": "zh", "yue_hant_hk": "yue", "deu": "de"}
    for tag, code in tags.items():
        assert labels_of(tokenizer, talk.segments()[:1].with_columns(language=tag))[0].startswith(f"<|{code}|>")


def test_whole_recordings_are_those_of_hugging_faces_extractor(tokenizer, tmp_path):
    for seconds in (41.237, 33, 2):
        soundfile.write(tmp_path / f"{seconds}.wav", noise(seconds), 16_000)
    corpus = wf.open(tmp_path)
    batch = only_batch(corpus, wf.tasks.Whisper(tokenizer, long_form=True), workers=0)
    theirs = transformers.WhisperFeatureExtractor()(
        [row.audio() for row in corpus],
        sampling_rate=16_000,
        truncation=False,
        padding="longest",
        return_attention_mask=True,
    )
    assert list(batch) == ["input_features", "attention_mask"]
    # It drops the unfinished last frame of the longest recording alone. Ours keeps that of every recording.
    np.testing.assert_array_equal(batch["attention_mask"][:, :-1], theirs.attention_mask)
    np.testing.assert_allclose(batch["input_features"][..., :-2], theirs.input_features[..., :-1], atol=1e-3)


def test_text_that_a_task_would_leave_unused_is_an_error(tokenizer, talk):
    for task in (wf.tasks.Whisper(tokenizer, language="en"), wf.tasks.ASR()):
        with pytest.raises(wf.Error, match=r"would not use.*windows\("):
            wf.Loader(talk, task, batch_rows=1)
