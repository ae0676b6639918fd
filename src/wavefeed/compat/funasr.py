"""FunASR's audio datasets."""

import os
from functools import cached_property, partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from wavefeed.audio import load
from wavefeed.audio.samples import Samples
from wavefeed.compat.funasr_index import corpus_for, has_sharding_sampler, share_of
from wavefeed.errors import SettingError, log_note
from wavefeed.storage.ark import matrix_at
from wavefeed.tables.row import Row, blame
from wavefeed.tasks.parts.layout import Layout
from wavefeed.tasks.parts.padding import pad
from wavefeed.tasks.speech_llm import PROMPT, aligned_prompt

__all__ = ["AudioDataset", "AudioLLMDataset", "IndexedDatasetJsonl", "extract_features", "load_audio", "register"]

Item = dict[str, Any]


def load_audio(audio_path: str | os.PathLike[str], fs: int = 16_000) -> torch.Tensor:
    """Channel 0 of a file, or of a WAV in an ark, at the rate `fs`."""
    samples, _ = load.load_audio(audio_path, rate=fs, channel=0)
    return torch.from_numpy(samples)


def extract_features(data: Any, date_type: str = "sound", frontend: Any = None) -> tuple[torch.Tensor, torch.Tensor]:
    """The front end's features of one clip, and their length shaped (1,). Data of another type are the features."""
    values = data if isinstance(data, torch.Tensor) else torch.from_numpy(np.array(data, np.float32))
    length = torch.tensor([len(values)], dtype=torch.int32)
    if date_type != "sound" or frontend is None:
        return values, length
    features, feature_length = frontend(values[None], length)
    return features[0], feature_length


class IndexedDatasetJsonl(Dataset[Item | str]):
    """The rows of a manifest, or of a file that lists some. `kwargs` are those of a `dataset_conf`.

    Under torch.distributed it has this rank's contiguous share, unless `shard` is false. Under FunASR's own data
    loader it has all rows, since that one's samplers shard.
    """

    def __init__(self, path: str | os.PathLike[str], shard: bool = True, **kwargs: Any) -> None:
        self._corpus = share_of(corpus_for(path, kwargs), shard and not has_sharding_sampler(kwargs))

    def __len__(self) -> int:
        return len(self._corpus)

    def __getitem__(self, index: int) -> Item | str:
        row = self._corpus[index]
        with blame(row):
            if _is_text_alone(row):
                return row.text()
            row.clip()  # says why, if the row has no audio
            return {
                "source": row["audio"],
                "prompt": row.get("prompt", ""),
                "target": row.text(),
                "source_len": row.get("source_len", 0),
                "target_len": row.get("target_len", 0),
            }

    def get_source_len(self, item: Item | str) -> int:
        """An item's `source_len`, by which FunASR's samplers make batches."""
        return 0 if isinstance(item, str) else item.get("source_len", 0)

    def get_target_len(self, item: Item | str) -> int:
        """An item's `target_len`, by which FunASR's samplers make batches."""
        return 0 if isinstance(item, str) else item.get("target_len", 0)


class _SpeechIndex(IndexedDatasetJsonl):
    """An index of only the rows with audio, which alone can be in a batch of speech."""

    def __init__(self, path: str | os.PathLike[str], shard: bool, settings: dict[str, Any]) -> None:
        corpus = corpus_for(path, settings)
        spoken = corpus.filter(lambda row: not _is_text_alone(row))
        left_out = len(corpus) - len(spoken)
        if left_out:
            message = f"{path}: left out {left_out:,} of {len(corpus):,} rows, which hold text alone."
            log_note(message)
        self._corpus = share_of(spoken, shard)

    def __getitem__(self, index: int) -> Item | str:
        item = super().__getitem__(index)
        if isinstance(item, dict) and "aishell" in item["source"] and self._corpus[index].get("text_language") != "en":
            item["target"] = item["target"].replace(" ", "")  # as FunASR does: this corpus has spaces between its words
        return item

    def lengths(self, column: str, default: int) -> list[Any]:
        values = self._corpus.column(column).to_pylist() if column in self._corpus.columns else [None] * len(self)
        return [default if value is None else value for value in values]


