"""The statistics of `Loader.stats`."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wavefeed.loader.batch_maker import BatchResult
from wavefeed.tables.view import View

STAGES = ("fetch", "decode", "resample", "augment", "features", "task", "collate")


@dataclass
class _Totals:
    batches: int = 0
    rows: int = 0
    skipped_rows: int = 0
    audio_seconds: float = 0.0
    first_batch_seconds: float = 0.0
    stage_seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    # These three exclude each loop's first batch.
    timed_audio_seconds: float = 0.0
    elapsed_seconds: float = 0.0
    waited_seconds: float = 0.0


class Stats:
    """A loader's running totals. Time counts from a loop's first batch to its last, so never between loops."""

    def __init__(self, view: View) -> None:
        self._view = view
        sources = list(view.mixture.sources()) if view.mixture else []
        self._names = [source.name for source in sources] or [view.name]
        self._stops = np.array([source.stop for source in sources], np.int64)
        self.reset()
        self._yielded_at = 0.0

    def count(self, made: BatchResult, *, filler: bool, skipped: int, asked: float, first: bool) -> None:
        """Count a batch. `asked` is when the consumer asked for it, and `first` whether it began a loop."""
        totals = self._totals
        now = time.perf_counter()
        audio_seconds = 0.0 if filler else sum(made.row_seconds)
        if not filler:
            sources = self._stops.searchsorted(self._view.numbers(np.array(made.indexes, np.int64)), "right")
            np.add.at(self._by_source, sources, np.c_[np.ones(len(sources)), made.row_seconds])
        totals.batches += 1
        totals.rows += 0 if filler else len(made.indexes)
        totals.skipped_rows += skipped
        totals.audio_seconds += audio_seconds
        for name, seconds in made.stages.items():
            totals.stage_seconds[name] += seconds
        if first:
            totals.first_batch_seconds += now - asked
        else:
            totals.timed_audio_seconds += audio_seconds
            totals.elapsed_seconds += now - self._yielded_at
            totals.waited_seconds += now - asked
        self._yielded_at = now

    def reset(self) -> None:
        self._totals = _Totals()
        self._by_source = np.zeros((len(self._names), 2))

    def as_dict(self) -> dict[str, Any]:
        totals = self._totals
        elapsed = totals.elapsed_seconds
        return {
            "batches": totals.batches,
            "rows": totals.rows,
            "skipped_rows": totals.skipped_rows,
            "audio_seconds": totals.audio_seconds,
            "audio_seconds_per_second": totals.timed_audio_seconds / elapsed if elapsed else 0.0,
            "waited_share": totals.waited_seconds / elapsed if elapsed else 0.0,
            "first_batch_seconds": totals.first_batch_seconds,
            "stage_seconds": {name: totals.stage_seconds[name] for name in STAGES},
            "sources": {
                name: {"rows": int(rows), "audio_seconds": seconds}
                for name, (rows, seconds) in zip(self._names, self._by_source.tolist(), strict=True)
            },
        }
