"""One timed run of one loader, in a process of its own. Prints seconds of audio per second."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

BATCH_SECONDS = 200
TIMED_SECONDS = 5

Epoch = Callable[[int], int]
"""Runs the epoch of that number, and gives the rows that it saw."""


def wavefeed_asr(manifest: Path, workers: int) -> Epoch:
    import wavefeed as wf

    task = wf.tasks.ASR(features=wf.features.Fbank(n_mels=80))
    loader = wf.Loader(wf.open(manifest), task, batch_seconds=BATCH_SECONDS, workers=workers)
    return lambda number: sum(len(batch["speech"]) for batch in loader)


def lhotse_asr(manifest: Path, workers: int) -> Epoch:
    from benchmarks.peers import lhotse_loader

    loader = lhotse_loader(manifest, BATCH_SECONDS, workers)

    def epoch(number: int) -> int:
        loader.sampler.set_epoch(number)
        return sum(len(batch["inputs"]) for batch in loader)

    return epoch


def wavefeed_s2s(manifest: Path, workers: int) -> Epoch:
    import wavefeed as wf

    corpus = wf.open(manifest.with_suffix(".tsv"))
    loader = wf.Loader(corpus, wf.tasks.SpeechToSpeech(), batch_seconds=BATCH_SECONDS, workers=workers)
    return lambda number: sum(len(batch["target"]) for batch in loader)


def plain_s2s(manifest: Path, workers: int) -> Epoch:
    from benchmarks.plain import plain_loader

    loader = plain_loader(manifest.with_suffix(".tsv"), BATCH_SECONDS, workers)
    return lambda number: sum(len(batch["target"]) for batch in loader)


LOADERS = {"wavefeed": wavefeed_asr, "lhotse": lhotse_asr, "wavefeed-s2s": wavefeed_s2s, "plain-s2s": plain_s2s}


def main(name: str, manifest: Path, workers: int) -> None:
    durations = [json.loads(line)["duration"] for line in manifest.read_text().splitlines()]
    epoch = LOADERS[name](manifest, workers)
    epoch(0)  # starts the workers and fills the page cache
    epochs, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < TIMED_SECONDS:
        epochs += 1
        if (rows := epoch(epochs)) != len(durations):
            sys.exit(f"{name} gave {rows} of {len(durations)} rows.")
    print(epochs * sum(durations) / elapsed)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
