"""One measurement of a stream. Prints its figures as JSON."""

import json
import os
import resource
import sys
import tempfile
import time
from collections import deque
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import wavefeed as wf
from benchmarks.corpus import RATE, lengths
from benchmarks.scale import short_rows
from benchmarks.scale.gauges import megabytes, private_megabytes, timed
from wavefeed.distributed.ranks import Ranks
from wavefeed.plan.budget import Budget, RowCosts
from wavefeed.plan.order import Position
from wavefeed.plan.stream.queues import Queues
from wavefeed.plan.stream.sorting import RowBlock, Sorter
from wavefeed.plan.stream.source import StreamSource
from wavefeed.plan.stream.stream_order import StreamOrder, StreamSettings

BATCH_SECONDS = 200
RANKS = 256
PERCENTS = (0, 50, 99)
_STEPS = 10**9
figures: dict[str, float] = {}


class Cells(wf.Task):
    """Reads all of a row but its audio."""

    def __init__(self, tokens: np.ndarray | None = None) -> None:
        self._tokens = tokens

    def costs(self, corpus: wf.Corpus) -> tuple[Any, Any]:
        return lambda: corpus.durations, self._tokens

    def example(self, row: wf.Row, rng: np.random.Generator) -> str:
        return str(dict(row))

    def collate_arrays(self, examples: list[str]) -> dict[str, Any]:
        return {"rows": examples}


