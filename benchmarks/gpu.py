"""Batches of fbank that arrive on a GPU: from our workers, from `features_on=`, and from Lhotse and DALI there."""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lhotse import Fbank, FbankConfig
from lhotse.dataset import AudioSamples, K2SpeechRecognitionDataset
from lhotse.utils import compute_num_frames_from_samples
from torch.utils.data import DataLoader

import wavefeed as wf
from benchmarks import corpus, peers
from benchmarks.collating import collate_frames
from benchmarks.dali_peer import DaliLoader
from benchmarks.figures import spread
from benchmarks.laps import timed_laps
from benchmarks.rows import read_rows, write_rows
from benchmarks.shape_run import checked_seconds

BATCH_SECONDS = 400
RUNS = 3
_SHIFT = 0.01


class LhotseOnDevice:
    """Workers send samples, and Lhotse's extractor runs on the whole batch on the device."""

    def __init__(self, manifest: Path, workers: int, device: str) -> None:
        self.sampler = peers.sampler(peers.cuts_in(manifest), BATCH_SECONDS)
        dataset = K2SpeechRecognitionDataset(input_strategy=AudioSamples())
        options = {"num_workers": workers, "persistent_workers": True, "pin_memory": device != "cpu"}
        self._loader = DataLoader(dataset, sampler=self.sampler, batch_size=None, **options)
        self._fbank = Fbank(FbankConfig(num_mel_bins=80, device=device))
        self._device = device

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self._loader:
            said = batch["supervisions"]
            samples = batch["inputs"].to(self._device, non_blocking=True)
            padded = self._fbank.extractor(samples)  # `extract_batch` would copy its result back to the CPU
            counts = [compute_num_frames_from_samples(n, _SHIFT, peers.RATE) for n in said["num_samples"].tolist()]
            frames = [row[:count] for row, count in zip(padded, counts, strict=True)]
            yield collate_frames(list(zip(frames, said["text"], strict=True)))


def sides(manifest: Path, workers: int, device: str) -> dict[str, Callable[[], Any]]:
    task = wf.tasks.ASR(features=wf.features.Fbank())
    ours = partial(wf.Loader, wf.open(manifest), task, batch_seconds=BATCH_SECONDS, workers=workers)
    return {
        "wavefeed, features_on=": partial(ours, features_on=device),
        "wavefeed, in workers": partial(ours, device=device),
        "Lhotse": partial(LhotseOnDevice, manifest, workers, device),
        "DALI": partial(DaliLoader, manifest, BATCH_SECONDS, workers, on_gpu=device != "cpu"),
    }


def speed(who: str, loader: Any, durations: dict[str, float], device: str) -> float:
    """Seconds of audio a second. The clock waits for the device after each batch."""

    def finished(number: int) -> Iterator[Any]:
        if hasattr(loader, "sampler"):
            loader.sampler.set_epoch(number)
        for batch in loader:
            assert batch["speech"].device.type == device, who
            if device == "cuda":
                torch.cuda.synchronize()
            yield batch

    laps = timed_laps(lambda n: checked_seconds(finished(n), durations, who), warm_up_seconds=2, least_seconds=3)
    return sum(laps.batches) / laps.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only tries the benchmark itself")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--hours", type=float, default=4)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        manifest = corpus.make(Path(folder), options.hours, "wav")
        rows = [row | {"text": f"row {row['id']}"} for row in read_rows(manifest)]  # the check knows rows by their text
        write_rows(manifest, rows)
        durations = {row["text"]: row["duration"] for row in rows}
        makers = sides(manifest, options.workers, options.device)
        speeds: dict[str, list[float]] = {who: [] for who in makers}
        for _ in range(RUNS):
            for who, make in makers.items():
                speeds[who].append(speed(who, make(), durations, options.device))
    print(f"Seconds of audio a second, on {torch.cuda.get_device_name() if options.device == 'cuda' else 'the CPU'}:")
    for who, runs in speeds.items():
        print(f"  {who}: {spread(runs)}")


if __name__ == "__main__":
    main()
