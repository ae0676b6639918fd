"""The jobs that tests interrupt, and what such a job leaves in its folder."""

import pytest

import wavefeed as wf

JOBS = {
    "prepare": lambda corpus, out, **more: wf.prepare(corpus, "fbank", out, shard_rows=4, cmvn=True, **more),
    "pack": lambda corpus, out, **more: wf.pack(corpus, out, shard_rows=4, codec="flac", **more),
    "export": lambda corpus, out, **more: wf.pack(corpus, out, shard_rows=4, to="nemo", rate=8000, **more),
}


def files_in(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes().replace(bytes(folder), b"") for path in files}


def assert_unfinished(out):
    for path in (out, out / "rows.jsonl", out / "shard-*.tar"):
        with pytest.raises(wf.Error, match=r"unfinished|no such file|holds no"):
            wf.open(path)
