"""The docs' way to prepare codes, with the published Mimi."""

import math

import numpy as np
import pytest
import torch
import transformers
from helpers import run_wavefeed

import wavefeed as wf
from wavefeed.demo.files import MANIFEST


@pytest.mark.slow
def test_codes_of_the_published_mimi_decode_to_their_audio(tmp_path):
    wf.open(MANIFEST)[:6].with_columns(caption="A calm voice.").save(tmp_path / "m.jsonl")
    done = run_wavefeed("prepare", tmp_path / "m.jsonl", "kyutai/mimi", tmp_path / "codes", "--codebooks", 8)
    assert done.returncode == 0, done.stderr
    task = wf.tasks.CodecTTS(transformers.AutoTokenizer.from_pretrained("google/flan-t5-small"))
    batch = next(iter(wf.Loader(wf.open(tmp_path / "codes"), task, batch_seconds=200)))
    model = transformers.AutoModel.from_pretrained("kyutai/mimi")
    codes, samples = task.undelay(batch["labels"][0]), batch.rows[0].audio(24_000)
    assert codes.shape == (8, math.ceil(len(samples) / 1920))
    with torch.no_grad():
        heard = model.decode(codes[None]).audio_values[0, 0, : len(samples)]
    mel = wf.features.LogMel(rate=24_000, floor=1e-4)
    assert np.corrcoef(mel(heard).ravel(), mel(samples).ravel())[0, 1] > 0.9
