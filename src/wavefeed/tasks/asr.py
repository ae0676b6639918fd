"""Speech recognition, in FunASR's batch layout."""

from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from wavefeed.augment.chain import Augmentation
from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.row import Row, blame
from wavefeed.plan.budget import LazyCosts
from wavefeed.tasks.counting import Counts, token_counts
from wavefeed.tasks.parts.audio_input import Extractor, Speech, SpeechTask
from wavefeed.tasks.parts.padding import lengths, padded
from wavefeed.tasks.parts.texts import WITHOUT_TEXT, transcript
from wavefeed.text.encoding import Tokenizer, fingerprint, plain_encoder


class ASR(SpeechTask):
    """Batches of `speech`, `speech_lengths`, `text` and `text_lengths`.

    Args:
        tokenizer: Makes `text` int64 ids, without BOS or EOS, padded with -1. Without one, `text` is a list of
            strings, and is left out for a corpus that has no transcripts.
        features: Makes `speech` (rows, frames, width) instead of (rows, samples): one of `wavefeed.features`, or
            a function from a clip's samples to its frames. Either way it is float32, padded with 0. A corpus's
            prepared features are used where it has them.
        rate: The rate that audio is resampled to. By default that of `features`, or else 16,000 Hz.
        augment: Any of `wavefeed.augment`, and functions from (samples, rate, rng) to samples, applied in turn. A
            function that can lengthen a clip gives the largest factor as its attribute `stretch`.
    """

    def __init__(
        self,
        *,
        tokenizer: Tokenizer | None = None,
        features: Extractor | None = None,
        rate: int | None = None,
        augment: Sequence[Augmentation] = (),
    ) -> None:
        self._speech, self._tokenizer = Speech(features, rate, augment), tokenizer
        self._encode = None if tokenizer is None else plain_encoder(tokenizer)

    def example(self, row: Row, rng: np.random.Generator) -> dict[str, Any]:
        with blame(row):
            example: dict[str, Any] = {"speech": self._speech.of_row(row, rng)}
            if self._transcribed(row):
                text = transcript(row)
                example["text"] = np.array(self._encode(text), np.int64) if self._encode else text
            return example

    def _collated(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        batch = self._speech.collate([example["speech"] for example in examples])
        if "text" in examples[0]:
            texts = [example["text"] for example in examples]
            batch |= {"text": padded(texts, -1) if self._encode else texts, "text_lengths": lengths(texts)}
        return batch

    def count_targets(self, batch: dict[str, Any]) -> int | None:
        """The transcripts' tokens."""
        return int(batch["text_lengths"].sum()) if "text_lengths" in batch else super().count_targets(batch)

    def costs(self, corpus: Corpus) -> tuple[LazyCosts, LazyCosts]:
        """The durations, and the transcripts' lengths in tokens (in characters, without a tokenizer)."""
        self._speech.check(corpus)
        self._transcribed(corpus.columns)
        return lambda: self._speech.cost(corpus.durations), lambda: self._text_lengths(corpus)

    def _transcribed(self, columns: Container[str]) -> bool:
        """Whether the batches of rows with these columns hold transcripts."""
        if transcribed := bool(self._encode) or "text" in columns:
            self._speech.refuse_crop("the transcript", WITHOUT_TEXT)
        return transcribed

    def _text_lengths(self, corpus: Corpus) -> Counts:
        encode = self._encode or str
        return token_counts(corpus, transcript, lambda text: len(encode(text)), "plain", fingerprint(self._tokenizer))
