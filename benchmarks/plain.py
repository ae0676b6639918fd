"""Speech-to-speech batches from a plain DataLoader with soundfile and librosa, doing no needless work."""

from pathlib import Path
from typing import Any

import librosa
import numpy as np
import soundfile
import torch
from threadpoolctl import threadpool_limits
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

import wavefeed as wf
from benchmarks.corpus import RATE

Item = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


class Pairs(Dataset[Item]):
    def __init__(self, table: Path) -> None:
        root, *lines = table.read_text().splitlines()
        self.root, self.rows = table.parent / root, [line.split("\t") for line in lines]
        self.filters = librosa.filters.mel(sr=RATE, n_fft=1024, n_mels=80, fmin=80, fmax=7600)

    def __getitem__(self, index: int) -> Item:
        source, _, target, _, speaker = self.rows[index]
        source_wave, target_wave = (soundfile.read(self.root / name, dtype="float32")[0] for name in (source, target))
        magnitude = np.abs(librosa.stft(target_wave, n_fft=1024, hop_length=256, pad_mode="reflect"))
        mel = np.log10(np.maximum(1e-10, magnitude.T @ self.filters.T))
        return torch.from_numpy(source_wave), torch.from_numpy(mel), torch.from_numpy(np.load(self.root / speaker))


def collate(items: list[Item]) -> dict[str, Any]:
    sources, mels, speakers = map(list, zip(*items, strict=True))
    source, target = pad_sequence(sources, batch_first=True), pad_sequence(mels, batch_first=True)
    samples, frames = (torch.tensor([len(part) for part in parts]) for parts in (sources, mels))
    inputs = {
        "source": source,
        "padding_mask": torch.arange(source.shape[1]) >= samples[:, None],
        "prev_output_tokens": torch.nn.functional.pad(target[:, :-1], (0, 0, 1, 0)),
        "spkembs": torch.stack(speakers),
    }
    stops = (torch.arange(target.shape[1]) >= frames[:, None] - 1).float()
    return {
        "net_input": inputs,
        "target": target,
        "labels": stops,
        "src_lengths": samples,
        "dec_target_lengths": frames,
    }


def plain_loader(table: Path, batch_seconds: float, workers: int) -> DataLoader[Item]:
    """It gets wavefeed's own batches of rows, so that it pads no more."""
    torch.set_num_threads(1)
    threadpool_limits(1)
    pairs = Pairs(table)
    plan = wf.Plan([max(int(row[1]), int(row[3])) / RATE for row in pairs.rows], batch_seconds=batch_seconds)
    return DataLoader(pairs, batch_sampler=plan, collate_fn=collate, num_workers=workers, persistent_workers=True)
