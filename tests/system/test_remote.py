"""Manifests and audio on a web server, and on a stand-in for OSS."""

import json
import re
import shutil
import traceback
from itertools import count

import numpy as np
import pytest
import soundfile
from helpers import Draws, assert_same_batches, make_corpus, noise, write_jsonl, write_tar
from sounds import encode, forget_tables, speech
from web import serving

import wavefeed as wf

SECRET = "s3cr3t%2Bsignature"


@pytest.fixture
def server(tmp_path, cache):
    make_corpus(tmp_path / "www", [0.2 + 0.03 * n for n in range(12)])
    with serving(tmp_path / "www") as server:
        yield server


def batches(corpus, task=None, **options):
    with wf.Loader(corpus, task or wf.tasks.ASR(), **{"batch_seconds": 1.5, "workers": 0} | options) as loader:
        return list(loader)


@pytest.mark.filterwarnings("ignore:The server at")
@pytest.mark.parametrize("ranges", [True, False])
def test_the_same_batches_as_from_disk(server, ranges):
    server.ranges = ranges
    expected = batches(wf.open(server.folder / "train.jsonl"))
    assert_same_batches(batches(wf.open(f"{server.url}/train.jsonl"), workers=ranges * 1), expected)
    probed = wf.open(server.folder / "train.jsonl", root=server.url, columns={"duration": None})
    assert_same_batches(batches(probed), expected)


@pytest.mark.parametrize("etags", [True, False])
def test_a_changed_manifest_is_seen(server, etags):
    server.etags = etags
    for text in ("a", "b"):
        write_jsonl(server.folder / "m.jsonl", [{"text": text}])
        assert wf.open(f"{server.url}/m.jsonl")[0]["text"] == text


def test_names_that_a_url_must_escape_and_a_kaldi_folder(server):
    shutil.copy(server.folder / "0.wav", server.folder / "a b#1?%20é.wav")
    (server.folder / "x").mkdir()
    (server.folder / "wav.scp").write_text("a ./x/../a b#1?%20é.wav\nb cat 1.wav |\n")
    (server.folder / "text").write_text("a x\nb y\n")
    assert_same_batches(batches(wf.open(f"{server.url}/")), batches(wf.open(server.folder)))


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg"])
def test_a_segment_of_a_long_file_is_read_by_ranges(server, suffix):
    with soundfile.SoundFile(path := server.folder / f"long.{suffix}", "w", 16_000, 1) as file:
        for seed in range(30):
            file.write(noise(10, seed=seed))
    rows = [{"audio": path.name, "offset": start, "duration": 1} for start in (3, 290)]
    manifest = write_jsonl(server.folder / "m.jsonl", rows)
    assert_same_batches(batches(wf.open(manifest, root=server.url)), batches(wf.open(manifest)))
    assert server.sent < path.stat().st_size * (0.1 if suffix != "ogg" else 1.5)


@pytest.mark.parametrize("name", ["mp3", "opus", "webm"])
@pytest.mark.parametrize("in_tar", [False, True])
def test_with_its_table_a_segment_is_little_more_than_its_own_bytes(server, name, in_tar):
    path = encode(server.folder / f"long.{name}", speech(16_000, 120), 16_000, "-b:a", "48k")
    location = f"{server.url}/{path.name}"
    if in_tar:
        write_tar(server.folder / "a.tar", {path.name: path.read_bytes()})
        location = f"{server.url}/a.tar#bytes=512+{path.stat().st_size}"
    wf.load_audio(location, duration=1)
    for start in (2.5, 60, 115):
        forget_tables()  # as in another process
        server.sent = 0
        samples, _ = wf.load_audio(location, start=start, duration=4, rate=16_000)
        assert server.sent <= 2 * path.stat().st_size * 4 / 120 + 64_000
        assert np.array_equal(samples, wf.load_audio(path, start=start, duration=4, rate=16_000)[0])


def test_chunks_of_a_remote_pair_fetch_only_their_parts(server):
    for seed, name in enumerate(["noisy.wav", "clean.wav"]):
        soundfile.write(server.folder / name, noise(300, seed=seed), 16_000)
    manifest = write_jsonl(server.folder / "m.jsonl", [{"audio": "noisy.wav", "clean": "clean.wav", "duration": 300}])

    class Clean(Draws):
        def example(self, row, rng):
            return row.id, row.clip("clean").audio().sum() - row.audio().sum()

    remote, local = (wf.open(manifest, root=root).chunks(1, random=True)[::60] for root in (server.url, None))
    assert_same_batches(batches(remote, Clean()), batches(local, Clean()))
    assert server.sent < (server.folder / "clean.wav").stat().st_size / 4


def test_a_replaced_object_gets_a_new_table(server):
    for seconds in (120, 130):
        path = encode(server.folder / "long.mp3", noise(seconds, seed=seconds), 16_000, "-q:a", "2")
        assert np.array_equal(wf.load_audio(f"{server.url}/long.mp3", start=110)[0], wf.load_audio(path, start=110)[0])


