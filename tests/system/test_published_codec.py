"""The docs' way to prepare codes, with the published Mimi."""

import json
import math
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from helpers import run_wavefeed

import wavefeed as wf
from wavefeed.demo.files import MANIFEST


@pytest.mark.slow
def test_the_two_commands_of_the_docs_with_the_published_mimi(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/preparing.md").read_text()
    command, code = re.search(
        r"```sh\n(wavefeed prepare [^\n]*mimi[^\n]*)\n```\s+```python\n(.*?)```", page, re.DOTALL
    ).groups()
    rows = [dict(row) | {"audio": row.path("audio"), "caption": "A calm voice."} for row in wf.open(MANIFEST)[:6]]
    (tmp_path / shlex.split(command)[2]).write_text("\n".join(map(json.dumps, rows)))
    monkeypatch.chdir(tmp_path)
    assert run_wavefeed(*shlex.split(command)[1:]).returncode == 0
    exec(code, names := {})
    batch, model = next(iter(names["loader"])), transformers.AutoModel.from_pretrained("kyutai/mimi")
    codes, samples = names["task"].undelay(batch["labels"][0]), batch.rows[0].audio(24_000)
    assert codes.shape == (8, math.ceil(len(samples) / 1920))
    with torch.no_grad():
        heard = model.decode(codes[None]).audio_values[0, 0, : len(samples)]
    mel = wf.features.LogMel(rate=24_000, floor=1e-4)
    assert np.corrcoef(mel(heard).ravel(), mel(samples).ravel())[0, 1] > 0.9
