"""Write manifests of each size, and measure wavefeed and its peers on them, each figure in a new process."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.scale import cutting, indexing, labels, manifests, operations, short_rows, tokens

Figures = dict[str, float]
PARTS = ("wavefeed", "formats", "cuts", "tokens", "operations", "without", "prepare", "lhotse")
STREAM_PARTS = ("balance", "groups", "quality", "stream", "stream-peers", "billion")


def measured(module: str, *arguments: object, **environment: str) -> Figures:
    command = [sys.executable, "-m", f"benchmarks.scale.{module}", *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, env=os.environ | environment).stdout)


def show(title: str, runs: list[Figures]) -> None:
    print(f"  {title}")
    for name in runs[0]:
        values = [run[name] for run in runs]
        spread = f" ({min(values):,.2f} to {max(values):,.2f})" if len(runs) > 1 else ""
        print(f"    {name:<70} {median(values):,.2f}{spread}", flush=True)


def ours(folder: Path, rows: int, runs: int) -> None:
    manifest, indexed = manifests.plain(folder, rows), []
    for _ in range(runs):
        with tempfile.TemporaryDirectory(dir=folder) as cache:
            indexed.append(measured("ours", "index", manifest, WAVEFEED_CACHE=cache))
    show("wavefeed: indexing", indexed)
    with tempfile.TemporaryDirectory(dir=folder) as cache:
        measured("ours", "index", manifest, WAVEFEED_CACHE=cache)
        show("wavefeed: a start", [measured("ours", "start", manifest, WAVEFEED_CACHE=cache) for _ in range(runs)])
        show("wavefeed: a mixture", [measured("ours", "mixture", manifest, WAVEFEED_CACHE=cache)])
        show("wavefeed: 256 ranks", [measured("ours", "ranks", manifest, WAVEFEED_CACHE=cache)])
        show("wavefeed: three epochs", [measured("ours", "epochs", manifest, WAVEFEED_CACHE=cache)])


def stream(folder: Path, rows: int, runs: int) -> None:
    pattern = short_rows.manifests(folder, rows)
    with tempfile.TemporaryDirectory(dir=folder) as cache:
        measure = partial(measured, "streams", WAVEFEED_CACHE=cache)
        show(f"a stream of {rows:,} rows: indexing", [measure("index", pattern)])
        show("sorting", [measure("sort", pattern)])
        for percent in (0, 50, 99):
            show(f"a start at {percent}%", [measure("start", pattern, percent) for _ in range(runs)])
        show("the same with nothing in the page cache", [measure("start", pattern, 99, "cold") for _ in range(runs)])


def formats(folder: Path, rows: int, runs: int) -> None:
    for name in indexing.WRITERS:
        manifest = indexing.manifest_of(folder, name, rows)
        figures = []
        for _ in range(1 if name == "gigaspeech" else runs):
            with tempfile.TemporaryDirectory(dir=folder) as cache:
                figures.append(measured("indexing", manifest, WAVEFEED_CACHE=cache))
        show(f"indexing {name}", figures)


def cuts(folder: Path, segments: int, runs: int) -> None:
    """Each run has a cache that holds the index alone. The cut is then made again, from the cache."""
    for shape, names in (("nested", ("windows", "segments", "chunks")), ("flat", ("windows", "balanced"))):
        manifest = cutting.manifest_of(folder, segments, nested=shape == "nested")
        with tempfile.TemporaryDirectory(dir=folder) as cache:
            show(f"{shape} segments: indexing", [measured("cutting", "open", manifest, WAVEFEED_CACHE=cache)])
            for name in names:
                first = []
                for _ in range(runs):
                    for file in Path(cache).rglob("*.columns"):
                        file.unlink()
                    first.append(measured("cutting", name, manifest, WAVEFEED_CACHE=cache))
                show(f"{shape} segments: {name}", first)
                show(f"{shape} segments: {name} again", [measured("cutting", name, manifest, WAVEFEED_CACHE=cache)])


def token_counts(folder: Path, rows: int) -> None:
    manifest = tokens.manifest_of(folder, rows)
    for work in tokens.WORKS:
        with tempfile.TemporaryDirectory(dir=folder) as cache:
            for moment in ("the first time", "again"):
                show(
                    f"counting tokens for {work}, {moment}", [measured("tokens", work, manifest, WAVEFEED_CACHE=cache)]
                )


def all_operations(folder: Path, rows: int, runs: int) -> None:
    """Each run has a cache that holds the index alone."""
    manifest = manifests.plain(folder, rows)
    with tempfile.TemporaryDirectory(dir=folder) as cache, tempfile.TemporaryDirectory(dir=folder) as out:
        measured("ours", "index", manifest, WAVEFEED_CACHE=cache)
        of_the_index = set(Path(cache).rglob("*.*"))
        for name in operations.NAMES:
            figures = []
            for _ in range(runs):
                figures.append(measured("operations", name, manifest, out, WAVEFEED_CACHE=cache))
                for file in {*Path(cache).rglob("*.*"), *Path(out).iterdir()} - of_the_index:
                    file.unlink()
            show(name, figures)


def labelling(name: str, folder: Path, rows: int) -> None:
    train, test = labels.manifests_of(folder, rows)
    with tempfile.TemporaryDirectory(dir=folder) as cache, tempfile.TemporaryDirectory(dir=folder) as out:
        measured("ours", "index", train, WAVEFEED_CACHE=cache)
        for title in [name] if name == "without" else [name, "prepare again"]:
            show(title, [measured("labels", name, train, test if name == "without" else out, WAVEFEED_CACHE=cache)])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*STREAM_PARTS, *PARTS], default=[*STREAM_PARTS, *PARTS])
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--stream-rows", type=int, default=100_000_000, help="they take 250 bytes of disk each")
    parser.add_argument("--grain", type=Path, default=Path(".venv/grain"), help="where Grain is installed")
    parser.add_argument("--runs", type=int, default=3, help="runs of each of wavefeed's timings")
    parser.add_argument("--lhotse-2", type=Path, default=Path(".venv/lhotse-2"), help="where Lhotse 2 is installed")
    parser.add_argument("--lhotse-epoch", type=int, default=1_000_000, help="above these rows, Lhotse samples 1%%")
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[1] / "data", help="for the manifests")
    options = parser.parse_args()

    options.data.mkdir(parents=True, exist_ok=True)
    for ranks in (1, 8, 64) if "balance" in options.only else ():
        show(f"an epoch on {ranks} ranks", [measured("balance", ranks)])
    if "groups" in options.only:
        show("a million rows in groups", [measured("groups", 10**6) for _ in range(options.runs)])
    if "quality" in options.only:
        show("batches of a stream and of epochs", [measured("streams", "quality", options.data)])
    if "stream" in options.only:
        stream(options.data, options.stream_rows, options.runs)
    if "stream-peers" in options.only:
        rows = options.stream_rows
        show(
            "Grain",
            [
                measured(
                    "grain_peer",
                    options.data,
                    rows,
                    PYTHONPATH=str(options.grain),
                    ENABLE_PYGRAIN_PROMETHEUS_TELEMETRY="false",
                )
            ],
        )
        arguments = (short_rows.cuts(options.data, rows), rows, 0.001, "indexed")
        show("Lhotse 2, indexed", [measured("theirs", *arguments, PYTHONPATH=str(options.lhotse_2))])
    if "billion" in options.only:
        show("a billion rows on 1,024 ranks", [measured("streams", "billion", options.data, 10**9)])
    for rows in options.rows if set(PARTS) & set(options.only) else ():
        print(f"\n{rows:,} rows", flush=True)
        if "wavefeed" in options.only:
            ours(options.data, rows, options.runs)
        if "formats" in options.only:
            formats(options.data, rows, options.runs)
        if "cuts" in options.only:
            cuts(options.data, rows, options.runs)
        if "tokens" in options.only:
            token_counts(options.data, rows)
        if "operations" in options.only:
            all_operations(options.data, rows, options.runs)
        for name in sorted({"prepare", "without"} & set(options.only)):
            labelling(name, options.data, rows)
        if "lhotse" in options.only:
            arguments = (manifests.cuts(options.data, rows), rows, 0.99 if rows <= options.lhotse_epoch else 0.01)
            show("Lhotse 1.33, lazy", [measured("theirs", *arguments, "lazy")])
            show("Lhotse 2, indexed", [measured("theirs", *arguments, "indexed", PYTHONPATH=str(options.lhotse_2))])


if __name__ == "__main__":
    main()