def test_a_remote_flac_is_searched_exactly_also_across_silence(server):
    samples = np.concatenate([noise(40), np.zeros(3_000_000, np.float32), noise(30, seed=1) / 64, noise(9, seed=2)])
    samples = np.round(samples * 32768) / 32768
    soundfile.write(path := server.folder / "long.flac", samples, 16_000)
    for first in [0, len(samples) - 8000, *np.random.default_rng(0).integers(len(samples) - 8000, size=40)]:
        server.sent = 0
        part, _ = wf.load_audio(f"{server.url}/long.flac", start=first / 16_000, duration=0.5)
        assert np.array_equal(part, samples[first : first + 8000])
        assert server.sent < path.stat().st_size / 5


def test_remote_flacs_of_one_length_that_were_joined_are_refused(server):
    for seed in (0, 1):
        soundfile.write(server.folder / "a.flac", noise(40, seed=seed), 16_000)
        with open(server.folder / "joined.flac", "ab") as file:
            file.write((server.folder / "a.flac").read_bytes())
    with pytest.raises(wf.Error, match="joined end to end"):
        wf.load_audio(f"{server.url}/joined.flac", start=30, duration=1)


def test_a_fault_amid_a_segment_is_no_short_read(server):
    soundfile.write(server.folder / "long.flac", noise(60), 16_000)
    server.refuse = lambda request: 403 if not request.headers.get("Range", "bytes=0-").startswith("bytes=0-") else None
    with pytest.raises(wf.Error, match="access is denied"):
        wf.load_audio(f"{server.url}/long.flac", start=0, duration=50)


def test_reads_are_concurrent_and_only_of_what_the_task_reads(server):
    class Targets(Draws):
        def example(self, row, rng):
            return row.id, len(wf.load_audio(row.path("other"))[0])

    corpus = wf.open(f"{server.url}/train.jsonl").with_columns(other=lambda row: row["audio"] + "#bytes=0+6444")
    server.delay = lambda request: 0.1
    batches(corpus, batch_seconds=None, batch_rows=4)
    assert server.most_waiting >= 6  # two batches at once
    server.seen.clear()
    batches(corpus, Draws(), batch_seconds=None, batch_rows=1)
    assert len(server.seen) <= 2
    server.most_waiting = 0
    batches(corpus.with_columns(other=lambda row: row["audio"]), Targets(), batch_seconds=None, batch_rows=4)
    assert server.most_waiting >= 4


def test_retries_and_time_outs(server):
    corpus, turn = wf.open(server.folder / "train.jsonl", root=server.url, timeout=0.2, retries=2, patience=0), count()
    server.refuse = lambda request: [500, 429, None][next(turn) % 3]
    assert len(corpus[0].audio()) == 3200
    server.refuse, server.delay = lambda request: None, lambda request: 0 if next(turn) % 3 else 2
    assert len(corpus[0].audio()) == 3200
    server.refuse, server.delay = lambda request: 503, lambda request: 0
    with pytest.raises(wf.Error, match=r"row 'u0': .*0\.wav cannot be read in 3 attempts \(HTTP status 503"):
        corpus[0].audio()
    with pytest.raises(wf.Error, match="cannot be read in 2 attempts"):
        wf.open(f"{server.url}/train.jsonl", retries=1, patience=0)
    server.refuse, server.delay = lambda request: None, lambda request: 2
    with pytest.raises(wf.Error, match="no answer came in time"):
        wf.open(server.folder / "train.jsonl", root=server.url, timeout=0.05, retries=1, patience=0)[0].audio()


def test_a_missing_file_is_asked_for_once(server):
    (server.folder / "3.wav").unlink()
    loader = wf.Loader(wf.open(f"{server.url}/train.jsonl"), wf.tasks.ASR(), batch_rows=5, workers=0, on_error="skip")
    assert sum(len(batch.ids) for batch in loader) == 11
    assert "3.wav does not exist" in dict(loader.skipped)["u3"]
    assert [path for _, path, _ in server.seen].count("/3.wav") == 1


def test_the_disk_cache_serves_later_epochs_and_keeps_to_its_size(server, cache):
    def held():
        return sum(path.stat().st_size for path in cache.glob("remote/*/*"))

    expected = batches(wf.open(f"{server.url}/train.jsonl", cache_gb=60e-6))
    assert 0 < held() <= 60_000
    batches(corpus := wf.open(f"{server.url}/train.jsonl", cache_gb=1))
    server.refuse = lambda request: 403
    assert_same_batches(batches(corpus), expected)


def assert_hidden(cache, *texts):
    assert "s3cr3t" not in "".join(texts)
    for path in cache.rglob("*"):
        if path.is_file() and b"s3cr3t" in path.read_bytes():
            assert path.stat().st_mode & 0o077 == 0, path


