"""The path of large corpora, on small ones: it gives the same batches, and a second start makes no pass."""

import pickle
import shutil
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same_batches, ids_of, make_corpus, write_jsonl
from stand_ins import ArrayDraws
from streams import Words, lognormal, stream

import wavefeed as wf
from wavefeed.plan.stream import sorting
from wavefeed.storage import checksums
from wavefeed.tables import view


@pytest.fixture
def manifests(tmp_path, cache):
    def rows(name, count):
        return [{"id": f"{name}{n}", "duration": own, "words": 1 + n % 50} for n, own in enumerate(lognormal(count))]

    return [
        write_jsonl(tmp_path / f"{name}.jsonl", rows(name, count))
        for name, count in zip("abc", (900, 700, 500), strict=True)
    ]


@pytest.fixture
def as_large(monkeypatch):
    def change():
        monkeypatch.setattr(view, "_LARGE_ROWS", 10)
        monkeypatch.setattr(view, "PASS_ROWS", 250)
        monkeypatch.setattr(sorting, "_ROWS_AT_ONCE", 300)

    monkeypatch.setattr(sorting, "_CELL_ROWS", 2)

    return change


def opened(manifests):
    first = wf.open(manifests[:2]).filter(max_seconds=20).with_columns(language="en")
    return wf.mix({"first": first, "second": wf.open(manifests[2])}, [1, 2]).filter(min_seconds=2)


@pytest.mark.parametrize("budget", [{"batch_seconds": 60}, {"batch_seconds": 60, "batch_tokens": 300}])
def test_the_batches_and_the_state_are_those_of_a_small_corpus(manifests, as_large, budget):
    small = stream(opened(manifests), **budget)
    batches = list(islice(small, 50))
    rows = [row.id for row in opened(manifests)]
    as_large()
    assert [row.id for row in opened(manifests)] == rows
    for _ in range(2):
        large = stream(opened(manifests), **budget)
        assert_same_batches(list(islice(large, 50)), batches)
        assert large.state_dict() == small.state_dict()


def test_a_second_start_looks_at_few_rows(manifests, as_large, monkeypatch):
    as_large()
    state = stream(opened(manifests), batch_seconds=60, batch_tokens=300).state_dict()
    numbers = view.Selection.numbers
    most = []
    monkeypatch.setattr(view.Selection, "numbers", lambda *given: most.append(len(found := numbers(*given))) or found)
    loader = stream(opened(manifests), batch_seconds=90, batch_tokens=400, allow_changes=True)
    loader.load_state_dict(state)
    assert next(iter(loader)).ids
    assert max(most) <= 64


class Scaled(ArrayDraws):
    """Only one row, which is not among those that are tried, costs more."""

    def __init__(self, times):
        self.times = times

    def costs(self, corpus):
        return np.array([row.duration * (self.times if row.id == "a1" else 1) for row in corpus]), None


def test_other_costs_are_noticed_and_equal_ones_share_a_file(manifests, as_large, cache):
    as_large()
    corpus = wf.open(manifests[0])
    stream(corpus, Scaled(1), batch_seconds=60)
    stream(corpus, ArrayDraws(), batch_seconds=60)
    stream(corpus.with_columns(upper=lambda row: row.id.upper()), ArrayDraws(), batch_seconds=60)
    assert len(list(cache.rglob("*.queues"))) == 1
    with pytest.raises(wf.Error, match="row 'a1': it costs"):
        stream(corpus, Scaled(100), batch_seconds=60)

    def with_words(words):
        return corpus.with_columns(words=lambda row: words if row.id == "a1" else 5)

    stream(with_words(5), batch_tokens=100)
    with pytest.raises(wf.Error, match="row 'a1': it costs 500 tokens"):
        stream(with_words(500), batch_tokens=100)


@pytest.mark.parametrize("suffix", ["queues", "link", "rows", "total"])
def test_a_damaged_file_is_made_again(manifests, as_large, cache, suffix):
    as_large()
    batches = list(islice(stream(opened(manifests), batch_seconds=60), 20))
    ids = [batch.ids for batch in batches]
    for file in (files := list(cache.rglob(f"*.{suffix}"))):
        damaged = bytes(file.stat().st_size)
        file.unlink()
        file.write_bytes(damaged)
    assert files
    assert [batch.ids for batch in islice(stream(opened(manifests), batch_seconds=60), 20)] == ids


def test_a_copy_of_the_cache_serves_another_machine(manifests, as_large, cache, tmp_path, monkeypatch):
    as_large()
    batches = list(islice(stream(opened(manifests), batch_seconds=60), 20))
    copy = Path(shutil.copytree(cache, tmp_path / "copy", copy_function=shutil.copyfile))
    monkeypatch.setenv("WAVEFEED_CACHE", str(copy))
    assert_same_batches(list(islice(stream(opened(manifests), batch_seconds=60), 20)), batches)
    assert {file.name for file in copy.rglob("*")} - {"stamp"} == {file.name for file in cache.rglob("*")} - {"stamp"}
    monkeypatch.setattr(checksums, "_checksum_of", None)  # the copies were read through once, and are not again
    assert next(iter(stream(opened(manifests), batch_seconds=60))).ids == batches[0].ids


def test_it_pickles_as_the_paths_of_its_files(manifests, as_large):
    small = len(pickle.dumps(stream(opened(manifests), ArrayDraws(), batch_seconds=60)))
    as_large()
    loader = stream(opened(manifests), ArrayDraws(), batch_seconds=60)
    assert len(pickle.dumps(loader)) < small
    assert next(iter(pickle.loads(pickle.dumps(loader)))).ids == next(iter(loader)).ids


def test_a_bad_row_is_skipped_until_it_is_mended(tmp_path, cache, as_large):
    as_large()
    corpus = wf.open(make_corpus(tmp_path, [0.1] * 70, state_durations=False))
    file = tmp_path / corpus[4]["audio"]
    sound = file.read_bytes()
    file.write_bytes(b"no audio")
    for _ in range(2):
        loader = stream(corpus, ArrayDraws(), batch_rows=10, steps=14, on_error="skip")
        assert len(set(ids_of(loader))) == 69
        assert [row.id for row in loader.skipped] == ["u4"]
    file.write_bytes(sound)
    assert len(set(ids_of(stream(corpus, ArrayDraws(), batch_rows=10, steps=14, on_error="skip")))) == 70


def test_the_heaviest_batches_come_from_a_sample(manifests, as_large, monkeypatch):
    as_large()
    corpus = opened(manifests)
    most_rows = max(len(batch.ids) for batch in stream(corpus, Words(), batch_seconds=60))
    monkeypatch.setattr("wavefeed.plan.stream.heaviest._MAX_CANDIDATES", 1500)
    batches = stream(corpus, Words(), batch_seconds=60).heaviest(6)
    assert 59 < max(len(batch.ids) * max(row.duration for row in batch.rows) for batch in batches) <= 60
    assert max(len(batch.ids) for batch in batches) >= most_rows
