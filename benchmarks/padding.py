"""How much of each batch is padding, and how full the budget is. No audio is needed."""

from pathlib import Path

import wavefeed as wf
from benchmarks import corpus, peers
from benchmarks.loaders import BATCH_SECONDS

ROWS = 200_000


def report() -> None:
    seconds = corpus.lengths(ROWS) / corpus.RATE
    rows = ({"id": str(n), "audio": f"{n}.wav", "duration": s, "text": ""} for n, s in enumerate(seconds.tolist()))
    epochs = {
        "wavefeed": [seconds[batch].tolist() for batch in wf.Plan(seconds, batch_seconds=BATCH_SECONDS)],
        "lhotse": [[cut.duration for cut in batch] for batch in peers.sampler(peers.cuts(rows, Path()), BATCH_SECONDS)],
    }
    print(f"\nOne epoch of {ROWS:,} rows at {BATCH_SECONDS} s")
    for name, batches in epochs.items():
        audio, padded = sum(map(sum, batches)), sum(len(batch) * max(batch) for batch in batches)
        print(
            f"  {name:<10}{len(batches):,} batches, {1 - audio / padded:.2%} padding, "
            f"{audio / (len(batches) * BATCH_SECONDS):.1%} of the budget is audio"
        )
