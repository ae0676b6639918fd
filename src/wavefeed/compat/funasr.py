"""FunASR's audio datasets."""

import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from wavefeed.audio import load
from wavefeed.compat.funasr_index import corpus_for, has_sharding_sampler, share_of
from wavefeed.errors import SettingError, log_note
from wavefeed.storage.ark import matrix_at
from wavefeed.tables.row import Row, blame
from wavefeed.tasks.parts.layout import Layout
from wavefeed.tasks.parts.padding import pad
from wavefeed.tasks.speech_llm import PROMPT, aligned_prompt

__all__ = ["AudioDataset", "AudioLLMDataset", "IndexedDatasetJsonl", "extract_features", "load_audio", "register"]

Item = dict[str, Any]
_Extract = Callable[[torch.Tensor], tuple[Any, Any]]
"""A function from a wave to its features and their length."""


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
        return self.index_ds.get_source_len(self.index_ds[index])

    def get_target_len(self, index: int) -> Any:
        """An item's `target_len`, by which FunASR's samplers make batches."""
        return self.index_ds.get_target_len(self.index_ds[index])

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

    def _speech(self, index: int, channel: int | None, extract: _Extract) -> Item:
        """An item's `speech` and `speech_lengths`. A matrix in an ark is the features already."""
        if isinstance(self.index_ds, IndexedDatasetJsonl):
            speech, length = self._row_features(self.index_ds._corpus[index], channel, extract)
        else:
            speech, length = self._source_features(self.index_ds[index]["source"], channel, extract)
        return {"speech": speech, "speech_lengths": length}

    def _row_features(self, row: Row, channel: int | None, extract: _Extract) -> tuple[Any, Any]:
        with blame(row):
            matrix = matrix_at(row.clip().location)
            if matrix:
                return extract_features(matrix.read(), "fbank")
            wave = row.audio(self.fs, channel=row.get("channel", channel))
            return extract(torch.from_numpy(wave))

    def _source_features(self, source: Any, channel: int | None, extract: _Extract) -> tuple[Any, Any]:
        """The features of a `source` from an index in FunASR's registry, which has no rows."""
        matrix = matrix_at(source)
        if matrix:
            return extract_features(matrix.read(), "fbank")
        wave, _ = load.load_audio(source, rate=self.fs, channel=channel)
        return extract(torch.from_numpy(wave))

    def _preprocessed(self, wave: torch.Tensor) -> Any:
        return self.preprocessor_speech(wave, fs=self.fs) if self.preprocessor_speech else wave

    def _target(self, index: int) -> Any:
        target = self.index_ds[index]["target"]
        return self.preprocessor_text(target) if self.preprocessor_text else target

    def _text(self, target: str) -> Item:
        text = target if self.tokenizer is None else torch.tensor(self.tokenizer.encode(target), dtype=torch.int64)
        return {"text": text, "text_lengths": torch.tensor([len(text)], dtype=torch.int32)}


class AudioDataset(_SpeechDataset):
    """Items of `speech`, `speech_lengths`, `text` and `text_lengths`. Its rows are as in `IndexedDatasetJsonl`."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        frontend: Any = None,
        tokenizer: Any = None,
        int_pad_value: int = -1,
        float_pad_value: float = 0.0,
        **kwargs: Any,
    ) -> None:
        index = _SpeechIndex(path, kwargs.get("shard", True) and not has_sharding_sampler(kwargs), kwargs)
        super().__init__(index, frontend, tokenizer, int_pad_value, float_pad_value, kwargs)

    def __getitem__(self, index: int) -> Item:
        forward = None if self.frontend is None else self.frontend.forward
        speech = self._speech(index, 0, lambda wave: extract_features(self._preprocessed(wave), frontend=forward))
        return speech | self._text(self._target(index))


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
        if index_ds in (None, "IndexDSJsonl"):
            index = _SpeechIndex(path, shard=False, settings=kwargs)
        else:
            index = _registered("index_ds_classes", index_ds)(path, **kwargs)
        super().__init__(index, frontend, tokenizer, int_pad_value, float_pad_value, kwargs)
        self.prompt: str = kwargs.get("prompt", PROMPT)
        self._layout = Layout(tokenizer)
        self._padding = self._layout.aligned_padding() | {"input_ids": int_pad_value}

    def __getitem__(self, index: int) -> Item:
        target = self._target(index)
        arrays = self._layout.aligned(aligned_prompt(self.prompt), target)
        layout = {key: torch.from_numpy(array) for key, array in arrays.items()}
        return self._speech(index, None, self._extract) | self._text(target) | layout

    def _extract(self, wave: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        frontend = None if self.frontend is None else partial(self.frontend, is_final=True)
        return extract_features(self._preprocessed(wave), frontend=frontend)


def register() -> None:
    """Enter `AudioLLMDataset` in FunASR's `dataset_classes`, in place of FunASR's own."""
    _tables().register("dataset_classes", "AudioLLMDataset")(AudioLLMDataset)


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
