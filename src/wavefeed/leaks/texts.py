"""Rows that have a sentence of a test set, or a run of ten of its words."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from wavefeed.index.values import as_python
from wavefeed.leaks.leak import RUN, SENTENCE, Leak
from wavefeed.leaks.phrases import WORD, Hashed, PhraseHashes, Phrases, hashed
from wavefeed.manifests.annotations.segment import SEGMENTS, is_timed, with_standard_keys
from wavefeed.tables.column import Numbers
from wavefeed.tables.view import View

_BLOCK_ROWS = 1 << 12
_BLOCK_CHARACTERS = 1 << 19  # so that the arrays stay in the processor's cache
_FILTER_BITS = 24
_MIN_RARE_WORDS = 3  # a shorter text, such as a digit or a command, may be said by everyone


def text_leaks(view: View, test: View) -> Iterator[Leak]:
    blocks = list(_hashed_blocks(test))
    if not blocks:
        return
    whole, sentences, runs = (_joined(phrases) for phrases in zip(*blocks, strict=True))
    known_sentences = _TestPhrases(_joined([whole, sentences]))
    known_runs = _TestPhrases(runs)
    short = []
    for block in _hashed_blocks(view):
        for cause, known, phrases in (
            (SENTENCE, known_sentences, block.whole),
            (SENTENCE, known_sentences, block.sentences),
            (RUN, known_runs, block.runs),
        ):
            found, matches = known.find(phrases.hashes)
            is_short = phrases.weights[found] < _MIN_RARE_WORDS * WORD
            short.append(np.stack([phrases.texts[found], matches])[:, is_short])
            yield Leak(cause, phrases.texts[found[~is_short]], known.rows[matches[~is_short]])
    rows, matches = np.concatenate([np.zeros((2, 0), np.int64), *short], axis=1)
    rows, matches = np.unique([rows, matches], axis=1)  # a row may have a text both in `text` and in a segment
    is_rare = (np.bincount(matches)[matches] == 1) & (known_sentences.counts[matches] == 1)
    yield Leak(SENTENCE, rows[is_rare], known_sentences.rows[matches[is_rare]])


class _TestPhrases:
    """The distinct phrases of the test set, with the first row and the count of rows of each."""

    def __init__(self, phrases: Phrases) -> None:
        hashes, rows = np.unique([phrases.hashes, phrases.texts.astype(np.uint64)], axis=1)
        self._hashes, firsts, self.counts = np.unique(hashes, return_index=True, return_counts=True)
        self.rows = rows[firsts].astype(np.int64)
        self._may_have = np.zeros(1 << _FILTER_BITS, bool)
        self._may_have[_prefixes(self._hashes)] = True

    def find(self, hashes: PhraseHashes) -> tuple[Numbers, Numbers]:
        """Return the indexes of the `hashes` that the test set has, and the index of each among the test phrases."""
        candidates = np.flatnonzero(self._may_have[_prefixes(hashes)])
        matches = self._hashes.searchsorted(hashes[candidates]).clip(max=len(self._hashes) - 1)
        is_known = self._hashes[matches] == hashes[candidates]
        return candidates[is_known], matches[is_known]


def _prefixes(hashes: PhraseHashes) -> Numbers:
    return (hashes >> np.uint64(64 - _FILTER_BITS)).view(np.int64)


def _joined(parts: Any) -> Phrases:
    return Phrases(*map(np.concatenate, zip(*parts, strict=True)))


def _hashed_blocks(view: View) -> Iterator[Hashed]:
    """Yield the phrases of the rows' texts and segments. `texts` holds the position of each phrase's row."""
    columns = [name for name in ("text", SEGMENTS) if any(name in table.listed for table in view.tables)]
    for first, block in zip(range(0, len(view), _BLOCK_ROWS), view.blocks(_BLOCK_ROWS), strict=True):
        for name in columns:
            values = as_python(block.array(name))
            texts = list(map(_lines, values)) if name == SEGMENTS else [text or "" for text in values]
            parts = np.fromiter(map(len, texts), np.int64, len(texts)).cumsum() // _BLOCK_CHARACTERS
            for start, stop in pairwise([*np.flatnonzero(np.diff(parts, prepend=-1)).tolist(), len(texts)]):
                yield Hashed(
                    *(phrases._replace(texts=first + start + phrases.texts) for phrases in hashed(texts[start:stop]))
                )


def _lines(segments: Any) -> str:
    if not is_timed(segments):
        return ""
    return "\n".join(" ".join(str(segment.get("text") or "").split()) for segment in with_standard_keys(segments))
