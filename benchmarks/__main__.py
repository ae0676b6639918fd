"""Make a corpus, and race wavefeed against its peers on it in alternating runs."""

import argparse
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from statistics import median

from benchmarks import checking, corpus, padding
from wavefeed.workers.threads import usable_cores

PARTS = ("wav", "flac", "s2s", "padding", "check")


def race(title: str, names: tuple[str, str], manifest: Path, runs: int) -> None:
    speeds: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(runs):
        for name in names:
            command = [sys.executable, "-m", "benchmarks.run", name, str(manifest), str(usable_cores())]
            speeds[name].append(float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))
    print(f"\n{title}: seconds of audio a second, median (least to most) of {runs} runs")
    for name, found in speeds.items():
        print(f"  {name:<14}{median(found):,.0f} ({min(found):,.0f} to {max(found):,.0f})")
    ratios = [ours / theirs for ours, theirs in zip(*speeds.values(), strict=True)]
    print(f"  {'ratio':<14}{median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--hours", type=float, default=4, help="the size of the corpus")
    parser.add_argument("--runs", type=int, default=5, help="runs of each loader")
    parser.add_argument("--data", type=Path, default=Path(__file__).with_name("data"), help="where the corpus is kept")
    options = parser.parse_args()

    packages = ", ".join(
        f"{name} {version(name)}" for name in ("wavefeed", "lhotse", "librosa", "torch", "numba", "soundfile")
    )
    print(f"{usable_cores()} cores and workers, Python {platform.python_version()}, {packages}", flush=True)
    for suffix in ("wav", "flac"):
        if suffix in options.only:
            manifest = corpus.make(options.data, options.hours, suffix)
            race(f"16 kHz {suffix.upper()} to fbank batches", ("wavefeed", "lhotse"), manifest, options.runs)
    if "s2s" in options.only:
        manifest = corpus.make(options.data, options.hours, "wav")
        corpus.pair_up(manifest)
        race("16 kHz WAV to speech-to-speech batches", ("wavefeed-s2s", "plain-s2s"), manifest, options.runs)
    if "padding" in options.only:
        padding.report()
    if "check" in options.only:
        checking.report(options.data, options.runs)


if __name__ == "__main__":
    main()
