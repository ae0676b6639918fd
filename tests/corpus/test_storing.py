"""Nothing is lost by storing a corpus: its weights, the facts about its arrays, its cuts and its neighbours."""

import json

import numpy as np
import pytest
import soundfile
from helpers import Draws, ids_of, make_corpus, noise, only_batch, write_jsonl

import wavefeed as wf

STORES = {
    "JSON Lines": lambda corpus, out: corpus.save(path := out.with_suffix(".jsonl")) or wf.open(path),
    "Parquet": lambda corpus, out: corpus.save(path := out.with_suffix(".parquet")) or wf.open(path),
    "prepare": lambda corpus, out: wf.prepare(corpus, lambda row: {"one": 1}, out, version="1", workers=0),
    "pack": lambda corpus, out: wf.pack(corpus, out, workers=0),
    "pandas": lambda corpus, out: wf.open(corpus.to_pandas()),
}


@pytest.fixture(params=STORES)
def stored(request, tmp_path):
    return lambda corpus: STORES[request.param](corpus, tmp_path / "stored")


def test_weights_are_kept(manifest, stored):
    corpus = wf.open(manifest)
    inner = wf.mix({"x": corpus[:10], "y": corpus[10:20]}, temperature=3, hours=0.002)
    mixture = wf.mix({"inner": inner, "z": corpus[20:]}, [3, 1], by="rows", until="all")
    again = stored(mixture)
    assert again.sources == [pytest.approx(source) for source in mixture.sources]
    assert again.column("source").to_pylist() == mixture.column("source").to_pylist()
    assert len(ids_of(wf.Loader(again, Draws(), batch_rows=4, workers=0))) == sum(
        source["epoch_rows"] for source in mixture.sources
    )


def test_a_split_of_a_mixture_keeps_its_weights(manifest):
    corpus = wf.open(manifest).with_columns(split=lambda row: "dev" if row.index % 4 == 0 else "train")
    mixture = wf.mix({"a": corpus[:20], "b": corpus[20:]}, [1, 3], by="rows")
    assert [source["epoch_rows"] for source in wf.open(mixture, split="train").sources] == [5, 15]


def test_facts_about_arrays_are_kept(tmp_path, stored):
    corpus = wf.open(make_corpus(tmp_path / "clips", [0.3, 0.5, 0.4]))
    prepared = wf.prepare(corpus, wf.features.Fbank(), tmp_path / "fbank", workers=0)[1:]
    again = stored(prepared)
    assert again.prepared["features"] == prepared.prepared["features"]
    assert np.array_equal(*(only_batch(rows, wf.tasks.ASR())["speech"] for rows in (again, prepared)))


def test_a_lost_description_is_an_error_that_names_the_column(manifest, tmp_path):
    corpus = wf.open(manifest)
    wf.mix({"a": corpus[:2], "b": corpus[2:4]}, [1, 3]).save(tmp_path / "m.jsonl")
    lines = list(map(json.loads, (tmp_path / "m.jsonl").read_text().splitlines()))
    with pytest.raises(wf.Error, match=r"'wavefeed:part' is missing or damaged"):
        wf.open(write_jsonl(tmp_path / "edited.jsonl", lines[1:]))
    plain = [{key: value for key, value in line.items() if key != "wavefeed:part"} for line in lines[1:]]
    assert len(wf.open(write_jsonl(tmp_path / "plain.jsonl", plain))) == 3


@pytest.fixture
def talk(tmp_path):
    """Four segments of one recording, a second apart."""
    soundfile.write(tmp_path / "talk.wav", noise(8), 16_000)
    return [
        {"id": text, "audio": "talk.wav", "start": 2 * n, "duration": 1, "text": text} for n, text in enumerate("abcd")
    ]


@pytest.mark.parametrize("store", sorted(STORES.keys() - {"pack"}))
@pytest.mark.parametrize(("kept", "texts"), [("acd", ["a", "c d"]), ("abd", ["a b", "d"]), ("bc", ["b c"])])
def test_no_window_spans_a_row_that_was_removed_before_storing(talk, tmp_path, store, kept, texts):
    corpus = wf.open(write_jsonl(tmp_path / "m.jsonl", talk)).select(list(kept))
    assert STORES[store](corpus, tmp_path / "stored").windows(30).column("text").to_pylist() == texts


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("change", [{"_skipme": True}, {"text": 1.5}, {"start": "soon"}, None])
def test_no_window_spans_a_row_that_was_dropped_at_opening(talk, tmp_path, change):
    lines = list(map(json.dumps, talk))
    lines[1] = json.dumps(talk[1] | change) if change else lines[1][:-3]
    (tmp_path / "m.jsonl").write_text("\n".join(lines))
    for _ in range(2):  # also from the cache
        corpus = wf.open(tmp_path / "m.jsonl", on_error="skip")
        assert corpus.windows(30).column("text").to_pylist() == (["a", "c d"] if len(corpus) == 3 else ["a 1.5 c d"])


def test_a_pair_stays_in_step(tmp_path, stored):
    samples = noise(3)
    soundfile.write(tmp_path / "noisy.wav", samples, 16_000)
    soundfile.write(tmp_path / "clean.wav", samples[::-1], 16_000)
    chunks = wf.open(write_jsonl(tmp_path / "m.jsonl", [{"audio": "noisy.wav", "clean": "clean.wav"}])).chunks(1)
    half = stored(chunks).chunks(0.5)[3]
    assert np.array_equal(half.clip("clean").audio(), samples[::-1][24_000:32_000])
