"""Lhotse's measurements, in the lazy mode of 1.33 or the indexed mode of 2.0. Prints its figures as JSON."""

import json
import pickle
import sys
import time
from pathlib import Path

from lhotse import CutSet
from lhotse.dataset import DynamicBucketingSampler

from benchmarks.loaders import BATCH_SECONDS
from benchmarks.peers import sampler
from benchmarks.scale.gauges import megabytes, private_megabytes, timed


def main(manifest: Path, rows: int, share: float, indexed: bool) -> dict[str, float]:
    figures: dict[str, float] = {}

    def opened() -> DynamicBucketingSampler:
        cuts = CutSet.from_file(manifest, indexed=True, shuffle=True) if indexed else CutSet.from_jsonl_lazy(manifest)
        return sampler(cuts, BATCH_SECONDS)

    if indexed:
        from lhotse.indexing import create_jsonl_index

        with timed(figures, "index"):
            create_jsonl_index(manifest)
    with timed(figures, "reopen and first batch"):
        batches = iter(running := opened())
        first = seen = len(next(batches))

    states, sampling = {}, 0.0
    for mark in sorted({min(0.01, share), share}):
        began = time.perf_counter()
        while seen < mark * rows:
            seen += len(next(batches))
        sampling += time.perf_counter() - began
        states[mark] = pickle.dumps(running.state_dict())
    figures[f"sample an epoch, at the pace of its first {share:.1%}, s"] = sampling * rows / (seen - first)
    figures["peak memory, MB"] = megabytes("VmHWM")
    figures["private memory, MB"] = private_megabytes()
    del batches, running

    for mark, state in states.items():
        resumed = opened()
        with timed(figures, f"resume at {mark:.1%}"):
            resumed.load_state_dict(pickle.loads(state))
            next(iter(resumed))
    return figures | {"state, bytes": len(states[share])}


if __name__ == "__main__":
    print(json.dumps(main(Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), sys.argv[4] == "indexed")))
