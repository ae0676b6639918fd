"""The corpus that the benchmarks run on."""

import json
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

import wavefeed as wf
from wavefeed.demo import MANIFEST

RATE = 16_000


def lengths(rows: int) -> NDArray[np.int64]:
    """Clip lengths in samples: log-normal with a median of 7 s and a sigma of 0.6, from 1 to 30 s."""
    seconds = np.random.default_rng(0).lognormal(np.log(7), 0.6, 2 * rows + 100)
    return (seconds[(seconds >= 1) & (seconds <= 30)][:rows] * RATE).astype(np.int64)


def make(folder: Path, hours: float, suffix: str) -> Path:
    """Write 16-bit clips and their manifest, unless they are there, and return the manifest."""
    manifest = folder / f"{hours:g}h-{suffix}" / "manifest.jsonl"
    if manifest.exists():
        return manifest
    manifest.parent.mkdir(parents=True, exist_ok=True)
    demo, rng = wf.open(MANIFEST), np.random.default_rng(1)
    speech = np.concatenate([row.audio(RATE) for row in demo])
    counts = lengths(int(hours * 3600))
    lines = []
    for number, count in enumerate(counts[: np.searchsorted(np.cumsum(counts), hours * 3600 * RATE) + 1].tolist()):
        start = rng.integers(len(speech) - count)
        noise = 0.001 * rng.standard_normal(count)  # so that FLAC packs it about as well as a recording
        soundfile.write(manifest.with_name(f"{number}.{suffix}"), 0.5 * speech[start : start + count] + noise, RATE)
        text = demo[number % len(demo)]["text"]
        lines.append(
            json.dumps({"id": str(number), "audio": f"{number}.{suffix}", "duration": count / RATE, "text": text})
        )
    manifest.write_text("\n".join(lines) + "\n")
    return manifest


def pair_up(manifest: Path) -> None:
    """Write a speech-to-speech table beside `manifest`, in which each clip's target is a clip of like length."""
    rows = sorted(map(json.loads, manifest.read_text().splitlines()), key=lambda row: row["duration"])
    np.save(manifest.with_name("speaker.npy"), np.ones(512, np.float32))
    sides = [f"{row['audio']}\t{round(row['duration'] * RATE)}" for row in rows]
    lines = [f"{source}\t{target}\tspeaker.npy\n" for source, target in zip(sides, [sides[0], *sides], strict=False)]
    manifest.with_suffix(".tsv").write_text(".\n" + "".join(lines))
