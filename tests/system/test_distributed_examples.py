"""Each trainer's example, in real processes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest
import torch
from helpers import make_corpus, torchrun

EXAMPLES = Path(__file__).parents[2] / "examples" / "distributed"
ROWS = 41
TRAINERS = ["ddp", *(pytest.param(name, marks=pytest.mark.slow) for name in ("trainer", "accelerate", "lightning"))]


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    manifest = make_corpus(tmp_path_factory.mktemp("clips"), [0.4 + 0.02 * (7 * n % 31) for n in range(ROWS)])
    return ["--manifest", manifest, "--batch-seconds", "2", "--workers", "0"]


def run(name, out, options, ranks=2, kill_after=None):
    kill = {} if kill_after is None else {"KILL_AFTER": str(kill_after)}
    result = torchrun(
        ranks, Path(__file__).with_name("watch_example.py"), EXAMPLES / f"with_{name}.py", out, *options, **kill
    )
    assert "SIGKILL" in result.stderr if kill else result.returncode == 0, result.stderr
    return result.stdout


def assert_each_row_came_once_an_epoch(out):
    seen = [visit for line in (out / "seen.jsonl").read_text().splitlines() for visit in json.loads(line)]
    assert sorted(seen) == sorted([epoch, f"u{n}"] for epoch in range(2) for n in range(ROWS))


def assert_same_weights(one, other):
    torch.testing.assert_close(torch.load(one / "weights.pt"), torch.load(other / "weights.pt"), rtol=0, atol=0)


@pytest.mark.parametrize("name", TRAINERS)
def test_a_killed_run_ends_with_the_same_weights(tmp_path, options, name):
    printed = run(name, tmp_path / "whole", options)
    assert name == "accelerate" or f"decoded {ROWS} rows" in printed
    run(name, tmp_path / "killed", options, kill_after=4)
    run(name, tmp_path / "killed", options)
    assert_each_row_came_once_an_epoch(tmp_path / "whole")
    assert_each_row_came_once_an_epoch(tmp_path / "killed")
    assert_same_weights(tmp_path / "whole", tmp_path / "killed")


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINERS)
def test_from_two_ranks_to_three_to_one_within_an_epoch(tmp_path, options, name):
    options = [*options, "--accumulate", "1"] if name == "lightning" else options  # its first step may be shorter
    for ranks, kill_after in ((2, 2), (3, 2), (1, None)):
        run(name, tmp_path, options, ranks, kill_after)
    assert_each_row_came_once_an_epoch(tmp_path)


@pytest.mark.slow
def test_a_plain_data_loader_with_a_filler(tmp_path, options):
    run("data_loader", tmp_path, [*options, "--batch-seconds", "1.01", "--workers", "1"])
    assert all(weight.isfinite().all() for weight in torch.load(tmp_path / "weights.pt").values())


@pytest.mark.slow
def test_ray_recovers_from_a_killed_worker_with_the_weights_of_plain_ddp(tmp_path, options):
    # Even with its telemetry off, Ray asks the clouds' metadata services where it is, unless it finds this file.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    environment = {"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    environment |= {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, EXAMPLES / "with_ray.py", tmp_path / "ray", *options, "--epochs", "4"]
    with tempfile.TemporaryDirectory() as short, (tmp_path / "log").open("w") as log:  # for its sockets' paths
        process = subprocess.Popen(
            command, env=os.environ | environment | {"RAY_TMPDIR": short}, stdout=log, stderr=log
        )
        while len(list(tmp_path.glob("ray/run/checkpoint_*"))) < 3:
            assert process.poll() is None, (tmp_path / "log").read_text()
            time.sleep(0.05)
        family = psutil.Process(process.pid).children(recursive=True)
        next(child for child in family if "RayTrainWorker" in "".join(child.cmdline())).kill()
        assert process.wait(300) == 0, (tmp_path / "log").read_text()
    assert "RETRY" in (tmp_path / "log").read_text()
    run("ddp", tmp_path / "ddp", [*options, "--epochs", "4"])
    torch.testing.assert_close(torch.load(tmp_path / "ray/weights.pt"), torch.load(tmp_path / "ddp/weights.pt"))
