"""Recognising a split from a file's path."""

import re

USUAL_SPLITS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "dev", "val"),
    "test": ("test", "testing", "eval", "evaluation"),
}
"""Hugging Face's names for the splits, each with the words that mark its files."""
_KINDS = {word: kind for kind, words in USUAL_SPLITS.items() for word in words}
SPLIT_WORD = rf"(?:^|[^a-z])(?P<word>{'|'.join(_KINDS)})(?:[^a-z]|$)"


def is_of_split(path: str, split: str) -> bool:
    """Return whether a split's name is a word in `path`, as in data/train-00000.parquet or dev/0.tar."""
    return re.search(rf"(?<![a-zA-Z]){re.escape(split)}(?![a-zA-Z])", path) is not None


def split_word(name: str) -> str | None:
    """Return the first word of a name or a path that is the name of a split."""
    found = re.search(SPLIT_WORD, name.lower())
    return found[1] if found else None


def kind_of_split(name: str) -> str | None:
    """Return "train", "validation" or "test" for a name such as "dev-clean". Clotho trains on its "development"."""
    return "train" if name == "development" else _KINDS.get(split_word(name) or "")
