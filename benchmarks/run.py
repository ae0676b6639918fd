"""One measurement, in a process of its own: `python -m benchmarks.run MEASURE WHO MANIFEST` prints one number."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.loaders import BATCH_SECONDS, LOADERS, ours

TIMED_SECONDS, WARM_UP_SECONDS = 5, 3
STEP_SECONDS, STEPS = 0.05, 120
CORES = len(os.sched_getaffinity(0))
_BY_ROW = ("speech", "inputs", "input_features", "target")


def _rows(manifest: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, manifest.read_text().splitlines()))


def _epoch(loader: Any, number: int) -> Iterator[Any]:
    """Each batch's main tensor. A value of each of its pages is read, so that no loader gains by mapping lazily."""
    getattr(loader.sampler, "set_epoch", int)(number)
    for batch in loader:
        tensor = next(batch[key] for key in _BY_ROW if key in batch)
        tensor.numpy().ravel()[::1024].sum()
        yield tensor


def _endless(loader: Any) -> Iterator[Any]:
    return (tensor for number in count() for tensor in _epoch(loader, number))


def speed(who: str, manifest: Path) -> float:
    """Seconds of audio a second, over whole epochs."""
    rows, warm = _rows(manifest), None
    loader = LOADERS[who](manifest, CORES)
    for _ in _endless(loader):
        if time.perf_counter() > (warm := warm or time.perf_counter() + WARM_UP_SECONDS):
            break
    time.sleep(1)  # for the batches that were being made ahead
    epochs, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < TIMED_SECONDS:
        epochs += 1
        if (seen := sum(map(len, _epoch(loader, 1000 + epochs)))) != len(rows):
            sys.exit(f"{who} gave {seen} of {len(rows)} rows.")
    return epochs * sum(row["duration"] for row in rows) / elapsed


def fbank(who: str, manifest: Path) -> float:
    """Seconds of audio a second, from samples in memory, on one core."""
    import soundfile
    import torch

    import wavefeed as wf
    from benchmarks import peers

    clips = [
        torch.from_numpy(soundfile.read(manifest.with_name(row["audio"]), dtype="float32")[0])
        for row in _rows(manifest)[:100]
    ]
    theirs = peers.fbank()
    extract: Callable[[Any], Any] = wf.features.Fbank() if who == "ours" else lambda clip: theirs.extract(clip, 16_000)
    for clip in clips:
        extract(clip)
    samples, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < TIMED_SECONDS / 2:
        for clip in clips:
            extract(clip)
            samples += len(clip)
    return samples / 16_000 / elapsed


def prepare(who: str, manifest: Path) -> float:
    """Seconds of audio a second, from the manifest to stored fbank and its manifest, with the start of workers."""
    import wavefeed as wf
    from benchmarks import peers

    with tempfile.TemporaryDirectory(dir=manifest.parent.parent) as out:
        began = time.perf_counter()
        if who == "ours":
            made = wf.prepare(wf.open(manifest), wf.features.Fbank(), out)
        else:
            from lhotse import NumpyFilesWriter

            made = peers.cuts_in(manifest).compute_and_store_features(
                peers.fbank(), out, num_jobs=CORES, storage_type=NumpyFilesWriter, progress_bar=False
            )
            made.to_file(f"{out}/cuts.jsonl")
        return sum(row.duration for row in made) / (time.perf_counter() - began)


def waited(who: str, manifest: Path) -> float:
    """The share of a loop's time, in percent, that it waits for one worker beside a step that holds the GIL."""
    batches = _endless(LOADERS[who](manifest, 1))
    for _ in islice(batches, 10):
        time.sleep(STEP_SECONDS)
    waiting, began = 0.0, time.perf_counter()
    for _ in range(STEPS):
        asked = time.perf_counter()
        next(batches)
        waiting += (got := time.perf_counter()) - asked
        while time.perf_counter() - got < STEP_SECONDS:
            pass
    return 100 * waiting / (time.perf_counter() - began)


def first(who: str, manifest: Path) -> float:
    """The time at which the first batch came. Each side has its usual workers, and its own index or manifest."""
    if who == "ours-unprepared":  # no index yet, and no compiled kernel, which is then looked for in the cache too
        cache = tempfile.TemporaryDirectory()
        os.environ["WAVEFEED_CACHE"] = cache.name
        mock.patch("os.access", return_value=False).start()
    if who.startswith("ours"):
        loader = ours(manifest, None)
    else:
        from benchmarks import peers

        loader = peers.lhotse_loader(peers.CutSet.from_file(manifest.with_name("cuts.jsonl")), BATCH_SECONDS, CORES)
    next(batches := iter(loader))
    came = time.time()
    del batches
    return came


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (speed, fbank, prepare, waited, first)}
    print(measures[sys.argv[1]](sys.argv[2], Path(sys.argv[3])))
