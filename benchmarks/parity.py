"""A user's task against a built-in one that does the same work.

`python -m benchmarks.parity` runs the two sides of each pair in turn, each run in a process of its own.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

import wavefeed as wf
from benchmarks import corpus, run
from benchmarks.__main__ import spread
from benchmarks.loaders import BATCH_SECONDS

PART_SECONDS = 2
PARTS_AN_EPOCH = 2000


class Side(NamedTuple):
    label: str
    measure: str
    """The name of a function in this file, which takes a path and gives a speed."""


class Pair(NamedTuple):
    title: str
    data: str
    ours: Side
    reference: Side


PAIRS = {
    "copy": Pair("WAV to fbank by a copy of ASR", "wav", Side("the copy", "copied"), Side("ASR", "built_in")),
    "part": Pair("2 s of a 10 min FLAC, in parts a second", "long", Side("clip.part", "parts"), Side("Crop", "crops")),
}


def built_in(manifest: Path) -> float:
    return run.speed("ours", manifest)


def copied(manifest: Path) -> float:
    from benchmarks.own_task import labelled_asr

    def loader(path: Path, workers: int) -> Any:
        task = labelled_asr()(features=wf.features.Fbank())
        return wf.Loader(wf.open(path).with_columns(label=1), task, batch_seconds=BATCH_SECONDS, workers=workers)

    run.LOADERS["copy"] = loader
    return run.speed("copy", manifest)


def parts(file: Path) -> float:
    class Parts(wf.Task):
        def example(self, row: Any, rng: np.random.Generator) -> Any:
            clip = row.clip()
            return clip.part(rng.uniform(0, clip.duration - PART_SECONDS), PART_SECONDS).audio(corpus.RATE)

        def collate_arrays(self, examples: list[Any]) -> dict[str, Any]:
            return {"speech": wf.pad(examples)}

    return _parts_a_second(file, Parts())


def crops(file: Path) -> float:
    return _parts_a_second(file, wf.tasks.ASR(augment=[wf.augment.Crop(PART_SECONDS)]))


def _parts_a_second(file: Path, task: Any) -> float:
    rows = wf.open([{"id": str(number), "audio": file} for number in range(PARTS_AN_EPOCH)])
    loader = wf.Loader(rows, task, batch_rows=50, workers=0)
    next(iter(loader))
    began = time.perf_counter()
    return sum(len(batch.rows) for _ in range(2) for batch in loader) / (time.perf_counter() - began)


def _data(kind: str, folder: Path, hours: float) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    if kind != "long":
        return corpus.make(folder, hours, kind)
    file = folder / "ten-minutes.flac"
    if not file.exists():
        clips = wf.open(corpus.make(folder, hours, "flac"))[:200]
        soundfile.write(file, np.resize(np.concatenate([row.audio() for row in clips]), 600 * corpus.RATE), corpus.RATE)
    return file


def _measured(side: Side, data: Path) -> float:
    command = [sys.executable, "-m", "benchmarks.parity", "--measure", side.measure, str(data)]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def _compare(pair: Pair, data: Path, runs: int) -> None:
    found: dict[Side, list[float]] = {pair.ours: [], pair.reference: []}
    for number in range(runs):
        for side in reversed(found) if number % 2 else found:  # so that neither is always the first
            found[side].append(_measured(side, data))
    print(f"\n{pair.title}: median (least to most) of {runs} runs")
    for side, speeds in found.items():
        print(f"  {side.label:<13}{spread(speeds)}")
    print(f"  {'ratio':<13}{spread([ours / theirs for ours, theirs in zip(*found.values(), strict=True)])}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.parity", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PAIRS, default=PAIRS)
    parser.add_argument("--hours", type=float, default=4, help="the size of the corpus")
    parser.add_argument("--runs", type=int, default=5, help="runs of each side")
    parser.add_argument("--data", type=Path, default=Path(__file__).with_name("data"), help="where the corpus is kept")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        name, data = options.measure
        print(globals()[name](Path(data)))
        return
    for name in options.only:
        pair = PAIRS[name]
        _compare(pair, _data(pair.data, options.data.absolute(), options.hours), options.runs)


if __name__ == "__main__":
    main()
