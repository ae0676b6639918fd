import numpy as np
import pytest
import torch
import transformers
from helpers import Numbers, assert_equal, assert_same_batches, ids_of, only_batch, write_jsonl
from tokenizer_kinds import CHATML, byte_bpe

import wavefeed as wf
from wavefeed.tasks import CodecLM

LLASA_MARKS = [f"<|{part}_{end}|>" for part in ("TEXT_UNDERSTANDING", "SPEECH_GENERATION") for end in ("START", "END")]


def corpus_of(tmp_path, *rows):
    return wf.open(write_jsonl(tmp_path / "m.jsonl", [{"id": f"r{n}"} | row for n, row in enumerate(rows)]))


def task_of(**options):
    return CodecLM(Numbers(), **{"first_code_id": 100, "codebook_size": 50} | options)


@pytest.fixture
def voices(tmp_path):
    """Row n says 10 + n. The last is its speaker's only one."""
    speakers = [*("ab"[n % 2] for n in range(29)), "c"]
    rows = [{"text": str(10 + n), "speaker": own, "codes": [n] * (1 + n * 7 % 11)} for n, own in enumerate(speakers)]
    return corpus_of(tmp_path, *rows)


def test_the_worked_example(tmp_path):
    np.save(tmp_path / "b.npy", np.array([[5], [6]], np.int16))
    corpus = corpus_of(tmp_path, {"text": "7 8", "codes": [[1, 2], [3, 4]]}, {"text": "9", "codes": "b.npy"})
    batch = only_batch(corpus, task_of())
    assert_equal(batch["input_ids"], [[1, 7, 8, 101, 153, 102, 154, 2], [1, 9, 105, 156, 2, 0, 0, 0]])
    assert_equal(batch["attention_mask"], [[1] * 8, [1] * 5 + [0] * 3])
    assert_equal(batch["labels"], [[-100] * 3 + [101, 153, 102, 154, 2], [-100] * 2 + [105, 156, 2] + [-100] * 3])
    assert batch.num_targets == 8
    assert task_of().costs(corpus)[1]().tolist() == [8, 5]
    assert_equal(only_batch(corpus, task_of(codebooks=1))["input_ids"][0], [1, 7, 8, 101, 102, 2])

    prompts = only_batch(corpus.with_columns(codes=None), task_of(generate=True))
    assert {key: value.tolist() for key, value in prompts.items()} == {
        "input_ids": [[1, 7, 8], [0, 1, 9]],
        "attention_mask": [[1, 1, 1], [0, 1, 1]],
    }


def test_orpheus(tmp_path):
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(4096, size=count).tolist() for count in (3, 6, 12))
    task = CodecLM(
        Numbers(),
        prompt=[128259, 128000, "{voice} {text}", 128009, 128260, 128261, 128257],
        answer=["{codes}", 128258, 128262],
        first_code_id=128266,
        codebook_size=4096,
        train_on_prompt=True,
    )
    batch = only_batch(corpus_of(tmp_path, {"text": "7 8", "voice": "5", "codes": [a, b, c]}), task)
    frames = [(a[i], b[2 * i], c[4 * i], c[4 * i + 1], b[2 * i + 1], c[4 * i + 2], c[4 * i + 3]) for i in range(3)]
    codes = [128266 + 4096 * place + code for frame in frames for place, code in enumerate(frame)]
    ids = [128259, 128000, 5, 7, 8, 128009, 128260, 128261, 128257, *codes, 128258, 128262]
    assert_equal(batch["input_ids"], [ids])
    assert_equal(batch["labels"], [[-100, *ids[1:]]])


def test_llasa_is_what_its_chat_template_gives(tmp_path):
    tokenizer = byte_bpe(chat_template=CHATML)
    tokenizer.add_tokens([*LLASA_MARKS, *(f"<|s_{code}|>" for code in range(20))])
    question = f"Convert the text to speech:{LLASA_MARKS[0]}{{text}}{LLASA_MARKS[1]}"
    task = CodecLM(
        tokenizer,
        prompt=f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n",
        answer=f"{LLASA_MARKS[2]}{{codes}}{LLASA_MARKS[3]}<|im_end|>",
        first_code_id=tokenizer.convert_tokens_to_ids("<|s_0|>"),
        codebook_size=20,
    )
    batch = only_batch(corpus_of(tmp_path, {"text": "a fox", "codes": [3, 19, 0]}), task)
    answer = f"{LLASA_MARKS[2]}<|s_3|><|s_19|><|s_0|>{LLASA_MARKS[3]}"
    turns = [
        {"role": "user", "content": question.format(text="a fox")},
        {"role": "assistant", "content": answer},
    ]
    assert_equal(batch["input_ids"][0], tokenizer.apply_chat_template(turns, return_dict=False)[:-1])
    assert tokenizer.decode(batch["labels"][batch["labels"] >= 0]) == answer + "<|im_end|>"
    with pytest.raises(wf.Error, match="which is the id of a code"):
        only_batch(corpus_of(tmp_path, {"text": "a <|s_3|>", "codes": [1]}), task)


