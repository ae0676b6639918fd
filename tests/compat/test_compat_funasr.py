import sys

import numpy as np
import pytest
import soundfile
import torch
from helpers import (
    Numbers,
    assert_equal,
    by_soxr,
    logged,
    make_corpus,
    matrix_bytes,
    noise,
    only_batch,
    write_ark,
    write_jsonl,
)
from tokenizer_kinds import KINDS, assert_supervised, tokenizer_of

import wavefeed as wf
from wavefeed.compat import funasr


class Frontend:
    fs = 8000

    def forward(self, waves, lengths, **options):
        assert (waves.ndim, lengths.dtype, lengths.tolist()) == (2, torch.int32, [waves.shape[1]])
        self.options = options
        return waves.reshape(1, -1, 100), lengths.long() // 100

    __call__ = forward


@pytest.fixture
def path(tmp_path):
    make_corpus(tmp_path, [0.5, 0.25])
    first = {"key": "a", "source": "0.wav", "target": "7 8", "prompt": "3", "source_len": 90, "target_len": 2}
    path = write_jsonl(tmp_path / "m.jsonl", [first, {"source": "1.wav", "target": "9"}])
    path.write_text(path.read_text().replace("\n", "\n\n"))
    return path


@pytest.fixture
def tables():
    return pytest.importorskip("funasr.register").tables


def test_load_audio_takes_channel_0_and_resamples(tmp_path):
    both = noise(0.5, 22_050, channels=2)
    soundfile.write(tmp_path / "a.wav", both, 22_050)
    inside = write_ark(tmp_path / "a.ark", {"a": (tmp_path / "a.wav").read_bytes()})["a"]
    for location in ("a.wav", inside):
        samples = funasr.load_audio(f"{tmp_path}/{location}")
        assert samples.dtype == torch.float32
        np.testing.assert_allclose(samples, by_soxr(both[:, 0], 22_050, 16_000), atol=1e-5)
    with pytest.raises(wf.Error, match="no filesystem is registered"):
        funasr.load_audio("odps://project/table")


def test_extract_features():
    features, lengths = funasr.extract_features(np.arange(300, dtype=np.int16), frontend=Frontend())
    assert_equal(features, np.arange(300).reshape(3, 100), torch.float32)
    assert_equal(lengths, [3])
    features, lengths = funasr.extract_features(np.ones((4, 2)), date_type="fbank", frontend=Frontend())
    assert_equal(features, np.ones((4, 2)), torch.float32)
    assert_equal(lengths, [4], torch.int32)


def test_index_items(path):
    path.write_text(path.read_text() + '{"text": "alone"}\n')
    index = funasr.IndexedDatasetJsonl(path)
    assert [index[n] for n in range(len(index))] == [
        {"source": "0.wav", "prompt": "3", "target": "7 8", "source_len": 90, "target_len": 2},
        {"source": "1.wav", "prompt": "", "target": "9", "source_len": 0, "target_len": 0},
        "alone",
    ]
    assert [(index.get_source_len(index[n]), index.get_target_len(index[n])) for n in (0, 2)] == [(90, 2), (0, 0)]
    with logged("dropped 1 of 3 rows, which have text but no audio"):
        assert len(funasr.AudioDataset(path)) == 2


@pytest.mark.parametrize(("rows", "expected"), [(7, ["012", "344", "566"]), (2, ["0", "1", "0"]), (3, ["0", "1", "2"])])
def test_shares_lose_no_row(tmp_path, monkeypatch, rows, expected):
    path = write_jsonl(tmp_path / "m.jsonl", [{"source": "a.wav", "target": str(n)} for n in range(rows)])
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 3)
    for rank, share in enumerate(expected):
        monkeypatch.setattr(torch.distributed, "get_rank", lambda rank=rank: rank)
        assert "".join(item["target"] for item in funasr.IndexedDatasetJsonl(path)) == share
        assert len(funasr.AudioDataset(path)) == len(share)
    whole = [
        funasr.IndexedDatasetJsonl(path, shard=False),
        funasr.AudioDataset(path, shard=False),
        funasr.AudioLLMDataset(path, tokenizer=Numbers()),
    ]
    assert list(map(len, whole)) == [rows] * 3


def test_audio_dataset(path):
    dataset = funasr.AudioDataset(path, Frontend(), Numbers(), int_pad_value=-7, float_pad_value=0.5)
    batch = dataset.collator([dataset[0], dataset[1]])
    assert list(batch) == ["speech", "speech_lengths", "text", "text_lengths"]
    expected = [*by_soxr(noise(0.25, seed=1), 16_000, 8000), *[0.5] * 2000]
    np.testing.assert_allclose(batch["speech"][1].flatten(), expected, atol=1e-5)
    assert_equal(batch["speech_lengths"], [[40], [20]], torch.int32)
    assert_equal(batch["text"], [[1, 7, 8], [1, 9, -7]])
    assert_equal(batch["text_lengths"], [[3], [2]], torch.int32)


