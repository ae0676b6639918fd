"""Timing the loader on a user's own corpus, with several numbers of workers."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from wavefeed.corpus.corpus import Corpus, view_of
from wavefeed.features.base import Features
from wavefeed.loader.batch import Batch
from wavefeed.loader.loader import Loader
from wavefeed.progress import progress
from wavefeed.tasks.asr import ASR
from wavefeed.workers.threads import usable_cores

_WARM_UP_AUDIO_SECONDS, _LONGEST_WARM_UP_SECONDS = 1200, 20  # the first is for each worker, to load its kernels
_ENOUGH = 0.9  # of the best speed
_MOST_WORKERS = 32


@dataclass(frozen=True)
class Trial:
    workers: int
    audio_seconds_per_second: float
    batches_per_second: float
    stage_microseconds: dict[str, float]
    """For a second of audio."""
    skipped: list[str]
    """The causes."""


def usual_workers(corpus: Corpus) -> list[int]:
    """Powers of two, up to the cores. Where workers wait for a store, up to twice that."""
    most = min(_MOST_WORKERS, usable_cores() * (2 if view_of(corpus).slow else 1))
    return sorted({0, most, *(2**power for power in range(most.bit_length()))})


def trials(
    corpus: Corpus, features: Features | None, batch_seconds: float, workers: Sequence[int], seconds: float
) -> Iterator[Trial]:
    """Each has another seed, so that in a large corpus none finds its files in the page cache."""
    corpus, task = corpus.with_columns(text=""), ASR(features=features)
    with progress("Timing", len(workers)) as advance:
        for seed, number in enumerate(workers):
            with Loader(
                corpus, task, batch_seconds=batch_seconds, workers=number, seed=seed, on_error="skip"
            ) as loader:
                yield _timed(loader, number, seconds)
            advance(1)


def enough_workers(done: Sequence[Trial]) -> int:
    """The fewest that come near the best speed. Without any, the training loop would wait for every batch."""
    rivals = [trial for trial in done if trial.workers] or done
    best = max(trial.audio_seconds_per_second for trial in rivals)
    return min(trial.workers for trial in rivals if trial.audio_seconds_per_second >= _ENOUGH * best)


def _timed(loader: Loader, workers: int, seconds: float) -> Trial:
    causes: dict[str, None] = {}

    def endless() -> Iterator[Batch]:
        for _ in count():
            for batch in loader:
                causes.update(dict.fromkeys(row.cause for row in loader.skipped))
                yield batch

    batches = endless()
    next(batches)
    latest = time.perf_counter() + _LONGEST_WARM_UP_SECONDS
    while loader.stats()["audio_seconds"] < _WARM_UP_AUDIO_SECONDS * max(1, workers) and time.perf_counter() < latest:
        next(batches)
    loader.stats(reset=True)
    began = time.perf_counter()
    for _ in batches:
        if (elapsed := time.perf_counter() - began) >= seconds and loader.stats()["audio_seconds"]:
            break
    stats = loader.stats()
    stages = {name: 1e6 * spent / stats["audio_seconds"] for name, spent in stats["stage_seconds"].items()}
    return Trial(workers, stats["audio_seconds"] / elapsed, stats["batches"] / elapsed, stages, list(causes))
