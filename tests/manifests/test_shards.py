"""Tar shards, Parquet and datasets with embedded audio, and the order that keeps their reads local."""

import io
import json
import tarfile
from collections import Counter
from functools import partial

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import webdataset
from helpers import Draws, assert_same_batches, ids_of, make_corpus, on_ranks, write_jsonl, write_shards, write_tar
from hypothesis import given
from hypothesis import strategies as st
from test_mix import mixtures
from test_plan import dealt, flat, schedule_of

import wavefeed as wf
from wavefeed.plan.epochs import windows
from wavefeed.plan.epochs.schedule import Shares
from wavefeed.storage import cells
from wavefeed.storage.files import open_blob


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
    with pytest.warns(UserWarning, match="no audio are left out: 2"):
        corpus = wf.open(path)
    expected = {"rec_11.70_13.97": "a", "rec_11.71_14.00": "b", "../../up": None, "t.one": None, "t.two": None}
    assert {row.id: row["text"] for row in corpus} == expected | {"x" * 150 + ".mic": "long", "hard": None}
    assert corpus.durations.tolist() == [0.1] * 7
    assert list(tmp_path.iterdir()) == [path]


def test_nothing_is_read_past_a_members_end(tmp_path, wav):
    unsized = wav[:40] + bytes(4) + wav[44:]
    corpus = wf.open(write_tar(tmp_path / "a.tar", {"a.wav": unsized, "b.wav": wav[:1000], "c.wav": wav}))
    assert len(corpus[0].audio()) == 1600
    with pytest.raises(wf.Error, match=r"row 'b'.*cut short"):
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
    with pytest.raises(wf.Error, match="damaged, cut short or not a tar"):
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


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """One file of 40,000 rows in groups of 100, each of which embeds its own number."""
    seconds = np.random.default_rng(0).lognormal(np.log(7), 0.6, 40_000).clip(1, 30)
    table = pa.table({"id": np.arange(40_000), "duration": seconds, "audio": [b"%d" % n for n in range(40_000)]})
    pq.write_table(table, path := tmp_path_factory.mktemp("large") / "a.parquet", row_group_size=100)
    return wf.open(path)


def most_open_groups(rows):
    """The most groups that have been begun and not finished."""
    left, begun, most = Counter(row // 100 for row in rows), set(), 0
    for row in rows:
        begun.add(row // 100)
        left[row // 100] -= 1
        most = max(most, len(begun))
        begun -= set() if left[row // 100] else {row // 100}
    return most


def test_an_epoch_reads_one_window_at_a_time_with_little_padding(large):
    plan, seconds, epochs = wf.Plan(large, batch_seconds=200), large.durations, []
    for epoch in range(2):
        plan.set_epoch(epoch)
        epochs.append(list(plan))
        rows = [row for batch in epochs[-1] for row in batch]
        assert (sorted(rows), len(epochs[-1])) == (list(range(40_000)), len(plan))
        assert most_open_groups(rows) <= 67
        assert seconds.sum() / sum(len(batch) * seconds[batch].max() for batch in epochs[-1]) > 0.975
    assert len({frozenset(batch) for batch in epochs[0]} & {frozenset(batch) for batch in epochs[1]}) < 10
    assert most_open_groups([row for batch in wf.Plan(large, batch_seconds=200, shuffle=False) for row in batch]) <= 67


def test_shards_in_a_mixture_keep_their_shares_and_windows(large):
    corpus = wf.mix([large[:20_000], large[20_000:]], [4, 1], by="rows", hours=large.durations.sum() * 1.25 / 3600)
    rows = np.concatenate(list(wf.Plan(corpus, batch_seconds=200)))
    assert [(tenth < 20_000).mean() for tenth in np.array_split(rows, 10)] == pytest.approx([0.8] * 10, abs=0.02)
    assert len(set(rows[rows < 20_000][:19_000])) == 19_000  # no row repeats before its lap is over
    assert most_open_groups(rows[rows < 20_000][:19_000].tolist()) <= 67


def test_the_order_of_saved_shards_keeps_its_meaning(tmp_path):
    """Users hold states of shards. If this fails, migrate them; do not edit the expectation."""
    n = np.arange(6000)
    table = pa.table({"id": n, "duration": 1 + n * 7 % 19, "audio": [b"x"] * 6000})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=100)
    plan = wf.Plan(wf.open(tmp_path / "a.parquet"), batch_seconds=60, seed=2)
    plan.set_epoch(3)
    assert [rows[0] for rows in list(plan)[::150]] == [3224, 721, 2977, 2163, 32, 5968, 3702, 447]


def test_one_shard_on_many_ranks_and_a_resize(large):
    make, seen, state = partial(wf.Loader, large[:15_000], Draws(), batch_seconds=200, workers=0), [], None
    for world_size, steps in ((2, 30), (3, 20), (16, None)):
        found, state = on_ranks(make, world_size, state, steps)
        seen += ids_of(found)
    assert sorted(map(int, seen)) == list(range(15_000))
    assert len(json.dumps(state)) < 1000


def test_each_row_group_is_unpacked_once_and_the_spool_is_bounded(large, cache, monkeypatch):
    class Cells(Draws):
        def example(self, row, rng):
            return row.id, int(open_blob(row.path("audio")).read(0, 99))

    unpacked, unpack = [], cells._unpack
    monkeypatch.setattr(cells, "_unpack", lambda *given: (unpacked.append(given[1]), unpack(*given)))
    monkeypatch.setattr(cells, "SPOOL_BYTES", 4096 * 30)
    monkeypatch.setattr(windows, "_HELD_BYTES", 10 * large._view.tables[0].summary.group_bytes[1])
    for batch in wf.Loader(large[:6000], Cells(), batch_seconds=200, workers=0):
        assert batch["draw"].tolist() == list(map(int, batch.ids))
    assert sorted(unpacked) == list(range(60))
    assert len([path for path in cache.glob("parquet/*/*") if not path.suffix]) <= 30


@given(mixtures(), st.integers(1, 4), st.integers(1, 7), st.booleans())
def test_windows_keep_the_plans_properties(case, group_rows, world_size, mixed):
    like, quotas, seconds, tokens = case
    groups = windows.Groups(np.arange(like.rows) // group_rows - 1, np.full(like.rows, 10**9))
    options = {
        "shuffle": like.shuffle,
        "seed": like.seed,
        "shares": Shares(quotas, None) if mixed else None,
    }
    schedule = schedule_of(seconds, tokens, like.budget, groups=groups, **options)
    epochs = [dealt(schedule, epoch, 0, world_size) for epoch in range(2)]
    assert (len(epochs[0]), flat(epochs[1])) == (len(epochs[1]), flat(dealt(schedule, 1, 0, 1)))
    counts = np.bincount(flat(epochs[1]), minlength=like.rows)
    for quota in quotas:
        assert counts[quota.places].sum() == (quota.rows if mixed else len(quota.places))
        assert np.ptp(counts[quota.places]) <= 1
    found = [batch for step in epochs[1] for batch in step if not batch.filler]
    assert len({visit for batch in found for visit in zip(batch.rows, batch.repeats, strict=True)}) == counts.sum()
    for rows in (batch.rows for batch in found):
        assert len(rows) * seconds[rows].max() <= (like.budget.seconds or np.inf)
        assert len(rows) * tokens[rows].max() <= (like.budget.tokens or np.inf)
