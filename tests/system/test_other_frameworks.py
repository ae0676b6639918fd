"""Real DeepSpeed and FSDP on two CPU ranks, and the oldest frameworks that the extras declare.

`make test-slow` installs DeepSpeed and the oldest versions, each in a folder of its own.
"""

import json
import os
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest
import torch
from helpers import torchrun
from regression import RATE, Classifier, points

from wavefeed.integrations.versions import WORKING

pytestmark = pytest.mark.slow
HERE = Path(__file__).parent


def path_with(name):
    folder = Path(sys.prefix, name)
    if not folder.is_dir():
        pytest.skip(f"run: make .venv/{name}")
    return os.pathsep.join(filter(None, [str(folder), str(HERE.parent), os.environ.get("PYTHONPATH")]))


def trained_in_one_process(folder, accumulate):
    """Each step descends on the mean over all targets of both ranks' batches."""
    model = Classifier()
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    loaders = [points(folder, rows=41, rank=rank, world_size=2) for rank in range(2)]
    assert len(loaders[0]) % 3, "an epoch is to end amid a step"
    for _ in range(2):
        steps = list(zip(*loaders, strict=True))
        for first in range(0, len(steps), accumulate):
            labels = [own["labels"].flatten() for step in steps[first : first + accumulate] for own in step]
            model(torch.cat(labels)[None])["loss"].backward()
            optimizer.step()
            optimizer.zero_grad()
    return model.scores.tolist()


@pytest.mark.parametrize(
    ("trainer", "strategy", "accumulate"),
    [
        ("trainer", "zero0", 1),
        ("trainer", "zero1", 3),
        ("trainer", "zero2", 3),
        ("lightning", "zero0", 1),
        ("lightning", "zero1", 3),
        ("lightning", "zero2", 3),
        ("plain", "fsdp", 3),
    ],
)
def test_two_sharded_ranks_get_the_gradient_of_one_process(tmp_path, trainer, strategy, accumulate):
    environment = {"PYTHONPATH": path_with("deepspeed"), "DS_ACCELERATOR": "cpu"}
    done = torchrun(2, HERE / "sharded_rank.py", tmp_path, trainer, strategy, accumulate, **environment)
    assert done.returncode == 0, done.stderr[-6000:]
    expected = trained_in_one_process(tmp_path, accumulate)
    for rank in "01":
        assert json.loads((tmp_path / rank / "scores.json").read_text()) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("package", "tests"), [("transformers", "test_trainer.py"), ("lightning", "test_lightning.py")]
)
def test_the_oldest_declared_version_trains_and_resumes(package, tests):
    path = path_with("oldest")
    version = next(distributions(name=package, path=path.split(os.pathsep))).version
    assert version == "{}.{}.0".format(*WORKING[package][0])
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--disable-warnings", HERE / tests]
    # A newer huggingface_hub names a plugin for pytest, which the older one on the path lacks.
    environment = {"PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "pytest_timeout"}
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]
