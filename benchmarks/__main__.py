"""Make the corpora, and race wavefeed against its peers on them in alternating runs."""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
from importlib.metadata import distributions, version
from pathlib import Path
from typing import NamedTuple

from benchmarks import checking, corpus, padding, seeking, shape_corpus, summary
from benchmarks.chart import draw
from benchmarks.figures import OURS, Results, ratios, spread
from benchmarks.loaders import PROCESSORS
from benchmarks.run import CORES
from benchmarks.shapes import DALI, LHOTSE, LHOTSE_2, SHAPES, SPDL

FOLDERS = {
    LHOTSE_2: Path(sys.prefix, "lhotse-2"),
    DALI: Path(sys.prefix, "dali-spdl"),
    SPDL: Path(sys.prefix, "dali-spdl"),
}
"""The peers that the Makefile installs beside the environment's own packages."""


class Race(NamedTuple):
    title: str
    measure: str
    data: str
    """The name of a shape, or else the suffix of the clips."""
    ours: str
    peers: dict[str, str]


def _shape_race(name: str) -> Race:
    loaders = {LHOTSE: "lhotse", LHOTSE_2: "lhotse", DALI: "dali", SPDL: "spdl"}
    return Race(SHAPES[name].title, "shape", name, "ours", {peer: loaders[peer] for peer in SHAPES[name].peers})


_LHOTSE = {LHOTSE: "lhotse"}
RACES = {name: _shape_race(name) for name in SHAPES} | {
    "windows": Race("30 s windows of Ogg Opus", "windows", "opus-segments", "ours", _LHOTSE),
    "chunks": Race("2 s chunks of FLAC", "chunks", "flac-segments", "ours", _LHOTSE),
    "wav": Race("WAV to fbank", "speed", "wav", "ours", _LHOTSE | {"DataLoader": "plain"}),
    "flac": Race("FLAC to fbank", "speed", "flac", "ours", _LHOTSE | {"DataLoader": "plain"}),
    "mp3": Race("48 kHz MP3 to fbank", "speed", "mp3", "ours", _LHOTSE),
    "packed": Race("The same, packed as 16 kHz WAV", "speed", "mp3", "ours-tar", {}),
    "tar": Race("FLAC in tar shards", "speed", "flac", "ours-tar", {"WebDataset": "webdataset"}),
    "augment": Race("WAV, augmented", "speed", "wav", "ours-augmented", {LHOTSE: "lhotse-augmented"}),
    "reverb": Race(
        "WAV, with reverberation and MP3 noise", "speed", "wav", "ours-reverberated", {LHOTSE: "lhotse-reverberated"}
    ),
    "slow-disk": Race("WAV with 20 ms for each open, one worker", "slow_disk", "wav", "ours", {LHOTSE: "lhotse"}),
    "whisper": Race("WAV to Whisper batches", "speed", "wav", "ours-whisper", {"DataLoader": "plain-whisper"}),
    **{
        name: Race(f"WAV to {model} batches", "speed", "wav", f"ours-{name}", {"DataLoader": f"plain-{name}"})
        for name, model in PROCESSORS.items()
    },
    "s2s": Race("WAV to speech-to-speech", "speed", "wav", "ours-s2s", {"DataLoader": "plain-s2s"}),
    "fbank": Race("Fbank alone, one core", "fbank", "wav", "ours", _LHOTSE),
    "prepare": Race("Preparing fbank", "prepare", "wav", "ours", _LHOTSE),
    "waited": Race("Waiting beside a 50 ms step, in percent", "waited", "wav", "ours", {}),
    "first": Race("Seconds to the first batch", "first", "wav", "ours", _LHOTSE),
    "first-ever": Race("The same, the first time on a machine", "first", "wav", "ours-unprepared", _LHOTSE),
    "first-ever-flac": Race("The first time, on FLAC", "first", "flac", "ours-unprepared", _LHOTSE),
    "first-ever-mp3": Race("The first time, on 48 kHz MP3", "first", "mp3", "ours-unprepared", _LHOTSE),
}
PARTS = (*RACES, "seeking", "padding", "check")
_ON_THE_PAGE = ("wav", "flac", "mp3", "packed", "reverb", "slow-disk", "whisper", "first", "first-ever-mp3")
GROUPS = {
    "page": (*SHAPES, *_ON_THE_PAGE, "seeking", "padding"),
    "all": PARTS,
    "shapes": (*SHAPES, "seeking"),
    "processors": tuple(PROCESSORS),
}


