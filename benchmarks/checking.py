"""The speed and memory of `wavefeed check` on headers, from the start of the command. Linux only."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import soundfile

from benchmarks.corpus import RATE
from benchmarks.scale.gauges import private_megabytes

SIZES = (10_000, 100_000)


def manifests(folder: Path, suffix: str) -> list[Path]:
    """Clips of half a second, all different."""
    home, rng, lines = folder / f"check-{suffix}", np.random.default_rng(0), []
    paths = [home / f"{size}.jsonl" for size in SIZES]
    for n in range(0 if paths[-1].exists() else SIZES[-1]):
        (home / str(n // 1000)).mkdir(parents=True, exist_ok=True)
        soundfile.write(
            home / (name := f"{n // 1000}/{n}.{suffix}"), rng.integers(-999, 999, RATE // 2, np.int16), RATE
        )
        lines.append(json.dumps({"id": f"u{n}", "audio": name, "duration": 0.5, "text": f"a {n}", "speaker": n % 99}))
        if n + 1 in SIZES:
            (home / f"{n + 1}.jsonl").write_text("\n".join(lines))
    return paths


def run(manifest: Path) -> tuple[float, float]:
    """Seconds, and the most memory of all its processes together."""
    with tempfile.TemporaryDirectory() as cache:
        command, began, most = [sys.executable, "-m", "wavefeed", "check", manifest], time.perf_counter(), 0.0
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"WAVEFEED_CACHE": cache})
        while process.poll() is None:
            with suppress(OSError, psutil.Error):
                most = max(most, sum(private_megabytes(member.pid) for member in (process, *process.children())))
            time.sleep(0.05)
        if process.returncode:
            raise SystemExit(f"{manifest} has errors.")
        return time.perf_counter() - began, most


def report(folder: Path, runs: int) -> None:
    print(f"\nwavefeed check, with indexing and start-up: median (least to most) of {runs} runs")
    for suffix in ("wav", "flac"):
        for size, manifest in zip(SIZES, manifests(folder, suffix), strict=True):
            seconds, memory = zip(*(run(manifest) for _ in range(runs)), strict=True)
            speeds = f"{size / median(seconds):,.0f} ({size / max(seconds):,.0f} to {size / min(seconds):,.0f})"
            print(f"  {size:>7,} {suffix:<5}{speeds} files a second, {median(memory):.0f} MB", flush=True)
