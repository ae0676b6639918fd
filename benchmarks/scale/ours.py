"""One of wavefeed's measurements. Prints its figures as JSON."""

import json
import sys
from collections import deque
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import wavefeed as wf
from benchmarks.loaders import BATCH_SECONDS
from benchmarks.scale import manifests
from benchmarks.scale.gauges import megabytes, private_megabytes, timed

_ROWS_A_RANK = 250_000
figures: dict[str, float] = {}


def make_loader(corpus: wf.Corpus, **options: Any) -> Any:
    class Cells(wf.Task):
        """Reads all of a row but its audio."""

        def example(self, row: wf.Row, rng: np.random.Generator) -> str:
            return str(dict(row))

        def collate(self, examples: list[str]) -> dict[str, Any]:
            return {"rows": examples}

    return wf.Loader(corpus, Cells(), batch_seconds=BATCH_SECONDS, **{"workers": 0} | options)


def index(manifest: Path) -> None:
    open_manifest = wf.open
    with timed(figures, "time"):
        rows = len(open_manifest(manifest))
    figures.update({"rows a second": rows / figures["time, s"], "peak memory, MB": megabytes("VmHWM")})


def start(manifest: Path) -> None:
    wf.Loader  # noqa: B018  # importing torch is not timed, on either side
    with timed(figures, "reopen, plan and first batch"):
        loader = make_loader(corpus := wf.open(manifest))
        next(iter(loader))
    for percent in (1, 99):
        with timed(figures, f"resume at {percent}%"):
            loader.load_state_dict(loader.state_dict() | {"consumed": len(corpus) * percent // 100})
            next(iter(loader))
    figures.update({"state, bytes": len(json.dumps(loader.state_dict())), "peak memory, MB": megabytes("VmHWM")})
    plan = wf.Plan(corpus, batch_seconds=BATCH_SECONDS)
    with timed(figures, "sample an epoch"):
        deque(plan, 0)
    figures["hours"] = corpus.durations.sum() / 3600


def mixture(manifest: Path) -> None:
    wf.Loader  # noqa: B018
    with timed(figures, "reopen, plan and first batch"):
        corpus = wf.open(manifest)
        parts = [corpus[: len(corpus) // 10], corpus[len(corpus) // 10 :]]
        next(iter(make_loader(wf.mix(parts, [1, 3], hours=corpus.durations.sum() / 3600))))
    figures["peak memory, MB"] = megabytes("VmHWM")


def ranks(manifest: Path) -> None:
    """256 ranks take half an epoch, and 200 the rest."""
    from wavefeed.distributed.ranks import Ranks
    from wavefeed.plan.order import Position

    corpus = wf.open(manifest)
    order, seconds = make_loader(corpus)._sampler.order, corpus.durations
    position, seen, loads = Position(0, 0), [], []
    for world_size, count in ((256, order.length(Ranks(0, 256)) // 2), (200, None)):
        dealt = [list(islice(order.steps(position, Ranks(rank, world_size)), count)) for rank in range(world_size)]
        for step in zip(*dealt, strict=True):
            (position,) = {batch.position for batch in step}
            seen += [batch.rows for batch in step if not batch.filler]
            padded = [len(batch.rows) * seconds[batch.rows].max() for batch in step]
            loads.append(np.mean(padded) / max(padded))
    figures["steps an epoch"] = order.length(Ranks(0, 256))
    figures["rows that did not come exactly once"] = int(
        (np.bincount(np.concatenate(seen), minlength=len(corpus)) != 1).sum()
    )
    figures["mean batch as a share of its step's largest, %"] = 100 * float(np.mean(loads))


def epochs(manifest: Path) -> None:
    """One rank's share of three epochs, with two workers, after the same on 10,000 rows."""

    def workers() -> list[psutil.Process]:
        return psutil.Process().children()

    with make_loader(wf.open(manifests.plain(manifest.parent, 10_000)), workers=2) as loader:
        deque(loader, 0)
        bare = max(private_megabytes(worker.pid) for worker in workers())
    corpus = wf.open(manifest)
    with make_loader(corpus, workers=2, rank=0, world_size=max(1, len(corpus) // _ROWS_A_RANK)) as loader:
        for epoch in (1, 2, 3):
            deque(loader, 0)
            figures[f"after epoch {epoch}: this process, MB"] = private_megabytes()
            added = max(private_megabytes(worker.pid) for worker in workers()) - bare
            figures[f"after epoch {epoch}: a worker adds for the corpus, MB"] = added
            figures[f"after epoch {epoch}: open files"] = sum(p.num_fds() for p in [psutil.Process(), *workers()])
    figures["a worker on 10,000 rows, MB"] = bare


if __name__ == "__main__":
    {part.__name__: part for part in (index, start, mixture, ranks, epochs)}[sys.argv[1]](Path(sys.argv[2]))
    print(json.dumps(figures))
