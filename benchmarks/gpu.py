"""How well each loader feeds a real training step on a GPU. Run: python -m benchmarks.gpu"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median

import torch
from torch import nn

import wavefeed as wf
from benchmarks import corpus
from wavefeed.workers.threads import usable_cores

BATCH_SECONDS = 1000
TIMED_SECONDS = 4

Epoch = Callable[[int], Iterable[torch.Tensor]]
"""The features of that epoch's batches, on the GPU."""


def epochs_of(name: str, manifest: Path, workers: int) -> Epoch:
    if name == "lhotse":
        from benchmarks.peers import lhotse_loader

        theirs = lhotse_loader(manifest, BATCH_SECONDS, workers, pin_memory=True)

        def epoch(number: int) -> Iterable[torch.Tensor]:
            theirs.sampler.set_epoch(number)
            return (batch["inputs"].cuda(non_blocking=True) for batch in theirs)

        return epoch
    task = wf.tasks.ASR(features=wf.features.Fbank(n_mels=80))
    ours = wf.Loader(wf.open(manifest), task, batch_seconds=BATCH_SECONDS, workers=workers, device="cuda")
    if name == "wavefeed":
        return lambda number: (batch["speech"] for batch in ours)
    kept = [batch["speech"] for batch in ours]
    return lambda number: kept


def run(name: str, manifest: Path, workers: int) -> float:
    """Seconds of audio a second through a Transformer of 38 million weights, on every fourth frame, in bfloat16."""
    layer = nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True, norm_first=True)
    model = nn.Sequential(nn.Linear(320, 512), nn.TransformerEncoder(layer, 12, enable_nested_tensor=False)).cuda()
    optimizer, epoch = torch.optim.AdamW(model.parameters(), fused=True), epochs_of(name, manifest, workers)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a kernel for each new shape

    def train(number: int) -> None:
        for speech in epoch(number):
            with torch.autocast("cuda", torch.bfloat16):
                loss = model(speech.unfold(1, 4, 4).flatten(2)).float().square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        torch.cuda.synchronize()

    train(0)
    epochs, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < TIMED_SECONDS:
        train(epochs := epochs + 1)
    return epochs * sum(json.loads(line)["duration"] for line in manifest.read_text().splitlines()) / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[2, 8])
    parser.add_argument("--hours", type=float, default=12, help="the size of the corpus")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--data", type=Path, default=Path(__file__).with_name("data"), help="where the corpus is kept")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    options = parser.parse_args()
    manifest = corpus.make(options.data, options.hours, "wav")
    if options.one:
        print(run(options.one, manifest, options.workers[0]))
        return

    print(f"{torch.cuda.get_device_name()}, {usable_cores()} cores, torch {torch.__version__}", flush=True)
    cases = [("no loader", 0), *((name, workers) for workers in options.workers for name in ("wavefeed", "lhotse"))]
    speeds: dict[tuple[str, int], list[float]] = {case: [] for case in cases}
    for name, workers in cases * options.runs:
        command = [sys.executable, "-m", "benchmarks.gpu", *sys.argv[1:], "--one", name, "--workers", str(workers)]
        speeds[name, workers].append(float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))
    for (name, workers), found in speeds.items():
        print(
            f"{name:<10}{workers:>2} workers: {median(found):,.0f} ({min(found):,.0f} to {max(found):,.0f}) s of audio "
            f"a second, {median(found) / median(speeds[cases[0]]):.0%} of the GPU's pace"
        )


if __name__ == "__main__":
    main()
