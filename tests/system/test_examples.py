"""Real models take each family's batches, and learn."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({path.stem for path in EXAMPLES.glob("*.py")} - {"common"}))
def test_the_loss_falls_on_real_speech(samples, name):
    command = [sys.executable, EXAMPLES / f"{name}.py", samples / "ljspeech", "--rows", "4", "--epochs", "6"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", result.stdout)]
    print(f"{name}: loss {losses[0]} to {losses[-1]}")
    assert len(losses) == 6
    assert losses[-1] < 0.9 * losses[0]
    assert name != "whisper" or "reference: Printing, in the only sense" in result.stdout
