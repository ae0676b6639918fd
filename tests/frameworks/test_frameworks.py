"""A tiny model trains and resumes under each real framework. `make test-frameworks` installs them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
HERE = Path(__file__).parent


@pytest.mark.parametrize("name", ["funasr", "fairseq", "parler", "nemo"])
def test_it_trains_and_resumes_with_the_expected_losses(name, tmp_path):
    """The expected losses are those of the framework's own dataset, or else of an unbroken run."""
    folder = Path(sys.prefix, "frameworks", name, "site-packages")
    if not folder.is_dir():
        pytest.skip("run: make test-frameworks")
    environment = {
        "PYTHONPATH": os.pathsep.join(map(str, [folder, HERE.parent])),
        "HF_HOME": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": "1",
        "WANDB_MODE": "disabled",
        "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1",  # the checkpoints of fairseq and NeMo hold their configs
    }
    command = [sys.executable, HERE / f"under_{name}.py"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    losses = json.loads((tmp_path / "losses.json").read_text())
    ours = losses["first"] + losses["rest"]
    assert 0 < len(losses["first"]) < len(ours)
    assert ours == pytest.approx(losses["expected"], rel=1e-3)
    assert sum(ours[-3:]) < 0.95 * sum(ours[:3])
