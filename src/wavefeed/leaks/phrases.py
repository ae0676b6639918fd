"""Hashes of the sentences and the runs of ten words in many texts at once.

Only letters and digits count, and case is ignored. In a script without spaces, each character counts as a fraction of a
word.
"""

import re
import sys
import unicodedata
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.tables.column import Numbers

PhraseHashes = NDArray[np.uint64]

WORD = 60
"""The weight of a word. A character of a script without spaces has a smaller weight."""
_RUN_WORDS = 10
_MIN_SENTENCE_WORDS = 5  # within a longer text. Shorter ones, such as "thank you very much", are too common.
_BASE = 0x9E37_79B9_7F4A_7C15
# The kind of a character is one of these, or else the weight of a letter of a script without spaces.
_IGNORED, _SPACE, _SENTENCE_END, _TEXT_END, _LETTER = range(5)
_WITHOUT_SPACES = (
    (36, r"[\u3005\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]"),  # Chinese characters
    (24, r"[\u3040-\u30ff]"),  # kana
    (13, r"[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff]"),  # Thai, Lao, Tibetan, Burmese and Khmer
)


class Phrases(NamedTuple):
    hashes: PhraseHashes
    texts: Numbers
    """The index of each phrase's text."""
    weights: Numbers


class Hashed(NamedTuple):
    whole: Phrases
    """Each text that has letters."""
    sentences: Phrases
    runs: Phrases


def hashed(texts: list[str]) -> Hashed:
    """Return the hashes of each whole text, of its sentences, and of its runs of ten words."""
    joined = unicodedata.normalize("NFKC", "\0".join([text.replace("\0", " ") for text in texts])).casefold() + "\0"
    if joined.isascii():
        characters = np.frombuffer(joined.encode(), np.uint8)
    else:
        characters = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), np.uint32)
    kinds = _kinds()[characters]
    if not kinds.all():
        characters, kinds = characters[kinds != _IGNORED], kinds[kinds != _IGNORED]
    is_letter = kinds >= _LETTER
    begins_token = is_letter & ((kinds > _LETTER) | (kinds != np.roll(kinds, 1)))
    token_starts = np.flatnonzero(begins_token)
    token_kinds = kinds[token_starts]
    weights = np.append(0, np.where(token_kinds == _LETTER, WORD, token_kinds).cumsum(dtype=np.int64))
    text_ends = token_starts.searchsorted(np.flatnonzero(kinds == _TEXT_END))
    sentence_ends = token_starts.searchsorted(np.flatnonzero((kinds == _TEXT_END) | (kinds == _SENTENCE_END)))
    text_of = np.repeat(np.arange(len(texts)), np.diff(text_ends, prepend=0))

    # The hash of a range of letters follows from two sums, whatever spaces are among them.
    letters = characters[is_letter]
    bounds = np.append(np.flatnonzero(begins_token[is_letter]), len(letters))
    powers, inverses = _powers(len(letters).bit_length())
    sums = np.zeros(len(letters) + 1, np.uint64)
    np.cumsum(powers[: len(letters)] * letters, out=sums[1:])
    sums, inverses = sums[bounds], inverses[bounds]

    def phrases(firsts: Numbers, stops: Numbers) -> Phrases:
        return Phrases(
            (sums[stops] - sums[firsts]) * inverses[firsts], text_of[firsts], weights[stops] - weights[firsts]
        )

    def between(ends: Numbers, min_weight: int) -> Phrases:
        firsts = np.append(0, ends[:-1])
        is_long = weights[ends] - weights[firsts] >= min_weight
        return phrases(firsts[is_long], ends[is_long])

    if (token_kinds == _LETTER).all():
        stops = np.arange(len(token_starts)) + _RUN_WORDS
    else:
        stops = weights.searchsorted(weights[:-1] + _RUN_WORDS * WORD)
    firsts = np.flatnonzero(stops <= text_ends[text_of])
    return Hashed(
        between(text_ends, 1), between(sentence_ends, _MIN_SENTENCE_WORDS * WORD), phrases(firsts, stops[firsts])
    )


@cache
def _kinds() -> NDArray[np.uint8]:
    characters = "".join(map(chr, range(sys.maxunicode + 1)))
    by_category = {"L": _LETTER, "M": _LETTER, "N": _LETTER, "Cf": _IGNORED}
    categories = map(unicodedata.category, characters)
    kinds = np.array([by_category.get(name, by_category.get(name[0], _SPACE)) for name in categories], np.uint8)
    for weight, pattern in _WITHOUT_SPACES:
        for found in re.finditer(pattern + "+", characters):
            script = kinds[found.start() : found.end()]
            script[script == _LETTER] = weight
    for kind, marks in ((_IGNORED, "'’ʼ"), (_SENTENCE_END, ".!?。।؟\n"), (_TEXT_END, "\0")):
        kinds[list(map(ord, marks))] = kind
    return kinds


@cache
def _powers(bits: int) -> tuple[PhraseHashes, PhraseHashes]:
    """Return the first 2 ** `bits` powers of the base, and their inverses, modulo 2 ** 64."""
    powers, inverses = (np.full(1 << bits, base, np.uint64).cumprod() for base in (_BASE, pow(_BASE, -1, 1 << 64)))
    return powers, inverses
