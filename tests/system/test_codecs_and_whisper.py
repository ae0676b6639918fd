"""A pretrained recogniser hears our decoding of each codec as well as it hears libsndfile's or FFmpeg's with soxr."""

import numpy as np
import pytest
import soundfile
import soxr
import torch
import transformers
from helpers import run_tool, word_error_rate
from sounds import by_ffmpeg

import wavefeed as wf

CODECS = {
    "a.flac": "",
    "a.mp3": "-ar 24000 -b:a 32k",
    "a.ogg": "-ar 16000 -c:a libvorbis",
    "a.opus": "-ar 16000 -b:a 32k",
    "silk.webm": "-ar 16000 -b:a 24k -application voip",
    "celt.webm": "-ar 48000 -b:a 96k",
    "a.m4a": "-ar 48000 -b:a 64k",
}


def by_other_decoders(path):
    if path.suffix in (".webm", ".m4a"):
        return soxr.resample(by_ffmpeg(path)[0], 48_000, 16_000)
    return soxr.resample(*soundfile.read(path, dtype="float32"), 16_000)


@pytest.mark.slow
@pytest.mark.parametrize("name", CODECS)
def test_the_error_rate_is_no_worse(samples, tmp_path, name):
    processor = transformers.WhisperProcessor.from_pretrained("openai/whisper-tiny")
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    rows = list(wf.open(samples / "ljspeech"))
    paths = [tmp_path / f"{row.id}.{name}" for row in rows]
    for row, path in zip(rows, paths, strict=True):
        run_tool("ffmpeg", "-i", row.path("audio"), *CODECS[name].split(), path)

    def error_rate(clips):
        features = processor(clips, sampling_rate=16_000, return_tensors="pt").input_features
        with torch.no_grad():
            heard = processor.batch_decode(model.generate(features, language="en"), skip_special_tokens=True)
        return word_error_rate([row["text"] for row in rows], heard)

    ours = error_rate([wf.load_audio(path, rate=16_000)[0] for path in paths])
    theirs = error_rate([np.ascontiguousarray(by_other_decoders(path)) for path in paths])
    print(f"{name}: {ours:.2%} against {theirs:.2%}")
    assert ours <= theirs < 0.2
