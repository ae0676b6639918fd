"""The cached index and the probed durations: made once, whole, and never stale."""

import gc
import os
import pickle
import pty
import shutil
import subprocess
import sys
import time

import pytest
import soundfile
from helpers import make_corpus, noise, write_jsonl

import wavefeed as wf
from wavefeed.index import build as index
from wavefeed.index import cache as cached


@pytest.fixture
def settled(monkeypatch):
    """Take every manifest to be old enough for a stamp."""
    monkeypatch.setattr(cached, "_CLOCK_SECONDS", -1)


def test_reopening_neither_indexes_nor_hashes(tmp_path, cache, settled, monkeypatch):
    path = write_jsonl(tmp_path / "m.jsonl", [{"audio": "absent.wav"}])
    wf.open(path)
    monkeypatch.delattr(index, "write_index")
    os.utime(path, (1, 1))
    assert len(wf.open(path)) == 1
    monkeypatch.delattr(cached, "_content")
    assert len(wf.open(path)) == 1
    assert sorted(tmp_path.iterdir()) == [cache, path]


def test_an_edit_of_the_same_size_and_time_is_seen(tmp_path):
    path, corpora = tmp_path / "m.jsonl", []
    for text in "abcdefgh":
        os.utime(write_jsonl(path, [{"audio": "a.wav", "text": text}]), (1000, 1000))
        corpora.append(wf.open(path))
    assert [corpus[0]["text"] for corpus in corpora] == list("abcdefgh")


def test_a_change_to_kaldis_text_is_seen(tmp_path, settled):
    (tmp_path / "wav.scp").write_text("a a.wav\n")
    assert "text" not in wf.open(tmp_path).columns
    for text in ("one", "three"):
        (tmp_path / "text").write_text(f"a {text}\n")
        assert wf.open(tmp_path)[0]["text"] == text


def test_a_manifest_that_grows_while_it_is_read(tmp_path, cache, monkeypatch):
    path, write = write_jsonl(tmp_path / "m.jsonl", [{"id": "a"}]), index.write_index
    monkeypatch.setattr(index, "write_index", lambda *args: (write(*args), write_jsonl(path, [{"id": "a"}] * 2)))
    with pytest.raises(wf.Error, match="changed while it was read"):
        wf.open(path)
    assert not list(cache.rglob("*.arrow*"))


def test_outdated_indexes_go_after_a_week_unless_they_are_in_use(tmp_path, cache):
    def opened(rows):
        corpus = wf.open(write_jsonl(tmp_path / "m.jsonl", [{"id": "a"}] * rows))
        return corpus, max(cache.rglob("*.arrow"), key=lambda path: path.stat().st_mtime_ns)

    in_use, its_index = opened(1)
    old = opened(2)[1]
    for path in cache.rglob("*.seal"):
        os.utime(path, (0, time.time() - 8 * 24 * 3600))
    recent = opened(3)[1]
    gc.collect()
    opened(4)
    assert (old.exists(), recent.exists(), its_index.exists()) == (False, True, True)
    assert pickle.loads(pickle.dumps(in_use))[0].id == "a"


def test_an_unusable_cache(tmp_path, cache):
    path = write_jsonl(tmp_path / "m.jsonl", [{"id": "a"}])
    wf.open(path)
    shutil.rmtree(cache)
    cache.touch()
    with pytest.raises(wf.Error, match="WAVEFEED_CACHE"):
        wf.open(path)


@pytest.mark.system
def test_many_durations_are_probed_in_order_and_kept(tmp_path):
    seconds = [0.1, 0.25, 0.4, 0.05, 0.3, 0.2, 0.15]
    make_corpus(tmp_path, seconds)
    rows = [{"audio": f"{n % 7}.wav"} | ({"duration": 9.0} if n % 100 == 0 else {}) for n in range(60_000)]
    path = write_jsonl(tmp_path / "many.jsonl", rows)
    expected = [row.get("duration", seconds[n % 7]) for n, row in enumerate(rows)]
    assert wf.open(path).durations.tolist() == expected
    for clip in tmp_path.glob("*.wav"):
        clip.unlink()
    assert wf.open(path).durations.tolist() == expected


def test_after_a_fault_only_that_row_is_probed_again(tmp_path, monkeypatch):
    path = make_corpus(tmp_path, [0.1, 0.2, 0.3], state_durations=False)
    (tmp_path / "1.wav").rename(tmp_path / "aside")
    assert wf.open(path)[2].duration == 0.3
    for ask in (lambda corpus: corpus.durations, lambda corpus: corpus[1].duration):
        with pytest.raises(wf.Error, match=r"train\.jsonl:2: row 'u1': .*1\.wav does not exist"):
            ask(wf.open(path))
    (tmp_path / "aside").rename(tmp_path / "1.wav")
    probed, probe = [], wf.Row.probe_duration
    monkeypatch.setattr(wf.Row, "probe_duration", lambda row: probed.append(row.id) or probe(row))
    assert wf.open(path).durations.tolist() == [0.1, 0.2, 0.3]
    assert probed == ["u1"]


def test_audio_that_changed_since_it_was_probed(tmp_path):
    path = make_corpus(tmp_path, [0.5], state_durations=False)
    assert wf.open(path)[0].duration == 0.5
    soundfile.write(tmp_path / "0.wav", noise(2, 4000), 4000)  # of the same size
    with pytest.raises(wf.Error, match=r"lasted 0\.50 s when it was probed.*refresh=True"):
        wf.open(path)[0].audio()
    assert wf.open(path, refresh=True)[0].duration == wf.open(path)[0].duration == 2
    soundfile.write(tmp_path / "0.wav", noise(1), 16_000)
    os.utime(path, (5, 5))
    assert wf.open(path)[0].duration == 1


@pytest.mark.system
def test_progress_shows_on_terminals_only(tmp_path):
    path = make_corpus(tmp_path, [0.1] * 3, state_durations=False)
    command = [sys.executable, "-m", "wavefeed", "stats", path]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    os.utime(path, (5, 5))
    screen, terminal = pty.openpty()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True, env=os.environ | {"TERM": "xterm"})
    assert b"Probing durations" in os.read(screen, 65536)
    os.close(screen)
    os.close(terminal)


def test_many_manifests_are_indexed_by_workers_and_a_bad_one_is_raised_here(tmp_path, cache, monkeypatch):
    monkeypatch.setattr("wavefeed.opening.indexing._WORTH_WORKERS_BYTES", 0)
    monkeypatch.setattr("wavefeed.opening.indexing.cores_for_this_rank", lambda: 2)
    for part in range(5):
        write_jsonl(tmp_path / f"part{part}.jsonl", [{"id": f"{part}-{n}", "duration": 1 + n} for n in range(3)])
    with monkeypatch.context() as patch:
        patch.setattr("wavefeed.index.build.write_index", None)  # in this process
        corpus = wf.open(tmp_path / "part*.jsonl")
    assert [row.id for row in corpus] == [f"{part}-{n}" for part in range(5) for n in range(3)]
    (tmp_path / "part3.jsonl").write_text('{"id": "a", "duration": 1}\n{"id": \n')
    with pytest.raises(wf.Error, match=r"part3.jsonl:2"):
        wf.open(tmp_path / "part*.jsonl", refresh=True)
