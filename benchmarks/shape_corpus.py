"""The corpus of each shape: the demo's speech through a real encoder, and a manifest in NeMo's manner."""

import shutil
import subprocess
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

import wavefeed as wf
from benchmarks import corpus
from benchmarks.rows import Row, write_rows
from benchmarks.shapes import SHAPES, Shape
from wavefeed.demo.files import MANIFEST

LONG_FILES = 4
"""The long files of a corpus. All are copies of one."""
ENCODED_CLIPS = 150
"""The clips that are encoded. The others are copies of these."""
_EXCERPT_SECONDS = 30


def make(folder: Path, name: str) -> Path:
    """Write the files and the manifest of the shape `name`, unless they are there, and return the manifest."""
    manifest = folder / name / "manifest.jsonl"
    if manifest.exists():
        return manifest
    manifest.parent.mkdir(parents=True, exist_ok=True)
    shape = SHAPES[name]
    rng = np.random.default_rng(1)
    write = _write_segments if shape.file_minutes else _write_clips
    texts = [row["text"] for row in wf.open(MANIFEST)]
    rows = [
        # Every side's batches hold the texts, so a number in the text tells which row came.
        {"id": str(number), "text": f"{number} {texts[number % len(texts)]}"} | audio
        for number, audio in enumerate(write(shape, manifest.parent, rng))
    ]
    write_rows(manifest, rows)
    return manifest


def durations(shape: Shape) -> list[float]:
    """The seconds of each row. Those of whole clips repeat, as their files do."""
    total = round(shape.hours * 3600)
    different = total if shape.file_minutes else ENCODED_CLIPS
    seconds = np.resize(corpus.lengths(different) / corpus.RATE, total).round(2)  # a row lasts at least a second
    return seconds[np.cumsum(seconds) <= total].tolist()


def _write_clips(shape: Shape, home: Path, rng: np.random.Generator) -> list[Row]:
    rows = []
    for number, seconds in enumerate(durations(shape)):
        file = home / f"{number}.{shape.codec.suffix}"
        if number < ENCODED_CLIPS:
            _encode(shape, seconds, file, rng)
        else:
            shutil.copyfile(file.with_stem(str(number % ENCODED_CLIPS)), file)
        rows.append({"audio": file.name, "duration": seconds, "rate": shape.rate, "channels": shape.channels})
    return rows


def _write_segments(shape: Shape, home: Path, rng: np.random.Generator) -> list[Row]:
    file_seconds = 60 * shape.file_minutes
    first = home / f"0.{shape.codec.suffix}"
    _encode(shape, file_seconds, first, rng)
    locations = _copies_in_tar(first) if shape.in_tar else _copies(first)
    recording = {"rate": shape.rate, "channels": shape.channels, "file_seconds": file_seconds}
    rows = []
    for number, seconds in enumerate(durations(shape)):
        offset = round(rng.uniform(0, file_seconds - seconds - 0.01), 2)
        rows.append({"audio": locations[number % LONG_FILES], "offset": offset, "duration": seconds} | recording)
    return rows


def _copies(first: Path) -> list[str]:
    """Copy a file, and return the names of all."""
    files = [first.with_stem(str(number)) for number in range(LONG_FILES)]
    for file in files[1:]:
        shutil.copyfile(first, file)
    return [file.name for file in files]


def _copies_in_tar(first: Path) -> list[str]:
    """Move a file and its copies into a tar, and return the location of each member."""
    shard = first.with_name("shard.tar")
    with tarfile.open(shard, "w", format=tarfile.USTAR_FORMAT) as tar:
        for number in range(LONG_FILES):
            tar.add(first, f"{number}{first.suffix}")
    first.unlink()
    with tarfile.open(shard) as tar:
        return [f"{shard.name}#bytes={member.offset_data}+{member.size}" for member in tar]


def _encode(shape: Shape, seconds: float, target: Path, rng: np.random.Generator) -> None:
    """Write `seconds` of speech to `target`, with the shape's encoder."""
    total = round(seconds * shape.rate)
    step = _EXCERPT_SECONDS * shape.rate
    with tempfile.NamedTemporaryFile(suffix=".wav", dir=target.parent) as source:
        with soundfile.SoundFile(source.name, "w", shape.rate, shape.channels, "PCM_16") as wav:
            for written in range(0, total, step):
                wav.write(_excerpt(shape, min(step, total - written), rng))
        command = [word.format(source=source.name, target=target) for word in shape.codec.command.split()]
        subprocess.run(command, check=True)


def _excerpt(shape: Shape, samples: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """(samples, channels) of speech. The channels share one voice, and each has another voice and noise of its own."""
    speech = _speech(shape.rate)
    starts = rng.integers(len(speech) - samples, size=1 + shape.channels)
    shared, *separate = (speech[start : start + samples] for start in starts)
    noise = 0.001 * rng.standard_normal((samples, shape.channels), np.float32)
    if shape.channels == 1:
        return 0.5 * shared[:, None] + noise
    return 0.5 * shared[:, None] + 0.15 * np.stack(separate, axis=1) + noise


@cache
def _speech(rate: int) -> NDArray[np.float32]:
    return np.concatenate([row.audio(rate) for row in wf.open(MANIFEST)])
