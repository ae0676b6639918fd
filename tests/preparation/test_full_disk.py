"""A job whose disk fills keeps what it has done."""

import errno
import os
from itertools import count

import pytest
from jobs import JOBS, assert_unfinished, files_in

import wavefeed as wf


@pytest.mark.parametrize("job", JOBS)
def test_a_disk_that_fills_at_any_write(manifest, tmp_path, monkeypatch, job):
    corpus = wf.open(manifest)[:10]
    JOBS[job](corpus, tmp_path / "whole", workers=0)
    for allowed in count():
        out, left = tmp_path / str(allowed), iter(range(allowed))

        def fsync(descriptor, out=out, left=left):
            if os.readlink(f"/proc/self/fd/{descriptor}").startswith(str(out)) and next(left, None) is None:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            try:
                JOBS[job](corpus, out, workers=0)
                break
            except wf.Error as error:
                message = str(error)
        assert "No space left on device. What is done is kept" in message
        assert_unfinished(out)
        JOBS[job](corpus, out, workers=0)
        assert files_in(out) == files_in(tmp_path / "whole")
    assert allowed >= 10