def measured(race: Race, label: str, who: str, manifest: Path) -> float:
    paths = [str(FOLDERS.get(label, "")), os.environ.get("PYTHONPATH")]
    command = [sys.executable, "-m", "benchmarks.run", race.measure, who, manifest]
    began = time.time()
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    found = float(subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment).stdout)
    return found - began if race.measure == "first" else found


def run(race: Race, manifest: Path, runs: int) -> Results:
    sides = {OURS: race.ours} | race.peers
    runs *= 2 if race.measure == "first" else 1  # short, and most of each is the import of torch, which varies
    found: Results = {label: [] for label in sides}
    for path in manifest.parent.rglob("*.*"):  # into the page cache
        path.read_bytes()
    measured(race._replace(measure="compile_kernels"), OURS, race.ours, manifest)
    for label, who in sides.items() if race.measure in ("first", "prepare") else ():  # which time their own start
        measured(race._replace(measure="first"), label, who, manifest)
    for _ in range(runs):
        for label, who in sides.items():
            found[label].append(measured(race, label, who, manifest))
    print(f"\n{race.title}: median (least to most) of {runs} runs")
    for label, values in found.items():
        ratio = "" if label == OURS else f"ours / theirs {spread(ratios(found, label))}"
        print(f"  {label:<13}{spread(values):<28}{ratio}", flush=True)
    return found


def manifest_for(race: Race, folder: Path, hours: float) -> Path:
    if race.data in SHAPES:
        return shape_corpus.make(folder, race.data)
    manifest = corpus.make(folder, hours, race.data)
    corpus.add_side_files(manifest)
    return manifest


def add_to_chart(race: Race, results: Results, folder: Path) -> None:
    """The speeds are kept, so that a part can be run again and the chart still has the others."""
    kept = folder / "speeds.json"
    speeds = json.loads(kept.read_text()) if kept.exists() else {}
    speeds[race.title] = results
    kept.write_text(json.dumps(speeds))
    in_order = {each.title: speeds[each.title] for each in RACES.values() if each.title in speeds}
    draw(in_order, folder / "benchmarks.png")


def print_versions() -> None:
    names = ("wavefeed", "lhotse", "webdataset", "transformers", "librosa", "torch", "numpy", "numba", "soundfile")
    packages = [f"{name} {version(name)}" for name in names]
    for label, name in ((LHOTSE_2, "lhotse"), (DALI, "nvidia-dali-cuda120"), (SPDL, "spdl")):
        packages += [f"{name} {found.version}" for found in distributions(name=name, path=[str(FOLDERS[label])])]
    print(f"{CORES} cores and workers, Python {platform.python_version()}, {', '.join(packages)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=(*GROUPS, *PARTS), default=["page"])
    parser.add_argument("--hours", type=float, default=4, help="the size of the corpus, but for the shapes")
    parser.add_argument("--runs", type=int, default=3, help="runs of each loader")
    parser.add_argument("--data", type=Path, default=Path(__file__).with_name("data"), help="where the corpus is kept")
    options = parser.parse_args()
    parts = [part for name in options.only for part in GROUPS.get(name, (name,))]
    folder = options.data.absolute()
    for label, installed in FOLDERS.items():
        if not installed.is_dir():
            sys.exit(f"{label} is not installed in {installed}. Run `make bench`.")

    print_versions()
    shapes: dict[str, Results] = {}
    for name in (part for part in parts if part in RACES):
        race = RACES[name]
        results = run(race, manifest_for(race, folder, options.hours), options.runs)
        if race.peers and race.measure != "first":
            add_to_chart(race, results, folder)
        if name in SHAPES:
            shapes[name] = results
    if shapes:
        summary.report(shapes)
    if "seeking" in parts:
        seeking.report(folder, options.runs)
    if "padding" in parts:
        padding.report()
    if "check" in parts:
        checking.report(options.data, options.runs)


if __name__ == "__main__":
    main()
