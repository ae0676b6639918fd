"""Make a corpus, and race wavefeed against its peers on it in alternating runs."""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import checking, corpus, padding
from benchmarks.chart import draw
from benchmarks.run import CORES

LHOTSE_2 = Path(sys.prefix, "lhotse-2")


class Race(NamedTuple):
    title: str
    measure: str
    suffix: str
    ours: str
    peers: dict[str, str]


def _lhotses(who: str = "lhotse") -> dict[str, str]:
    return {"Lhotse 1.33": who, "Lhotse 2.0": who}


RACES = {
    "wav": Race("WAV to fbank", "speed", "wav", "ours", _lhotses() | {"DataLoader": "plain"}),
    "flac": Race("FLAC to fbank", "speed", "flac", "ours", _lhotses() | {"DataLoader": "plain"}),
    "mp3": Race("48 kHz MP3 to fbank", "speed", "mp3", "ours", _lhotses()),
    "tar": Race("FLAC in tar shards", "speed", "flac", "ours-tar", {"WebDataset": "webdataset"}),
    "augment": Race("WAV, augmented", "speed", "wav", "ours-augmented", _lhotses("lhotse-augmented")),
    "whisper": Race("WAV to Whisper batches", "speed", "wav", "ours-whisper", {"DataLoader": "plain-whisper"}),
    "s2s": Race("WAV to speech-to-speech", "speed", "wav", "ours-s2s", {"DataLoader": "plain-s2s"}),
    "fbank": Race("Fbank alone, one core", "fbank", "wav", "ours", _lhotses()),
    "prepare": Race("Preparing fbank", "prepare", "wav", "ours", _lhotses()),
    "waited": Race("Waiting beside a 50 ms step, in percent", "waited", "wav", "ours", {}),
    "first": Race("Seconds to the first batch", "first", "wav", "ours", _lhotses()),
    "first-ever": Race("The same, the first time on a machine", "first", "wav", "ours-unprepared", _lhotses()),
}
PARTS = (*RACES, "padding", "check")


def measured(race: Race, label: str, who: str, manifest: Path) -> float:
    paths = [str(LHOTSE_2)] * (label == "Lhotse 2.0") + os.environ.get("PYTHONPATH", "").split(os.pathsep)
    command, began = [sys.executable, "-m", "benchmarks.run", race.measure, who, manifest], time.time()
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    found = float(subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment).stdout)
    return found - began if race.measure == "first" else found


def run(race: Race, manifest: Path, runs: int) -> dict[str, list[float]]:
    sides = {"wavefeed": race.ours} | race.peers
    runs *= 3 if race.measure == "first" else 1  # short, and most of each is the import of torch, which varies
    found: dict[str, list[float]] = {label: [] for label in sides}
    for path in manifest.parent.rglob("*.*"):  # into the page cache
        path.read_bytes()
    for label, who in sides.items() if race.measure in ("first", "prepare") else ():  # which time their own start
        measured(race._replace(measure="first"), label, who, manifest)
    for _ in range(runs):
        for label, who in sides.items():
            found[label].append(measured(race, label, who, manifest))
    print(f"\n{race.title}: median (least to most) of {runs} runs")
    for label, own in found.items():
        ratios = [ours / theirs for ours, theirs in zip(found["wavefeed"], own, strict=True)]
        print(f"  {label:<13}{spread(own):<28}" + f"ours / theirs {spread(ratios)}" * (label != "wavefeed"), flush=True)
    return found


def spread(values: list[float]) -> str:
    digits = 0 if min(values) >= 100 else 2
    return "{:,.{d}f} ({:,.{d}f} to {:,.{d}f})".format(median(values), min(values), max(values), d=digits)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--hours", type=float, default=4, help="the size of the corpus")
    parser.add_argument("--runs", type=int, default=3, help="runs of each loader")
    parser.add_argument("--data", type=Path, default=Path(__file__).with_name("data"), help="where the corpus is kept")
    options = parser.parse_args()
    if not LHOTSE_2.is_dir():
        sys.exit("Lhotse's pre-release is not installed. Run `make bench`.")

    names = ("wavefeed", "lhotse", "webdataset", "transformers", "librosa", "torch", "numpy", "numba", "soundfile")
    packages = ", ".join(f"{name} {version(name)}" for name in names)
    print(f"{CORES} cores and workers, Python {platform.python_version()}, {packages}", flush=True)
    kept = options.data / "speeds.json"  # so that a part can be run again, and the chart still has the others
    speeds = json.loads(kept.read_text()) if kept.exists() else {}
    for race in (RACES[name] for name in options.only if name in RACES):
        corpus.add_side_files(manifest := corpus.make(options.data.absolute(), options.hours, race.suffix))
        found = run(race, manifest, options.runs)
        if race.measure not in ("waited", "first"):
            speeds[race.title] = found
            kept.write_text(json.dumps(speeds))
            draw(speeds, options.data / "performance.png")
    if "padding" in options.only:
        padding.report()
    if "check" in options.only:
        checking.report(options.data, options.runs)


if __name__ == "__main__":
    main()
