"""Tar shards, Parquet and datasets with embedded audio."""

import io
import tarfile
import warnings

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import webdataset
from helpers import assert_same_batches, make_corpus, write_jsonl, write_shards, write_tar

import wavefeed as wf


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    manifest = make_corpus(tmp_path_factory.mktemp("shards"), [0.1 + 0.01 * (7 * n % 23) for n in range(23)])
    write_shards(manifest, rows_a_shard=10)
    return manifest


@pytest.fixture(scope="module")
def wav(files):
    return files.with_name("0.wav").read_bytes()


def batches(corpus, workers=0):
    with wf.Loader(corpus, wf.tasks.ASR(), batch_seconds=1, workers=workers) as loader:
        return list(loader)


@pytest.mark.parametrize(
    "name", ["tar", "tar/*.tar", "tar/{0..2}.tar", "tar/_OP_0..2_CL_.tar", "list", "parquet", "**/*.parquet"]
)
def test_shards_give_the_batches_of_their_files(files, name):
    (files.parent / "list").write_text("tar/0.tar\n\ntar/{1..2}.tar\n")
    assert_same_batches(batches(wf.open(files.parent / name), int(name == "parquet")), batches(wf.open(files)))


def test_a_list_of_anything(files):
    corpus = wf.open(
        [files.parent / "tar/0.tar", str(files.parent / "parquet/[12].parquet"), files, files.parent / "5.wav"]
    )
    assert [row.id for row in corpus] == [row.id for row in wf.open(files)] * 2 + ["5.wav"]
    assert corpus[-1]["text"] is None
    assert all(np.array_equal(corpus[n].audio(), corpus[23 + n].audio()) for n in range(23))


def test_webdatasets_own_writer_and_reader_agree(tmp_path, wav):
    with webdataset.TarWriter(str(tmp_path / "a.tar")) as writer:
        for n in range(3):
            meta = {"speaker": n, "start": 70.0, "path": "/gone.wav", "id": "x"}
            writer.write(
                {
                    "__key__": f"d/00{n}",
                    "wav": wav,
                    "target.wav": wav,
                    "txt": f"é {n}",
                    "json": meta,
                    "lang.txt": "de",
                    "cls": n,
                }
            )
    theirs = list(webdataset.WebDataset(str(tmp_path / "a.tar"), shardshuffle=False).decode())
    corpus = wf.open(tmp_path / "a.tar")
    assert [(r.id, r["text"], r["speaker"], r["lang.txt"], r["original_start"]) for r in corpus] == [
        (s["__key__"], s["txt"], s["json"]["speaker"], s["lang.txt"], 70) for s in theirs
    ]
    assert len(corpus[2].audio()) == len(wf.load_audio(corpus[2].path("target.wav"))[0]) == 1600


def test_keys_with_dots_odd_names_links_and_strays(tmp_path, wav):
    members = {"rec_11.70_13.97.wav": wav, "rec_11.71_14.00.wav": wav, "rec_11.71_14.00.txt": b"b", "._x.wav": b""}
    members |= {"rec_11.70_13.97.txt": b"a", "../../up.wav": wav, "t.one.wav": wav, "t.two.wav": wav, "stray.txt": b"?"}
    write_tar(
        path := tmp_path / "a.tar",
        members | {"x" * 150 + ".mic.wav": wav, "x" * 150 + ".mic.txt": b"\xef\xbb\xbflong\r\n"},
    )
    with tarfile.open(path, "a") as tar:
        for name, kind in (("hard.wav", tarfile.LNKTYPE), ("soft.wav", tarfile.SYMTYPE)):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = kind, "t.one.wav"
            tar.addfile(link)
    with pytest.raises(wf.Error, match=r"links in place of audio.*on_error=\"skip\""):
        wf.open(path)
    with pytest.warns(UserWarning, match=r"left out: 1, such as '(soft.wav|stray.txt)'") as caught:
        corpus = wf.open(path, on_error="skip")
    assert len(caught) == 2
    expected = {"rec_11.70_13.97": "a", "rec_11.71_14.00": "b", "../../up": None, "t.one": None, "t.two": None}
    assert {row.id: row["text"] for row in corpus} == expected | {"x" * 150 + ".mic": "long", "hard": None}
    assert corpus.durations.tolist() == [0.1] * 7
    assert list(tmp_path.iterdir()) == [path]


def test_nothing_is_read_past_a_members_end(tmp_path, wav):
    unsized = wav[:40] + bytes(4) + wav[44:]
    corpus = wf.open(write_tar(tmp_path / "a.tar", {"a.wav": unsized, "b.wav": wav[:1000], "c.wav": wav}))
    assert len(corpus[0].audio()) == 1600
    with pytest.raises(wf.Error, match=r"row 'b'.*truncated"):
        corpus[1].audio()


@pytest.mark.parametrize(
    "damage",
    [
        lambda d: d[:5000],
        lambda d: d[:4096],
        lambda d: d[:4100],
        lambda d: d[:4096] + b"junk" + d[4100:],
        lambda d: d + d,
        lambda d: b"",
    ],
)
def test_a_damaged_tar_is_refused(tmp_path, wav, damage):
    path = write_tar(tmp_path / "a.tar", {"a.wav": wav, "b.wav": wav})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(wf.Error, match="damaged, truncated or not a tar"):
        wf.open(path)


