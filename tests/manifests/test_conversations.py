"""One conversation, as each toolkit writes it."""

import base64
import json
import re
import shutil
import warnings

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import torch
from command import wavefeed
from helpers import noise, only_batch, write_jsonl
from processors import processor_of
from tokenizer_kinds import CHATML, byte_bpe

import wavefeed as wf

CLIPS = {"a.wav": noise(0.5, seed=1), "b.wav": noise(0.75, seed=2)}
TURNS = ["<audio>What is it?", "A fox.", "And this?<audio>", "A dog."]
PATHS = list(CLIPS)


def messages(contents, role="role", content="content", names=("user", "assistant")):
    return [{role: names[place % 2], content: own} for place, own in enumerate(contents)]


def sharegpt(contents):
    return messages(contents, "from", "value", ("human", "gpt"))


def in_parts(part_of):
    first, second, third, fourth = ({"type": "text", "text": own.replace("<audio>", "")} for own in TURNS)
    return {"messages": messages([[part_of("a.wav"), first], [second], [third, part_of("b.wav")], [fourth]])}


def nemo(first, second):
    def text(role, value):
        return {"from": role, "type": "text", "value": value}

    clip = {"from": "User", "type": "audio"}
    question = [clip | first, text("User", "What is it?"), text("Assistant", "A fox.")]
    return {"conversations": [*question, text("User", "And this?"), clip | second, text("Assistant", "A dog.")]}


def forms(folder):
    def encoded(name):
        return base64.b64encode((folder / name).read_bytes()).decode()

    def tagged(*tags):
        return [TURNS[0].replace("<audio>", tags[0]), TURNS[1], TURNS[2].replace("<audio>", tags[1]), TURNS[3]]

    parts = in_parts(lambda name: {"type": "audio", "audio": name})["messages"]
    wrong = [{"role": "assistant", "content": [{"type": "text", "text": "A cat."}]}]
    return {
        "ms-swift": {"messages": messages(TURNS), "audios": PATHS},
        "sharegpt": {"conversations": sharegpt(TURNS), "audios": PATHS},
        "alpaca": {"instruction": TURNS[2], "input": "", "output": TURNS[3], "history": [TURNS[:2]], "audios": PATHS},
        "funasr": {"messages": messages(tagged(*(f"<|startofspeech|>!{name}<|endofspeech|>" for name in PATHS)))},
        "qwen-audio": {"conversations": sharegpt(tagged(*(f"<audio>{name}</audio>" for name in PATHS)))},
        "gemini": {"messages": messages(TURNS, names=("User ", "model")), "audios": PATHS},
        "query": {"query": TURNS[2], "response": TURNS[3], "history": [TURNS[:2]], "audios": PATHS},
        "completion": {"prompt": parts[:3], "completion": parts[3:]},
        "trl-pair": {"prompt": parts[:3], "chosen": parts[3:], "rejected": wrong},
        "trl-whole-pair": {"chosen": parts, "rejected": parts[:3] + wrong},
        "factory-pair": {
            "conversations": sharegpt(TURNS)[:3],
            "chosen": sharegpt(TURNS)[3],
            "rejected": wrong[0],
            "audios": PATHS,
        },
        "swift-pair": {"messages": messages(TURNS), "rejected_response": "A cat.", "audios": PATHS},
        "alpaca-pair": {
            "instruction": TURNS[2],
            "chosen": TURNS[3],
            "rejected": "A cat.",
            "history": [TURNS[:2]],
            "audios": PATHS,
        },
        "kto": {"messages": messages(TURNS), "label": True, "audios": PATHS},
        "openai": in_parts(
            lambda name: {"type": "input_audio", "input_audio": {"data": encoded(name), "format": "wav"}}
        ),
        "data url": in_parts(lambda name: {"type": "audio_url", "audio_url": f"data:audio/wav;base64,{encoded(name)}"}),
        "audio_url": in_parts(lambda name: {"type": "audio_url", "audio_url": name}),
        "audio_url object": in_parts(lambda name: {"type": "audio_url", "audio_url": {"url": name}}),
        "audio": in_parts(lambda name: {"type": "audio", "audio": name}),
        "path": in_parts(lambda name: {"type": "audio", "path": name}),
        "url": in_parts(lambda name: {"type": "audio", "url": name}),
        "bare parts": in_parts(lambda name: {"type": "audio"}) | {"audios": PATHS},
        "samples": in_parts(lambda name: {"type": "audio", "audio": CLIPS[name].tolist(), "sampling_rate": 16_000}),
        "nemo": nemo({"value": "a.wav", "duration": 0.5}, {"value": "b.wav", "duration": 0.75}),
        "nemo segments": nemo(
            {"value": "ab.wav", "duration": 0.5}, {"value": "ab.wav", "offset": 0.5, "duration": 0.75}
        ),
        "nemo sharegpt": {"conversations": sharegpt(tagged("<sound>", "<sound>")), "sound": PATHS},
    }


