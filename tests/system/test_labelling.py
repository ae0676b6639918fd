"""A model over a corpus in real processes: killed and resumed, and under torchrun."""

import os
import signal
import subprocess
import sys
import textwrap
import time

import pytest
from helpers import contents_of, output_of, start_script, torchrun
from manual import PROJECT, blocks_of

import wavefeed as wf
from wavefeed.demo.files import write_demo

# The column `padded` depends on a row's batch. A model and a cached function of the script go to the workers.
SCRIPT = """
    import functools, os, sys, time, torch, wavefeed as wf

    layer = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(3, 2, bias=False))
    for weight in layer.parameters():
        torch.nn.init.constant_(weight, 0.5)

    @functools.cache
    def scale():
        return 2

    def model(batch):
        with open(sys.argv[2] + ".log", "a") as log:
            log.writelines(f"{os.environ.get('RANK')} {key}\\n" for key in batch.ids)
        time.sleep(float(sys.argv[4]))
        speech = batch["speech"]
        return {"features": scale() * layer(speech[:, :3]), "padded": [speech.shape[1]] * len(speech)}

    options = {"batch_rows": 2, "shard_rows": 4, "workers": int(sys.argv[3])}
    print(len(wf.prepare(wf.open(sys.argv[1]), model, sys.argv[2], task=wf.tasks.ASR(), **options)))
"""


def kill_after_a_shard(process, out):
    goal = len(list(out.glob("receipts/*.json"))) + 1
    while len(list(out.glob("receipts/*.json"))) < goal:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()


def calls_for(out):
    return [line.split() for line in out.with_suffix(".log").read_text().splitlines()]


@pytest.fixture(scope="module")
def unbroken(manifest, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    output_of(start_script(folder, SCRIPT, manifest, folder / "out", 0, 0))
    return contents_of(wf.open(folder / "out"))


def test_killed_and_resumed_on_other_workers(manifest, tmp_path, unbroken):
    out = tmp_path / "out"
    kill_after_a_shard(start_script(tmp_path, SCRIPT, manifest, out, 2, 0.1, start_new_session=True), out)
    # The parent writes a shard's receipt a moment after its worker has finished it and begun the next.
    without_receipt = len(list(out.glob("arrays-*.tar"))) - len(list(out.glob("receipts/*.json")))
    assert without_receipt <= 2
    output_of(start_script(tmp_path, SCRIPT, manifest, out, 0, 0))
    assert contents_of(wf.open(out)) == unbroken
    assert len(calls_for(out)) <= 40 + (2 + without_receipt) * 4


def test_the_ranks_of_torchrun_divide_the_work(manifest, tmp_path, unbroken):
    (tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT))
    done = torchrun(2, tmp_path / "script.py", manifest, tmp_path / "out", 0, 0.2)
    assert (done.returncode, done.stdout.count("40")) == (0, 2), done.stderr
    ranks, ids = zip(*calls_for(tmp_path / "out"), strict=True)
    assert (set(ranks), len(ids), len(set(ids))) == ({"0", "1"}, 40, 40)
    assert contents_of(wf.open(tmp_path / "out")) == unbroken


@pytest.mark.slow
def test_the_guide_killed_twice(tmp_path):
    write_demo(tmp_path / "demo")
    code = "\n".join(block.code for block in blocks_of(PROJECT / "docs/guides/label.md")[:2])
    assert '"labels", task=task, batch_rows=8' in code

    def started(out, workers):
        options = f'"{out}", task=task, batch_rows=2, shard_rows=2, workers={workers}'
        (tmp_path / "label.py").write_text(code.replace('"labels", task=task, batch_rows=8', options))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, "label.py"], cwd=tmp_path, start_new_session=True, **pipes)

    output_of(started("whole", 2))
    for workers in (1, 0):
        kill_after_a_shard(started("labels", workers), tmp_path / "labels")
    output_of(started("labels", 2))
    assert list(map(dict, wf.open(tmp_path / "labels"))) == list(map(dict, wf.open(tmp_path / "whole")))
