"""Counting a text's tokens word by word. Words repeat, so this is ten times as fast as encoding the text.

A tokenizer of the `tokenizers` library first splits a text into pieces, and then encodes each piece separately. Most
split at every space between two words. Their count for a text is then exactly the sum of the counts for its words.
"""

import json
from collections.abc import Callable
from itertools import product
from typing import Any

Count = Callable[[str], int]

_MAX_CACHED_WORDS = 500_000
_MAX_CACHED_WORD_LENGTH = 64
_LOCAL_NORMALIZERS = {"NFC", "NFD", "Lowercase", "BertNormalizer"}
"""The normalizers whose effect never crosses a space."""
_TRIAL_WORDS = ("a", "the", "B", "ab'", "'s", "7", "1234", ".", "?!", "/", "_", "é", "\u0301", "狗", "。", "a\nb", "😀")


class _NotAWord(Exception):
    """A signal that other white space is next to a space. Tokenizers join such runs."""


class _WordCache(dict[str, int]):
    """A cache of the token counts of words that follow `prefix`. Each count is computed on first use."""

    def __init__(self, count: Count, prefix: str) -> None:
        self._count = count
        self._prefix = prefix

    def __missing__(self, word: str) -> int:
        if not word or word != word.strip():
            raise _NotAWord
        count = self._count(self._prefix + word)
        if len(self) >= _MAX_CACHED_WORDS:
            self.clear()
        if len(word) <= _MAX_CACHED_WORD_LENGTH:
            self[word] = count
        return count


class WordCounts:
    """A faster equivalent of `count`, for a tokenizer that `splits_at_spaces`."""

    def __init__(self, count: Count) -> None:
        self._count = count
        self._first = _WordCache(count, "")
        self._later = _WordCache(count, " ")

    def __call__(self, text: str) -> int:
        first, *later = text.split(" ")
        try:
            return self._first[first] + sum(map(self._later.__getitem__, later))
        except _NotAWord:
            return self._count(text)

    def __reduce__(self) -> tuple[Any, ...]:
        return WordCounts, (self._count,)


def splits_at_spaces(backend: Any) -> bool:
    """Return whether the tokens of a word never depend on the next or previous word, for a `tokenizers.Tokenizer`."""
    if backend.pre_tokenizer is None or getattr(backend.model, "dropout", None):
        return False
    if backend.normalizer is not None:
        settings = json.loads(backend.normalizer.__getstate__())
        if not {step["type"] for step in settings.get("normalizers", [settings])} <= _LOCAL_NORMALIZERS:
            return False
    if any(token.rstrip or " " in token.content for token in backend.get_added_tokens_decoder().values()):
        return False

    def pieces(text: str) -> list[str]:
        return [piece for piece, _ in backend.pre_tokenizer.pre_tokenize_str(text)]

    return all(pieces(f"{a} {b}") == pieces(a) + pieces(f" {b}") for a, b in product(_TRIAL_WORDS, repeat=2))