FORMS = [
    *("ms-swift", "sharegpt", "alpaca", "funasr", "openai", "data url", "audio_url", "audio_url object", "audio"),
    *("path", "url", "bare parts", "samples", "nemo", "nemo segments", "nemo sharegpt"),
    *("qwen-audio", "gemini", "query", "completion", "trl-pair", "trl-whole-pair", "factory-pair", "swift-pair"),
    *("alpaca-pair", "kto"),
]


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "data").mkdir()
    for name, samples in CLIPS.items():
        soundfile.write(folder / name, samples, 16_000)
    soundfile.write(folder / "ab.wav", [*CLIPS["a.wav"], *CLIPS["b.wav"], *noise(0.2)], 16_000)
    return folder


@pytest.fixture(scope="module")
def task():
    return wf.tasks.SpeechLLM(byte_bpe(chat_template=CHATML), slots=lambda samples: samples // 4000, audio_token_id=0)


@pytest.fixture(scope="module")
def chat():
    return wf.tasks.Chat(processor_of("qwen2_audio"))


def opened(folder, row):
    return wf.open(write_jsonl(folder / "m.jsonl", [{"id": "c"} | row]))


def assert_is_the_conversation(corpus, task):
    with warnings.catch_warnings(action="error"):
        batch = only_batch(corpus, task, workers=0)
    slot = "<|endoftext|>"
    assert byte_bpe().decode(batch["input_ids"][0]) == (
        f"<|im_start|>user\n{slot * 2}What is it?<|im_end|>\n<|im_start|>assistant\nA fox.<|im_end|>\n"
        f"<|im_start|>user\nAnd this?{slot * 3}<|im_end|>\n<|im_start|>assistant\nA dog.<|im_end|>"
    )
    assert byte_bpe().decode(batch["labels"][batch["labels"] >= 0]) == "A fox.<|im_end|>A dog.<|im_end|>"
    for samples, length, expected in zip(batch["speech"], batch["speech_lengths"], CLIPS.values(), strict=True):
        assert torch.equal(samples[:length], torch.from_numpy(expected))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_batch_also_when_it_is_packed(folder, tmp_path, task, chat, form):
    usual = only_batch(opened(folder, forms(folder)["ms-swift"]), chat, workers=0)
    corpus = opened(folder, forms(folder)[form])
    assert_is_the_conversation(corpus, task)
    torch.testing.assert_close(dict(only_batch(corpus, chat, workers=0)), dict(usual), rtol=0, atol=0)
    assert not wf.check(corpus, deep=True).findings
    assert json.loads(wavefeed("stats", folder / "m.jsonl", "--json").stdout)["hours"] * 3600 == pytest.approx(1.25)

    packed = wf.pack(corpus, tmp_path / "packed", workers=0)
    shutil.rmtree(folder)
    assert_is_the_conversation(packed, task)


@pytest.mark.parametrize("form", ["ms-swift", "sharegpt", "path", "openai", "nemo segments"])
def test_a_json_array_and_parquet_give_it_too(folder, task, form):
    rows = [forms(folder)[form]]
    (folder / "m.json").write_text(json.dumps(rows, indent=2))
    pq.write_table(pa.Table.from_pylist(rows), folder / "m.parquet")
    for name in ("m.json", "m.parquet"):
        assert_is_the_conversation(wf.open(folder / name), task)


def test_lists_of_embedded_clips_in_parquet_and_in_a_dataset(folder, task):
    first, second = ({"bytes": (folder / name).read_bytes(), "path": f"elsewhere/{name}"} for name in PATHS)
    lists = [[second], [], [first, second], None, [first, {"bytes": None, "path": str(folder / "b.wav")}]] * 2
    table = pa.Table.from_pylist([{"messages": messages(TURNS), "audios": own} for own in lists])
    pq.write_table(table, folder / "m.parquet", row_group_size=6)
    for corpus in (wf.open(folder / "m.parquet"), wf.open(datasets.Dataset(table))):
        for place in (2, 4, 7, 9):
            assert_is_the_conversation(corpus[place : place + 1], task)


@pytest.mark.parametrize("columns", [{"audios": "a.wav"}, {"audios": ["a.wav"]}, {"audio": "a.wav"}])
@pytest.mark.parametrize("question", ["What is it?", "<audio>What is it?"])
def test_a_clip_without_a_tag_comes_first(folder, task, columns, question):
    batch = only_batch(opened(folder, {"messages": messages([question, "A fox."])} | columns), task, workers=0)
    assert byte_bpe().decode(batch["input_ids"][0]).startswith("<|im_start|>user\n<|endoftext|><|endoftext|>What")
    assert torch.equal(batch["speech"][0], torch.from_numpy(CLIPS["a.wav"]))


def test_a_clip_that_has_no_place_is_an_error(folder, task):
    with pytest.raises(wf.Error, match=r"no tag places 'ab.wav'"):
        only_batch(opened(folder, forms(folder)["path"] | {"audios": ["ab.wav"]}), task, workers=0)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": messages(TURNS), "audios": ["a.wav"]}, "2 tags"),
        ({"messages": messages(TURNS)}, "0 clips"),
        ({"messages": messages(TURNS), "audios": ["a.wav", "absent.wav"]}, "absent.wav"),
        ({"messages": messages([[{"type": "image", "image": "x.png"}], "A."])}, "not text or audio"),
        ({"messages": [{"role": "assistant", "content": "A.", "loss_scale": 0.5}]}, "loss_scale=0.5"),
        (in_parts(lambda name: {"type": "audio", "audio": [0.1, 0.2]}), "without a sample rate"),
    ],
)
def test_a_fault_is_an_error_of_each_task_and_a_finding_of_check(folder, task, chat, row, cause):
    corpus = opened(folder, row)
    for own in (task, chat):
        with pytest.raises(wf.Error, match=cause):
            only_batch(corpus, own, workers=0)
    assert any(cause in str(finding) for finding in wf.check(corpus).findings)


