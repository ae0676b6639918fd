"""Keeping machine code on disk."""

import errno
import fcntl
import os
from pathlib import Path

import pytest

from wavefeed.kernels import object_file
from wavefeed.kernels.object_file import Claimed, ObjectFile, keep

CODE = bytes(range(200))


@pytest.fixture(autouse=True)
def package(tmp_path, cache, monkeypatch):
    """A folder in place of the kernels' own."""
    folder = tmp_path / "kernels"
    folder.mkdir()
    (folder / "some.py").write_text("one")
    monkeypatch.setattr(object_file, "_HERE", folder)
    return folder


def kept(file):
    with file.claimed(wait=False) as claim:
        keep(CODE, claim)
    return Path(claim.path)


def test_code_is_kept_beside_the_package_for_its_kinds_and_sources(package):
    assert kept(ObjectFile("some.loop", ("int",))).parent == package / "__pycache__"
    assert ObjectFile("some.loop", ("int",)).read() == CODE
    assert ObjectFile("some.loop", ("float",)).read() is None
    (package / "some.py").write_text("another")
    assert ObjectFile("some.loop", ("int",)).read() is None


def test_a_file_that_is_cut_or_changed_anywhere_is_not_read():
    file = ObjectFile("some.loop", ())
    path = kept(file)
    whole = path.read_bytes()
    for place in range(len(whole)):
        flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        for damaged in (whole[:place], flipped):
            path.write_bytes(damaged)
            assert file.read() is None
    kept(file)
    assert file.read() == CODE


def test_another_kernels_file_is_not_read():
    file = ObjectFile("some.loop", ())
    kept(ObjectFile("some.other", ())).replace(kept(file))
    assert file.read() is None


def test_the_cache_is_the_second_choice_and_there_may_be_none(package, cache, monkeypatch):
    (package / "__pycache__").touch()
    assert kept(ObjectFile("some.loop", ())).parent == cache / "kernels"
    assert ObjectFile("some.loop", ()).read() == CODE
    monkeypatch.setenv("WAVEFEED_CACHE", str(package / "some.py" / "cache"))
    with ObjectFile("some.loop", ()).claimed(wait=True) as claim:
        assert claim is None


def test_a_package_that_cannot_be_written_to_is_still_read(monkeypatch):
    kept(ObjectFile("some.loop", ()))
    monkeypatch.setattr(os, "access", lambda path, mode: mode == os.R_OK)
    assert ObjectFile("some.loop", ()).read() == CODE


def test_one_claim_is_given_at_a_time():
    file = ObjectFile("some.loop", ())
    with file.claimed(wait=False), pytest.raises(Claimed), file.claimed(wait=False):
        pass
    kept(file)


def test_a_file_system_without_locks_keeps_code_too(monkeypatch):
    def flock(descriptor, operation):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)
    file = ObjectFile("some.loop", ())
    kept(file)
    assert file.read() == CODE


def test_a_full_disk_is_no_error(package, monkeypatch):
    def fsync(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    kept(ObjectFile("some.loop", ()))
    assert [path.suffix for path in (package / "__pycache__").iterdir()] == [".lock"]
