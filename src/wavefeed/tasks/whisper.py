"""Hugging Face's Whisper."""

import copy
from collections.abc import Container, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from wavefeed.augment.chain import Augmentation
from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error, SettingError, share, whole_number
from wavefeed.features.whisper import FRAMES, WhisperMel, whole_recording
from wavefeed.manifests.annotations.segment import SEGMENTS, has_text
from wavefeed.plan.budget import LazyCosts
from wavefeed.tables.row import Row, blame
from wavefeed.tasks.parts.audio_input import AudioInput, ClipInput, windows_transposed
from wavefeed.tasks.parts.limit import Limit, check_length
from wavefeed.tasks.parts.padding import integers, mask, pad
from wavefeed.tasks.parts.texts import Counts, source_has, text_or, token_counts
from wavefeed.tasks.parts.whisper_labels import (
    TASKS,
    Sequences,
    Timed,
    has_time_marks,
    timed_in_segments,
    timed_in_text,
)
from wavefeed.tasks.task import Task
from wavefeed.text.marks import IGNORED
from wavefeed.text.special_tokens import AllowedSpecial
from wavefeed.timeline.windows import PREVIOUS_TEXT

_SECONDS = 30
_LATEST_SECONDS = 0.1  # by which a segment may end past its row
_SAMPLED_ROWS = 32
_TRANSLATION = "translation"
_USE_WINDOWS = "Make the rows with corpus.windows(30)"


class _Target(NamedTuple):
    """All of a row that its labels depend on."""

    prefix: list[int] | None
    """None for a row without speech."""
    text: str
    timed: list[Timed] | None
    timed_share: float
    context: str


