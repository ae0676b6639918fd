"""FUTGA's captioning dataset.

The matching task is `wavefeed.tasks.Captioning`. That task pads its batches and raises an error for a long caption,
while this module truncates the text after the audio at 2,048 tokens.

| In the original | Here |
| --- | --- |
| A feature pickle can run code. | Only NumPy arrays and plain containers are loaded. |
| An `id` can point outside the feature folder. | That is an error. |
| A caption that contains `<SpeechHere>` crashes. | It is plain text. |
| Text is lost if the numbers of clips and lines differ, or a line has no comma. | That is an error. |
| A token that spans the template's end and the caption's start is not trained. | It is trained. |
"""

import os
import random
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import Dataset

from wavefeed.corpus.open import open as open_corpus
from wavefeed.errors import SettingError
from wavefeed.tables.row import blame
from wavefeed.tasks.captioning import ARRAYS, PLACEHOLDER, TEMPLATE
from wavefeed.tasks.parts.captions import captions_in, choose_caption, timed_caption
from wavefeed.tasks.parts.feature_folder import FeatureFolder
from wavefeed.text.encoding import Encoder
from wavefeed.text.marks import IGNORED

__all__ = [
    "IGNORE_INDEX",
    "MAX_LENGTH",
    "DataArguments",
    "DataCollatorForSupervisedDataset",
    "LazySupervisedDataset",
    "make_supervised_data_module",
    "preprocess",
    "preprocess_v1",
]

IGNORE_INDEX = IGNORED
"""The label of tokens that are not trained on."""
MAX_LENGTH = 2048
"""The number of tokens at which the text after the audio is truncated."""


@dataclass
class DataArguments:
    """The locations of the captions and the stored features.

    Args:
        data_path: The path of the manifest with the captions.
        feat_folder: The folder with one feature file for each row's `id`.
    """

    data_path: str = "./MusicCaps"
    feat_folder: str = "./MusicCaps/music_feat"


def preprocess(sources: str, tokenizer: Any, metadata: Any, prompt_pattern: str = TEMPLATE) -> dict[str, Any]:
    """Return the `input_ids` and `labels` of one caption. Each is a pair of tensors: before and after the audio.

    Args:
        sources: The caption.
        tokenizer: The language model's tokenizer.
        metadata: Not used.
        prompt_pattern: The text before the caption, with `<SpeechHere>` where the audio goes.
    """
    before, placeholder, after = prompt_pattern.partition(PLACEHOLDER)
    if not placeholder:
        raise SettingError(f"prompt_pattern must hold {PLACEHOLDER}.")
    encode = Encoder(tokenizer, allowed_special="all")  # as in FUTGA, whose templates and captions may spell them
    left = _ids(encode(before))
    right = encode(after + sources)[:MAX_LENGTH]
    # A token that spans the template's end and the caption's start belongs to the caption.
    template_length = _common_prefix_length(encode(after), right)
    left_labels = torch.full_like(left, IGNORE_INDEX)
    right_labels = _ids([IGNORE_INDEX] * template_length + right[template_length:])
    return {"input_ids": (left, _ids(right)), "labels": (left_labels, right_labels)}


def preprocess_v1(sources: str, tokenizer: Any, metadata: Any, prompt_pattern: str = TEMPLATE) -> dict[str, Any]:
    """Return the result of `preprocess` for a caption whose lines begin with the times of their clips.

    Args:
        sources: The caption, with one line per clip.
        tokenizer: The language model's tokenizer.
        metadata: A dict with `clips`, the list of the clips' lengths, and `duration`, the total length.
        prompt_pattern: The text before the caption, with `<SpeechHere>` where the audio goes.
    """
    return preprocess(timed_caption(sources, metadata), tokenizer, metadata, prompt_pattern)


class LazySupervisedDataset(Dataset[dict[str, Any]]):
    """A dataset of captions with stored features.

    An item has `input_ids` and `labels` as `preprocess` returns them, and the stored arrays as `speeches` and `audios`.

    Args:
        data_path: The path of a manifest whose rows have an `id` and a `caption`.
        tokenizer: The language model's tokenizer.
        data_args: The arguments that name the feature folder.
    """

    def __init__(self, data_path: str | os.PathLike[str], tokenizer: Any, data_args: DataArguments) -> None:
        self.tokenizer = tokenizer
        self.data_args = data_args
        self._corpus = open_corpus(data_path)
        self._folder = FeatureFolder(data_args.feat_folder, ARRAYS)

    def __len__(self) -> int:
        return len(self._corpus)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = self._corpus[index]
        with blame(row):
            caption = choose_caption(captions_in(row["caption"]), random.random())  # Trainer and DataLoader seed this
            stored = self._folder.read(self._folder.locate(row.id))
            return preprocess(caption, self.tokenizer, None) | {"speeches": stored["speech"], "audios": stored["audio"]}


@dataclass
class DataCollatorForSupervisedDataset:
    """A collator that returns the items' four keys as lists, without padding.

    Args:
        tokenizer: Not used.
    """

    tokenizer: Any

    def __call__(self, instances: list[dict[str, Any]]) -> dict[str, list[Any]]:
        return {key: [item[key] for item in instances] for key in ("input_ids", "labels", "speeches", "audios")}


def make_supervised_data_module(tokenizer: Any, data_args: DataArguments) -> dict[str, Any]:
    """Return `train_dataset`, `eval_dataset` (None) and `data_collator` as keyword arguments for Trainer.

    Args:
        tokenizer: The language model's tokenizer.
        data_args: The locations of the captions and the stored features.
    """
    return {
        "train_dataset": LazySupervisedDataset(data_args.data_path, tokenizer, data_args),
        "eval_dataset": None,
        "data_collator": DataCollatorForSupervisedDataset(tokenizer),
    }


def _common_prefix_length(first: list[int], second: list[int]) -> int:
    length = 0
    for one, other in zip(first, second, strict=False):
        if one != other:
            break
        length += 1
    return length


def _ids(values: list[int]) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.int64, device="cpu")
