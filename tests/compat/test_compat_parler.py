"""The drop-ins for Parler-TTS's collators and datasets."""

import contextlib
import types

import datasets
import numpy as np
import pytest
import transformers
from helpers import assert_equal, by_soxr, make_corpus, noise, write_jsonl
from task_inputs import DELAYED, codes_corpus
from tokenizer_kinds import byte_bpe

import wavefeed as wf
from wavefeed.compat import parler


@pytest.fixture
def rows(tmp_path):
    return codes_corpus(tmp_path)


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
    np.testing.assert_allclose(batch["input_values"][0, 0, :4418], by_soxr(noise(0.1002), 16_000, 44_100), atol=1e-5)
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
    assert (said[::2], said[1].endswith("dropped 1 of 400 rows, whose audio is missing.")) == (["first"] * 2, True)
    (folders["other_dir"] / "gone.wav").touch()
    assert len(load()[0]) == 799


@pytest.mark.parametrize("streaming", [False, True])
def test_compat_interleaves_by_weight(load, streaming):
    rows, said = load(dataset_samples="3+1", streaming=streaming, columns_to_keep=["text"])
    assert np.mean([row["text"].startswith("a") for row in rows]) == pytest.approx(0.75, abs=0.05)
    assert (len(set(said) - {"first"}), list(rows[0])) == (2, ["text"])
    assert [row["text"] for row in load(streaming=True)[0][:4]] == ["a1", "b1", "a2", "b2"]


def test_the_collator_takes_decoded_audio_and_a_files_bytes(tmp_path):
    file = make_corpus(tmp_path, [0.1]).with_name("0.wav")
    clips = [{"array": noise(0.1), "sampling_rate": 16_000}, {"bytes": file.read_bytes(), "path": "gone.wav"}]
    collator = parler.DataCollatorEncodecWithPadding(transformers.DacFeatureExtractor(sampling_rate=16_000), "audio")
    batch = collator([{"audio": clip} for clip in clips])
    assert_equal(batch["len_audio"], [[1600], [1600]])
    np.testing.assert_allclose(batch["input_values"][:, 0, :1600], [noise(0.1)] * 2, atol=1e-6)


def test_parlers_call_puts_metadata_beside_the_rows_and_checks_their_ids(tmp_path):
    def folder(name, column, ids):
        (tmp_path / name).mkdir()
        return str(write_jsonl(tmp_path / name / "train.jsonl", [{"id": n, column: f"{name}{n}"} for n in ids]).parent)

    rows = folder("rows", "text", [1, 2])
    options = {"splits": "train", "id_column_name": "id", "columns_to_keep": ["text", "caption"]}
    options["cache_dir"] = str(tmp_path / "cache")
    loaded = parler.load_multiple_datasets(None, rows, "default", folder("same", "caption", [1, 2]), **options)
    assert list(loaded) == [{"text": "rows1", "caption": "same1"}, {"text": "rows2", "caption": "same2"}]
    with pytest.raises(wf.Error, match="the row 1 where its metadata has 2"):
        parler.load_multiple_datasets(None, rows, "default", folder("other", "caption", [2, 1]), **options)


def test_each_of_capspeechs_sources_has_its_folder(tmp_path):
    folders = {
        name: make_corpus(tmp_path / name, [seconds]).parent
        for name, seconds in (("mls_dir", 0.1), ("emilia_dir", 0.2))
    }
    extractor = transformers.DacFeatureExtractor(sampling_rate=16_000)
    collator = parler.DataCollatorEncodecWithPadding(extractor, "audio_path", **folders)
    batch = collator([{"audio_path": "0.wav", "source": source} for source in ("emilia", "mls")])
    assert_equal(batch["len_audio"], [[3200], [1600]])
