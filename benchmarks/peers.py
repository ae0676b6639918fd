"""Lhotse, set up as its documentation and the icefall recipes advise."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from lhotse import AudioSource, CutSet, Fbank, FbankConfig, MonoCut, Recording, SupervisionSegment
from lhotse.dataset import (
    CutMix,
    DynamicBucketingSampler,
    K2SpeechRecognitionDataset,
    OnTheFlyFeatures,
    PerturbSpeed,
    ReverbWithImpulseResponse,
    SimpleCutSampler,
    SpecAugment,
)
from torch.utils.data import DataLoader

from benchmarks.rows import Row, read_rows

RATE, BUCKETS = 16_000, 30


def cuts(rows: Iterable[Row], root: Path) -> CutSet:
    """Cuts held in memory, which spares Lhotse the parsing of a lazy manifest in each epoch."""
    return CutSet.from_cuts([_cut(row, root) for row in rows])


def cuts_in(manifest: Path) -> CutSet:
    return cuts(read_rows(manifest), manifest.parent)


def _cut(row: Row, root: Path) -> MonoCut:
    """Of a stereo file it takes the first channel, as Lhotse's own down-mix would decode the file once for each."""
    key = row["id"]
    seconds = row["duration"]
    rate = row.get("rate", RATE)
    file_seconds = row.get("file_seconds", seconds)
    source = AudioSource("file", list(range(row.get("channels", 1))), str(root / row["audio"]))
    recording = Recording(key, [source], rate, round(file_seconds * rate), file_seconds)
    supervision = SupervisionSegment(key, key, 0, seconds, text=row["text"])
    cut = MonoCut(key, row.get("offset", 0), seconds, 0, supervisions=[supervision], recording=recording)
    return cut if rate == RATE else cut.resample(RATE)


def fbank() -> Fbank:
    torch.set_num_threads(1)
    return Fbank(FbankConfig(num_mel_bins=80))


def use_torch_resampler() -> None:
    """Lhotse has a resampler in torch that is twice as fast as SciPy's, but takes it only where torchaudio is found."""
    mock.patch("lhotse.augmentation.torchaudio.is_torchaudio_available", return_value=True).start()


def sampler(cut_set: CutSet, batch_seconds: float) -> DynamicBucketingSampler:
    with warnings.catch_warnings(action="ignore"):  # that cuts in memory forgo the savings of lazy ones
        return DynamicBucketingSampler(cut_set, max_duration=batch_seconds, num_buckets=BUCKETS, shuffle=True)


def lhotse_loader(cut_set: CutSet, batch_seconds: float, workers: int, **transforms: Any) -> DataLoader[Any]:
    use_torch_resampler()
    dataset = K2SpeechRecognitionDataset(input_strategy=OnTheFlyFeatures(fbank()), **transforms)
    return DataLoader(
        dataset, sampler=sampler(cut_set, batch_seconds), batch_size=None, num_workers=workers, persistent_workers=True
    )


class Windows(torch.utils.data.Dataset[Any]):
    """Fbank and joined text. Lhotse's own dataset for recognition would also tabulate the frames of each segment."""

    def __init__(self) -> None:
        self._features = OnTheFlyFeatures(fbank())

    def __getitem__(self, batch: CutSet) -> dict[str, Any]:
        inputs, lengths = self._features(batch)
        return {"inputs": inputs, "lengths": lengths, "text": [" ".join(s.text for s in c.supervisions) for c in batch]}


def windows_loader(
    recordings: Iterable[Row], seconds: float, batch_seconds: float, workers: int
) -> tuple[DataLoader[Any], list[float]]:
    """A loader over `cut_into_windows`, and the windows' durations. They are cut beforehand, and held in memory."""
    whole = []
    for row in recordings:
        key = row["id"]
        source = AudioSource("file", [0], row["audio"])
        recording = Recording(key, [source], RATE, round(row["duration"] * RATE), row["duration"])
        said = [
            SupervisionSegment(
                f"{key}-{n}", key, segment["start"], segment["end"] - segment["start"], text=segment["text"]
            )
            for n, segment in enumerate(row["segments"])
        ]
        whole.append(MonoCut(key, 0, row["duration"], 0, supervisions=said, recording=recording))
    windows = CutSet.from_cuts(whole).cut_into_windows(seconds).to_eager()
    in_turn = SimpleCutSampler(windows, max_duration=batch_seconds, shuffle=True)
    loader = DataLoader(Windows(), sampler=in_turn, batch_size=None, num_workers=workers, persistent_workers=True)
    return loader, [window.duration for window in windows]


def augmentations(noises: Path, responses: Path | None = None) -> dict[str, Any]:
    """What wavefeed's Speed, Noise and SpecAugment do by default: no time warp, and no padding with noise."""
    mix = CutMix(cuts_in(noises), snr=(10, 20), p=1.0, pad_to_longest=False, preserve_id=True, random_mix_offset=True)
    masks = SpecAugment(time_warp_factor=None, num_frame_masks=2, max_frames_mask_fraction=0.2, p=1.0)
    transforms = [PerturbSpeed([0.9, 1.1], p=2 / 3), mix]
    if responses:  # before the mix, in which Lhotse would convolve each track
        transforms.insert(1, ReverbWithImpulseResponse([cut.recording for cut in cuts_in(responses)], p=1.0))
    return {"cut_transforms": transforms, "input_transforms": [masks]}
