"""Lhotse, set up as its documentation and the icefall recipes advise."""

import json
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from lhotse import AudioSource, CutSet, Fbank, FbankConfig, MonoCut, Recording, SupervisionSegment
from lhotse.dataset import DynamicBucketingSampler, K2SpeechRecognitionDataset, OnTheFlyFeatures
from torch.utils.data import DataLoader

from benchmarks.corpus import RATE

BUCKETS = 30


def cuts(rows: Iterable[dict[str, Any]], root: Path) -> CutSet:
    """Cuts held in memory, which spares Lhotse the parsing of a lazy manifest in each epoch."""
    made = []
    for row in rows:
        key, seconds = row["id"], row["duration"]
        source = AudioSource("file", [0], str(root / row["audio"]))
        recording = Recording(key, [source], RATE, round(seconds * RATE), seconds)
        supervision = SupervisionSegment(key, key, 0, seconds, text=row["text"])
        made.append(MonoCut(key, 0, seconds, 0, supervisions=[supervision], recording=recording))
    return CutSet.from_cuts(made)


def sampler(cut_set: CutSet, batch_seconds: float) -> DynamicBucketingSampler:
    with warnings.catch_warnings(action="ignore"):  # that cuts in memory forgo the savings of lazy ones
        return DynamicBucketingSampler(cut_set, max_duration=batch_seconds, num_buckets=BUCKETS, shuffle=True)


def lhotse_loader(manifest: Path, batch_seconds: float, workers: int) -> DataLoader[Any]:
    torch.set_num_threads(1)
    cut_set = cuts(map(json.loads, manifest.read_text().splitlines()), manifest.parent)
    dataset = K2SpeechRecognitionDataset(input_strategy=OnTheFlyFeatures(Fbank(FbankConfig(num_mel_bins=80))))
    return DataLoader(
        dataset, sampler=sampler(cut_set, batch_seconds), batch_size=None, num_workers=workers, persistent_workers=True
    )