class Whisper(Task):
    """Batches of `input_features` and `labels`. A row costs 30 s, however short it is.

    The labels are the language, task and no-timestamps tokens, the transcript and the end token. The model adds the
    start token itself. A row with an empty list of `segments` gets the no-speech token, and a corpus without
    transcripts no labels.

    Args:
        tokenizer: The model's processor or tokenizer.
        language: A code, a tag such as "en-US" or a name, for rows without a `language` column. By default the
            tokenizer's.
        task: "transcribe" or "translate", for rows without a `task` column. By default the tokenizer's, or the first.
            To translate, the labels are a row's `translation`, or its `text` if its corpus has no such column.
        timestamps: The share of the rows with `segments` whose labels give their times, or True or False. By default
            only a transcript that spells its times, as in "<|0.00|> Hello.<|1.20|>", gives them.
        context: The share of the rows whose `previous_text` comes before their labels, or True or False. Batches then
            have `decoder_input_ids` too.
        leading_space: Begin the text of plain labels with a space, as the model learnt it. By default it has one
            unless its script has no spaces, as in Chinese, Japanese and Thai.
        long_form: Give whole recordings for `generate`, as `input_features` and `attention_mask`, without labels.
        n_mels: By default the processor's, or else 80.
        max_tokens: The longest labels that the model takes.
        augment, allowed_special: As for `ASR`.
    """

    def __init__(
        self,
        tokenizer: Any,
        *,
        language: str | None = None,
        task: str | None = None,
        timestamps: float | None = None,
        context: float = False,
        leading_space: bool | None = None,
        long_form: bool = False,
        n_mels: int | None = None,
        max_tokens: int = 448,
        augment: Sequence[Augmentation] = (),
        allowed_special: AllowedSpecial = (),
    ) -> None:
        if hasattr(tokenizer, "feature_extractor"):
            n_mels = n_mels or tokenizer.feature_extractor.feature_size
            tokenizer = tokenizer.tokenizer
        self._sequences = Sequences(tokenizer, allowed_special)
        self._language = language or getattr(tokenizer, "language", None) or ""
        self._task = task or getattr(tokenizer, "task", None) or TASKS[0]
        self._sequences.prefix(self._language or "en", self._task)  # which refuses either now, if it is unknown
        self._timestamps = None if timestamps is None else _share_of_rows("timestamps", timestamps)
        self._context = _share_of_rows("context", context)
        self._leading_space = None if leading_space is None else bool(leading_space)
        self._sequences.always_spaced = bool(leading_space)
        self._max_tokens = whole_number("max_tokens", max_tokens, least=1)
        self._long_form = bool(long_form)
        self.reads_text = not long_form
        if long_form and (self._timestamps or self._context):
            raise SettingError(f"long_form=True gives no labels. To train on long recordings: {_USE_WINDOWS}.")
        self._features = WhisperMel(n_mels=n_mels or 80)
        if long_form:
            self._speech = AudioInput(rate=self._features.rate, augment=augment, samples_only=True)
        else:
            self._speech = AudioInput(features=self._features, augment=augment)

    def example(self, row: Row, rng: np.random.Generator) -> dict[str, Any]:
        with blame(row):
            clip = self._speech.read(row, rng)
            if self._long_form:
                frames = whole_recording(self._features, clip.values)
                return {"clip": ClipInput(frames, self._features.frame_count(clip.length))}
            if not self._has_labels(row):
                return {"clip": clip}
            self._speech.refuse_crop("the transcript")
            return {"clip": clip} | self._drawn_labels(self._target(row), clip.time_scale, rng)

    def collate_arrays(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        clips = [example["clip"] for example in examples]
        if self._long_form:
            lengths = integers([clip.length for clip in clips])
            frames = max(FRAMES, int(lengths.max()))
            features = windows_transposed([clip.values for clip in clips], frames)
            return {"input_features": features, "attention_mask": mask(lengths, frames)}
        batch = {"input_features": self._speech.collate(clips, time_last=True)[0]}
        for key, value in (("labels", IGNORED), ("decoder_input_ids", self._sequences.end)):
            if key in examples[0]:
                batch[key] = pad([example[key] for example in examples], value)
        return batch

    def costs(self, corpus: Corpus) -> tuple[LazyCosts, LazyCosts]:
        """30 s, and the longest labels that a row can get. With `long_form`, its duration if that is more."""
        if self._long_form:
            return lambda: np.maximum(self._speech.most_seconds(corpus.durations), _SECONDS), None
        return np.full(len(corpus), float(_SECONDS)), self._lengths(corpus) if self._has_labels(
            corpus.columns
        ) else None

    def length_limits(self, corpus: Corpus) -> list[Limit]:
        """30 s, and `max_tokens`."""
        limits = self._speech.limits(lambda: corpus.durations)
        if self._has_labels(corpus.columns) and not self._long_form:
            self._refuse_without_columns(corpus)
            limits.append(Limit(self._lengths(corpus), self._max_tokens, "tokens"))
        return limits

    def _generate_options(self, row: Row) -> dict[str, str]:
        if self._sequences.is_english_only:
            return {}
        options = {"task": text_or(row, "task", self._task)}
        if language := self._language_of(row):
            options["language"] = self._sequences.spelling(self._sequences.prefix(language, options["task"])[0])
        return options

    def _as_released(self) -> Self:
        released = copy.copy(self)
        released._sequences = copy.copy(self._sequences)
        released._sequences.always_spaced = True
        if self._leading_space is None:
            released._leading_space = bool(self._timestamps or self._context)
        return released

    def _has_labels(self, columns: Container[str]) -> bool:
        return "text" in columns or (_TRANSLATION in columns and self._task == "translate")

    def _refuse_without_columns(self, corpus: Corpus) -> None:
        if self._context and PREVIOUS_TEXT not in corpus.columns:
            raise SettingError(f"context= needs the column {PREVIOUS_TEXT!r}. {_USE_WINDOWS}, or add it.")
        if self._timestamps and SEGMENTS not in corpus.columns and len(corpus):
            some = corpus[:: max(1, len(corpus) // _SAMPLED_ROWS)]
            if not any(has_time_marks(row.get("text", "")) for row in some):
                raise SettingError(f"timestamps= needs rows with {SEGMENTS!r}. {_USE_WINDOWS}.")

    def _lengths(self, corpus: Corpus) -> Counts:
        settings = (
            self._timestamps,
            bool(self._context),
            self._leading_space,
            self._sequences.always_spaced,
            self._max_tokens,
        )
        key = (self._language, self._task, settings, self._sequences.encode.fingerprint)
        return token_counts(corpus, self._target, self._most_tokens, "whisper", key)

    def _target(self, row: Row) -> _Target:
        task = text_or(row, "task", self._task)
        text = _translation(row) if task == "translate" else row.text()
        segments = row.get(SEGMENTS)
        context = text_or(row, PREVIOUS_TEXT, "").strip() if self._context else ""
        if not text.strip() and isinstance(segments, list) and not has_text(segments):
            return _Target(None, "", None, 0, context)
        prefix = self._sequences.prefix(self._language_of(row), task)
        timed = None
        timed_share = self._timestamps or 0
        if has_time_marks(text):
            timed = timed_in_text(text)
            text = " ".join(own.text for own in timed if own.text)
            timed_share = 1 if self._timestamps is None else timed_share
        elif self._timestamps and segments:
            timed = timed_in_segments(segments, text, row.duration)
        if timed and timed_share and max(own.end or own.start for own in timed) > row.duration + _LATEST_SECONDS:
            raise Error(f"its times reach past its {row.duration:g} s. They must count from the row's own start.")
        if self._leading_space is not False and text.strip():
            text = self._sequences.spaced(text.strip())
        return _Target(prefix, text, timed, timed_share if timed else 0, context)

    def _language_of(self, row: Row) -> str:
        """A corpus's layout may name a language that the model lacks. The task's then stands in, as it is meant to."""
        language = text_or(row, "language", self._language)
        is_inferred = "language" in row.table.origin.summary.inferred
        return (
            self._language
            if self._language and is_inferred and self._sequences.language(language) is None
            else language
        )

    def _labels(self, target: _Target, *, timed: bool, time_scale: float = 1.0) -> list[int]:
        if target.prefix is None:
            return self._sequences.no_speech()
        if timed and target.timed:
            return self._sequences.timed(target.prefix, target.timed, time_scale)
        return self._sequences.plain(target.prefix, target.text)

    def _most_tokens(self, target: _Target) -> int:
        """A change of speed can part two stretches that rounding had joined, so each is counted by itself."""
        sequences = self._sequences
        most = len(self._labels(target, timed=False)) if target.timed_share < 1 else 0
        if target.timed_share and target.timed:
            tokens = sum(len(sequences.timed([], [own])) - 1 for own in target.timed)
            most = max(most, len(target.prefix or ()) + tokens + 1)
        if target.context:
            most += len(sequences.before_labels(target.context, self._max_tokens - most)[0]) - 1
        return most

    def _drawn_labels(self, target: _Target, time_scale: float | None, rng: np.random.Generator) -> dict[str, Any]:
        timed = target.timed_share > 0 and rng.random() < target.timed_share
        if timed and time_scale is None:
            raise SettingError("an augmentation has moved the audio in time, and timestamps follow only Speed.")
        labels = self._labels(target, timed=timed, time_scale=time_scale or 1.0)
        check_length(len(labels), self._max_tokens)
        if not self._context:
            return {"labels": integers(labels)}
        # From labels alone, the model would put SOT first and make padding of the context. So it is given its inputs.
        context = target.context if rng.random() < self._context else ""
        lead, context_tokens = self._sequences.before_labels(context, self._max_tokens - len(labels))
        sequence = integers([*lead, *labels])
        targets = sequence[1:].copy()
        targets[:context_tokens] = IGNORED
        return {"labels": targets, "decoder_input_ids": sequence[:-1]}


def _translation(row: Row) -> str:
    """Return the text to translate into. The row's `text` stays if it is the translation, perhaps normalised."""
    if not source_has(row, _TRANSLATION):
        return row.text()
    if row.get(_TRANSLATION) is None:
        raise Error(f"its task is to translate, but it has no {_TRANSLATION!r}. Give it one, or remove the row.")
    translation, text = row.text(_TRANSLATION), text_or(row, "text", "")
    letters = {"".join(filter(str.isalnum, spelt.casefold())) for spelt in (translation, text)}
    return text if text and len(letters) == 1 else translation


def _share_of_rows(name: str, value: float) -> float:
    return float(value) if isinstance(value, bool) else share(name, value)
