"""Speech recognition, in FunASR's batch layout.

This file uses public names alone. To write a task like it, copy it.
"""

from collections.abc import Callable, Collection, Container, Sequence
from typing import Any

import numpy as np

import wavefeed as wf

_WITHOUT_TEXT = ", or do without a tokenizer and clear the text with corpus.with_columns(text=None)"


class ASR(wf.Task):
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
        allowed_special: The control tokens that a row's text may spell, such as ["<sep>"], or "all". Any other stays
            plain text. A token that was added for transcripts, such as "<laugh>", needs no mention.
    """

    reads_text = True

    def __init__(
        self,
        *,
        tokenizer: Any = None,
        features: Callable[..., Any] | None = None,
        rate: int | None = None,
        augment: Sequence[Callable[..., Any]] = (),
        allowed_special: Collection[str] | str = (),
    ) -> None:
        self._speech = wf.AudioInput(features=features, rate=rate, augment=augment)
        self._encode = None if tokenizer is None else wf.text.Encoder(tokenizer, allowed_special=allowed_special)

    def example(self, row: wf.Row, rng: np.random.Generator) -> dict[str, Any]:
        example: dict[str, Any] = {"speech": self._speech.read(row, rng)}
        if self._is_transcribed(row):
            self._speech.refuse_crop("the transcript", _WITHOUT_TEXT)
            text = row.text()
            example["text"] = np.array(self._encode(text), np.int64) if self._encode else text
        return example

    def collate_arrays(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        speech, lengths = self._speech.collate([example["speech"] for example in examples])
        batch = {"speech": speech, "speech_lengths": lengths}
        if "text" in examples[0]:
            texts = [example["text"] for example in examples]
            batch["text"] = wf.pad(texts, -1) if self._encode else texts
            batch["text_lengths"] = np.array([len(text) for text in texts], np.int64)
        return batch

    def count_targets(self, batch: dict[str, Any]) -> int | None:
        """The transcripts' tokens."""
        return int(batch["text_lengths"].sum()) if "text_lengths" in batch else super().count_targets(batch)

    def costs(self, corpus: wf.Corpus) -> tuple[Any, Any]:
        """The durations, and the transcripts' lengths in tokens (in characters, without a tokenizer)."""
        if self._is_transcribed(corpus.columns):
            self._speech.refuse_crop("the transcript", _WITHOUT_TEXT)
        return lambda: self._speech.most_seconds(corpus.durations), lambda: self._text_lengths(corpus)

    def _is_transcribed(self, columns: Container[str]) -> bool:
        """Whether the batches of rows with these columns hold transcripts."""
        return self._encode is not None or "text" in columns

    def _text_lengths(self, corpus: wf.Corpus) -> Any:
        encode = self._encode
        if encode is None:
            lengths = corpus.measure(wf.Row.text, len, key="characters")
        else:
            lengths = corpus.measure(wf.Row.text, encode.count, key=["tokens", encode.fingerprint])
        return lengths.astype(np.int64)
