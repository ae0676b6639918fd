"""Planning an epoch of speaker groups. Prints its time and its batches' sizes as JSON."""

import json
import sys

import numpy as np
import pyarrow as pa

import wavefeed as wf
from benchmarks.corpus import RATE, lengths
from benchmarks.scale.gauges import timed

SPEAKERS = 6000


def main(rows: int) -> dict[str, float]:
    """Speakers have log-normal numbers of rows, as in VoxCeleb."""
    rng = np.random.default_rng(0)
    sizes = rng.lognormal(0, 0.7, SPEAKERS)
    speakers = np.append(
        np.arange(SPEAKERS).repeat(4), rng.choice(SPEAKERS, rows - 4 * SPEAKERS, p=sizes / sizes.sum())
    )
    corpus = wf.open(pa.table({"id": np.arange(rows), "duration": lengths(rows) / RATE, "speaker": speakers}))
    figures: dict[str, float] = {}
    for name, budget in {"64 rows": {"batch_rows": 64}, "400 s": {"batch_seconds": 400}}.items():
        task = wf.tasks.ASR()
        with timed(figures, f"{name}: plan and first step"):
            loader = wf.Loader(corpus, task, group_by="speaker", group_rows=4, **budget)
            loader.preview(1)
        seconds = [[row.duration for row in step] for step in loader.preview(500)]
        figures[f"{name}: rows in a batch"] = float(np.mean(list(map(len, seconds))))
        figures[f"{name}: padding, %"] = 100 - 100 * sum(map(sum, seconds)) / sum(
            len(one) * max(one) for one in seconds
        )
    return figures


if __name__ == "__main__":
    print(json.dumps(main(int(sys.argv[1]))))
