"""Hugging Face's Whisper."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wavefeed.augment.chain import Augmentation
from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.row import Row, blame
from wavefeed.errors import Error, SettingError, one_of, whole_number
from wavefeed.features.whisper import WhisperMel
from wavefeed.plan.budget import LazyCosts
from wavefeed.tasks.parts.audio_input import AudioInput
from wavefeed.tasks.parts.limit import Limit, check_length
from wavefeed.tasks.parts.padding import pad
from wavefeed.tasks.parts.texts import Counts, text_or, token_counts
from wavefeed.tasks.task import Task
from wavefeed.text.encoding import Encoder
from wavefeed.text.marks import IGNORED

_TASKS = ("transcribe", "translate")
_SECONDS = 30
_ENGLISH_ONLY_EOS = 50_256


class _Target(NamedTuple):
    prefix: list[int]
    text: str


class Whisper(Task):
    """Batches of `input_features` and `labels`. A row costs 30 s, however short it is.

    The labels are the language, task and no-timestamps tokens, the transcript and the end token. The model adds the
    start token itself. A corpus without transcripts gives no labels.

    Args:
        tokenizer: The model's processor or tokenizer.
        language: A code or a name, for rows without a `language` column. By default the tokenizer's.
        task: "transcribe" or "translate", for rows without a `task` column. By default the tokenizer's, or the first.
        n_mels: By default the processor's, or else 80.
        max_tokens: The longest labels that the model takes.
        augment: As for `ASR`.
    """

    def __init__(
        self,
        tokenizer: Any,
        *,
        language: str | None = None,
        task: str | None = None,
        n_mels: int | None = None,
        max_tokens: int = 448,
        augment: Sequence[Augmentation] = (),
    ) -> None:
        if hasattr(tokenizer, "feature_extractor"):
            n_mels = n_mels or tokenizer.feature_extractor.feature_size
            tokenizer = tokenizer.tokenizer
        self._speech = AudioInput(features=WhisperMel(n_mels=n_mels or 80), augment=augment)
        self._encode = Encoder(tokenizer)
        vocabulary = tokenizer.get_vocab() if hasattr(tokenizer, "get_vocab") else {}
        self._special = {token[2:-2]: number for token, number in vocabulary.items() if token.startswith("<|")}
        if not {"endoftext", "notimestamps"} <= self._special.keys():
            raise SettingError("tasks.Whisper takes a Whisper model's processor or tokenizer.")
        self._languages = self._language_ids()
        self._language = language or getattr(tokenizer, "language", None) or ""
        self._task = task or getattr(tokenizer, "task", None) or _TASKS[0]
        self._max_tokens = whole_number("max_tokens", max_tokens, least=1)
        self._prefix(self._language or "en", self._task)  # which refuses either now, if it is unknown

    def example(self, row: Row, rng: np.random.Generator) -> dict[str, Any]:
        with blame(row):
            example: dict[str, Any] = {"clip": self._speech.read(row, rng)}
            if "text" in row:
                self._speech.refuse_crop("the transcript")
                example["labels"] = np.array(self._labels(self._target(row)), np.int64)
                check_length(len(example["labels"]), self._max_tokens)
            return example

    def collate_arrays(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        features, _ = self._speech.collate([example["clip"] for example in examples], time_last=True)
        batch = {"input_features": features}
        if "labels" in examples[0]:
            batch["labels"] = pad([example["labels"] for example in examples], IGNORED)
        return batch

    def costs(self, corpus: Corpus) -> tuple[LazyCosts, LazyCosts]:
        """30 s, and the labels' lengths."""
        return np.full(len(corpus), float(_SECONDS)), self._lengths(corpus) if "text" in corpus.columns else None

    def length_limits(self, corpus: Corpus) -> list[Limit]:
        """30 s, and `max_tokens`."""
        limits = self._speech.limits(lambda: corpus.durations)
        if "text" in corpus.columns:
            limits.append(Limit(self._lengths(corpus), self._max_tokens, "tokens"))
        return limits

    def _lengths(self, corpus: Corpus) -> Counts:
        key = (self._language, self._task, self._encode.fingerprint)
        return token_counts(corpus, self._target, lambda target: len(self._labels(target)), "whisper", key)

    def _target(self, row: Row) -> _Target:
        prefix = self._prefix(text_or(row, "language", self._language), text_or(row, "task", self._task))
        return _Target(prefix, row.text())

    def _labels(self, target: _Target) -> list[int]:
        return [*target.prefix, *self._encode(target.text), self._special["endoftext"]]

    def _prefix(self, language: str, task: str) -> list[int]:
        one_of("task", task, _TASKS)
        if self._special["endoftext"] == _ENGLISH_ONLY_EOS:  # such a model was trained without either token
            return [self._special["notimestamps"]]
        if not language:
            raise Error("its language is unknown. Pass language= to the task, or give the corpus a `language` column.")
        number = self._languages.get(language.lower().strip("<|> "))
        if number is None:
            raise SettingError(
                f"{language!r} is not one of this model's languages. Give a code such as 'de', or a name."
            )
        return [number, self._special[task], self._special["notimestamps"]]

    def _language_ids(self) -> dict[str, int]:
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        codes = TO_LANGUAGE_CODE | {code: code for code in TO_LANGUAGE_CODE.values()}
        return {name: self._special[code] for name, code in codes.items() if code in self._special}
