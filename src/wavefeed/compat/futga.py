"""FUTGA's captioning dataset."""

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
from wavefeed.tasks.parts.captions import captions_in, drawn_caption, timed_caption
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
MAX_LENGTH = 2048


@dataclass
class DataArguments:
    """Where the captions and the stored features lie, under the original's names."""

    data_path: str = "./MusicCaps"
    feat_folder: str = "./MusicCaps/music_feat"


def preprocess(sources: str, tokenizer: Any, metadata: Any, prompt_pattern: str = TEMPLATE) -> dict[str, Any]:
    """`input_ids` and `labels` of one caption, each a pair: what lies left of the audio, and what lies right of it."""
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
    """The result of `preprocess`, with each line of the caption timed by `metadata`."""
    return preprocess(timed_caption(sources, metadata), tokenizer, metadata, prompt_pattern)


class LazySupervisedDataset(Dataset[dict[str, Any]]):
    """Items of `input_ids` and `labels` as `preprocess` gives them, with `speeches` and `audios` as they are stored."""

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
            caption = drawn_caption(captions_in(row["caption"]), random.random())  # Trainer and DataLoader seed this
            stored = self._folder.read(self._folder.locate(row.id))
            return preprocess(caption, self.tokenizer, None) | {"speeches": stored["speech"], "audios": stored["audio"]}


@dataclass
class DataCollatorForSupervisedDataset:
    """A collator that gives the items' four keys, as lists without padding."""

    tokenizer: Any

    def __call__(self, instances: list[dict[str, Any]]) -> dict[str, list[Any]]:
        return {key: [item[key] for item in instances] for key in ("input_ids", "labels", "speeches", "audios")}


def make_supervised_data_module(tokenizer: Any, data_args: DataArguments) -> dict[str, Any]:
    """Keyword arguments for Trainer."""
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
