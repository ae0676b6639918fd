"""Hugging Face datasets and Arrow tables as corpora."""

import datetime
import decimal

import datasets
import pyarrow
import pytest
from helpers import make_corpus

import wavefeed as wf


@pytest.fixture
def roots(tmp_path):
    return {name: make_corpus(tmp_path / name, [seconds]).parent for name, seconds in [("libritts-r", 0.1), ("*", 0.2)]}


@pytest.fixture
def dataset():
    sources = ["libritts-r", "ears", "vctk"]
    return datasets.Dataset.from_dict({"audio_path": ["0.wav"] * 3, "source": sources, "text": list("abc")})


def test_each_source_has_its_root(dataset, roots, tmp_path):
    dataset.save_to_disk(tmp_path / "saved", num_shards=2)
    for same in (dataset, dataset.data.table, tmp_path / "saved"):
        corpus = wf.open(same, root=roots)
        assert [(row["text"], row.duration) for row in corpus] == [("a", 0.1), ("b", 0.2), ("c", 0.2)]
    with pytest.raises(wf.Error, match=r"dataset:2: .*no folder for its source, 'ears'"):
        wf.open(dataset, root={"libritts-r": roots["libritts-r"]})[1].audio()


def test_selections_and_maps_are_followed(dataset):
    changed = dataset.select([2, 0]).map(lambda row: {"text": row["text"] * 2})
    assert [[row["text"] for row in wf.open(rows)] for rows in (dataset, changed, dataset.select([1]))] == [
        ["a", "b", "c"],
        ["cc", "aa"],
        ["b"],
    ]


def test_values_that_json_lacks():
    assert wf.open(pyarrow.table({"day": [datetime.date(2024, 1, 2)]}))[0]["day"] == "2024-01-02"
    with pytest.raises(wf.Error, match="Decimal values"):
        wf.open(pyarrow.table({"price": [decimal.Decimal(1)]}))


def test_what_is_refused(dataset, manifest, roots, tmp_path):
    dataset.save_to_disk(tmp_path / "saved")
    next((tmp_path / "saved").glob("*.arrow")).unlink()
    for source, options, cause in [
        (datasets.DatasetDict(dev=dataset), {}, r"dataset\['dev'\]"),
        (dataset.to_iterable_dataset(), {}, "not IterableDataset"),
        (manifest, {"root": roots}, "no 'source' column"),
        (tmp_path / "saved", {}, "is missing"),
    ]:
        with pytest.raises(wf.Error, match=cause):
            wf.open(source, **options)
