"""Synthesise the corpus of `wavefeed demo`. Needs espeak-ng and lame on the PATH."""

import json
import random
import subprocess
import tempfile
from pathlib import Path

import soundfile

import wavefeed as wf
from wavefeed.demo.files import MANIFEST

CLIPS = 96
VOICES = ("en-us", "en-gb", "en-us+f3", "en-gb+f2")
SUBJECTS = ("the ferry", "our neighbour", "a grey heron", "the night train", "my uncle", "the baker", "a small boat")
ACTIONS = ("waited", "arrived", "turned back", "stopped", "went past", "came home")
ENDINGS = (
    ("by the old bridge", "at the harbour", "near the orchard", "outside the library"),
    ("before dawn", "on sunday", "at a quarter to six", "late in the evening"),
    ("while the rain kept falling", "as the fog began to lift", "just as the bells were ringing"),
    ("and nobody thought to ask why", "though the road was closed", "which surprised the whole village"),
)


def sentence(rng: random.Random) -> str:
    endings = ENDINGS[: rng.choice((0, 0, 1, 1, 1, 2, 2, 3, 4))]
    return " ".join(rng.choice(words) for words in (SUBJECTS, ACTIONS, *endings))


def main() -> None:
    rng, lines = random.Random(0), []
    with tempfile.TemporaryDirectory() as scratch:
        wav = Path(scratch) / "clip.wav"
        for number in range(CLIPS):
            text, voice, clip = sentence(rng), rng.choice(VOICES), MANIFEST.with_name(f"{number:02}.mp3")
            subprocess.run(["espeak-ng", "-v", voice, "-s", str(rng.randint(150, 190)), "-w", wav, text], check=True)
            soundfile.write(wav, *wf.load_audio(wav, rate=16_000))
            subprocess.run(["lame", "--quiet", "--abr", "20", "--resample", "16", wav, clip], check=True)
            seconds = round(soundfile.info(clip).duration, 3)
            row = {"id": f"demo-{number:02}", "audio": clip.name, "duration": seconds, "text": text, "speaker": voice}
            lines.append(json.dumps(row) + "\n")
    MANIFEST.write_text("".join(lines))


if __name__ == "__main__":
    main()
