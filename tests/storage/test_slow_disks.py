"""Plain paths on a disk where each open waits, as on NFS or Lustre."""

import os
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest
import soundfile
from helpers import assert_same_batches, make_corpus, noise, write_jsonl, write_tar

import wavefeed as wf
from wavefeed.storage import file_blobs, slow_disks
from wavefeed.storage.versions import Changed


class Opens:
    def __init__(self):
        self.in_main_thread = self.in_other_threads = 0


@pytest.fixture
def slow_disk(monkeypatch):
    @contextmanager
    def delayed(seconds=0.01):
        opens = Opens()
        real = file_blobs._opened

        def opened(path):
            is_main = threading.current_thread() is threading.main_thread()
            opens.in_main_thread += is_main
            opens.in_other_threads += not is_main
            time.sleep(seconds)
            return real(path)

        with monkeypatch.context() as patch:
            patch.setattr(file_blobs, "_opened", opened)
            slow_disks.disk_waits.__init__()
            yield opens
        slow_disks.disk_waits.__init__()

    return delayed


def batches(corpus, **settings):
    return list(wf.Loader(corpus, wf.tasks.ASR(), batch_rows=8, workers=0, **settings))


def test_every_kind_of_location_is_read_ahead_and_gives_the_same_batches(tmp_path, sounds, slow_disk):
    names = ["16k.flac", "stereo.mp3", "16k.ogg", "silk.opus", "celt.webm", "alac.m4a"]
    soundfile.write(tmp_path / "a.wav", noise(6), 16_000)
    write_tar(tmp_path / "a.tar", {"a.wav": (wav := (tmp_path / "a.wav").read_bytes())})
    (tmp_path / "a.ark").write_bytes(b"a " + wav + b"b " + wav)
    files = [*(str(sounds[name]) for name in names), "a.wav", f"a.tar#bytes=512+{len(wav)}", "a.ark:2"]
    files.append(f"flac -c -d -s {sounds['16k.flac']} |")
    spans = [{"duration": 6.0}, *({"offset": start, "duration": 0.8} for start in (0, 2.3, 5.1))]
    rows = [{"id": f"{n} {span}", "audio": file} | span for n, file in enumerate(files) for span in spans]
    corpus = wf.open(write_jsonl(tmp_path / "rows.jsonl", rows))
    expected = batches(corpus)
    descriptors = len(os.listdir("/dev/fd"))
    with slow_disk() as opens:
        found = batches(corpus)
    assert_same_batches(found, expected)
    assert opens.in_main_thread <= 6
    assert len(os.listdir("/dev/fd")) <= descriptors


def test_a_fast_disk_gets_no_threads_and_no_second_open(manifest, slow_disk, monkeypatch):
    corpus = wf.open(manifest)
    monkeypatch.setattr(slow_disks, "_SLOW_SECONDS", 1)  # so that a busy machine does not count as a slow disk
    with slow_disk(0) as opens:
        batches(corpus)
    assert (opens.in_main_thread, opens.in_other_threads) == (len(corpus), 0)


def test_a_bad_row_is_named_and_skipped_as_ever(tmp_path, slow_disk):
    corpus = wf.open(make_corpus(tmp_path, [0.2] * 24))
    os.remove(corpus[20].path("audio"))
    with slow_disk(), pytest.raises(wf.Error, match=f"{corpus[20].id}.*does not exist"):
        batches(corpus, shuffle=False)
    with slow_disk():
        assert sum(len(batch.rows) for batch in batches(corpus, on_error="skip")) == 23


@pytest.mark.parametrize("work", ["probe", "check", "prepare"])
def test_probing_checking_and_preparing_open_files_side_by_side(tmp_path, cache, slow_disk, work):
    manifest = make_corpus(tmp_path, [0.1] * 64)
    corpus = wf.open(manifest, columns={"duration": None} if work == "probe" else None)
    with slow_disk() as opens:
        if work == "probe":
            np.testing.assert_allclose(corpus.durations, 0.1)
        elif work == "check":
            assert len(wf.check(corpus).clean) == 64
        else:
            assert len(wf.prepare(corpus, wf.features.Fbank(), tmp_path / "out", workers=0)) == 64
    assert opens.in_other_threads > 48 > 2 * opens.in_main_thread


def test_bytes_of_two_versions_of_a_file_are_never_joined(tmp_path):
    (tmp_path / "a").write_bytes(b"old old")
    with file_blobs.open_to_read_ahead(str(tmp_path / "a")) as blob:
        blob.read(0, 3)
    assert blob.read(4, 9) == b"old"
    blob.close()
    (tmp_path / "a").write_bytes(b"new and longer")
    assert blob.read(1, 2) == b"ld"
    with pytest.raises(Changed):
        blob.read(2, 3)


def test_a_disk_is_timed_again_after_a_while(monkeypatch):
    waits = slow_disks._Waits()
    for seconds in [0.5, *[0.0001] * 20] * 10:
        waits.add(seconds)
    assert not waits.are_long()
    for _ in range(3):
        waits.add(0.02)
    assert waits.are_long()
    later = time.monotonic() + 7
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert not waits.are_long()
