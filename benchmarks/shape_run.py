"""One side's speed on a shape, with a check of every epoch that it finishes."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.laps import timed_laps
from benchmarks.loaders import SHAPE_LOADERS, epoch_of
from benchmarks.rows import read_rows
from benchmarks.shapes import SHAPES

WARM_UP_SECONDS = 1
TIMED_SECONDS = 3
FRAMES_A_SECOND = 100
FRAMES_OFF = 4
"""The sides treat a clip's edges differently, which makes up to three frames."""
BINS = 80


def speed(who: str, manifest: Path, workers: int) -> float:
    """Seconds of audio a second."""
    durations = {row["text"]: row["duration"] for row in read_rows(manifest)}
    loader = SHAPE_LOADERS[who](manifest, SHAPES[manifest.parent.name].batch_seconds, workers)
    laps = timed_laps(
        lambda number: checked_seconds(epoch_of(loader, number), durations, who),
        warm_up_seconds=WARM_UP_SECONDS,
        least_seconds=TIMED_SECONDS,
    )
    return sum(laps.batches) / laps.seconds


def checked_seconds(epoch: Iterable[Any], durations: dict[str, float], who: str) -> Iterator[float]:
    """The seconds of audio in each batch. It exits unless each row, known by its text, comes once and whole."""
    due = dict(durations)
    for batch in epoch:
        features, texts, lengths = _parts(batch)
        rows, longest, bins = features.shape
        if rows != len(texts) or bins != BINS or abs(longest - max(lengths)) > FRAMES_OFF:
            raise SystemExit(f"{who} gave a batch of {tuple(features.shape)} for rows of {lengths} frames.")
        seconds = 0.0
        for text, frames in zip(texts, lengths, strict=True):
            if text not in due:
                raise SystemExit(f"{who} gave the row {text!r} twice in an epoch.")
            duration = due.pop(text)
            if abs(frames - duration * FRAMES_A_SECOND) > FRAMES_OFF:
                raise SystemExit(f"{who} gave {frames} frames for the row {text!r}, which lasts {duration} s.")
            seconds += duration
        yield seconds
    if due:
        raise SystemExit(f"{who} left out {len(due)} of {len(durations)} rows.")


def _parts(batch: Any) -> tuple[Any, list[str], list[int]]:
    """A batch's features, and the text and the frames of each row, under Lhotse's keys or wavefeed's."""
    if "supervisions" in batch:
        supervisions = batch["supervisions"]
        return batch["inputs"], supervisions["text"], supervisions["num_frames"].tolist()
    return batch["speech"], batch["text"], batch["speech_lengths"].tolist()
