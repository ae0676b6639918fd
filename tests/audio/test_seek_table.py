"""Seek tables are made once, kept within bounds, and never outlive their file."""

import os

import numpy as np
import pytest
import soundfile
from helpers import noise
from sounds import forget_tables

import wavefeed as wf
from wavefeed import limits
from wavefeed.audio.decoders import flac, seek_table


@pytest.fixture
def made(monkeypatch, cache):
    """The name of each FLAC whose table is made."""
    names = []
    make = flac._table_of
    monkeypatch.setattr(flac, "_table_of", lambda blob: names.append(os.path.basename(blob.name)) or make(blob))
    forget_tables()
    return names


def long_file(path, seed=0):
    soundfile.write(path, noise(25, seed=seed), 16_000)
    return path


def assert_right(path, seed=0):
    assert np.array_equal(wf.load_audio(path, start=20, duration=1)[0], noise(25, seed=seed)[320_000:336_000])


def test_a_table_is_made_once_for_all_processes_and_again_when_its_file_changes(tmp_path, made):
    path = long_file(tmp_path / "a.flac")
    assert_right(path)
    assert_right(path)
    forget_tables()
    assert_right(path)
    assert made == ["a.flac"]
    times = os.stat(path)
    long_file(path, seed=1)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))  # as `cp -p` does
    assert_right(path, seed=1)
    assert made == ["a.flac"] * 2


def test_a_fault_is_found_once_too(tmp_path, made):
    os.truncate(long_file(tmp_path / "a.flac"), 600_000)
    for _ in range(2):
        forget_tables()
        with pytest.raises(wf.Error, match=r"a\.flac is truncated: its header declares 25\.00 s") as raised:
            assert_right(tmp_path / "a.flac")
        assert raised.value.kind == "cut_audio"
    assert made == ["a.flac"]


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-8], lambda data: data[:-300] + bytes(300)])
def test_a_damaged_table_is_made_again(tmp_path, cache, made, damage):
    assert_right(long_file(tmp_path / "a.flac"))
    (entry,) = (path for path in cache.glob("seek/??/*") if not path.suffix)
    sound = entry.read_bytes()
    entry.write_bytes(damage(sound))
    forget_tables()
    assert_right(tmp_path / "a.flac")
    assert entry.read_bytes() == sound


def test_reading_needs_no_cache(tmp_path, cache, made):
    cache.touch()  # so that nothing can be written under it
    path = long_file(tmp_path / "a.flac")
    assert_right(path)
    assert_right(path)
    assert made == ["a.flac"]


def test_short_files_leave_nothing_in_the_cache(sounds, cache):
    wf.load_audio(sounds["celt.webm"], start=1)
    assert not (cache / "seek").exists()


def test_memory_and_disk_are_bounded(tmp_path, cache, made, monkeypatch):
    monkeypatch.setattr(limits, "SEEK_TABLE_MEMORY_BYTES", 6000)
    monkeypatch.setattr(limits, "SEEK_TABLE_BYTES", 3 * 4096)
    data = long_file(tmp_path / "a.flac").read_bytes()
    for number in range(6):
        (tmp_path / f"{number}.flac").write_bytes(data)
        assert_right(tmp_path / f"{number}.flac")
    assert 1 <= len(seek_table._in_memory._tables) <= 3
    assert 1 <= len([path for path in cache.glob("seek/??/*") if not path.suffix]) <= 3