def test_a_voice_prompt_is_another_row_of_the_speaker_and_is_within_the_budget(voices):
    loader = wf.Loader(voices, task_of(voice_prompt=True, max_tokens=22), batch_tokens=60, workers=0)
    alone = {row.id: only_batch(voices[row.index : row.index + 1], task_of(), workers=0) for row in voices}
    partners = set()
    for batch in (batch for _ in range(4) for batch in loader):
        assert batch["input_ids"].numel() <= 60
        for key, ids, mask, labels in zip(batch.ids, *batch.values(), strict=True):
            own = alone[key]["input_ids"][0].tolist()
            ids = ids[mask == 1].tolist()
            assert (len(ids) <= 22, ids[-len(own) :]) == (True, own)
            assert torch.equal(labels[labels >= 0], alone[key]["labels"][alone[key]["labels"] >= 0])
            if key == "r29":
                assert ids == own
                continue
            other = ids[1] - 10
            assert ids[: -len(own)] == alone[f"r{other}"]["input_ids"][0].tolist()
            assert (f"r{other}" != key, voices[other]["speaker"]) == (True, voices[int(key[1:])]["speaker"])
            partners.add((key, other))
    assert len(partners) > 60


def test_voice_prompts_stay_within_the_loaders_corpus_and_do_not_depend_on_workers(voices):
    held_in = voices[:10]
    here, there = (list(wf.Loader(held_in, task_of(voice_prompt=True), batch_rows=4, workers=n)) for n in (0, 2))
    assert_same_batches(here, there)
    assert all(batch["input_ids"][:, 1].max() < 20 for batch in here)


def test_packed_rows_have_the_loss_that_they_have_alone(voices):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=150, initializer_range=0.5, **sizes))
    packed = list(wf.Loader(voices, task_of(pack=64), batch_tokens=128, workers=0))
    alone = list(wf.Loader(voices, task_of(), batch_rows=1, workers=0))
    assert (sorted(ids_of(packed)), len(packed) <= 4) == (sorted(ids_of(alone)), True)
    losses = [sum(model(**batch).loss.item() * batch.num_targets for batch in own) for own in (packed, alone)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_packing_refuses_a_transformers_whose_rows_would_see_each_other(monkeypatch):
    monkeypatch.setattr("transformers.__version__", "4.52.4")
    for make in (task_of, lambda pack: wf.tasks.SpeechLLM(Numbers(), pack=pack)):
        with pytest.raises(ValueError, match=r"4\.53 or later"):
            make(pack=64)


@pytest.mark.parametrize(
    ("codes", "cause"),
    [([50], "a codebook has 50"), ([[1, 2], [1, 2, 3]], "multiple"), ([0.5], "integers"), (None, "integers")],
)
def test_bad_codes(tmp_path, codes, cause):
    with pytest.raises(wf.Error, match=f"row 'r0'.*{cause}"):
        only_batch(corpus_of(tmp_path, {"text": "7", "codes": codes}), task_of())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"answer": "{codes}"}, "ends it"),
        ({"generate": True, "pack": 9}, "generate=True"),
        ({"first_code_id": None}, "size"),
    ],
)
def test_wrong_settings(options, message):
    with pytest.raises(ValueError, match=message):
        task_of(**options)


def test_other_columns_of_codes_go_into_the_prompt_and_other_arrays_are_errors(manifest, tmp_path):
    def encode(row):
        return {"question_codes": np.array([[1, 2, 3]]), "codes": np.array([[4]]), "pitch": np.zeros(3)}

    corpus = wf.prepare(wf.open(manifest)[:1].with_columns(text="7"), encode, tmp_path / "out", workers=0)
    task = task_of(prompt="{text}{question_codes}")
    batch = only_batch(corpus, task, workers=0)
    assert_equal(batch["input_ids"], [[7, 101, 102, 103, 104, 2]])
    assert_equal(batch["labels"], [[-100] * 4 + [104, 2]])
    assert task.costs(corpus)[1]().tolist() == [6]
    for stored in (corpus, corpus_of(tmp_path, {"pitch": "a.npy", "codes": [1]})):
        with pytest.raises(wf.Error, match=r"\{pitch\}, but that column holds a stored array"):
            only_batch(stored, task_of(prompt="{pitch}"), workers=0)


def test_a_row_of_codec_tts_needs_text_if_its_source_has_any(tmp_path):
    row = {"caption": "5", "codes": [[1, 2]]}
    spoken, task = corpus_of(tmp_path, row | {"text": "7"}, row), wf.tasks.CodecTTS(Numbers())
    with pytest.raises(wf.Error, match="row 'r1': it has no transcript"):
        only_batch(spoken, task, workers=0)
    assert len(only_batch(spoken[:1] + wf.open([row | {"id": "music"}]), task, workers=0).rows) == 2
