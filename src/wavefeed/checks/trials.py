"""Times the loader on a user's corpus, with several numbers of workers."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wavefeed.corpus.corpus import Corpus
from wavefeed.features.base import Features
from wavefeed.kernels.kernel import finish_compiles
from wavefeed.loader.batch import Batch
from wavefeed.loader.loader import Loader
from wavefeed.progress import progress
from wavefeed.tasks.asr import ASR
from wavefeed.workers.cores import usable_cores

_WARM_UP_AUDIO_SECONDS = 1200  # for each worker, to load its kernels
_LONGEST_WARM_UP_SECONDS = 20
_ENOUGH = 0.9  # of the best speed
_MAX_WORKERS = 32


@dataclass(frozen=True)
class Trial:
    """The loader's speed with one number of workers."""

    workers: int
    audio_seconds_per_second: float
    batches_per_second: float
    stage_microseconds: dict[str, float]
    """The time that each stage takes for a second of audio."""
    skipped: list[str]
    """The causes for which rows were skipped."""


def usual_workers(corpus: Corpus) -> list[int]:
    """Return the numbers of workers to try: powers of two up to the core count, or twice that for slow storage."""
    workers_per_core = 2 if corpus.view.is_slow else 1
    limit = min(_MAX_WORKERS, usable_cores() * workers_per_core)
    powers_of_two = [2**power for power in range(limit.bit_length())]
    return sorted({0, *powers_of_two, limit})


def trials(
    corpus: Corpus, features: Features | None, batch_seconds: float, workers: Sequence[int], seconds: float
) -> Iterator[Trial]:
    """Yield a trial for each number of workers.

    Each trial has another seed, so that in a large corpus it does not find its files in the page cache.
    """
    corpus = corpus.with_columns(text="")
    task = ASR(features=features)
    with progress("Timing", len(workers)) as advance:
        _compile_kernels(Loader(corpus, task, batch_seconds=batch_seconds, workers=0, on_error="skip"))
        for seed, number in enumerate(workers):
            loader = Loader(corpus, task, batch_seconds=batch_seconds, workers=number, seed=seed, on_error="skip")
            with loader:
                yield _timed(loader, number, seconds)
            advance(1)


def enough_workers(done: Sequence[Trial]) -> int:
    """Return the fewest workers that come near the best speed. With 0, training would wait for every batch."""
    candidates = [trial for trial in done if trial.workers] or done
    best = max(trial.audio_seconds_per_second for trial in candidates)
    return min(trial.workers for trial in candidates if trial.audio_seconds_per_second >= _ENOUGH * best)


def _compile_kernels(loader: Loader) -> None:
    """Compile what a batch of this corpus needs. A compile that a worker began would end with its short trial."""
    with loader:
        next(iter(loader))
    finish_compiles()


def _timed(loader: Loader, workers: int, seconds: float) -> Trial:
    causes: dict[str, None] = {}  # a set that keeps its order

    def endless() -> Iterator[Batch]:
        while True:
            for batch in loader:
                causes.update(dict.fromkeys(row.cause for row in loader.skipped))
                yield batch

    batches = endless()
    _warm_up(loader, batches, workers)
    loader.stats(reset=True)
    began = time.perf_counter()
    for _ in batches:
        elapsed = time.perf_counter() - began
        if elapsed >= seconds and loader.stats()["audio_seconds"]:
            break
    stats = loader.stats()
    audio_seconds = stats["audio_seconds"]
    return Trial(
        workers=workers,
        audio_seconds_per_second=audio_seconds / elapsed,
        batches_per_second=stats["batches"] / elapsed,
        stage_microseconds={name: 1e6 * spent / audio_seconds for name, spent in stats["stage_seconds"].items()},
        skipped=list(causes),
    )


def _warm_up(loader: Loader, batches: Iterator[Batch], workers: int) -> None:
    next(batches)
    enough_audio = _WARM_UP_AUDIO_SECONDS * max(1, workers)
    deadline = time.perf_counter() + _LONGEST_WARM_UP_SECONDS
    while loader.stats()["audio_seconds"] < enough_audio and time.perf_counter() < deadline:
        next(batches)
