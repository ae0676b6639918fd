"""The lowest declared version of every dependency works, all together. `make test-slow` installs them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import web
from helpers import make_corpus, write_shards
from sounds import KINDS, OTHER_KINDS, encode, speech

import wavefeed as wf

pytestmark = pytest.mark.slow
PROGRAM = """
import sys, numpy as np, openpyxl, pyarrow.compute as pc, wavefeed as wf
from pathlib import Path

for path in Path("kinds").iterdir():
    samples, _ = wf.load_audio(path, rate=16_000, start=0.3, duration=0.5)
    assert np.allclose(samples, np.load(f"expected/{path.name}.npy"), atol=2e-2), path
book = openpyxl.Workbook()
book.active.append(["file", "text", "snr"]), book.active.append(["0.wav", "tea", 3]), book.save("corpus/m.xlsx")
Path("corpus/0.srt").write_text("1\\n00:00:00,100 --> 00:00:00,500\\ntea\\n", encoding="utf-16")
Path("r.yaml").write_text("sources: [corpus/tar, corpus/parquet]")
assert wf.open("corpus/m.xlsx")[0]["snr"] == 3 and wf.open("corpus/0.wav").windows(30)[0]["text"] == "tea"
remote = wf.open(sys.argv[1], storage_options={"headers": {"Authorization": "dummy"}})
corpus = (remote + wf.open("r.yaml")).filter(pc.field("duration") > 0.1).sort("id").with_columns(n=lambda row: 1)
task = wf.tasks.ASR(features=wf.features.Fbank(), augment=[wf.augment.Speed(), wf.augment.SpecAugment()])
for options in ({}, {"steps": 5}):
    with wf.Loader(corpus, task, batch_seconds=5, workers=1, **options) as loader:
        assert len(list(loader)) == len(loader)
for name in ("saved.jsonl", "saved.parquet"):
    remote.chunks(0.5).save(name)
    assert len(wf.open(name)) == 8
assert len(wf.prepare(wf.pack(remote, "packed", codec="opus"), "fbank", "prepared", cmvn=True)) == 4
wf.check(remote, deep=True).write_report("report.html")
"""


def test_the_minimum_versions_work_together(tmp_path, cache):
    python = Path(sys.prefix, "minimums/bin/python")
    if not python.exists():
        pytest.skip("run: make .venv/minimums")
    write_shards(manifest := make_corpus(tmp_path / "corpus", [1.0] * 4), 2)
    (tmp_path / "kinds").mkdir()
    (tmp_path / "expected").mkdir()
    for name, (rate, channels, options) in (KINDS | OTHER_KINDS).items():
        path = encode(tmp_path / "kinds" / name, speech(rate, 1.2, channels), rate, *options.split())
        np.save(tmp_path / f"expected/{name}.npy", wf.load_audio(path, rate=16_000, start=0.3, duration=0.5)[0])
    environment = os.environ | {"PYTHONPATH": str(Path(wf.__file__).parents[1])}
    with web.serving(manifest.parent) as server:
        commands = [["-m", "wavefeed", name, manifest] for name in ("ls", "stats", "check")]
        for arguments in [
            ["-c", PROGRAM, f"{server.url}/{manifest.name}"],
            ["-m", "wavefeed", "pack", "--help"],
            *commands,
        ]:
            run = subprocess.run([python, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert run.returncode == 0, run.stderr[-4000:]
