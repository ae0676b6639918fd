"""Speech recognition, in FunASR's batch layout.

This file uses only public names, so you can copy it to write a similar task.
"""

from collections.abc import Callable, Collection, Container, Sequence
from typing import Any

import numpy as np

import wavefeed as wf

_WITHOUT_TEXT = ", or remove tokenizer= and clear the text with corpus.with_columns(text=None)"


class ASR(wf.Task):
    """A task for speech recognisers that take padded features or samples, and for any model of audio alone.

    **Rows** need audio and `text`. Without a tokenizer, a corpus that has no `text` column gives only the two speech
    keys. `corpus.with_columns(text=None)` removes that column.

    | Key | Shape | Type | Padding |
    | --- | --- | --- | --- |
    | `speech` | (B, frames, width); without features, (B, samples) | float32 | 0 |
    | `speech_lengths` | (B,) | int64 | |
    | `text` | (B, tokens), without BOS or EOS; without a tokenizer, a list of strings | int64 | -1 |
    | `text_lengths` | (B,) | int64 | |

    - **Cost:** the duration in seconds, or 30 s with `WhisperMel`. The tokens are the transcript's tokens, or its
      characters without a tokenizer.
    - **Limits:** 30 s with `WhisperMel`, and otherwise none.
    - **`num_targets`:** the sum of `text_lengths`. Without transcripts, the rows.
    - **Augmentations:** all sample augmentations. `Crop` only if the batch has no transcripts. `SpecAugment` only with
      features.
    - **Stored features** are used where the corpus has them.

    Args:
        tokenizer: The tokenizer for the transcripts. See `wavefeed.text` for the kinds that work.
        features: The feature extractor: one of `wavefeed.features`, or a function from samples to frames. See
            `wavefeed.AudioInput`.
        rate: The sample rate in Hz that audio is resampled to. The default is the rate of `features`, or else 16,000.
        augment: The augmentations to apply, in order. See `wavefeed.AudioInput`.
        allowed_special: The control tokens that a row's text may contain, such as `["<sep>"]`, or `"all"`. See
            `wavefeed.text.Encoder`.

    Examples:
        >>> tokenizer = wf.text.CharTokenizer(["<blank>", "<unk>", *" abcdefghijklmnopqrstuvwxyz'"])
        >>> task = wf.tasks.ASR(tokenizer=tokenizer, features=wf.features.Fbank())
        >>> batch = next(iter(wf.Loader(wf.open("demo/test.jsonl"), task, batch_seconds=30, workers=0)))
        >>> batch["speech"].shape, batch["text"].shape
        (torch.Size([3, 331, 80]), torch.Size([3, 58]))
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
        """Return the number of tokens in the transcripts."""
        return int(batch["text_lengths"].sum()) if "text_lengths" in batch else super().count_targets(batch)

    def costs(self, corpus: wf.Corpus) -> tuple[Any, Any]:
        """Return the durations, and the transcripts' lengths in tokens (in characters without a tokenizer)."""
        if self._is_transcribed(corpus.columns):
            self._speech.refuse_crop("the transcript", _WITHOUT_TEXT)
        return lambda: self._speech.most_seconds(corpus.durations), lambda: self._text_lengths(corpus)

    def length_limits(self, corpus: wf.Corpus) -> list[wf.Limit]:
        """Return the limit of 30 s if the features are Whisper's."""
        return self._speech.limits(lambda: corpus.durations)

    def _is_transcribed(self, columns: Container[str]) -> bool:
        """Return whether rows with these columns give batches with transcripts."""
        return self._encode is not None or "text" in columns

    def _text_lengths(self, corpus: wf.Corpus) -> Any:
        encode = self._encode
        if encode is None:
            lengths = corpus.measure(wf.Row.text, len, key="characters")
        else:
            lengths = corpus.measure(wf.Row.text, encode.count, key=["tokens", encode.fingerprint])
        return lengths.astype(np.int64)
