"""`tasks.Preference`, and what any task that wraps another keeps."""

import random

import numpy as np
import pytest
import soundfile
import torch
from helpers import Numbers, assert_same_batches, make_corpus, noise, only_batch, write_jsonl
from processors import processor_of

import wavefeed as wf
from wavefeed.tasks import ASR, Chat, CodecLM, Preference, SpeechLLM

QUESTION = {"role": "user", "content": "<audio>Who is it?"}
GOOD, BAD = ({"role": "assistant", "content": text} for text in ("A wren sings.", "No idea at all, sorry."))
PART = {"role": "user", "content": [{"type": "audio", "path": "a.wav"}, {"type": "text", "text": "Who is it?"}]}
AUDIOS = {"audios": ["a.wav"]}
FORMS = {
    "ms-swift": AUDIOS | {"messages": [QUESTION, GOOD], "rejected_response": BAD["content"]},
    "ms-swift, messages": AUDIOS | {"messages": [QUESTION, GOOD], "rejected_messages": [QUESTION, BAD]},
    "ms-swift, short": AUDIOS
    | {"query": QUESTION["content"], "response": GOOD["content"], "rejected_response": BAD["content"]},
    "LLaMA-Factory": AUDIOS
    | {
        "conversations": [{"from": "human", "value": QUESTION["content"]}],
        "chosen": {"from": "gpt", "value": GOOD["content"]},
        "rejected": {"from": "gpt", "value": BAD["content"]},
    },
    "Alpaca": AUDIOS | {"instruction": QUESTION["content"], "chosen": GOOD["content"], "rejected": BAD["content"]},
    "TRL": {"prompt": [PART], "chosen": [GOOD], "rejected": [BAD]},
    "TRL, text": {"audio": "a.wav", "prompt": "Who is it?", "chosen": GOOD["content"], "rejected": BAD["content"]},
    "TRL, implicit": {"chosen": [PART, GOOD], "rejected": [PART, BAD]},
    "with messages too": {"messages": [PART, GOOD], "chosen": [PART, GOOD], "rejected": [PART, BAD]},
    "plain": {"audio": "a.wav", "chosen": GOOD["content"], "rejected": BAD["content"]},
}


@pytest.fixture
def opened(tmp_path):
    soundfile.write(tmp_path / "a.wav", noise(0.5), 16_000)
    soundfile.write(tmp_path / "b.wav", noise(0.9, seed=1), 16_000)
    return lambda *rows: wf.open(write_jsonl(tmp_path / f"{len(list(tmp_path.iterdir()))}.jsonl", rows))


@pytest.fixture(scope="module")
def chat():
    return Chat(processor_of("qwen2_audio"), prompt="Who is it?")


def as_pairs(batch):
    batch["completion_mask"] = (batch.pop("labels") != -100).long()
    return dict(batch)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_batch_of_its_two_conversations(opened, chat, form, monkeypatch, tmp_path):
    plain = opened(*(AUDIOS | {"messages": [QUESTION, answer]} for answer in (GOOD, GOOD, BAD, BAD)))
    expected, pairs = as_pairs(only_batch(plain, chat, workers=0)), opened(FORMS[form], FORMS[form])
    reads, decoded = [], wf.Clip.decoded
    monkeypatch.setattr(wf.Clip, "decoded", lambda clip, *given: reads.append(clip) or decoded(clip, *given))
    batch = only_batch(pairs, Preference(chat), workers=0)
    torch.testing.assert_close(dict(batch), expected, rtol=0, atol=0)
    assert (len(reads), batch.num_targets) == (2, 2)
    assert 0 <= Preference(chat).costs(pairs)[1]()[0] - 2 * expected["input_ids"].shape[1] <= 8
    packed = wf.pack(pairs, tmp_path / "packed", workers=0)
    (tmp_path / "a.wav").unlink()
    torch.testing.assert_close(dict(only_batch(packed, Preference(chat), workers=0)), expected, rtol=0, atol=0)


def test_earlier_answers_belong_to_the_prompt_and_other_audio_can_be_rejected(opened, chat):
    turns = [{"role": "user", "content": "Hello"}, BAD, QUESTION, GOOD]
    scores = {"ref_chosen_logps": -3, "ref_rejected_logps": -4.5}
    rows = (
        AUDIOS | scores | {"messages": turns} | side
        for side in ({"rejected_response": "A"}, {"rejected_audios": ["b.wav"]})
    )
    batch = only_batch(opened(*rows), Preference(chat), workers=0)
    texts = processor_of("qwen2_audio").batch_decode(
        [ids[mask > 0] for ids, mask in zip(batch["input_ids"], batch["completion_mask"], strict=True)]
    )
    assert texts == [f"{text}<|im_end|>" for text in (GOOD["content"], GOOD["content"], "A", GOOD["content"])]
    assert batch["feature_attention_mask"].sum(1).tolist() == [50, 50, 50, 90]
    assert batch["ref_rejected_logps"].tolist() == [-4.5, -4.5]


def test_a_model_that_pads_on_the_left(opened):
    batch = only_batch(opened(FORMS["TRL"]), Preference(Chat(processor_of("audio_flamingo"))), workers=0)
    assert batch["attention_mask"][:, 0].all()
    assert not batch["attention_mask"][0, -1]
    ids = batch["input_ids"][0][batch["completion_mask"][0] > 0]
    assert processor_of("audio_flamingo").decode(ids) == "A wren sings.<|im_end|>"


