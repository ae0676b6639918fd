"""One measurement, in a process of its own: `python -m benchmarks.run MEASURE WHO MANIFEST` prints one number."""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks import recordings, shape_run
from benchmarks.laps import timed_laps
from benchmarks.loaders import BATCH_SECONDS, LOADERS, epoch_of, main_tensor, ours
from benchmarks.rows import read_rows

TIMED_SECONDS, WARM_UP_SECONDS = 5, 3
STEP_SECONDS, STEPS = 0.05, 120
OPEN_SECONDS = 0.02
CORES = len(os.sched_getaffinity(0))


def _endless(loader: Any) -> Iterator[Any]:
    return (batch for number in count() for batch in epoch_of(loader, number))


def speed(who: str, manifest: Path) -> float:
    """Seconds of audio a second, over whole laps of the corpus."""
    rows = read_rows(manifest)
    loader = LOADERS[who](manifest, CORES)

    def counted_epoch(number: int) -> Iterator[None]:
        seen = 0
        for batch in epoch_of(loader, number):
            seen += len(main_tensor(batch))
            yield
        if seen != len(rows):
            sys.exit(f"{who} gave {seen} of {len(rows)} rows.")

    laps = timed_laps(counted_epoch, warm_up_seconds=WARM_UP_SECONDS, least_seconds=TIMED_SECONDS)
    return laps.count * sum(row["duration"] for row in rows) / laps.seconds


def slow_disk(who: str, manifest: Path) -> float:
    """Seconds of audio a second from one process, where each open of a clip waits for 20 ms."""
    import soundfile

    def wait_for(path: object) -> None:
        if str(path).endswith(".wav"):
            time.sleep(OPEN_SECONDS)

    def open_in_c(file: Any, path: Any, *rest: Any, real: Any = soundfile.SoundFile.__init__, **named: Any) -> None:
        wait_for(path)
        real(file, path, *rest, **named)

    if who == "ours":
        loader = ours(manifest, 0)
        sys.addaudithook(lambda event, arguments: wait_for(arguments[0]) if event == "open" else None)
    else:
        mock.patch.object(soundfile.SoundFile, "__init__", open_in_c).start()
        loader = LOADERS[who](manifest, 1)
    batches = _endless(loader)
    next(batches)
    frames, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < 2 * TIMED_SECONDS:
        batch = next(batches)
        frames += int((batch["speech_lengths"] if who == "ours" else batch["supervisions"]["num_frames"]).sum())
    return frames / shape_run.FRAMES_A_SECOND / elapsed


def shape(who: str, manifest: Path) -> float:
    """Seconds of audio a second, on the corpus of one of the shapes."""
    return shape_run.speed(who, manifest, CORES)


def windows(who: str, manifest: Path) -> float:
    """Seconds of audio a second, on windows of a shape's long files."""
    return recordings.speed("windows", who, manifest, CORES)


def chunks(who: str, manifest: Path) -> float:
    """The same on short chunks of them."""
    return recordings.speed("chunks", who, manifest, CORES)


def fbank(who: str, manifest: Path) -> float:
    """Seconds of audio a second, from samples in memory, on one core."""
    import soundfile
    import torch

    import wavefeed as wf
    from benchmarks import peers

    clips = [
        torch.from_numpy(soundfile.read(manifest.with_name(row["audio"]), dtype="float32")[0])
        for row in read_rows(manifest)[:100]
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


def compile_kernels(who: str, manifest: Path) -> float:
    """The seconds that it takes to compile what a batch needs. A timed run would end before its compilers did."""
    from wavefeed.augment import Loudness, Speed
    from wavefeed.kernels.kernel import finish_compiles

    began = time.perf_counter()
    next(iter(ours(manifest, 0, [Speed(), Loudness()])))
    finish_compiles()
    return time.perf_counter() - began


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
    functions = (speed, slow_disk, shape, windows, chunks, fbank, prepare, waited, compile_kernels, first)
    measures = {measure.__name__: measure for measure in functions}
    print(measures[sys.argv[1]](sys.argv[2], Path(sys.argv[3])))
