"""FunASR's audio datasets.

They need FunASR only to look up names in its registry. To train with them, call `register()` before `funasr.bin.train`,
and keep your config. As in FunASR, both datasets average a file's channels. Relative paths start from the manifest's
folder if the audio is there, and otherwise from the working folder.

The matching tasks are `wavefeed.tasks.ASR` and `wavefeed.tasks.SpeechLLM(layout="aligned")`.

| In the original, or in its first versions | Here |
| --- | --- |
| Audio is not resampled. | It is resampled to `fs`. |
| The last N mod ranks rows are lost. | Every row is in one rank's shard, and a short shard repeats a row. |
| Rows over a length limit are dropped silently. | A warning counts them. |
| The last of `data_split_num` slices may be empty. | A list's manifests are divided evenly. |
| A blank line, or a row without `prompt`, crashes. | The line is skipped, and the prompt is `""`. |
| A row with only `text` crashes. | The index returns its string. The datasets drop such rows, and log their count. |
| WAV in an ark crashes, and a matrix is treated as audio. | The WAV is read, and the matrix is used as the features. |
| `oss:` and `odps:` paths give `None`. | They are read through fsspec, or an error says what is missing. |
| `AudioLLMDataset` cannot return an item. | It gives the aligned layout, with one audio slot per token. |
| `AudioLLMDataset` pads all integers with one value. | Labels are padded with -100, other ids with `int_pad_value`. |
| Byte-level BPE merges the prompt's last space into the first word. | The two are encoded separately. |

With that merge, the original never trains the first word of a transcript.
"""

import os
from functools import cached_property, partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from wavefeed.audio import load
from wavefeed.audio.samples import Samples
from wavefeed.compat.funasr_index import corpus_for, has_sharding_sampler, shard_for_rank
from wavefeed.errors import SettingError, log_note
from wavefeed.storage.ark import matrix_at
from wavefeed.tables.row import Row, blame
from wavefeed.tasks.parts.layout import Layout
from wavefeed.tasks.parts.padding import pad
from wavefeed.tasks.speech_llm import PROMPT, aligned_prompt

__all__ = ["AudioDataset", "AudioLLMDataset", "IndexedDatasetJsonl", "extract_features", "load_audio", "register"]

DatasetItem = dict[str, Any]


def load_audio(audio_path: str | os.PathLike[str], fs: int = 16_000) -> torch.Tensor:
    """Return channel 0 of an audio file as a float32 tensor.

    Args:
        audio_path: The path of a file, or of a WAV in an ark.
        fs: The sample rate in Hz to resample to.
    """
    samples, _ = load.load_audio(audio_path, rate=fs, channel=0)
    return torch.from_numpy(samples)


def extract_features(data: Any, date_type: str = "sound", frontend: Any = None) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the features of one clip, and their length as a tensor shaped (1,).

    Args:
        data: The clip's samples, or its features.
        date_type: `"sound"` if `data` holds samples. With any other value, `data` is returned as the features. The
            spelling is FunASR's.
        frontend: FunASR's front end. With None, `data` is returned as the features.
    """
    values = data if isinstance(data, torch.Tensor) else torch.from_numpy(np.array(data, np.float32))
    length = torch.tensor([len(values)], dtype=torch.int32)
    if date_type != "sound" or frontend is None:
        return values, length
    features, feature_length = frontend(values[None], length)
    return features[0], feature_length


class IndexedDatasetJsonl(Dataset[DatasetItem | str]):
    """An index of the rows in a manifest, or in a file that lists manifests.

    An item is a dict of `source`, `prompt`, `target`, `source_len` and `target_len`. A row with only text gives its
    string.

    Args:
        path: The path of the manifest or the list.
        shard: Keep only this rank's contiguous part of the rows under torch.distributed. Pass False if your sampler
            shards. The index never shards under FunASR's `DataloaderMapStyle` or with a `batch_sampler` setting,
            because FunASR's samplers shard.
        **kwargs: The settings of a `dataset_conf`. These are used: `data_split_num`, `data_split_i`, and the `min_` and
            `max_` limits of `source_length`, `target_length` and `token_length`. Under FunASR's data loader, its
            default limits also apply: 2,048, 2,048 and 2,200.
    """

    def __init__(self, path: str | os.PathLike[str], shard: bool = True, **kwargs: Any) -> None:
        self._corpus = shard_for_rank(corpus_for(path, kwargs), shard and not has_sharding_sampler(kwargs))

    def __len__(self) -> int:
        return len(self._corpus)

    def __getitem__(self, index: int) -> DatasetItem | str:
        row = self._corpus[index]
        with blame(row):
            if _is_text_alone(row):
                return row.text()
            row.clip()  # raises an error if the row has no audio
            return {
                "source": row["audio"],
                "prompt": row.get("prompt", ""),
                "target": row.text(),
                "source_len": row.get("source_len", 0),
                "target_len": row.get("target_len", 0),
            }

    def get_source_len(self, item: DatasetItem | str) -> int:
        """Return an item's `source_len`, by which FunASR's samplers make batches.

        Args:
            item: An item of this index.
        """
        return 0 if isinstance(item, str) else item.get("source_len", 0)

    def get_target_len(self, item: DatasetItem | str) -> int:
        """Return an item's `target_len`, by which FunASR's samplers make batches.

        Args:
            item: An item of this index.
        """
        return 0 if isinstance(item, str) else item.get("target_len", 0)


class _SpeechIndex(IndexedDatasetJsonl):
    """An index of only the rows with audio, since other rows cannot be in a batch of speech."""

    def __init__(self, path: str | os.PathLike[str], shard: bool, settings: dict[str, Any]) -> None:
        corpus = corpus_for(path, settings)
        with_audio = corpus.filter(lambda row: not _is_text_alone(row))
        dropped = len(corpus) - len(with_audio)
        if dropped:
            message = f"{path}: dropped {dropped:,} of {len(corpus):,} rows, which have text but no audio."
            log_note(message)
        self._corpus = shard_for_rank(with_audio, shard)

    def __getitem__(self, index: int) -> DatasetItem | str:
        item = super().__getitem__(index)
        if isinstance(item, dict) and "aishell" in item["source"] and self._corpus[index].get("text_language") != "en":
            item["target"] = item["target"].replace(" ", "")  # as FunASR does: this corpus has spaces between its words
        return item

    def lengths(self, column: str, default: int) -> list[Any]:
        values = self._corpus.column(column).to_pylist() if column in self._corpus.columns else [None] * len(self)
        return [default if value is None else value for value in values]


class _SpeechDataset(Dataset[DatasetItem]):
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
        """Return an item's `source_len`, by which FunASR's samplers make batches.

        Args:
            index: The item's index.
        """
        return self._source_lengths[index]

    def get_target_len(self, index: int) -> Any:
        """Return an item's `target_len`, by which FunASR's samplers make batches.

        Args:
            index: The item's index.
        """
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

    def collator(self, samples: list[DatasetItem]) -> DatasetItem:
        """Join items into a batch, and pad their tensors.

        Args:
            samples: The items.
        """
        batch: DatasetItem = {}
        for key, first in samples[0].items():
            batch[key] = [sample[key] for sample in samples]
            if isinstance(first, torch.Tensor):
                default = self.float_pad_value if first.is_floating_point() else self.int_pad_value
                arrays = [tensor.numpy(force=True) for tensor in batch[key]]
                batch[key] = torch.from_numpy(pad(arrays, self._padding.get(key, default)))
        return batch

    def _speech(self, index: int) -> DatasetItem:
        """Return an item's `speech` and `speech_lengths`. A matrix in an ark is used as the features."""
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
        """Return the features of a `source` from an index in FunASR's registry, which has no rows."""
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

    def _text(self, target: str) -> DatasetItem:
        text = target if self.tokenizer is None else torch.tensor(self.tokenizer.encode(target), dtype=torch.int64)
        return {"text": text, "text_lengths": torch.tensor([len(text)], dtype=torch.int32)}