@pytest.mark.parametrize("way", ["rows", "root", "manifest", "shards", "columns", "python"])
def test_a_signed_url_works_and_reaches_no_message_log_or_other_user(server, cache, caplog, way):
    server.refuse = lambda request: None if request.path.endswith(f"?sig={SECRET}") else 403
    plain = [{"audio": f"{n}.wav", "text": "a"} for n in range(3)]
    rows = [row | {"audio": f"{server.url}/{row['audio']}?sig={SECRET}"} for row in plain]
    local = write_jsonl(server.folder / "plain.jsonl", plain)
    write_tar(server.folder / "0.tar", {f"{n}.wav": (server.folder / f"{n}.wav").read_bytes() for n in range(3)})
    opened = {
        "rows": lambda: wf.open(server.folder / "signed.jsonl"),
        "root": lambda: wf.open(local, root=f"{server.url}/?sig={SECRET}"),
        "manifest": lambda: wf.open(f"{server.url}/plain.jsonl?sig={SECRET}"),
        "shards": lambda: wf.open(f"{server.url}/{{0..0}}.tar?sig={SECRET}"),
        "columns": lambda: wf.open(local).with_columns(audio=lambda row: f"{server.url}/{row['audio']}?sig={SECRET}"),
        "python": lambda: wf.open(rows),
    }[way]
    write_jsonl(server.folder / "signed.jsonl", rows)
    opened()
    (batch,) = batches(corpus := opened(), workers=int(way == "rows"))
    assert sorted(batch["speech_lengths"].tolist()) == [3200, 3680, 4160]

    server.refuse = lambda request: 403
    with pytest.raises(wf.Error, match="access is denied") as raised:
        batches(corpus)
    with pytest.raises(wf.Error) as skipped:
        batches(corpus, on_error="skip")
    errors = [*traceback.format_exception(raised.value), *traceback.format_exception(skipped.value)]
    assert_hidden(cache, *errors, caplog.text, repr(corpus), repr(corpus[0]), *batch.ids, json.dumps(corpus.sources))


def test_a_login_and_a_header_are_sent_and_never_shown(server, cache):
    login = server.url.replace("://", "://anna:s3cr3t@")
    server.refuse = lambda request: None if request.headers["Authorization"] else 401
    assert len(wf.open(f"{login}/train.jsonl")[0].audio()) == 3200
    options = {"headers": {"Authorization": "Bearer s3cr3t"}}
    assert len(wf.open(f"{server.url}/train.jsonl", storage_options=options)[0].audio()) == 3200
    assert len(wf.load_audio(f"{server.url}/0.wav", storage_options={"https": options})[0]) == 3200
    with pytest.raises(wf.Error, match="denied"):  # keys for S3 are not for a web server
        wf.load_audio(f"{server.url}/0.wav", storage_options={"key": "k", "secret": "s3cr3t"})
    with pytest.raises(wf.Error, match="no such file") as missing:
        wf.open(f"{login}/none.jsonl")
    (server.folder / "bad.jsonl").write_text(
        json.dumps({"audio": f"{login}/0.wav", "duration": f"{login}/{'x' * 99}"}) + "\n{}"
    )
    with pytest.warns(UserWarning, match="bad rows skipped") as warned:
        wf.open(server.folder / "bad.jsonl", on_error="skip")
    assert_hidden(cache, str(missing.value), str(warned[0].message))


def test_oss_against_a_stand_in(tmp_path):
    manifest = make_corpus(tmp_path / "bucket", [0.2, 1.5, 3.0])
    rows = [{"audio": f"{n}.wav", "offset": 0.1, "text": ""} for n in range(3)]
    segments = write_jsonl(manifest.with_name("segments.jsonl"), rows)
    with serving(tmp_path) as server:
        turn = count()
        server.refuse = lambda request: 500 if next(turn) % 5 == 4 else None
        options = {"endpoint": server.url, "key": "dummy", "secret": "dummy"}
        for path in (manifest, segments):
            remote = wf.open(f"oss://bucket/{path.name}", storage_options=options)
            assert_same_batches(batches(remote, batch_seconds=4), batches(wf.open(path), batch_seconds=4))
        assert all(
            int(found[1]) < 96_044 for *_, h in server.seen if (found := re.search(r"-(\d+)", h.get("Range", "")))
        )


@pytest.mark.parametrize("name", ["train.jsonl", "train_wav.scp", "val_example.jsonl"])
def test_funasrs_manifests_with_their_urls_rewritten_to_loopback(samples, server, name):
    for file in ("train_text.txt", name):
        text = re.sub(r'https://[^\s"<]+', f"{server.url}/0.wav", (samples / "funasr" / file).read_text())
        (server.folder / file).write_text(text)
    assert np.unique(wf.open(server.folder / name).durations).tolist() == [0.2]
