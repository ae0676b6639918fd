"""Reading from a real S3 server on loopback: speed under latency, and the bytes read. Run: make bench-remote"""

import argparse
import json
import os
import tarfile
import tempfile
import time
from itertools import count
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import wavefeed as wf
from benchmarks import corpus, remote_segments, servers
from benchmarks.loaders import BATCH_SECONDS
from wavefeed.workers.cores import usable_cores

DELAY_SECONDS = 0.03
SHARD_ROWS, GROUP_ROWS = 1000, 100  # Hugging Face writes audio in row groups of 100
TIMED_SECONDS = 8
PARTS = ("segments", "latency", "bytes")
TASK = wf.tasks.ASR(features=wf.features.Fbank(n_mels=80))


def write_shards(manifest: Path) -> None:
    home, rows = manifest.parent, list(map(json.loads, manifest.read_text().splitlines()))
    for first in range(0, len(rows), SHARD_ROWS):
        shard_rows, tar, parquet = (
            rows[first : first + SHARD_ROWS],
            home / f"{first:07}.tar",
            home / f"{first:07}.parquet",
        )
        if parquet.exists():
            continue
        with tarfile.open(tar, "w", format=tarfile.USTAR_FORMAT) as shard:
            for row in shard_rows:
                (sidecar := home / "sidecar").write_text(json.dumps({"text": row["text"], "duration": row["duration"]}))
                shard.add(sidecar, f"{row['id']}.json")
                shard.add(home / row["audio"], row["audio"])
        embedded = [
            row | {"audio": {"bytes": (home / row["audio"]).read_bytes(), "path": row["audio"]}} for row in shard_rows
        ]
        pq.write_table(pa.Table.from_pylist(embedded), parquet, row_group_size=GROUP_ROWS)


def opened(pattern: str, proxy: servers.Proxy) -> wf.Corpus:
    return wf.open(f"s3://{servers.BUCKET}/{pattern}", storage_options=servers.s3_options(proxy.port))


def latency(pattern: str, proxy: servers.Proxy, runs: int) -> None:
    speeds: dict[float, list[float]] = {0: [], DELAY_SECONDS: []}
    with wf.Loader(opened(pattern, proxy), TASK, batch_seconds=BATCH_SECONDS, workers=usable_cores()) as loader:
        batches = (batch for _ in count() for batch in loader)
        for delay in [0, *list(speeds) * runs]:
            proxy.delay = delay
            for _ in range(10):  # those that were fetched under the last setting
                next(batches)
            seconds, began = 0.0, time.perf_counter()
            while (elapsed := time.perf_counter() - began) < TIMED_SECONDS:
                seconds += sum(row.duration for row in next(batches).rows)
            speeds[proxy.delay].append(seconds / elapsed)
    proxy.delay, near, far = 0, speeds[0][1:], speeds[DELAY_SECONDS]  # the first run warmed up
    shares = [slow / fast for fast, slow in zip(near, far, strict=True)]
    print(
        f"  {pattern:<16}{median(near):,.0f} s of audio a second, and {median(far):,.0f} with the delay: "
        f"{median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})",
        flush=True,
    )


def traffic(pattern: str, size: int, proxy: servers.Proxy, world_size: int, scratch: Path) -> None:
    """Each rank has an empty cache of its own, as on its own machine."""
    indexing, read, rows, lengths = 0, 0, [], []
    for rank in range(world_size):
        with tempfile.TemporaryDirectory(dir=scratch) as cache:
            os.environ["WAVEFEED_CACHE"], proxy.bytes = cache, 0
            shards = opened(pattern, proxy)
            indexing, proxy.bytes = proxy.bytes, 0
            options = {"workers": usable_cores(), "rank": rank, "world_size": world_size}
            with wf.Loader(shards, TASK, batch_seconds=BATCH_SECONDS, **options) as loader:
                for batch in loader:
                    rows += batch.ids
                    lengths.append(batch["speech_lengths"].numpy())
            read += proxy.bytes
    if sorted(rows) != sorted(row.id for row in shards):
        raise SystemExit(f"{pattern}: not every row came once.")
    padding = 1 - np.concatenate(lengths).sum() / sum(len(batch) * batch.max() for batch in lengths)
    print(
        f"  {pattern:<16}{world_size} ranks: an epoch reads {read / size:.2f} times the bytes, with {padding:.2%} "
        f"padding. Indexing reads {indexing / size:.3f} times.",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.remote", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--hours", type=float, default=30, help="the size of the corpus")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--data", type=Path, default=Path(__file__).with_name("data"), help="where the corpus is kept")
    options = parser.parse_args()
    if not servers.WEED:
        raise SystemExit("This needs SeaweedFS's `weed` on the PATH.")

    options.data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.data) as scratch, servers.seaweed(Path(scratch)) as (port, store):
        proxy = servers.Proxy(port)
        os.environ["WAVEFEED_CACHE"] = f"{scratch}/cache"
        if "segments" in options.only:
            remote_segments.report(options.data.absolute(), store, proxy)
        if "latency" in options.only or "bytes" in options.only:
            manifest = corpus.make(options.data, options.hours, "flac")
            write_shards(manifest)
            files = [path for path in manifest.parent.iterdir() if "latency" in options.only or path.suffix != ".flac"]
            store.put(list(map(str, files)), [f"{servers.BUCKET}/{path.name}" for path in files], batch_size=8)
        if "latency" in options.only:
            print(f"FLAC to fbank batches, with and without {DELAY_SECONDS * 1000:g} ms added to each request")
            for pattern in (manifest.name, "*.tar"):
                latency(pattern, proxy, options.runs)
        if "bytes" in options.only:
            print("Bytes from the server, against the size of the shards")
            for pattern, world_size in (("*.tar", 4), ("*.parquet", 1), ("*.parquet", 4)):
                size = sum(path.stat().st_size for path in manifest.parent.glob(pattern))
                traffic(pattern, size, proxy, world_size, Path(scratch))


if __name__ == "__main__":
    main()
