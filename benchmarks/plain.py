"""Plain DataLoaders and WebDataset, doing no needless work."""

import io
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import librosa
import numpy as np
import soundfile
import torch
from threadpoolctl import threadpool_limits
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, default_collate

import wavefeed as wf
from benchmarks import peers
from benchmarks.collating import collate_frames
from benchmarks.corpus import RATE
from benchmarks.rows import read_rows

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


def s2s_loader(table: Path, batch_seconds: float, workers: int) -> DataLoader[Item]:
    """It gets wavefeed's own batches of rows, so that it pads no more."""
    torch.set_num_threads(1)
    threadpool_limits(1)
    pairs = Pairs(table)
    plan = wf.Plan([max(int(row[1]), int(row[3])) / RATE for row in pairs.rows], batch_seconds=batch_seconds)
    return DataLoader(pairs, batch_sampler=plan, collate_fn=collate, num_workers=workers, persistent_workers=True)


class Clips(Dataset[Any]):
    """`example` of each row's samples and text."""

    def __init__(self, manifest: Path, example: Callable[[Any, str], Any]) -> None:
        self.root, self.example = manifest.parent, example
        self.rows = read_rows(manifest)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Any:
        row = self.rows[index]
        return self.example(soundfile.read(self.root / row["audio"], dtype="float32")[0], row["text"])


def fbank_loader(manifest: Path, batch_seconds: float, workers: int) -> DataLoader[Any]:
    extractor = peers.fbank()
    clips = Clips(manifest, lambda samples, text: (extractor.extract(torch.from_numpy(samples), RATE), text))
    plan = wf.Plan([row["duration"] for row in clips.rows], batch_seconds=batch_seconds)
    return DataLoader(
        clips, batch_sampler=plan, collate_fn=collate_frames, num_workers=workers, persistent_workers=True
    )


def whisper_loader(manifest: Path, processor: Any, batch_rows: int, workers: int) -> DataLoader[Any]:
    """The extractor takes one clip at a time, which is faster on a CPU than a batch is."""
    torch.set_num_threads(1)

    def example(samples: Any, text: str) -> tuple[torch.Tensor, torch.Tensor]:
        features = processor.feature_extractor(samples, sampling_rate=RATE, return_tensors="pt").input_features
        return features[0], torch.tensor(processor.tokenizer(text).input_ids[1:])

    def collate(items: list[tuple[torch.Tensor, torch.Tensor]]) -> dict[str, Any]:
        features, labels = map(list, zip(*items, strict=True))
        return {"input_features": default_collate(features), "labels": pad_sequence(labels, True, -100)}

    clips = Clips(manifest, example)
    return DataLoader(clips, batch_rows, True, collate_fn=collate, num_workers=workers, persistent_workers=True)


def webdataset_loader(folder: Path, batch_seconds: float, workers: int) -> DataLoader[Any]:
    """It sorts each pool of shuffled clips by size, as WeNet does, so that it pads little."""
    import webdataset

    extractor = peers.fbank()

    def batches(samples: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        while pool := sorted(islice(samples, 200), key=lambda sample: len(sample["flac"])):
            items, longest = [], 0
            for sample in pool:
                wave = torch.from_numpy(soundfile.read(io.BytesIO(sample["flac"]), dtype="float32")[0])
                if (len(items) + 1) * max(longest, len(wave)) > batch_seconds * RATE:
                    yield collate_frames(items)
                    items, longest = [], 0
                items.append((extractor.extract(wave, RATE), sample["txt"].decode()))
                longest = max(longest, len(wave))
            yield collate_frames(items)

    shards = sorted(map(str, folder.glob("*.tar")))
    dataset = webdataset.WebDataset(shards, shardshuffle=len(shards)).shuffle(200, initial=200).compose(batches)
    return DataLoader(dataset, batch_size=None, num_workers=workers, persistent_workers=True)
