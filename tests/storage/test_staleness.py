"""Nothing stale or damaged is served from a local shard or from the cache."""

import io
import os
import pickle
import shutil

import numpy as np
import pytest
from helpers import assert_same_batches, make_corpus, write_shards

import wavefeed as wf
from wavefeed.storage.pickles import load_arrays
from wavefeed.storage.remote import _url_of


def batches(corpus, **options):
    with wf.Loader(corpus, wf.tasks.ASR(), **{"batch_rows": 3, "workers": 0} | options) as loader:
        return list(loader)


@pytest.mark.parametrize("kind", ["tar", "parquet", "packed"])
@pytest.mark.parametrize("how", [shutil.copyfile, os.replace])
@pytest.mark.parametrize("read_before", [False, True])
def test_a_replaced_shard_is_refused_until_it_is_opened_again(tmp_path, cache, kind, how, read_before):
    manifest = make_corpus(tmp_path, [0.3] * 6)
    write_shards(manifest, 3)
    wf.pack(wf.open(manifest), tmp_path / "packed", shard_rows=3, workers=0)
    corpus = wf.open(tmp_path / kind)
    expected = batches(wf.open(manifest), shuffle=False)
    if read_before:
        assert_same_batches(batches(corpus, shuffle=False), expected)
    first, second = sorted((tmp_path / kind).glob("*.parquet" if kind == "parquet" else "*.tar"))
    how(shutil.copy(second, tmp_path / "new"), first)
    if kind == "parquet" and read_before:  # the cache holds the audio that was indexed
        assert_same_batches(batches(corpus, shuffle=False), expected)
    else:
        with pytest.raises(wf.Error, match=f"{first.name} has changed since the corpus was opened"):
            batches(corpus, on_error="skip")
    if kind != "packed":
        assert np.array_equal(wf.open(tmp_path / kind)[0].audio(), wf.open(manifest)[3].audio())


def test_a_shard_whose_mode_changes_is_the_same_shard(tmp_path, cache):
    write_shards(make_corpus(tmp_path, [0.3] * 3), 3)
    corpus = wf.open(tmp_path / "tar")
    (tmp_path / "tar/0.tar").chmod(0o440)
    assert len(batches(corpus)) == 1


DAMAGES = {
    "cut": lambda data: data[: len(data) // 2],
    "empty": lambda data: b"",
    "zeros": lambda data: bytes(len(data)),
    "flipped": lambda data: bytes(
        byte ^ (place % 7 == 3 and place > len(data) // 2) for place, byte in enumerate(data)
    ),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_whichever_file_of_the_cache_is_damaged_it_is_made_again(tmp_path, cache, damage):
    manifest = make_corpus(tmp_path, [0.2, 0.5, 0.3, 0.9], state_durations=False)
    write_shards(manifest, 4)

    def results():
        corpus = wf.open(manifest)
        joined = corpus.join({"id": [f"u{n}" for n in range(4)], "snr": [1, 2, 3, 4]})
        chunks = [(row.id, row.audio().sum()) for row in corpus.chunks(0.2)]
        sizes = corpus.measure(lambda row: row["text"], len, key="letters")
        embedded = [row.audio().sum() for row in wf.open(tmp_path / "parquet")]
        return corpus.durations.tolist(), [dict(row) for row in joined], chunks, sizes.tolist(), embedded

    expected = results()
    files = [path for path in cache.rglob("*") if path.is_file() and path.stat().st_size]
    assert len(files) >= 10
    for path in filter(os.path.exists, files):
        damaged = tmp_path / "damaged"
        damaged.write_bytes(DAMAGES[damage](path.read_bytes()))
        damaged.replace(path)
        assert results() == expected, path


def test_a_pickle_whose_parts_are_shared_is_read_or_refused_at_once():
    lists = [0]
    tuples = (0,)
    for _ in range(60):
        lists = [lists, lists]
        tuples = (tuples, tuples)
    loaded = load_arrays(io.BytesIO(pickle.dumps({"speech": np.ones(3), "notes": lists})))
    assert loaded["speech"].tolist() == [1, 1, 1]
    with pytest.raises(pickle.UnpicklingError, match="a tuple of over"):
        load_arrays(io.BytesIO(pickle.dumps(tuples)))


@pytest.mark.parametrize(
    ("url", "stripped", "name", "expected"),
    [
        ("hdfs://node:9000/a/*.wav", "/a/*.wav", "/a/b.wav", "hdfs://node:9000/a/b.wav"),
        ("sftp://me@host/a", "/a", "/a/b/c.wav", "sftp://me@host/a/b/c.wav"),
        ("abfs://box@account.dfs.example/a", "box/a", "box/a/b.wav", "abfs://box@account.dfs.example/a/b.wav"),
        ("s3://bucket/a/", "bucket/a", "bucket/a/b.wav", "s3://bucket/a/b.wav"),
    ],
)
def test_a_listing_keeps_the_host(url, stripped, name, expected):
    assert _url_of(url, stripped, name) == expected