def test_a_matrix_is_not_sound(tmp_path):
    location = write_ark(tmp_path / "f.ark", {"a": matrix_bytes(np.eye(3))})["a"]
    item = funasr.AudioDataset(write_jsonl(tmp_path / "m.jsonl", [{"source": location, "target": "x"}]), Frontend())[0]
    assert_equal(item["speech"], np.eye(3), torch.float32)
    assert item["text"] == "x"


def test_the_llm_dataset_without_funasr(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "funasr.register", None)
    soundfile.write(path.with_name("1.wav"), noise(0.25, 8000, channels=2), 8000)
    dataset = funasr.AudioLLMDataset(path, "IndexDSJsonl", Frontend(), Numbers(), int_pad_value=0, prompt="5 6")
    batch = dataset.collator([dataset[0], dataset[1]])
    assert_equal(batch["input_ids"], [[1, 5, 6, -1, -1, -1], [1, 5, 6, -1, -1, 0]])
    assert_equal(batch["labels_ids"], [[-100, -100, -100, 7, 8, 2], [-100, -100, -100, 9, 2, -100]])
    assert_equal(batch["attention_mask"], [[1] * 6, [1] * 5 + [0]], torch.bool)
    assert_equal(batch["label_mask"], [[0, 0, 0, 1, 1, 1], [0, 0, 0, 1, 1, 0]], torch.bool)
    assert_equal(batch["audio_mask"], [[0, 0, 0, 1, 1, 0], [0, 0, 0, 1, 0, 0]], torch.float32)
    assert_equal(batch["text_lengths"], [[3], [2]], torch.int32)
    assert_equal(batch["speech"][1, :20].flatten(), noise(0.25, 8000, channels=2).mean(1), torch.float32)
    assert (dataset.frontend.options, dataset.get_source_len(0), dataset.get_target_len(0)) == (
        {"is_final": True},
        90,
        2,
    )
    with pytest.raises(wf.Error, match="Install funasr"):
        funasr.register()


@pytest.mark.parametrize("kind", KINDS)
def test_the_first_word_is_trained(path, kind):
    dataset = funasr.AudioLLMDataset(
        write_jsonl(path, [{"source": "0.wav", "target": "quick fox"}]), tokenizer=tokenizer_of(kind)
    )
    assert_supervised(tokenizer_of(kind), dataset[0]["labels_ids"], "quick fox")


def test_with_funasrs_front_end_tokenizer_and_sampler(samples, tables, tmp_path):
    resources, mvn = samples / "wenet/test/resources", samples / "funasr/am.mvn"
    corpus = wf.open(resources / "dataset/data.list", root=samples / "wenet")
    rows = [
        {"source": row.path("audio"), "target": row["text"].lower(), "source_len": int(row.duration * 100)}
        for row in corpus
    ]
    path = write_jsonl(tmp_path / "m.jsonl", rows * 3)
    tokens = [line.split()[0] for line in (resources / "paraformer.words.txt").read_text().splitlines()]
    common = [word for word in rows[1]["target"].split() if word in tokens and word != "first"]
    (tmp_path / "seg_dict").write_text(
        "".join(f"{word} {word}\n" for word in [*rows[0]["target"], "it", "was", *common]) + "first fir@@ st\n"
    )
    frontend = tables.frontend_classes["WavFrontend"](cmvn_file=str(mvn), lfr_m=7, lfr_n=6, dither=0.0)
    fbank = wf.features.Fbank(window="hamming", lfr=(7, 6), cmvn=mvn)

    for options in ({}, {"seg_dict": str(tmp_path / "seg_dict")}):
        dataset = funasr.AudioDataset(
            path, frontend, tables.tokenizer_classes["CharTokenizer"](token_list=tokens, **options)
        )
        sampler = tables.batch_sampler_classes["BatchSampler"](
            dataset, batch_type="length", batch_size=2000, num_workers=0, pin_memory=False
        )
        batches = list(torch.utils.data.DataLoader(dataset, collate_fn=dataset.collator, **sampler))
        assert (
            sorted(length for batch in batches for (length,) in batch["speech_lengths"].tolist())
            == [71] * 3 + [146] * 3
        )

        theirs = dataset.collator([dataset[0], dataset[1]])
        ours = only_batch(
            wf.open(path)[:2], wf.tasks.ASR(tokenizer=wf.text.CharTokenizer(tokens, **options), features=fbank)
        )
        torch.testing.assert_close(ours["speech"], theirs["speech"], rtol=0, atol=1e-3)
        assert_equal(ours["text"], theirs["text"])


