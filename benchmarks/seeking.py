"""What a segment of a long file costs: by its place in the file, and the first time that the file is read."""

import os
import shutil
import tempfile
import time
from pathlib import Path
from statistics import median
from unittest import mock

import numpy as np

import wavefeed as wf
from benchmarks import shape_corpus
from benchmarks.corpus import RATE
from benchmarks.figures import spread
from benchmarks.rows import Row, read_rows
from benchmarks.shapes import HOUR_SHAPES, SHAPES

SEGMENT_SECONDS = 7
SEGMENTS_A_MINUTE = 25


def report(folder: Path, runs: int) -> None:
    manifests = {name: shape_corpus.make(folder, name) for name, shape in SHAPES.items() if shape.file_minutes}
    print(f"\nMilliseconds for {SEGMENT_SECONDS} s of audio at 16 kHz: the median of {SEGMENTS_A_MINUTE} segments")
    for name, shape in HOUR_SHAPES.items():
        first, last = _first_and_last_minute(manifests[name])
        print(f"  {shape.title:<33}first minute {first:.2f}, last minute {last:.2f}: {last / first:.2f}×", flush=True)

    print(f"\nMilliseconds for a file's first segment, with an empty cache: median (least to most) of {runs} runs")
    for name, manifest in manifests.items():
        firsts, seconds = zip(*(_first_and_second_read(manifest) for _ in range(runs)), strict=True)
        print(f"  {SHAPES[name].title:<33}{spread(list(firsts)):<28}the next {median(seconds):.2f}", flush=True)


def _first_and_last_minute(manifest: Path) -> tuple[float, float]:
    """The median milliseconds of a segment in each of the two minutes, which are read in turn."""
    row = read_rows(manifest)[0]
    last_minute = row["file_seconds"] - 60
    _milliseconds(manifest.parent, row, last_minute)  # so that the seek table exists
    early = []
    late = []
    for start in np.linspace(0, 60 - SEGMENT_SECONDS, SEGMENTS_A_MINUTE, endpoint=False).tolist():
        early.append(_milliseconds(manifest.parent, row, start))
        late.append(_milliseconds(manifest.parent, row, last_minute + start))
    return median(early), median(late)


def _first_and_second_read(manifest: Path) -> tuple[float, float]:
    """The milliseconds of two segments from the middle of a new copy of the file, which is in the page cache."""
    row = read_rows(manifest)[0]
    _milliseconds(manifest.parent, row, 1)  # so that the decoder's imports and kernels are not counted
    middle = row["file_seconds"] / 2
    with (
        tempfile.TemporaryDirectory(dir=manifest.parent.parent) as folder,
        mock.patch.dict(os.environ, WAVEFEED_CACHE=f"{folder}/cache"),
    ):
        file = row["audio"].partition("#")[0]
        copy = shutil.copy(manifest.with_name(file), folder)
        with open(copy, "rb") as written:
            os.fsync(written.fileno())  # or the table's own fsync would wait for the copy
        return _milliseconds(Path(folder), row, middle), _milliseconds(Path(folder), row, middle - 60)


def _milliseconds(root: Path, row: Row, start: float) -> float:
    began = time.perf_counter()
    wf.load_audio(f"{root}/{row['audio']}", rate=RATE, start=start, duration=SEGMENT_SECONDS)
    return 1000 * (time.perf_counter() - began)
