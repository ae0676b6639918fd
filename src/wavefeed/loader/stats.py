"""The figures behind `Loader.stats`."""

import time
from collections import Counter
from typing import Any

from wavefeed.loader.batch_maker import Made

STAGES = ("fetch", "decode", "resample", "augment", "features", "task", "collate")


class Meter:
    """It counts from a loop's first batch to its last, so the time between loops is in no figure."""

    def __init__(self) -> None:
        self._totals, self._stages = Counter[str](), Counter[str]()
        self._handed_out = 0.0

    def count(self, made: Made, *, filler: bool, skipped: int, asked: float, first: bool) -> None:
        """`asked` is when the consumer asked for this batch."""
        totals: Any = self._totals
        now, audio = time.perf_counter(), 0 if filler else made.audio_seconds
        totals.update(batches=1, rows=0 if filler else len(made.places), audio=audio, skipped=skipped)
        self._stages.update(made.stages)
        if first:
            totals.update(starting=now - asked)
        else:
            totals.update(timed_audio=audio, elapsed=now - self._handed_out, waited=now - asked)
        self._handed_out = now

    def reset(self) -> None:
        self._totals.clear()
        self._stages.clear()

    def figures(self) -> dict[str, Any]:
        totals, elapsed = self._totals, self._totals["elapsed"]
        return {
            "batches": totals["batches"],
            "rows": totals["rows"],
            "skipped_rows": totals["skipped"],
            "audio_seconds": float(totals["audio"]),
            "audio_seconds_per_second": totals["timed_audio"] / elapsed if elapsed else 0.0,
            "waited_share": totals["waited"] / elapsed if elapsed else 0.0,
            "first_batch_seconds": float(totals["starting"]),
            "stage_seconds": {name: float(self._stages[name]) for name in STAGES},
        }
