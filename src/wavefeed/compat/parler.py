"""The collators and dataset loading of Parler-TTS, and of CapSpeech's fork of it.

This module replaces `training.data` in Parler-TTS's script, and also accepts the arguments of CapSpeech's scripts. The
matching tasks are `wavefeed.tasks.CodecAudio` and `wavefeed.tasks.CodecTTS`.

| In the original | Here |
| --- | --- |
| `len_audio` is measured before truncation, so a long clip shortens other rows' codes. | It is measured after. |
| A missing file is skipped in one column only, so later codes get the wrong text. | That is an error. |
| Weights, streaming and a missing `splits` crash. | They work. Without a `seed`, interleaving uses 0 on all ranks. |
| CapSpeech drops rows without audio silently. | A warning counts them. When streaming, each row is named. |
"""

import os
import tempfile
from collections.abc import Sequence, Sized
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from wavefeed.audio.load import load_audio
from wavefeed.audio.resample import resample
from wavefeed.audio.samples import Samples
from wavefeed.compat.parler_datasets import convert_dataset_str_to_list, load_multiple_datasets, location_of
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
    """A collator that turns rows into a codec's input, using the codec's Hugging Face feature extractor.

    A row's audio is a decoded array, a file's bytes, or a path. A relative path starts from the folder of the row's
    `source`. The batch has the feature extractor's keys and `len_audio`, the number of samples after any truncation.

    Args:
        feature_extractor: The codec's feature extractor. Audio is resampled to its sample rate.
        audio_column_name: The column that holds the audio. A row without this column uses `audio_path`.
        librittsr_dir: The folder of the source `"libritts-r"`.
        other_dir: The folder of every other source that has no folder of its own.
        feature_extractor_input_name: Not used.
        max_length: Truncate each clip to this many samples.
        padding: The feature extractor's padding strategy, such as `"longest"` or `"max_length"`.
        librittsrmix_dir: The folder of the source `"libritts-r"`, if `librittsr_dir` is not set.
        mls_dir: The folder of the source `"mls"`.
        gigaspeech_dir: The folder of the source `"gigaspeech"`.
        commonvoice_dir: The folder of the source `"commonvoice"`.
        emilia_dir: The folder of the source `"emilia"`.
    """

    feature_extractor: Any
    audio_column_name: str
    librittsr_dir: str | None = None
    other_dir: str | None = None
    feature_extractor_input_name: str = "input_values"
    max_length: int | None = None
    padding: str | None = "longest"
    _: KW_ONLY
    librittsrmix_dir: str | None = None
    mls_dir: str | None = None
    gigaspeech_dir: str | None = None
    commonvoice_dir: str | None = None
    emilia_dir: str | None = None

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
        samples, rate = self._decoded(feature[column], feature.get("source"))
        codec_rate = self.feature_extractor.sampling_rate
        count = -(-len(samples) * codec_rate // rate)  # librosa and torchaudio round up
        samples = resample(samples, rate, codec_rate)
        return np.pad(samples, (0, count - len(samples)))[: self.max_length]

    def _decoded(self, audio: Any, source: str | None) -> tuple[Samples, int]:
        if isinstance(audio, str | os.PathLike):
            return load_audio(location_of(os.fspath(audio), source, vars(self)))
        if isinstance(audio, dict) and audio.get("array") is None:
            return _from_bytes(audio["bytes"]) if audio.get("bytes") else self._decoded(audio["path"], source)
        return np.asarray(audio["array"], np.float32), audio["sampling_rate"]


@dataclass
class DataCollatorParlerTTSWithPadding:
    """A collator for items with delayed `labels`, `input_ids` and `prompt_input_ids`.

    Nothing is truncated. If a row is longer than a maximum length, the batch is padded to that row.

    Args:
        prompt_tokenizer: The tokenizer that pads the spoken text.
        description_tokenizer: The tokenizer that pads the description.
        padding: The padding strategy, such as `"longest"` or `"max_length"`.
        pad_to_multiple_of: Round the padded length of both texts up to a multiple of this number.
        prompt_max_length: The length of the spoken text in tokens, with `padding="max_length"`.
        description_max_length: The length of the description in tokens, with `padding="max_length"`.
        audio_max_length: The length of the labels in steps, with `padding="max_length"`.
    """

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


def _from_bytes(data: bytes) -> tuple[Samples, int]:
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        return load_audio(file.name)


def _fitting(length: int | None, rows: Sequence[Sized]) -> int | None:
    """Return the length to pad to, raised to the longest row so that no row is truncated. None stays None."""
    if not length:
        return length
    return max(length, *map(len, rows))
