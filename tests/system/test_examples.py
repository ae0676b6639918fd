"""Real models take each family's batches, and learn."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from helpers import noise, write_jsonl

import wavefeed as wf

EXAMPLES = Path(__file__).parents[2] / "examples"
RATE = 16_000


def higher(samples):
    """Another voice."""
    return wf.augment.Speed([1.4])(samples, RATE, np.random.default_rng(0))


def voices(folder, clips):
    for n, samples in enumerate(clips):
        soundfile.write(folder / f"{n}.wav", higher(samples) if n % 2 else samples, RATE)
    return write_jsonl(
        folder / "m.jsonl",
        [{"audio": f"{n}.wav", "label": name, "speaker": name} for n, name in enumerate("ab" * (len(clips) // 2))],
    )


def pairs(folder, clips):
    for n, samples in enumerate(clips):
        soundfile.write(folder / f"{n}.wav", samples + noise(len(samples) / RATE, seed=n) / 4, RATE)
        soundfile.write(folder / f"{n}.flac", samples, RATE)
    return write_jsonl(folder / "m.jsonl", [{"audio": f"{n}.wav", "clean": f"{n}.flac"} for n in range(len(clips))])


def meeting(folder, clips):
    turns = [higher(samples) if n % 2 else samples for n, samples in enumerate(clips)]
    soundfile.write(folder / "meeting.wav", np.concatenate(turns), RATE)
    seconds = np.array([len(turn) / RATE for turn in turns])
    times = enumerate(zip(seconds.cumsum() - seconds, seconds, strict=True))
    lines = [f"SPEAKER meeting 1 {start:.3f} {lasts:.3f} <NA> <NA> s{n % 2} <NA> <NA>\n" for n, (start, lasts) in times]
    (folder / "meeting.rttm").write_text("".join(lines))
    return folder


def units(folder, clips):
    """A frame's label is its strongest band."""
    for n, samples in enumerate(clips):
        soundfile.write(folder / f"{n}.wav", samples, RATE)
    labels = [wf.features.Fbank()(samples)[::2].argmax(1).tolist() for samples in clips]
    (folder / "train.km").write_text("".join(f"{' '.join(map(str, own))}\n" for own in labels))
    (folder / "train.tsv").write_text(f"{folder}\n" + "".join(f"{n}.wav\t{len(own)}\n" for n, own in enumerate(clips)))
    return folder / "train.tsv"


CORPORA = {"classification": voices, "enhancement": pairs, "diarization": meeting, "hubert": units}
CORPORA |= {"separation": voices, "speaker_verification": voices}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({path.stem for path in EXAMPLES.glob("*.py")} - {"common"}))
def test_the_loss_falls_on_real_speech(samples, tmp_path, name):
    corpus = samples / "ljspeech"
    if name in CORPORA:
        corpus = CORPORA[name](tmp_path, [row.audio(RATE) for row in wf.open(corpus)])
    command = [sys.executable, EXAMPLES / f"{name}.py", corpus, "--rows", "4", "--epochs", "6"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", result.stdout)]
    print(f"{name}: loss {losses[0]} to {losses[-1]}")
    assert len(losses) == 6
    assert losses[-1] < 0.9 * losses[0]
    assert name != "whisper" or "reference: Printing, in the only sense" in result.stdout
