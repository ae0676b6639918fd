"""Telling a split from a file's path."""

import re

USUAL_SPLITS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "dev", "val"),
    "test": ("test", "testing", "eval", "evaluation"),
}
"""The names that Hugging Face gives to splits, and the words by which it knows their files."""


def is_of_split(path: str, split: str) -> bool:
    """Whether a split's name is a word of `path`, as in data/train-00000.parquet or dev/0.tar."""
    return re.search(rf"(?<![a-zA-Z]){re.escape(split)}(?![a-zA-Z])", path) is not None
