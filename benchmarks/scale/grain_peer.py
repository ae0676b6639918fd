"""Grain's measurements, on the same durations in a mapped array. Prints its figures as JSON.

Grain has no index of manifests and no batches by duration, so it is given its source, and makes batches of 25 rows.
"""

import json
import sys
import tempfile
from itertools import islice
from pathlib import Path

import grain
import numpy as np

from benchmarks.scale import short_rows
from benchmarks.scale.gauges import private_megabytes, timed

_RANKS = 256
_BATCH_ROWS = 25


def main(folder: Path, rows: int) -> dict[str, float]:
    figures: dict[str, float] = {}
    with tempfile.NamedTemporaryFile(dir=folder) as file:
        file.writelines(seconds.data for seconds in short_rows.durations(rows))
        file.flush()
        for percent in (0, 99):
            with timed(figures, f"first batch at {percent}%"):
                shuffled = grain.MapDataset.source(np.memmap(file.name, np.float64, "r")).shuffle(seed=0).repeat()
                batches = iter(shuffled[5::_RANKS].batch(_BATCH_ROWS).to_iter_dataset())
                batches.set_state({"next_index": rows * percent // 100 // _RANKS // _BATCH_ROWS})
                next(batches)
        seconds = np.array(list(islice(batches, 1000)))
    figures["padding, %"] = 100 - 100 * seconds.mean() / seconds.max(axis=1).mean()
    figures["private memory, without torch, MB"] = private_megabytes()
    return figures | {"state, bytes": len(json.dumps(batches.get_state()))}


if __name__ == "__main__":
    print(json.dumps(main(Path(sys.argv[1]), int(sys.argv[2]))))