def test_with_funasrs_registry(path, tables, monkeypatch):
    class Halved:
        def __init__(self, step):
            self.step = step

        def __call__(self, wave, fs):
            assert fs == 16_000
            return wave[:: self.step]

    monkeypatch.setattr(
        tables, "preprocessor_classes", {"Halved": Halved, "More": lambda: lambda text: text + " 4"}, raising=False
    )
    monkeypatch.setattr(tables, "dataset_classes", {}, raising=False)
    monkeypatch.chdir(path.parent)
    path.write_text(path.read_text().replace("\n\n", "\n"))
    funasr.register()
    dataset = tables.dataset_classes["AudioLLMDataset"](
        str(path),
        index_ds="IndexDSJsonlRankFull",
        frontend=tables.frontend_classes["WavFrontend"](),
        tokenizer=Numbers(),
        preprocessor_speech="Halved",
        preprocessor_speech_conf={"step": 2},
        preprocessor_text="More",
    )
    sampler = tables.batch_sampler_classes["BatchSampler"](
        dataset, batch_size=2, shuffle=False, num_workers=0, pin_memory=False
    )
    (batch,) = torch.utils.data.DataLoader(dataset, collate_fn=dataset.collator, **sampler)
    assert sorted(zip(batch["speech_lengths"].tolist(), batch["labels_ids"].tolist(), strict=True)) == [
        ([11], [-100, 9, 4, 2, -100]),
        ([23], [-100, 7, 8, 4, 2]),
    ]
    with pytest.raises(wf.Error, match="has no 'Absent'"):
        funasr.AudioLLMDataset(path, tokenizer=Numbers(), preprocessor_text="Absent")


def lengths_in(tmp_path, name, numbers):
    rows = [{"source": "0.wav", "source_len": 100 * n, "target": f"{n} x", "target_len": n % 3} for n in numbers]
    return write_jsonl(tmp_path / name, rows)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "settings",
    [
        {"min_source_length": 250, "max_source_length": 650},
        {"min_target_length": 1, "max_target_length": 1},
        {"max_token_length": 501},
        {},
        {"data_split_num": 2, "data_split_i": 1},
        {"data_split_num": 2, "data_split_i": 1, "is_training": False},
    ],
)
def test_the_rows_are_those_of_funasrs_own_index(tmp_path, tables, settings):
    files = [lengths_in(tmp_path, f"{first}.jsonl", range(first, first + 6)) for first in (1, 7, 13, 19)]
    (tmp_path / "train.list").write_text("".join(f"{file}\n" for file in files))
    settings = {"is_training": True} | settings
    theirs = tables.index_ds_classes["IndexDSJsonl"](str(tmp_path / "train.list"), **settings)
    ours = funasr.AudioDataset(str(tmp_path / "train.list"), **settings).index_ds
    assert [item["target"] for item in ours] == [item["target"] for item in theirs.contents]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["AudioDataset", "AudioLLMDataset"])
@pytest.mark.parametrize(
    "sampler", [{"batch_sampler": "BatchSampler"}, {"batch_sampler": "EspnetStyleBatchSampler"}, {}]
)
def test_under_funasrs_data_loader_every_row_reaches_a_rank(path, tmp_path, tables, monkeypatch, name, sampler):
    manifest = str(lengths_in(tmp_path, "all.jsonl", range(1, 17)))
    monkeypatch.setitem(tables.dataset_classes, "Ours", getattr(funasr, name))
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 4)
    settings = sampler | {"batch_type": "example", "batch_size": 2, "num_workers": 0, "pin_memory": False}
    seen = []
    for rank in range(4):
        monkeypatch.setattr(torch.distributed, "get_rank", lambda rank=rank: rank)
        loaders = tables.dataloader_classes["DataloaderMapStyle"](
            tokenizer=Numbers(),
            dataset="Ours",
            train_data_set_list=manifest,
            valid_data_set_list=manifest,
            dataset_conf=settings,
        )
        seen += [number for batch in loaders.build_iter(0)[0] for number in batch["text"][:, -1].tolist()]
    assert sorted(seen) == list(range(1, 17))


def test_the_dataset_averages_channels_and_leaves_validation_audio_alone(tmp_path, tables, monkeypatch):
    stereo = noise(0.1, channels=2)
    soundfile.write(tmp_path / "0.wav", stereo, 16_000, "FLOAT")
    path = write_jsonl(tmp_path / "m.jsonl", [{"source": "0.wav", "target": "9"}])
    monkeypatch.setattr(tables, "preprocessor_classes", {"Twice": lambda: lambda wave, fs: 2 * wave}, raising=False)
    for is_training, gain in ((True, 2), (False, 1)):
        dataset = funasr.AudioDataset(path, preprocessor_speech="Twice", is_training=is_training)
        np.testing.assert_allclose(dataset[0]["speech"], gain * stereo.mean(axis=1), atol=1e-6)