def test_both_sides_have_the_same_speed_and_masks_also_with_features_on(opened):
    tokenizer = processor_of("qwen2_audio").tokenizer
    augment = [wf.augment.Speed([0.8, 1.2]), wf.augment.SpecAugment()]
    task = Preference(SpeechLLM(tokenizer, features=wf.features.Fbank(), augment=augment))
    corpus = opened(*[FORMS["ms-swift"]] * 8)
    here, there = (list(wf.Loader(corpus, task, batch_seconds=3, workers=0, features_on=on)) for on in (None, "cpu"))
    assert {row.variant for batch in here for row in batch.rows} == {0, 1}
    for batch, other in zip(here, there, strict=True):
        assert torch.equal(*batch["speech"].chunk(2))
        assert batch["speech"][..., 0].numel() <= 300
        # Slowing leaves the top bands nearly empty, so their logarithms show the rounding of float32.
        torch.testing.assert_close(other["speech"], batch["speech"], atol=2e-2, rtol=0)


def test_codes_are_rejected_and_generated_ids_become_codes(opened):
    task = CodecLM(
        Numbers(), prompt=["{voice_codes}", "{text}"], answer=["{codes}", 2], first_code_id=100, codebook_size=10
    )
    row = {"text": "7", "voice_codes": [[9], [9]], "codes": [[1, 2], [3, 4]], "rejected_codes": [[5], [6]]}
    batch = only_batch(opened(row), Preference(task), workers=0)
    assert batch["input_ids"][0].tolist() == [109, 119, 7, 101, 113, 102, 114, 2]
    assert batch["completion_mask"][1].tolist() == [0, 0, 0, 1, 1, 1, 0, 0]
    assert [task.codes_from(ids, 2).tolist() for ids in batch["input_ids"]] == [row["codes"], row["rejected_codes"]]
    assert task.codes_from(batch["input_ids"][0, :6], 2).tolist() == [[1], [3]]
    assert task.codes_from([7, 2], 2).shape == (2, 0)
    with pytest.raises(wf.Error, match="id 102 at index 1 is a code for another position"):
        task.codes_from([101, 102], 2)
    levels = [[1, 2], [3, 4, 5, 6], [0, 1, 2, 3, 4, 5, 6, 7]]
    (ids,) = only_batch(opened(row | {"codes": levels}), task, workers=0)["input_ids"]
    assert [level.tolist() for level in task.codes_from(ids, (1, 2, 4))] == levels


def test_what_is_no_pair(opened, chat):
    plain = AUDIOS | {"messages": [QUESTION, GOOD]}
    with pytest.raises(wf.Error, match="has no preference pairs"):
        only_batch(opened(plain), Preference(chat))
    with pytest.raises(wf.Error, match=r":2: .*no rejected answer"):
        only_batch(opened(FORMS["ms-swift"], plain), Preference(chat), workers=0)
    with pytest.raises(wf.Error, match="Remove pack="):
        Preference(CodecLM(Numbers(), answer=["{codes}", 2], first_code_id=100, pack=99))


class Wrapping(wf.Task):
    def __init__(self, inner):
        self.inner = inner

    def example(self, row, rng):
        return self.inner.example(row, rng)

    def collate_arrays(self, examples):
        return self.inner.collate_arrays(examples)


@pytest.mark.parametrize(
    "options", [{"batch_seconds": 4}, {"batch_tokens": 30}, {"batch_rows": 9, "features_on": "cpu"}]
)
def test_a_task_that_wraps_another_gives_its_batches(manifest, options):
    inner = ASR(
        tokenizer=wf.text.CharTokenizer(["<unk>", *"abc "]), features=wf.features.Fbank(), augment=[wf.augment.Speed()]
    )
    assert_same_batches(
        *(list(wf.Loader(wf.open(manifest), task, workers=0, **options)) for task in (inner, Wrapping(inner)))
    )


def test_a_users_task_packs_sequences(manifest):
    class Packed(wf.Task):
        pack_tokens = 16

        def example(self, row, rng):
            return {"input_ids": np.array(list(row.text().encode()))}

        def costs(self, corpus):
            return None, corpus.measure(wf.Row.text, len, key="bytes")

        def collate_arrays(self, examples):
            return self.collate_packed(examples, {"input_ids": 0})

    for batch in wf.Loader(wf.open(manifest), Packed(), batch_rows=2, workers=0):
        assert len(batch["input_ids"]) <= 2
        for number, row in enumerate(batch.rows):
            assert bytes(batch["input_ids"][batch["seq_idx"] == number].tolist()).decode() == row["text"]


@pytest.mark.parametrize(
    "steps", [[wf.augment.Crop(0.5)], [wf.augment.Speed(), wf.augment.Crop(0.5), wf.augment.Loudness((-30, -10))]]
)
def test_clips_that_are_read_together_stay_aligned(tmp_path, steps):
    (row,) = wf.open(make_corpus(tmp_path, [2]))
    soundfile.write(tmp_path / "other.wav", -row.audio()[:-50], 16_000)
    audio, clips = wf.AudioInput(augment=steps), [row.clip(), wf.Clip(tmp_path / "other.wav")]
    pairs = [audio.read_aligned(row, np.random.default_rng(seed), clips) for seed in range(3)]
    for one, other in pairs:
        assert one.length == 8000
        np.testing.assert_array_equal(one.values, -other.values)
    assert len({one.values.tobytes() for one, _ in pairs}) == 3
    with pytest.raises(wf.Error, match="cannot be aligned"):
        audio.read_aligned(row, np.random.default_rng(), [row.clip(), row.clip().part(1)])


def test_seeded_makes_global_generators_repeatable_and_restores_them():
    def draws(seed):
        with wf.seeded(np.random.default_rng(seed)):
            return random.random(), np.random.rand(), torch.rand(1).item()

    before = random.getstate(), torch.get_rng_state().tolist()
    assert draws(1) == draws(1)
    assert not set(draws(1)) & set(draws(2))
    assert (random.getstate(), torch.get_rng_state().tolist()) == before
