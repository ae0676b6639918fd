"""How evenly an epoch loads the ranks, beside Lhotse's bucketing sampler. Prints its figures as JSON."""

import json
import sys
from collections.abc import Iterator

import numpy as np
from lhotse import CutSet, MonoCut
from lhotse.dataset import DynamicBucketingSampler

import wavefeed as wf
from benchmarks.corpus import RATE, lengths

BATCH_SECONDS = 200
ROWS = 200_000
Steps = list[list[np.ndarray]]
"""The durations of each rank's rows in each step."""


def ours(seconds: np.ndarray, ranks: int) -> Steps:
    plans = [wf.Plan(seconds, batch_seconds=BATCH_SECONDS, rank=rank, world_size=ranks) for rank in range(ranks)]
    return [[seconds[rows] for rows in step] for step in zip(*plans, strict=True)]


def lhotse(seconds: np.ndarray, ranks: int) -> Steps:
    """Each of its ranks makes the batches of all ranks and keeps one, so one rank's sampler shows them all."""
    batches = []

    class Recording(DynamicBucketingSampler):
        def _next_batch(self) -> CutSet:
            batch = super()._next_batch()
            batches.append(np.array([cut.duration for cut in batch]))
            return batch

    cuts = CutSet([MonoCut(str(number), 0, duration, 0) for number, duration in enumerate(seconds.tolist())])
    options = {"num_buckets": 30, "buffer_size": 20_000, "sync_buckets": True, "shuffle": True}
    for _ in Recording(cuts, max_duration=BATCH_SECONDS, rank=0, world_size=ranks, **options):
        pass
    return [batches[first : first + ranks] for first in range(0, len(batches) - ranks + 1, ranks)]


def figures_of(steps: Steps) -> Iterator[tuple[str, float]]:
    work = np.array([[(batch + batch**2 / 15).sum() for batch in step] for step in steps])
    batches = [batch for step in steps for batch in step]
    means = [np.concatenate(step).mean() for step in steps]
    yield "mean rank's work, % of the most", 100 * work.mean(axis=1).sum() / work.max(axis=1).sum()
    yield "padding, %", 100 - 100 * sum(map(np.sum, batches)) / sum(len(batch) * batch.max() for batch in batches)
    yield "correlation with the last step", np.corrcoef(means[1:], means[:-1])[0, 1]
    yield "steps", len(steps)


if __name__ == "__main__":
    durations, count = lengths(ROWS) / RATE, int(sys.argv[1])
    each = ((side.__name__, figures_of(side(durations, count))) for side in (ours, lhotse))
    print(json.dumps({f"{side}: {name}": value for side, figures in each for name, value in figures}))
