"""A real S3 server on loopback."""

import traceback

import pytest
import s3fs
from helpers import assert_same_batches, make_corpus, write_shards
from torch.utils.data import DataLoader

import wavefeed as wf
from benchmarks import servers


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    if not servers.WEED:
        pytest.skip("SeaweedFS is not installed")
    folder = tmp_path_factory.mktemp("s3")
    write_shards(make_corpus(folder / "data", [0.2 + 0.01 * (7 * n % 80) for n in range(150)]), rows_a_shard=50)
    (folder / "data" / "wav.scp").write_text("a 1.wav\n")
    (folder / "data" / "segments").write_text("s a 0.1 -1\n")
    (folder / "server").mkdir()
    with servers.seaweed(folder / "server") as (port, filesystem):
        filesystem.put(str(folder / "data"), f"{servers.BUCKET}/data", recursive=True)
        yield folder / "data", port


@pytest.fixture
def proxy(store, cache):
    proxy = servers.Proxy(store[1])
    yield proxy
    proxy.close()


def batches(corpus, workers=0):
    with wf.Loader(corpus, wf.tasks.ASR(), batch_seconds=5, workers=workers) as loader:
        return list(loader)


@pytest.mark.parametrize("name", ["train.jsonl", "tar/*.tar", "tar", "parquet/{0..2}.parquet", "", "1?.wav"])
def test_the_same_batches_as_from_disk(store, proxy, name):
    columns = {"text": None} if name.endswith(".wav") else None
    remote = wf.open(f"s3://corpus/data/{name}", storage_options=servers.s3_options(proxy.port), columns=columns)
    assert_same_batches(batches(remote), batches(wf.open(store[0] / name, columns=columns)))


@pytest.mark.parametrize(("name", "workers"), [("train.jsonl", 2), ("tar/*.tar", 0), ("parquet/*.parquet", 0)])
def test_nothing_is_lost_when_requests_fail_or_are_cut_short(store, proxy, name, workers):
    proxy.faulty = 0.05 if "parquet" not in name else 0.2  # which needs few requests
    remote = wf.open(f"s3://corpus/data/{name}", storage_options={"s3": servers.s3_options(proxy.port)})
    assert_same_batches(batches(remote, workers), batches(wf.open(store[0] / name)))
    assert proxy.faults >= 3


def test_a_forked_data_loader_after_this_process_has_read(store):
    corpus = wf.open("s3://corpus/data/train.jsonl", storage_options=servers.s3_options(store[1]))[:4]
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
    lengths = [len(row.audio()) for row in corpus]
    assert list(DataLoader(corpus, None, collate_fn=lambda row: len(row.audio()), **options)) == lengths


def test_a_wrong_key_and_a_missing_object(store, cache):
    options = servers.s3_options(store[1])
    with pytest.raises(wf.Error, match=r"denied.*storage_options") as raised:
        wf.open("s3://corpus/data/train.jsonl", storage_options=options | {"secret": "wr0ng" + "-secret"})
    assert "wr0ng-secret" not in "".join(traceback.format_exception(raised.value))
    with pytest.raises(wf.Error, match=r"s3://corpus/none\.wav does not exist"):
        wf.load_audio("s3://corpus/none.wav", storage_options=options)
    assert wf.open("s3://corpus/data/tar", storage_options=options).durations.all()
    assert not any(servers.SECRET.encode() in path.read_bytes() for path in cache.rglob("*") if path.is_file())


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_a_replaced_object_is_refused_until_it_is_opened_again(store, cache, kind):
    options = servers.s3_options(store[1])
    filesystem = s3fs.S3FileSystem(**options)
    url = f"s3://corpus/replaced/0.{kind}"
    filesystem.put(str(store[0] / kind / f"0.{kind}"), url)
    corpus = wf.open(url, storage_options=options)
    filesystem.put(str(store[0] / kind / f"1.{kind}"), url)
    with pytest.raises(wf.Error, match="has changed since the corpus was opened"):
        corpus[0].audio()
    assert_same_batches(batches(wf.open(url, storage_options=options)), batches(wf.open(store[0] / kind / f"1.{kind}")))
