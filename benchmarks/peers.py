"""Lhotse, set up as its documentation and the icefall recipes advise."""

import json
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from lhotse import AudioSource, CutSet, Fbank, FbankConfig, MonoCut, Recording, SupervisionSegment
from lhotse.dataset import (
    CutMix,
    DynamicBucketingSampler,
    K2SpeechRecognitionDataset,
    OnTheFlyFeatures,
    PerturbSpeed,
    SpecAugment,
)
from torch.utils.data import DataLoader

RATE, BUCKETS = 16_000, 30


def cuts(rows: Iterable[dict[str, Any]], root: Path) -> CutSet:
    """Cuts held in memory, which spares Lhotse the parsing of a lazy manifest in each epoch."""
    made = []
    for row in rows:
        key, seconds, rate = row["id"], row["duration"], row.get("rate", RATE)
        source = AudioSource("file", [0], str(root / row["audio"]))
        recording = Recording(key, [source], rate, round(seconds * rate), seconds)
        supervision = SupervisionSegment(key, key, 0, seconds, text=row["text"])
        cut = MonoCut(key, 0, seconds, 0, supervisions=[supervision], recording=recording)
        made.append(cut if rate == RATE else cut.resample(RATE))
    return CutSet.from_cuts(made)


def cuts_in(manifest: Path) -> CutSet:
    return cuts(map(json.loads, manifest.read_text().splitlines()), manifest.parent)


def fbank() -> Fbank:
    torch.set_num_threads(1)
    return Fbank(FbankConfig(num_mel_bins=80))


def sampler(cut_set: CutSet, batch_seconds: float) -> DynamicBucketingSampler:
    with warnings.catch_warnings(action="ignore"):  # that cuts in memory forgo the savings of lazy ones
        return DynamicBucketingSampler(cut_set, max_duration=batch_seconds, num_buckets=BUCKETS, shuffle=True)


def lhotse_loader(cut_set: CutSet, batch_seconds: float, workers: int, **transforms: Any) -> DataLoader[Any]:
    dataset = K2SpeechRecognitionDataset(input_strategy=OnTheFlyFeatures(fbank()), **transforms)
    return DataLoader(
        dataset, sampler=sampler(cut_set, batch_seconds), batch_size=None, num_workers=workers, persistent_workers=True
    )


def augmentations(noises: Path) -> dict[str, Any]:
    """What wavefeed's Speed, Noise and SpecAugment do by default: no time warp, and no padding with noise."""
    mix = CutMix(cuts_in(noises), snr=(10, 20), p=1.0, pad_to_longest=False, preserve_id=True, random_mix_offset=True)
    masks = SpecAugment(time_warp_factor=None, num_frame_masks=2, max_frames_mask_fraction=0.2, p=1.0)
    return {"cut_transforms": [PerturbSpeed([0.9, 1.1], p=2 / 3), mix], "input_transforms": [masks]}
