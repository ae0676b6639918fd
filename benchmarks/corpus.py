"""The corpus that the benchmarks run on."""

from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

import wavefeed as wf
from benchmarks.rows import read_rows, write_rows
from wavefeed.demo.files import MANIFEST

RATE = 16_000


def lengths(rows: int) -> NDArray[np.int64]:
    """Clip lengths in samples: log-normal with a median of 7 s and a sigma of 0.6, from 1 to 30 s."""
    seconds = np.random.default_rng(0).lognormal(np.log(7), 0.6, 2 * rows + 100)
    return (seconds[(seconds >= 1) & (seconds <= 30)][:rows] * RATE).astype(np.int64)


def make(folder: Path, hours: float, suffix: str) -> Path:
    """Write clips and their manifest, unless they are there, and return the manifest. MP3 has 48 kHz and 64 kbit/s."""
    manifest = folder / f"{hours:g}h-{suffix}" / "manifest.jsonl"
    if manifest.exists():
        return manifest
    manifest.parent.mkdir(parents=True, exist_ok=True)
    demo, rng, factor = wf.open(MANIFEST), np.random.default_rng(1), 3 if suffix == "mp3" else 1
    speech, counts = np.concatenate([row.audio(RATE * factor) for row in demo]), lengths(int(hours * 3600))
    options = {"bitrate_mode": "CONSTANT", "compression_level": 0.89} if suffix == "mp3" else {}
    rows = []
    for number, count in enumerate(counts[: np.searchsorted(np.cumsum(counts), hours * 3600 * RATE) + 1].tolist()):
        start, name = rng.integers(len(speech) - count * factor), f"{number}.{suffix}"
        noise = 0.001 * rng.standard_normal(count * factor)  # so that FLAC packs it about as well as a recording
        samples = 0.5 * speech[start : start + count * factor] + noise
        soundfile.write(manifest.with_name(name), samples, RATE * factor, **options)
        row = {"id": str(number), "audio": name, "duration": count / RATE, "text": demo[number % len(demo)]["text"]}
        rows.append(row | ({"rate": RATE * factor} if factor > 1 else {}))
    write_rows(manifest, rows)
    return manifest


def add_side_files(manifest: Path) -> None:
    """Write what some races need beside the clips: Lhotse's manifest, shards, noises, responses and pairs."""
    from benchmarks import peers

    if manifest.with_name("0.flac").exists():
        wf.pack(corpus := wf.open(manifest), manifest.with_name("shards"), shard_rows=-(-len(corpus) // 16))
    if manifest.with_name("0.wav").exists() and not manifest.with_name("responses.jsonl").exists():
        _write_mp3_noises_and_responses(manifest.parent)
    if manifest.with_name("0.mp3").exists():
        wf.pack(wf.open(manifest), manifest.with_name("shards"), rate=RATE, codec="wav")
    if manifest.with_name("cuts.jsonl").exists():
        return
    if manifest.with_name("0.wav").exists():
        rng, names = np.random.default_rng(2), [f"noise{number}.wav" for number in range(30)]
        for name in names:
            soundfile.write(manifest.with_name(name), 0.1 * rng.standard_normal(60 * RATE), RATE)
        noises = [{"id": name, "audio": name, "duration": 60.0, "text": ""} for name in names]
        write_rows(manifest.with_name("noises.jsonl"), noises)
        _pair_up(manifest)
    peers.cuts_in(manifest).to_file(manifest.with_name("cuts.jsonl"))


def _write_mp3_noises_and_responses(folder: Path) -> None:
    """Write 30 noises of a minute at 44.1 kHz, and 100 impulse responses of 0.3 to 1 s."""
    rng = np.random.default_rng(3)
    noises, responses = [], []
    for number in range(30):
        soundfile.write(folder / (name := f"noise{number}.mp3"), 0.1 * rng.standard_normal(60 * 44_100), 44_100)
        noises.append({"id": name, "audio": name, "duration": 60.0, "rate": 44_100, "text": ""})
    for number, count in enumerate(rng.integers(int(0.3 * RATE), RATE, 100).tolist()):
        decay = 0.1 * np.exp(-7 * np.arange(count) / count) * rng.standard_normal(count)
        decay[40] = 0.9
        soundfile.write(folder / (name := f"response{number}.wav"), decay, RATE)
        responses.append({"id": name, "audio": name, "duration": count / RATE, "text": ""})
    write_rows(folder / "mp3-noises.jsonl", noises)
    write_rows(folder / "responses.jsonl", responses)


def _pair_up(manifest: Path) -> None:
    """Write a speech-to-speech table beside `manifest`, in which each clip's target is a clip of like length."""
    rows = sorted(read_rows(manifest), key=lambda row: row["duration"])
    np.save(manifest.with_name("speaker.npy"), np.ones(512, np.float32))
    sides = [f"{row['audio']}\t{round(row['duration'] * RATE)}" for row in rows]
    lines = [f"{source}\t{target}\tspeaker.npy\n" for source, target in zip(sides, [sides[0], *sides], strict=False)]
    manifest.with_suffix(".tsv").write_text(".\n" + "".join(lines))
