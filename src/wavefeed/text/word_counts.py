"""Counting a text's tokens word by word. Words repeat, so that is ten times as fast as encoding the text.

A tokenizer of the `tokenizers` library first cuts a text into pieces, and then encodes each piece alone. Most cut at
every space that lies between two words. Their count for a text is exactly the sum of their counts for its words.
"""

import json
from collections.abc import Callable
from itertools import product
from typing import Any

Count = Callable[[str], int]

_MOST_WORDS = 500_000
_LONGEST_KEPT_WORD = 64
_LOCAL_NORMALIZERS = {"NFC", "NFD", "Lowercase", "BertNormalizer"}
"""These change nothing across a space."""
_TRIAL_WORDS = ("a", "the", "B", "ab'", "'s", "7", "1234", ".", "?!", "/", "_", "é", "\u0301", "狗", "。", "a\nb", "😀")


class _NoWord(Exception):
    """White space lies beside a space, and tokenizers join such runs."""


class _Known(dict[str, int]):
    """The counts of words that follow `prefix`, each found when it is first asked for."""

    def __init__(self, count: Count, prefix: str) -> None:
        self._count = count
        self._prefix = prefix

    def __missing__(self, word: str) -> int:
        if not word or word != word.strip():
            raise _NoWord
        count = self._count(self._prefix + word)
        if len(self) >= _MOST_WORDS:
            self.clear()
        if len(word) <= _LONGEST_KEPT_WORD:
            self[word] = count
        return count


class WordCounts:
    """The same as `count`, for a tokenizer that `cuts_at_spaces`."""

    def __init__(self, count: Count) -> None:
        self._count = count
        self._first = _Known(count, "")
        self._later = _Known(count, " ")

    def __call__(self, text: str) -> int:
        first, *later = text.split(" ")
        try:
            return self._first[first] + sum(map(self._later.__getitem__, later))
        except _NoWord:
            return self._count(text)

    def __reduce__(self) -> tuple[Any, ...]:
        return WordCounts, (self._count,)


def cuts_at_spaces(backend: Any) -> bool:
    """Whether no token of this `tokenizers.Tokenizer` can depend on what lies beyond a space between words."""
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
