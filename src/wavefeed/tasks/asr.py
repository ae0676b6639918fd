"""Speech recognition, in FunASR's batch layout."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.row import Row, blame
from wavefeed.errors import Error, SettingError, whole_number
from wavefeed.features.base import Features
from wavefeed.plan.schedule import LazyCosts
from wavefeed.tasks.padding import lengths, padded
from wavefeed.tasks.task import Task
from wavefeed.text.encoding import Tokenizer, plain_encoder


class ASR(Task):
    """Batches of `speech`, `speech_lengths`, `text` and `text_lengths`.

    Args:
        tokenizer: Makes `text` int64 ids, without BOS or EOS, padded with -1. Without one, `text` is a list of
            strings, and is left out for a corpus that has no transcripts.
        features: Makes `speech` (rows, frames, width) instead of (rows, samples): one of `wavefeed.features`, or
            a function from a clip's samples to its frames. Either way it is float32, padded with 0.
        rate: The rate that audio is resampled to. By default that of `features`, or else 16,000 Hz.
    """

    def __init__(
        self,
        *,
        tokenizer: Tokenizer | None = None,
        features: Callable[[NDArray[np.float32]], Any] | None = None,
        rate: int | None = None,
    ) -> None:
        if features is not None and (isinstance(features, type) or not callable(features)):
            raise SettingError(f"features must be an extractor such as wavefeed.features.Fbank(), not {features!r}.")
        own_rate = features.rate if isinstance(features, Features) else None
        self._rate = (own_rate or 16_000) if rate is None else whole_number("rate", rate, least=1)
        if own_rate not in (None, self._rate):
            raise SettingError(f"rate={rate}, but the features are made for {own_rate} Hz. Give both the same rate.")
        self._features = features
        self._encode = None if tokenizer is None else plain_encoder(tokenizer)

    def example(self, row: Row, rng: np.random.Generator) -> dict[str, Any]:
        with blame(row):
            speech: Any = row.audio(self._rate)
            if self._features is not None:
                speech = self._features(speech, rng) if isinstance(self._features, Features) else self._features(speech)
            example: dict[str, Any] = {"speech": np.asarray(speech, np.float32)}
            if self._encode or "text" in row:
                text = _transcript(row)
                example["text"] = np.array(self._encode(text), np.int64) if self._encode else text
            return example

    def collate(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        speech = [example["speech"] for example in examples]
        batch: dict[str, Any] = {"speech": padded(speech, 0), "speech_lengths": lengths(speech)}
        if "text" in examples[0]:
            texts = [example["text"] for example in examples]
            batch |= {"text": padded(texts, -1) if self._encode else texts, "text_lengths": lengths(texts)}
        return batch

    def costs(self, corpus: Corpus) -> tuple[LazyCosts, LazyCosts]:
        """The durations, and the transcripts' lengths in tokens (in characters, without a tokenizer)."""
        return super().costs(corpus)[0], lambda: np.fromiter(map(self._text_length, corpus), np.int64, len(corpus))

    def _text_length(self, row: Row) -> int:
        with blame(row):
            text = _transcript(row)
            return len(self._encode(text) if self._encode else text)


def _transcript(row: Row) -> str:
    text: str | None = row.get("text")
    if text is None:
        raise Error("it has no transcript. Give it one, remove it, or name the column with columns={'text': NAME}.")
    return text