def _loader(pattern: Path) -> Any:
    """Nine tenths of the manifests and the last tenth, filtered and mixed."""
    files = sorted(pattern.parent.glob(pattern.name))
    tenth = max(1, len(files) // 10)
    parts = {"most": wf.open(files[:-tenth]), "rest": wf.open(files[-tenth:])}
    corpus = wf.mix({name: part.filter(max_seconds=25) for name, part in parts.items()}, [4, 1])
    return wf.Loader(corpus, Cells(), batch_seconds=BATCH_SECONDS, steps=_STEPS, workers=0, rank=5, world_size=RANKS)


def _position_at(order: StreamOrder, percent: int, ranks: int) -> Position:
    """Where each source is so far into its first lap, after enough steps for its queues to lie as they do in a run."""
    dealer = order._dealer
    progress = order.start.progress._replace(taken=dealer._due.due(dealer.pass_loads * percent // 100))
    steps = islice(order.dealt(replace(order.start, progress=progress), ranks), 200 if percent else 0)
    return deque([(None, order.start), *steps], 1)[0][1]


def index(pattern: Path) -> None:
    with timed(figures, "time"):
        rows = len(wf.open(pattern))
    figures["rows a second"] = rows / figures["time, s"]
    figures["peak memory, MB"] = megabytes("VmHWM")
    figures["peak memory of a worker, MB"] = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6


def sort(pattern: Path) -> None:
    wf.Loader  # noqa: B018  # importing torch is not timed, on any side
    with timed(figures, "filter and sort"):
        loader = _loader(pattern)
    figures["peak memory with mapped files, MB"] = megabytes("VmHWM")
    for percent in PERCENTS:
        state = json.dumps(loader.state_at(_position_at(loader._sampler.order, percent, RANKS)))
        (pattern.parent / f"{percent}.state").write_text(state)
    figures["state, bytes"] = len(state)


def start(pattern: Path, percent: str, cold: str = "") -> None:
    wf.Loader  # noqa: B018
    for file in Path(os.environ["WAVEFEED_CACHE"]).rglob("*.*") if cold else ():
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    before = private_megabytes()
    with timed(figures, "reopen, filter, mix, resume and first batch"):
        loader = _loader(pattern)
        loader.load_state_dict(json.loads((pattern.parent / f"{percent}.state").read_text()))
        batches = iter(loader)
        next(batches)
    figures["private memory, MB"] = private_megabytes()
    figures["of which Python and torch, MB"] = before
    with timed(figures, "the next 1,000 batches"):
        deque(islice(batches, 1000), 0)
    figures["private memory after those, MB"] = private_megabytes()


def billion(folder: Path, rows: str) -> None:
    """Real queues in a file, of rows that are in no index. One of 1,024 ranks plans its steps, and all are checked."""
    ranks = 1024
    with tempfile.TemporaryFile(dir=folder) as scratch, tempfile.NamedTemporaryFile(dir=folder) as file:
        with timed(figures, "sort"):
            sorter = Sorter(["seconds"], scratch)
            seconds = next(short_rows.durations(short_rows.ROWS_A_FILE))
            for first in range(0, int(rows), 4 * len(seconds)):
                keys = np.arange(first, first + 4 * len(seconds), dtype=np.uint32)
                sorter.add(RowBlock(keys, keys, RowCosts(np.tile(seconds, 4), None), [], np.zeros(len(keys), bool)))
            sorter.write(sorter.header(None, None), file)
            file.flush()
        figures["peak memory of sorting, MB"] = megabytes("VmHWM")
        scratch.close()

        def opened() -> StreamOrder:
            source = StreamSource("all", Queues.of_file(Path(file.name)), range(int(rows)), 0)
            return StreamOrder([source], [1.0], StreamSettings(_STEPS, Budget(BATCH_SECONDS, None, None), seed=0))

        position = _position_at(opened(), 99, ranks)
        before = private_megabytes()
        with timed(figures, "to the first step at 99%"):
            order = opened()
            steps = order.steps(position, Ranks(700, ranks))
            next(steps)
        began = time.perf_counter()
        deque(islice(steps, 200), 0)
        figures["a step, ms"] = (time.perf_counter() - began) / 200 * 1000
        figures["private memory that this adds, MB"] = private_megabytes() - before
        figures["steps in a lap"] = order.pass_steps(ranks)[0]
        dealt = _rows_of_stream(order, position, ranks, 200)
    rows_seen = np.concatenate([rows for step in dealt for rows in step])
    figures["rows in 200 steps"] = len(rows_seen)
    figures["of which came twice"] = len(rows_seen) - len(np.unique(rows_seen))
    _describe("", [[seconds[rows % len(seconds)] for rows in step] for step in dealt])


def quality(folder: Path) -> None:
    """Sources of 200,000 and 20,000 rows at 3 to 1 on 8 ranks, with about three tokens a second."""
    seconds = lengths(220_000) / RATE
    seconds[200_000:] *= 0.6
    tokens = np.ceil(3 * seconds * np.random.default_rng(0).lognormal(0, 0.17, len(seconds)))
    rows = wf.open(pa.table({"id": np.arange(len(seconds)), "duration": seconds}))
    corpus = wf.mix({"large": rows[:200_000], "small": rows[200_000:]}, [3, 1])
    for name, options in {
        "epochs": {},
        "stream": {"steps": 3000},
        "stream with batch_tokens=800": {"steps": 3000, "batch_tokens": 800},
        "stream with quadratic_seconds=15": {"steps": 3000, "quadratic_seconds": 15},
    }.items():
        order = wf.Loader(corpus, Cells(tokens), batch_seconds=BATCH_SECONDS, workers=0, **options)._sampler.order
        if isinstance(order, StreamOrder):
            dealt = _rows_of_stream(order, order.start, 8, 3000)
        else:
            each = ([step.rows for step in order.steps(Position(0, 0), Ranks(rank, 8))] for rank in range(8))
            dealt = list(map(list, zip(*each, strict=True)))
        _describe(f"{name}: ", [[seconds[batch] for batch in step] for step in dealt])
        figures[f"{name}: padding of text, %"] = _padding([tokens[batch] for step in dealt for batch in step])
        if not options:
            continue  # an epoch has fewer than 500 steps
        joined = list(map(np.concatenate, dealt))
        totals = np.cumsum([(seconds[batch[batch >= 200_000]].sum(), seconds[batch].sum()) for batch in joined], axis=0)
        small, both = (totals[500:] - totals[:-500]).T
        figures[f"{name}: worst share in 500 steps, points off"] = 100 * abs(small / both - 0.25).max()


def _rows_of_stream(order: StreamOrder, start: Position, ranks: int, steps: int) -> list[list[np.ndarray]]:
    return [
        np.split(order.step_of(dealt.queues, dealt.taken, position).rows, np.cumsum(dealt.sizes)[:-1])
        for dealt, position in islice(order.dealt(start, ranks), steps)
    ]


def _describe(prefix: str, steps: list[list[np.ndarray]]) -> None:
    """`steps` hold the durations of each rank's rows."""
    batches = [batch for step in steps for batch in step]
    work = np.array([[(batch + batch**2 / 15).sum() for batch in step] for step in steps])
    means = [np.concatenate(step).mean() for step in steps]
    figures[f"{prefix}padding, %"] = _padding(batches)
    figures[f"{prefix}audio in the budget, %"] = 100 * np.mean([batch.sum() for batch in batches]) / BATCH_SECONDS
    figures[f"{prefix}mean rank's work, % of the most"] = 100 * work.mean(axis=1).sum() / work.max(axis=1).sum()
    figures[f"{prefix}correlation with the last step"] = np.corrcoef(means[1:], means[:-1])[0, 1]


def _padding(batches: list[np.ndarray]) -> float:
    return 100 - 100 * sum(batch.sum() for batch in batches) / sum(len(batch) * batch.max() for batch in batches)


if __name__ == "__main__":
    {part.__name__: part for part in (index, sort, start, billion, quality)}[sys.argv[1]](
        Path(sys.argv[2]), *sys.argv[3:]
    )
    print(json.dumps(figures))