@pytest.mark.parametrize(("column", "good", "bad"), [("label", True, False), ("kto_tag", "true", "false")])
def test_a_rejected_answer_is_an_error_whose_fixes_work(folder, task, column, good, bad):
    rows = [forms(folder)["ms-swift"] | {"id": str(value), column: value} for value in (good, bad)]
    corpus = wf.open(rows, root=folder)
    with pytest.raises(wf.Error, match=f"marked as a bad one by {column}") as caught:
        only_batch(corpus, task, workers=0)
    fixes = re.search(r"with (corpus.filter.*?\))\. .* use (corpus.*?\))\.", str(caught.value)).groups()
    assert [len(only_batch(eval(fix, {"corpus": corpus}), task, workers=0).ids) for fix in fixes] == [1, 2]


def test_an_unknown_role_is_an_error(folder, task):
    with pytest.raises(wf.Error, match="the role 'assistent'"):
        only_batch(
            opened(folder, {"messages": messages(TURNS, names=("user", "assistent")), "audios": PATHS}), task, workers=0
        )


def test_samples_without_a_rate_must_be_the_rows_own_audio(folder):
    def row_with(samples):
        turns = messages([[{"type": "audio", "audio": samples}], "A fox."])
        return wf.open([{"audio": str(folder / "a.wav"), "messages": turns}])[0]

    assert [clip.duration for clip in row_with(CLIPS["a.wav"]).message_clips()] == [0.5]
    with pytest.raises(wf.Error, match="do not match the row's audio"):
        row_with(CLIPS["a.wav"][:5000]).message_clips()
