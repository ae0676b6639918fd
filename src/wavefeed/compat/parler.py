"""The collators and dataset loading of Parler-TTS, as CapSpeech trains it."""

import os
from collections.abc import Callable, Sequence, Sized
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from wavefeed.audio.load import load_audio
from wavefeed.audio.resample import resample
from wavefeed.audio.samples import Samples
from wavefeed.errors import Error, SettingError, warn
from wavefeed.tasks.parts.padding import lengths, pad
from wavefeed.tensors import as_tensors
from wavefeed.text.marks import IGNORED

__all__ = [
    "DataCollatorEncodecWithPadding",
    "DataCollatorParlerTTSWithPadding",
    "convert_dataset_str_to_list",
    "load_multiple_datasets",
]


@dataclass
class DataCollatorEncodecWithPadding:
    """A collator from rows to a codec's input, through its Hugging Face feature extractor.

    `len_audio` is taken after any cut.
    """

    feature_extractor: Any
    audio_column_name: str
    librittsr_dir: str | None = None
    other_dir: str | None = None
    feature_extractor_input_name: str = "input_values"
    max_length: int | None = None
    padding: str | None = "longest"

    def __call__(self, features: list[dict[str, Any]]) -> Any:
        clips = [self._clip(feature) for feature in features]
        rate = self.feature_extractor.sampling_rate
        batch = self.feature_extractor(
            clips, sampling_rate=rate, return_tensors="pt", padding=self.padding, max_length=self.max_length
        )
        batch["len_audio"] = as_tensors(lengths(clips)[:, None])
        return batch

    def _clip(self, feature: dict[str, Any]) -> Samples:
        column = self.audio_column_name if self.audio_column_name in feature else "audio_path"
        location = _location(feature[column], feature.get("source"), self.librittsr_dir, self.other_dir)
        samples, rate = load_audio(location)
        codec_rate = self.feature_extractor.sampling_rate
        count = -(-len(samples) * codec_rate // rate)  # librosa and torchaudio round up
        samples = resample(samples, rate, codec_rate)
        return np.pad(samples, (0, count - len(samples)))[: self.max_length]


@dataclass
class DataCollatorParlerTTSWithPadding:
    """A collator for items of delayed `labels`, `input_ids` and `prompt_input_ids`. Nothing is cut."""

    prompt_tokenizer: Any
    description_tokenizer: Any
    padding: str | bool = "longest"
    pad_to_multiple_of: int | None = None
    prompt_max_length: int | None = None
    description_max_length: int | None = None
    audio_max_length: int | None = None

    def __call__(self, features: list[dict[str, Any]]) -> dict[str, Any]:
        labels = [np.asarray(feature["labels"], np.int64).T for feature in features]
        fixed_length = self.audio_max_length if self.padding == "max_length" else None
        batch = {"labels": as_tensors(pad(labels, IGNORED, length=_fitting(fixed_length, labels)))}

        descriptions = [list(feature["input_ids"]) for feature in features]
        batch.update(self._padded(descriptions, self.description_tokenizer, self.description_max_length))

        prompts = [list(feature["prompt_input_ids"]) for feature in features]
        for key, tensor in self._padded(prompts, self.prompt_tokenizer, self.prompt_max_length).items():
            batch[f"prompt_{key}"] = tensor
        return batch

    def _padded(self, rows: list[list[int]], tokenizer: Any, max_length: int | None) -> Any:
        return tokenizer.pad(
            {"input_ids": rows},
            return_tensors="pt",
            padding=self.padding,
            pad_to_multiple_of=self.pad_to_multiple_of,
            max_length=_fitting(max_length, rows),
        )


def _fitting(length: int | None, rows: Sequence[Sized]) -> int | None:
    """The length to pad to, raised to that of the longest row so that none is cut. An unset length stays unset."""
    if not length:
        return length
    return max(length, *map(len, rows))


def convert_dataset_str_to_list(
    dataset_names: str | list[str],
    splits: str | list[str] | None = None,
    dataset_samples: str | list[float] | None = None,
    default_split: str = "train",
) -> list[dict[str, Any]]:
    """A `name`, `split` and `samples` for each dataset, from `+`-joined strings."""
    names = _parts(dataset_names)
    split_names = [default_split] * len(names) if splits is None else _parts(splits)
    weights = [None] * len(names) if dataset_samples is None else [float(part) for part in _parts(dataset_samples)]
    if not len(names) == len(split_names) == len(weights):
        raise SettingError(
            f"{len(names)} datasets, {len(split_names)} splits and {len(weights)} weights: give one for each."
        )
    parts = zip(names, split_names, weights, strict=True)
    return [{"name": name, "split": split, "samples": weight} for name, split, weight in parts]


def load_multiple_datasets(
    accelerator: Any,
    dataset_names: str | list[str],
    splits: str | list[str] | None = None,
    label_column_names: list[str] | None = None,
    stopping_strategy: str = "first_exhausted",
    dataset_samples: str | list[float] | None = None,
    streaming: bool = False,
    seed: int | None = None,
    id_column_name: str | None = None,
    columns_to_keep: Any = None,
    prompt_column_name: str | None = None,
    sampling_rate: int | None = None,
    audio_column_name: str | None = None,
    logger: Any = None,
    librittsr_dir: str | None = None,
    other_dir: str | None = None,
    **kwargs: Any,
) -> Any:
    """The datasets' rows whose audio exists, concatenated, or interleaved when streaming or weighted."""
    import datasets

    entries = convert_dataset_str_to_list(dataset_names, splits, dataset_samples)
    exists = partial(_exists, librittsr_dir, other_dir)
    parts = []
    for entry in entries:
        main_process_first = nullcontext() if accelerator is None else accelerator.local_main_process_first()
        with main_process_first:
            part = datasets.load_dataset(entry["name"], split=entry["split"], streaming=streaming, **kwargs)
            present = part.column_names or next(iter(part), ())  # a stream may not know its columns
            part = _with_audio(part, entry["name"], exists, logger)
        if columns_to_keep is not None:
            part = part.remove_columns([name for name in present if name not in columns_to_keep])
        parts.append(part)
    if len(parts) == 1:
        return parts[0]
    if dataset_samples is None and not streaming:
        return datasets.concatenate_datasets(parts)
    odds = None
    if dataset_samples is not None:
        weights = [entry["samples"] for entry in entries]
        odds = [weight / sum(weights) for weight in weights]
    # Without a seed each rank would draw another order, and sharding that would lose and repeat rows.
    return datasets.interleave_datasets(parts, odds, seed=seed or 0, stopping_strategy=stopping_strategy)


def _with_audio(dataset: Any, name: str, exists: Callable[[dict[str, Any]], bool], logger: Any) -> Any:
    """The dataset without the rows whose audio is missing, which are reported."""
    report = warn if logger is None else logger.warning

    def exists_or_reported(row: dict[str, Any]) -> bool:
        found = exists(row)
        if not found:
            report(f"{name}: left out {row['audio_path']}, which is missing.")
        return found

    if not hasattr(dataset, "num_rows"):  # a stream has no total, so each row is reported as it goes by
        return dataset.filter(exists_or_reported)
    # Not `filter`, whose cached result would outlast changes to the files.
    located = dataset.select_columns([column for column in ("audio_path", "source") if column in dataset.column_names])
    kept = [place for place, row in enumerate(located) if exists(row)]
    if not kept:
        raise Error(f"{name}: no row's `audio_path` exists. Check librittsr_dir and other_dir.")
    if len(kept) < len(dataset):
        report(f"{name}: left out {len(dataset) - len(kept):,} of {len(dataset):,} rows, whose audio is missing.")
    return dataset.select(kept)


def _exists(librittsr_dir: str | None, other_dir: str | None, row: dict[str, Any]) -> bool:
    path = row["audio_path"]
    return bool(path) and os.path.exists(_location(path, row.get("source"), librittsr_dir, other_dir))


def _location(path: str, source: str | None, librittsr_dir: str | None, other_dir: str | None) -> str:
    folder = librittsr_dir if source == "libritts-r" else other_dir
    return os.path.join(folder or "", path)


def _parts(joined: Any) -> list[Any]:
    return joined.split("+") if isinstance(joined, str) else list(joined)
