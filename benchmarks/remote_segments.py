"""The bytes that a segment of a long remote file fetches, once another process has made the file's seek table."""

import multiprocessing
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import wavefeed as wf
from benchmarks import servers, shape_corpus
from benchmarks.corpus import RATE
from benchmarks.rows import Row, read_rows
from benchmarks.shapes import SHAPES

NAMES = ("mp3-hour", "opus-segments", "webm-hour")
SEGMENTS = 40
SPARE_BYTES = 64_000
"""A segment may fetch twice its own bytes, and this many more."""


def report(folder: Path, store: Any, proxy: servers.Proxy) -> None:
    print(f"Kilobytes fetched for up to {SEGMENTS} segments, with HTTP's headers, against 2× their own plus 64 KB")
    for name in NAMES:
        _measure(name, shape_corpus.make(folder, name), store, proxy)


def _measure(name: str, manifest: Path, store: Any, proxy: servers.Proxy) -> None:
    all_rows = read_rows(manifest)
    location = all_rows[0]["audio"]
    first, *rows = [row for row in all_rows if row["audio"] == location][: 1 + SEGMENTS]
    file = location.partition("#")[0]
    store.put(str(manifest.with_name(file)), f"{servers.BUCKET}/{name}/{file}")

    # In a process of its own, so that only what it leaves in the cache folder can help the later reads.
    proxy.bytes = 0
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
        other.submit(_read_one, first, name, proxy.port).result()
    for_table = proxy.bytes

    segments = _opened(rows, name, proxy.port)
    proxy.requests = 0
    fetched = []
    for segment in segments:
        proxy.bytes = 0
        segment.audio(RATE)
        fetched.append(proxy.bytes)
    requests = proxy.requests

    proxy.bytes = 0
    with wf.Loader(segments, wf.tasks.ASR(), batch_rows=1, workers=0) as loader:
        for _ in loader:
            pass

    needed = _own_bytes(manifest.parent, rows)
    allowed = 2 * needed + SPARE_BYTES
    print(
        f"  {SHAPES[name].title}: the first read fetches {for_table / 1000:,.0f}. Then a segment of "
        f"{needed.mean() / 1000:,.0f} fetches {np.mean(fetched) / 1000:,.0f} in {requests / len(rows):.1f} requests.\n"
        f"    Of the bound, the worst segment takes {(fetched / allowed).max():.0%}, "
        f"and a loader's epoch {proxy.bytes / allowed.sum():.0%}.",
        flush=True,
    )


def _opened(rows: list[Row], name: str, port: int) -> wf.Corpus:
    return wf.open(rows, root=f"s3://{servers.BUCKET}/{name}", storage_options=servers.s3_options(port))


def _read_one(row: Row, name: str, port: int) -> None:
    _opened([row], name, port)[0].audio(RATE)


def _own_bytes(root: Path, rows: list[Row]) -> NDArray[np.float64]:
    """The bytes of the codec's packets in each of these segments of one file, as ffprobe lists them."""
    name, _, part = rows[0]["audio"].partition("#bytes=")
    source = str(root / name)
    if part:
        start, size = map(int, part.split("+"))
        source = f"subfile,,start,{start},end,{start + size},,:{source}"
    command = ["ffprobe", "-loglevel", "error", "-show_entries", "packet=pts_time,size", "-of", "csv=p=0", source]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()
    times, sizes = np.loadtxt(lines, delimiter=",", usecols=(0, 1), unpack=True)
    return np.array([sizes[(times >= row["offset"]) & (times < row["offset"] + row["duration"])].sum() for row in rows])
