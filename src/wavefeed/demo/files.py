"""The files that `wavefeed demo --copy-to` writes: the bundled clips, and the other inputs of the manual's examples."""

import io
from pathlib import Path

import numpy as np
import soundfile

import wavefeed as wf
from wavefeed.errors import SettingError

MANIFEST = Path(__file__).with_name("corpus") / "manifest.jsonl"
_SUBSETS = {"read.jsonl": slice(72), "calls.jsonl": slice(72, None), "test.jsonl": slice(3)}
_RATE = 16_000
_TALK_CLIPS = 10
_SECONDS_PER_CLIP = 5


def write_demo(folder: Path) -> Path:
    """Write the demo's files into a folder, and return the path of the main manifest. No other file is replaced."""
    files = {folder / name: data for name, data in _contents().items()}
    try:
        for path, data in files.items():
            if path.exists() and path.read_bytes() != data:
                raise SettingError(f"{path} already exists, and differs from the demo's file. Choose another folder.")
        for path, data in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    except OSError as error:
        raise SettingError(f"cannot write to {folder}: {error.strerror}. Choose another folder.") from None
    return folder / MANIFEST.name


def _contents() -> dict[str, bytes]:
    """Return each file's bytes by its relative path."""
    files = {file.name: file.read_bytes() for file in MANIFEST.parent.iterdir()}
    lines = files[MANIFEST.name].splitlines(keepends=True)
    files |= {name: b"".join(lines[rows]) for name, rows in _SUBSETS.items()}
    talk, subtitles = _talk()
    files |= {"talks/a.flac": _as_flac(talk), "talks/a.srt": subtitles.encode()}
    return files | {f"recordings/{number}.flac": _as_flac(half) for number, half in enumerate(np.split(talk, 2))}


def _talk() -> tuple[np.ndarray, str]:
    """Join short clips into one recording with pauses, and return its samples and its SRT subtitles."""
    talk = np.zeros(_TALK_CLIPS * _SECONDS_PER_CLIP * _RATE, np.float32)
    cues = []
    for number, row in enumerate(wf.open(MANIFEST).filter(max_seconds=_SECONDS_PER_CLIP - 1)[:_TALK_CLIPS]):
        start = number * _SECONDS_PER_CLIP
        samples = row.audio(_RATE)
        talk[start * _RATE :][: len(samples)] = samples
        times = (f"00:00:{seconds:06.3f}".replace(".", ",") for seconds in (start, start + row.duration))
        cues.append(f"{number + 1}\n{' --> '.join(times)}\n{row['text']}\n")
    return talk, "\n".join(cues)


def _as_flac(samples: np.ndarray) -> bytes:
    file = io.BytesIO()
    soundfile.write(file, samples, _RATE, format="FLAC")
    return file.getvalue()