def test_other_faults_of_tars(tmp_path, wav):
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as tar:
        tar.addfile(tarfile.TarInfo("a.txt"), io.BytesIO())
    with pytest.raises(wf.Error, match="is compressed"):
        wf.open(tmp_path / "a.tar.gz")
    path = write_tar(tmp_path / "a.tar", {"a.wav": wav, "a.txt": b"\xe9", "b.wav": wav, "b.json": b"{"})
    with pytest.raises(wf.Error, match=r"row 'a': in .*a\.tar, .*encoding="):
        wf.open(path)
    with pytest.warns(UserWarning, match="row 'b'.*bad JSON"):
        assert [row["text"] for row in wf.open(path, encoding="cp1252", on_error="skip")] == ["é"]


def test_nemos_tarred_sets(tmp_path, files):
    clips = [files.with_name(f"{n}.wav") for n in range(3)]
    write_tar(tmp_path / "audio_0.tar", {"_d_a.wav": clips[0].read_bytes(), "_d_b.wav": clips[1].read_bytes()})
    write_tar(tmp_path / "audio_1.tar", {"_d_a.wav": clips[2].read_bytes()})
    rows = [
        ("_d_b.wav", 0, {"offset": 0, "duration": 0.05}),
        ("_d_b-sub1.wav", 0, {"offset": 0.1, "duration": 0.05}),
        ("_d_a.wav", 1, {"duration": 0.24}),
    ]
    rows = [{"audio_filepath": name, "shard_id": shard, "text": name} | times for name, shard, times in rows]
    (tmp_path / "sharded_manifests").mkdir()
    corpus = wf.open(write_jsonl(tmp_path / "sharded_manifests/manifest_0.json", rows))
    expected = [wf.load_audio(clips[1])[0][:800], wf.load_audio(clips[1])[0][1600:2400], wf.load_audio(clips[2])[0]]
    assert all(
        np.array_equal(row.audio(), own) and row.id == row["text"] for row, own in zip(corpus, expected, strict=True)
    )
    with pytest.raises(wf.Error, match=r":4: row 'c\.wav': audio_1\.tar has no such member"):
        wf.open(write_jsonl(tmp_path / "m.json", [*rows, rows[2] | {"audio_filepath": "c.wav"}]))


def test_wenets_published_shard(samples):
    home = samples / "wenet/test/resources/dataset"
    assert_same_batches(
        *(
            list(wf.Loader(wf.open(home / name), wf.tasks.ASR(), batch_rows=2, workers=0))
            for name in ("data.shards.list", "data.list")
        )
    )


@pytest.fixture
def dataset(files, tmp_path):
    table = pq.read_table(files.parent / "parquet")
    features = datasets.Features.from_arrow_schema(table.schema) | {"audio": datasets.Audio(decode=False)}
    return datasets.Dataset(table, datasets.DatasetInfo(features=datasets.Features(features)))


def test_datasets_with_embedded_audio_are_read_where_they_lie(files, dataset, tmp_path, cache):
    dataset.save_to_disk(tmp_path / "saved", num_shards=2)
    loaded, expected = datasets.load_from_disk(tmp_path / "saved"), wf.open(files)
    for source in (tmp_path / "saved", tmp_path / "saved/*.arrow", loaded):
        assert_same_batches(batches(wf.open(source)), batches(expected))
    assert_same_batches(batches(wf.open(loaded.select([20, 3, 4]))), batches(expected.select([20, 3, 4])))
    assert not (cache / "embedded").exists()
    swapped = (
        loaded.remove_columns("audio").add_column("audio", list(dataset["audio"])[::-1]).remove_columns("duration")
    )
    assert np.array_equal(wf.open(swapped)[0].audio(), expected[-1].audio())
    assert_same_batches(batches(wf.open(dataset)), batches(expected))
    assert_same_batches(batches(wf.open(loaded.select(range(5, 9)))), batches(expected[5:9]))


def test_parquet_cells_may_be_bytes_paths_or_both(files, wav, tmp_path):
    audio = [{"bytes": wav, "path": "a.wav"}, {"bytes": None, "path": str(files.with_name("1.wav"))}, None]
    pq.write_table(
        pa.table({"audio": audio, "target": [None, wav, b""], "tags": [["x"], [], None]}), tmp_path / "a.parquet"
    )
    corpus = wf.open(tmp_path / "a.parquet", columns={"text": None})
    assert [(row.id, row["tags"]) for row in corpus] == [("a.wav", ["x"]), (audio[1]["path"], []), ("line 3", None)]
    assert (corpus[:2].durations.tolist(), len(wf.load_audio(corpus[1].path("target"))[0])) == ([0.1, 0.17], 1600)
    (tmp_path / "a.parquet").write_bytes((tmp_path / "a.parquet").read_bytes()[:-9])
    with pytest.raises(wf.Error, match="cannot be read as Parquet"):
        wf.open(tmp_path / "a.parquet")


def test_a_folder_of_several_splits_is_not_joined(tmp_path, wav):
    for name in ("train-0.tar", "test-0.tar"):
        write_tar(tmp_path / name, {"a.wav": wav})
    with pytest.raises(wf.Error, match="several splits"):
        wf.open(tmp_path)


def test_small_text_members_are_values_and_a_readme_is_no_sample(tmp_path, wav):
    members = {"README.txt": b"About this set", "a.wav": wav, "a.txt": b"tea", "a.spk": b"ada", "a.lang": b"en\n"}
    with warnings.catch_warnings(action="error"):
        (row,) = wf.open(write_tar(tmp_path / "a.tar", members | {"a.blob": b"\0\1"}))
    assert (row["text"], row["speaker"], row["lang"]) == ("tea", "ada", "en")
    assert "#bytes=" in row["blob"]
