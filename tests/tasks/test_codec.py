import contextlib
import types

import datasets
import numpy as np
import pytest
import soxr
import torch
import transformers
from helpers import Numbers, assert_equal, assert_rows_stand_alone, make_corpus, noise, only_batch, write_jsonl
from hypothesis import given
from hypothesis import strategies as st
from tokenizer_kinds import KINDS, byte_bpe, tokenizer_of

import wavefeed as wf
from wavefeed.compat import parler
from wavefeed.tasks import CodecAudio, CodecTTS

CODES = [[11, 12], [21, 22], [31, 32]]
DELAYED = [[11, 12, 1024, 1024, 1024], [1025, 21, 22, 1024, 1024], [1025, 1025, 31, 32, 1024]]


@pytest.fixture
def rows(tmp_path):
    np.save(tmp_path / "b.npy", np.array([[1], [2], [3]], np.uint16))
    rows = [
        {"id": "a", "text": "7", "caption": "5 6", "codes": CODES},
        {"id": "b", "text": "8 9", "caption": "4", "codes": "b.npy"},
    ]
    return wf.open(write_jsonl(tmp_path / "m.jsonl", rows))


def test_codec_audio(tmp_path):
    batch = only_batch(wf.open(make_corpus(tmp_path, [0.1, 0.2])), CodecAudio(pad_to_multiple_of=512))
    assert (batch["input_values"].shape, batch["input_values"].is_contiguous()) == ((2, 1, 9216), True)
    assert_equal(
        batch["input_values"][0, 0], np.pad(soxr.resample(noise(0.1), 16_000, 44_100), (0, 4806)), torch.float32
    )
    assert_equal(batch["len_audio"], [[4410], [8820]])
    assert_equal(batch["padding_mask"], [[1] * 4410 + [0] * 4806, [1] * 8820 + [0] * 396])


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
    with pytest.warns(UserWarning, match="1 of 2 rows, for having over 2 tokens of text"):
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


@pytest.fixture
def folders(tmp_path):
    return {
        "librittsr_dir": make_corpus(tmp_path / "libri", [0.1002]).parent,
        "other_dir": make_corpus(tmp_path / "other", [1.0]).parent,
    }


@pytest.mark.parametrize("extractor", [transformers.EncodecFeatureExtractor, transformers.DacFeatureExtractor])
def test_compat_lengths_are_taken_after_the_cut(folders, extractor):
    features = [{"audio_path": "0.wav", "source": source} for source in ("libritts-r", "ears")]
    collator = parler.DataCollatorEncodecWithPadding(
        extractor(sampling_rate=44_100), "audio_path", max_length=10_240, **folders
    )
    batch = collator(features)
    assert_equal(batch["len_audio"], [[4419], [10_240]])  # 1603 samples are 4418.3 at this rate
    assert (batch["input_values"].shape, batch["padding_mask"].sum(1).tolist()) == ((2, 1, 10_240), [4419, 10_240])
    np.testing.assert_array_equal(batch["input_values"][0, 0, :4418], soxr.resample(noise(0.1002), 16_000, 44_100))
    collator.padding = "max_length"
    assert collator(features[:1])["input_values"].shape == (1, 1, 10_240)
    with pytest.raises(wf.Error, match=r"9\.wav does not exist"):
        collator([*features, {"audio_path": "9.wav", "source": "ears"}])


def test_compat_tts_collator():
    left, right = (byte_bpe(pad_token="<|endoftext|>", padding_side=side) for side in ("left", "right"))
    items = [
        {"labels": DELAYED, "input_ids": [5, 6], "prompt_input_ids": [7]},
        {"labels": [[1], [2], [3]], "input_ids": [4], "prompt_input_ids": [8, 9]},
    ]
    batch = parler.DataCollatorParlerTTSWithPadding(left, right, pad_to_multiple_of=4)(items)
    assert_equal(batch["labels"], [np.transpose(DELAYED).tolist(), [[1, 2, 3]] + [[-100] * 3] * 4])
    assert_equal(batch["input_ids"], [[5, 6, 0, 0], [4, 0, 0, 0]])
    assert_equal(batch["prompt_attention_mask"], [[0, 0, 0, 1], [0, 0, 1, 1]])
    for lengths, expected in [((3, 6, 8), [8, 6, 6, 3, 3]), ((1, 1, 1), [5, 2, 2, 2, 2])]:
        fixed = parler.DataCollatorParlerTTSWithPadding(left, right, "max_length", None, *lengths)(items)
        assert [tensor.shape[1] for tensor in fixed.values()] == expected


def test_compat_dataset_strings():
    assert parler.convert_dataset_str_to_list("a+b", "x+y", "1+2.5") == [
        {"name": "a", "split": "x", "samples": 1.0},
        {"name": "b", "split": "y", "samples": 2.5},
    ]
    assert parler.convert_dataset_str_to_list("a", default_split="dev") == [
        {"name": "a", "split": "dev", "samples": None}
    ]
    for unequal in ({"splits": "x"}, {"dataset_samples": "1+2+3"}):
        with pytest.raises(ValueError, match="one for each"):
            parler.convert_dataset_str_to_list("a+b", **unequal)


@pytest.fixture
def load(tmp_path, folders, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    for name, source in (("a", "libritts-r"), ("b", "ears")):
        (tmp_path / name).mkdir()
        rows = [
            {"audio_path": "0.wav" if n else "gone.wav", "source": source, "text": f"{name}{n}"} for n in range(400)
        ]
        write_jsonl(tmp_path / name / "train.jsonl", rows)

    def load(**options):
        said = []
        accelerator = types.SimpleNamespace(
            local_main_process_first=lambda: said.append("first") or contextlib.nullcontext()
        )
        logger = types.SimpleNamespace(warning=said.append)
        options |= folders | {"logger": logger, "cache_dir": str(tmp_path / "hub")}
        return list(parler.load_multiple_datasets(accelerator, f"{tmp_path}/a+{tmp_path}/b", **options)), said

    return load


def test_compat_concatenates_and_counts_missing_audio(load, folders):
    rows, said = load(columns_to_keep={"text"})
    assert rows == [{"text": f"{name}{n}"} for name in "ab" for n in range(1, 400)]
    assert (said[::2], said[1].endswith("left out 1 of 400 rows, whose audio is missing.")) == (["first"] * 2, True)
    (folders["other_dir"] / "gone.wav").touch()
    assert len(load()[0]) == 799


@pytest.mark.parametrize("streaming", [False, True])
def test_compat_interleaves_by_weight(load, streaming):
    rows, said = load(dataset_samples="3+1", streaming=streaming, columns_to_keep=["text"])
    assert np.mean([row["text"].startswith("a") for row in rows]) == pytest.approx(0.75, abs=0.05)
    assert (len(set(said) - {"first"}), list(rows[0])) == (2, ["text"])
    assert [row["text"] for row in load(streaming=True)[0][:4]] == ["a1", "b1", "a2", "b2"]