class _SpeechDataset(Dataset[Item]):
    """The base of both datasets, which reads speech and text and pads them into batches."""

    def __init__(
        self,
        index_ds: Any,
        frontend: Any,
        tokenizer: Any,
        int_pad_value: int,
        float_pad_value: float,
        settings: dict[str, Any],
    ) -> None:
        self.index_ds = index_ds
        self.frontend = frontend
        self.tokenizer = tokenizer
        self.int_pad_value = int_pad_value
        self.float_pad_value = float_pad_value
        self.fs: int = 16_000 if frontend is None else frontend.fs
        self.preprocessor_speech = _preprocessor("preprocessor_speech", settings)
        self.preprocessor_text = _preprocessor("preprocessor_text", settings)
        self._padding: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self.index_ds)

    def get_source_len(self, index: int) -> Any:
        """An item's `source_len`, by which FunASR's samplers make batches."""
        return self._source_lengths[index]

    def get_target_len(self, index: int) -> Any:
        """An item's `target_len`, by which FunASR's samplers make batches."""
        return self._target_lengths[index]

    @cached_property
    def _source_lengths(self) -> list[Any]:
        return self._lengths("source_len", 1)

    @cached_property
    def _target_lengths(self) -> list[Any]:
        return self._lengths("target_len", 0)

    def _lengths(self, name: str, default: int) -> list[Any]:
        index = self.index_ds
        if isinstance(index, _SpeechIndex):
            return index.lengths(name, default)
        return [getattr(index, f"get_{name}")(index[number]) for number in range(len(index))]

    def collator(self, samples: list[Item]) -> Item:
        """The batch of these items."""
        batch: Item = {}
        for key, first in samples[0].items():
            batch[key] = [sample[key] for sample in samples]
            if isinstance(first, torch.Tensor):
                usual = self.float_pad_value if first.is_floating_point() else self.int_pad_value
                arrays = [tensor.numpy(force=True) for tensor in batch[key]]
                batch[key] = torch.from_numpy(pad(arrays, self._padding.get(key, usual)))
        return batch

    def _speech(self, index: int) -> Item:
        """An item's `speech` and `speech_lengths`. A matrix in an ark is the features already."""
        if isinstance(self.index_ds, IndexedDatasetJsonl):
            speech, length = self._row_features(self.index_ds._corpus[index])
        else:
            speech, length = self._source_features(self.index_ds[index]["source"])
        return {"speech": speech, "speech_lengths": length.to(torch.int32)}

    def _row_features(self, row: Row) -> tuple[Any, Any]:
        with blame(row):
            matrix = matrix_at(row.clip().location)
            if matrix:
                return extract_features(matrix.read(), "fbank")
            return self._features(row.audio(self.fs))

    def _source_features(self, source: Any) -> tuple[Any, Any]:
        """The features of a `source` from an index in FunASR's registry, which has no rows."""
        matrix = matrix_at(source)
        if matrix:
            return extract_features(matrix.read(), "fbank")
        return self._features(load.load_audio(source, rate=self.fs)[0])

    def _features(self, samples: Samples) -> tuple[torch.Tensor, torch.Tensor]:
        wave = torch.from_numpy(samples)
        wave = self.preprocessor_speech(wave, fs=self.fs) if self.preprocessor_speech else wave
        return extract_features(wave, frontend=None if self.frontend is None else partial(self.frontend, is_final=True))

    def _target(self, index: int) -> Any:
        target = self.index_ds[index]["target"]
        return self.preprocessor_text(target) if self.preprocessor_text else target

    def _text(self, target: str) -> Item:
        text = target if self.tokenizer is None else torch.tensor(self.tokenizer.encode(target), dtype=torch.int64)
        return {"text": text, "text_lengths": torch.tensor([len(text)], dtype=torch.int32)}


class AudioDataset(_SpeechDataset):
    """Items of `speech`, `speech_lengths`, `text` and `text_lengths`. Its rows are as in `IndexedDatasetJsonl`.

    `kwargs` may give `index_ds` and preprocessors, as for `AudioLLMDataset`. With `is_training=False` it has none.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        frontend: Any = None,
        tokenizer: Any = None,
        int_pad_value: int = -1,
        float_pad_value: float = 0.0,
        **kwargs: Any,
    ) -> None:
        shard = kwargs.get("shard", True) and not has_sharding_sampler(kwargs)
        index = _index_of(path, kwargs.pop("index_ds", None), shard, kwargs)
        preprocessing = kwargs if kwargs.get("is_training", True) else {}
        super().__init__(index, frontend, tokenizer, int_pad_value, float_pad_value, preprocessing)

    def __getitem__(self, index: int) -> Item:
        return self._speech(index) | self._text(self._target(index))


class AudioLLMDataset(_SpeechDataset):
    """Items with `AudioDataset`'s keys and the aligned layout's.

    `kwargs` may give `prompt`, and `preprocessor_speech` and `preprocessor_text` with their `_conf` dicts. These two
    and `index_ds` are names from FunASR's registry.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        index_ds: str | None = None,
        frontend: Any = None,
        tokenizer: Any = None,
        int_pad_value: int = -1,
        float_pad_value: float = 0.0,
        **kwargs: Any,
    ) -> None:
        index = _index_of(path, index_ds, False, kwargs)
        super().__init__(index, frontend, tokenizer, int_pad_value, float_pad_value, kwargs)
        self.prompt: str = kwargs.get("prompt", PROMPT)
        self._layout = Layout(tokenizer)
        self._padding = self._layout.aligned_padding() | {"input_ids": int_pad_value}

    def __getitem__(self, index: int) -> Item:
        target = self._target(index)
        arrays = self._layout.aligned(aligned_prompt(self.prompt), target)
        layout = {key: torch.from_numpy(array) for key, array in arrays.items()}
        return self._speech(index) | self._text(target) | layout


def register() -> None:
    """Enter `AudioDataset` and `AudioLLMDataset` in FunASR's `dataset_classes`, in place of FunASR's own."""
    for dataset in (AudioDataset, AudioLLMDataset):
        _tables().register("dataset_classes", dataset.__name__)(dataset)


def _index_of(path: str | os.PathLike[str], name: str | None, shard: bool, settings: dict[str, Any]) -> Any:
    if name in (None, "IndexDSJsonl"):
        return _SpeechIndex(path, shard, settings)
    return _registered("index_ds_classes", name)(path, **settings)


def _tables() -> Any:
    try:
        return import_module("funasr.register").tables
    except ImportError as error:
        raise SettingError(f"FunASR's registry is needed, but cannot be imported: {error}. Install funasr.") from None


def _registered(table: str, name: str | None) -> Any:
    classes = getattr(_tables(), table, {})
    if name not in classes:
        raise SettingError(f"FunASR's {table} has no {name!r}. It has: {', '.join(classes) or 'nothing'}.")
    return classes[name]


def _preprocessor(key: str, options: dict[str, Any]) -> Any:
    """The registered preprocessor that the option `key` names, made with its `_conf`; or None."""
    name = options.get(key)
    if not name:
        return None
    settings = options.get(f"{key}_conf") or {}
    return _registered("preprocessor_classes", name)(**settings)


def _is_text_alone(row: Row) -> bool:
    return row.get("audio") is None and row.get("text") is not None