class AudioDataset(_SpeechDataset):
    """A dataset for speech recognition. An item has `speech`, `speech_lengths`, `text` and `text_lengths`.

    Args:
        path: The path of a manifest, or of a file that lists manifests.
        frontend: FunASR's front end, which computes the features. Audio is resampled to its `fs`. With None, `speech`
            holds the samples at 16,000 Hz.
        tokenizer: The tokenizer for `text`. With None, `text` is a string.
        int_pad_value: The padding value of integer tensors.
        float_pad_value: The padding value of float tensors.
        **kwargs: The settings of a `dataset_conf`. They include `shard` and the other settings of
            `IndexedDatasetJsonl`. `index_ds`, `preprocessor_speech` and `preprocessor_text` are names in FunASR's
            registry, and each preprocessor may have a `_conf` dict. With `is_training=False`, no preprocessors run.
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

    def __getitem__(self, index: int) -> DatasetItem:
        return self._speech(index) | self._text(self._target(index))


class AudioLLMDataset(_SpeechDataset):
    """A dataset for a speech LLM. An item has the keys of `AudioDataset` and of `SpeechLLM`'s aligned layout.

    This dataset never shards its rows among the ranks.

    Args:
        path: The path of a manifest, or of a file that lists manifests.
        index_ds: The name of an index class in FunASR's registry. None or `"IndexDSJsonl"` selects the built-in index.
        frontend: FunASR's front end, which computes the features. Audio is resampled to its `fs`. With None, `speech`
            holds the samples at 16,000 Hz.
        tokenizer: The language model's tokenizer. It is required.
        int_pad_value: The padding value of `input_ids` and `text`. Labels are padded with -100.
        float_pad_value: The padding value of float tensors.
        **kwargs: The settings of a `dataset_conf`. They include `prompt` and the settings of `IndexedDatasetJsonl`.
            `preprocessor_speech` and `preprocessor_text` are names in FunASR's registry, and each may have a `_conf`
            dict.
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

    def __getitem__(self, index: int) -> DatasetItem:
        target = self._target(index)
        arrays = self._layout.aligned(aligned_prompt(self.prompt), target)
        layout = {key: torch.from_numpy(array) for key, array in arrays.items()}
        return self._speech(index) | self._text(target) | layout


def register() -> None:
    """Replace `AudioDataset` and `AudioLLMDataset` in FunASR's `dataset_classes` with the classes of this module."""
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
    """Return the registered preprocessor that the option `key` names, built with its `_conf`, or None."""
    name = options.get(key)
    if not name:
        return None
    settings = options.get(f"{key}_conf") or {}
    return _registered("preprocessor_classes", name)(**settings)


def _is_text_alone(row: Row) -> bool:
    return row.get("audio") is None and row.get("text") is not None
