"""Long recordings that are cut as they are loaded: into windows of 30 s, and into chunks of 2 s.

Both sides get the long files of a shape with the same segments, and give padded fbank batches in a shuffled order.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.laps import timed_laps
from benchmarks.loaders import BATCH_SECONDS, epoch_of
from benchmarks.rows import Row, read_rows
from benchmarks.shape_run import FRAMES_A_SECOND, FRAMES_OFF, TIMED_SECONDS, WARM_UP_SECONDS

WINDOW_SECONDS = 30
CHUNK_SECONDS = 2


def speed(cut: str, who: str, manifest: Path, workers: int) -> float:
    """Seconds of audio a second. `cut` is "windows" or "chunks"."""
    make = _ours if who == "ours" else _lhotse
    loader, durations = make(cut, _recordings(manifest), workers)
    laps = timed_laps(
        lambda number: _checked_seconds(epoch_of(loader, number), durations, who),
        warm_up_seconds=WARM_UP_SECONDS,
        least_seconds=TIMED_SECONDS,
    )
    return sum(laps.batches) / laps.seconds


def _recordings(manifest: Path) -> list[Row]:
    """Each long file, with segments of 2 to 8 s and pauses of up to 1 s."""
    rng = np.random.default_rng(0)
    recordings = []
    for audio, row in {row["audio"]: row for row in read_rows(manifest)}.items():
        times = np.cumsum(rng.uniform([0, 2], [1, 8], (round(row["file_seconds"] / 2), 2))).round(2).reshape(-1, 2)
        segments = [{"start": start, "end": end, "text": "some words"} for start, end in times.tolist()]
        segments = [segment for segment in segments if segment["end"] < row["file_seconds"]]
        path = str(manifest.with_name(audio))
        recordings.append({"id": audio, "audio": path, "duration": row["file_seconds"], "segments": segments})
    return recordings


def _ours(cut: str, recordings: list[Row], workers: int) -> tuple[Any, list[float]]:
    import wavefeed as wf

    corpus = wf.open(recordings)
    if cut == "windows":
        corpus = corpus.windows(WINDOW_SECONDS)
    else:
        corpus = corpus.with_columns(segments=None).chunks(CHUNK_SECONDS, random=True)
    task = wf.tasks.ASR(features=wf.features.Fbank(n_mels=80))
    return wf.Loader(corpus, task, batch_seconds=BATCH_SECONDS, workers=workers), corpus.durations.tolist()


def _lhotse(cut: str, recordings: list[Row], workers: int) -> tuple[Any, list[float]]:
    from benchmarks import peers

    if cut == "windows":
        return peers.windows_loader(recordings, WINDOW_SECONDS, BATCH_SECONDS, workers)
    without_segments = [row | {"segments": []} for row in recordings]
    return peers.windows_loader(without_segments, CHUNK_SECONDS, BATCH_SECONDS, workers)


def _checked_seconds(epoch: Iterable[Any], durations: list[float], who: str) -> Iterator[float]:
    """The seconds of audio in each batch. It exits unless the epoch has all the rows, and all their frames."""
    frames: list[int] = []
    for batch in epoch:
        lengths = batch["speech_lengths" if "speech_lengths" in batch else "lengths"].tolist()
        frames += lengths
        yield sum(lengths) / FRAMES_A_SECOND
    wanted = np.sort(durations) * FRAMES_A_SECOND
    if len(frames) != len(wanted) or abs(np.sort(frames) - wanted).max() > FRAMES_OFF:
        raise SystemExit(f"{who} gave {len(frames)} rows of {sum(frames)} frames, for {len(wanted)} of {wanted.sum()}.")
