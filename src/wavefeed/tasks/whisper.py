"""Hugging Face's Whisper."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.augment.chain import Augmentation
from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.row import Row, blame
from wavefeed.errors import Error, SettingError, one_of, whole_number
from wavefeed.features.whisper import FRAMES, WhisperMel
from wavefeed.plan.budget import LazyCosts
from wavefeed.tasks.counting import Counts, token_counts
from wavefeed.tasks.parts.audio_input import Clip, Speech, SpeechTask
from wavefeed.tasks.parts.limit import Limit, check_length, refuse_rows_past
from wavefeed.tasks.parts.padding import padded
from wavefeed.tasks.parts.texts import text_in, transcript
from wavefeed.text.encoding import fingerprint, plain_encoder
from wavefeed.text.marks import IGNORED
from wavefeed.workers.transport import empty

_TASKS = ("transcribe", "translate")
_SECONDS = 30
_ENGLISH_ONLY_EOS = 50_256


class _Target(NamedTuple):
    prefix: list[int]
    text: str


class Whisper(SpeechTask):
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
            n_mels, tokenizer = n_mels or tokenizer.feature_extractor.feature_size, tokenizer.tokenizer
        self._speech = Speech(WhisperMel(n_mels=n_mels or 80), None, augment)
        self._tokenizer, self._encode = tokenizer, plain_encoder(tokenizer)
        vocabulary = tokenizer.get_vocab() if hasattr(tokenizer, "get_vocab") else {}
        self._special = {token[2:-2]: number for token, number in vocabulary.items() if token.startswith("<|")}
        if not {"endoftext", "notimestamps"} <= self._special.keys():
            raise SettingError("tasks.Whisper takes a Whisper model's processor or tokenizer.")
        self._languages = self._language_ids()
        self._language = language or getattr(tokenizer, "language", None) or ""
        self._task = task or getattr(tokenizer, "task", None) or _TASKS[0]
        self._max_tokens = whole_number("max_tokens", max_tokens, least=1)
        self._prefix(self._language or "en", self._task)

    def example(self, row: Row, rng: np.random.Generator) -> dict[str, Any]:
        with blame(row):
            example: dict[str, Any] = {"clip": self._speech.of_row(row, rng)}
            if "text" in row:
                self._speech.refuse_crop("the transcript")
                example["labels"] = np.array(self._labels(self._target(row)), np.int64)
                check_length(len(example["labels"]), self._max_tokens)
            return example

    def _collated(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        clips = [example["clip"] for example in examples]
        batch: dict[str, Any] = {"input_features": self._speech.pending(clips) or _transposed(clips)}
        if "labels" in examples[0]:
            batch["labels"] = padded([example["labels"] for example in examples], IGNORED)
        return batch

    def costs(self, corpus: Corpus) -> tuple[LazyCosts, LazyCosts]:
        """30 s, and the labels' lengths."""
        self._speech.check(corpus)
        limits = refuse_rows_past(self._limits(corpus), corpus)
        return np.full(len(corpus), float(_SECONDS)), limits[1].sizes if len(limits) > 1 else None

    def _with_frames(self, batch: dict[str, Any], key: str, frames: Any) -> dict[str, Any]:
        return batch | {key: frames.transpose(1, 2).contiguous()}

    def _limits(self, corpus: Corpus) -> list[Limit]:
        seconds = Limit(self._speech.augment.longest(corpus.durations), _SECONDS, "seconds")
        return (
            [seconds, Limit(self._lengths(corpus), self._max_tokens, "tokens")]
            if "text" in corpus.columns
            else [seconds]
        )

    def _lengths(self, corpus: Corpus) -> Counts:
        key = (self._language, self._task, fingerprint(self._tokenizer))
        return token_counts(corpus, self._target, lambda target: len(self._labels(target)), "whisper", key)

    def _target(self, row: Row) -> _Target:
        prefix = self._prefix(text_in(row, "language", self._language), text_in(row, "task", self._task))
        return _Target(prefix, transcript(row))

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


def _transposed(clips: list[Clip]) -> NDArray[np.float32]:
    features = empty((len(clips), clips[0].values.shape[1], FRAMES), np.float32)
    for row, clip in zip(features, clips, strict=True):
        row[:, : len(clip.values)] = clip.values.T
        row[:, len(clip.values) :] = clip.values[-1, 0]
    return features
