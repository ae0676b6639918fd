"""What wavefeed writes is no more readable than its source."""

import os
import stat

import pyarrow.compute as pc
import pytest
from helpers import make_corpus, write_jsonl

import wavefeed as wf

WORDS = "private words"


@pytest.fixture(autouse=True)
def _usual_umask(tmp_path, cache):
    cache.mkdir(exist_ok=True)
    cache.chmod(0o755)
    before = os.umask(0o022)
    yield
    os.umask(before)


def readable(top, bit):
    """The files with `WORDS` that are open to the group or to others, from `top` on."""

    def is_open(path):
        folders = [folder for folder in path.parents if top in folder.parents]
        return path.stat().st_mode & bit and all(folder.stat().st_mode & bit >> 2 for folder in folders)

    return [path for path in top.rglob("*") if path.is_file() and WORDS.encode() in path.read_bytes() and is_open(path)]


def store_everywhere(corpus, out):
    out.mkdir()
    corpus = corpus.with_columns(copy=pc.utf8_lower(pc.field("text")))
    corpus.chunks(0.2).durations.sum()
    corpus.save(out / "saved.jsonl")
    wf.check(corpus).write_report(out / "report.html")
    wf.pack(corpus, out / "packed", workers=0)
    wf.pack(corpus, out / "kaldi", to="kaldi", workers=0)
    wf.prepare(corpus, wf.features.Fbank(), out / "prepared", workers=0)


def manifest_in(folder):
    make_corpus(folder, [0.5])
    return write_jsonl(folder / "m.jsonl", [{"id": "a", "audio": "0.wav", "text": WORDS}])


@pytest.mark.parametrize(
    ("file", "folder", "group", "others"),
    [
        (0o644, 0o755, True, True),
        (0o640, 0o755, True, False),
        (0o644, 0o750, True, False),
        (0o600, 0o755, False, False),
        (0o644, 0o700, False, False),
    ],
)
def test_copies_have_the_readers_of_their_manifest(tmp_path, cache, file, folder, group, others):
    (path := manifest_in(tmp_path / "data")).chmod(file)
    path.parent.chmod(folder)
    store_everywhere(wf.open(path), tmp_path / "out")
    for top in (cache, tmp_path / "out"):
        assert (bool(readable(top, stat.S_IRGRP)), bool(readable(top, stat.S_IROTH))) == (group, others)


def test_a_manifest_that_becomes_private_closes_its_index(tmp_path, cache):
    wf.open(path := manifest_in(tmp_path / "data"))
    path.chmod(0o600)
    wf.open(path)
    assert not readable(cache, stat.S_IROTH)


def test_values_that_are_joined_from_a_private_manifest_stay_private(tmp_path, cache):
    (path := manifest_in(tmp_path / "data")).chmod(0o600)
    public = wf.open(write_jsonl(tmp_path / "data/public.jsonl", [{"id": "a", "audio": "0.wav"}]))
    store_everywhere(public.join(wf.open(path)), tmp_path / "out")
    assert not readable(cache, stat.S_IROTH) + readable(tmp_path / "out", stat.S_IROTH)


@pytest.mark.parametrize(("mode", "is_shared"), [(0o755, False), (0o2775, True)])
def test_rows_in_memory_are_shared_only_in_a_cache_that_a_group_can_write_to(cache, mode, is_shared):
    cache.chmod(mode)
    wf.open([{"audio": "a.wav", "text": WORDS}])
    assert (bool(readable(cache, stat.S_IRGRP)), readable(cache, stat.S_IROTH)) == (is_shared, [])
