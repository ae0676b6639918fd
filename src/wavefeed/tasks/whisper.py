"""Hugging Face's Whisper."""

import copy
from collections.abc import Container, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from wavefeed.augment.chain import Augmentation
from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error, SettingError, fraction, whole_number
from wavefeed.features.whisper import FRAMES, WhisperMel, whole_recording
from wavefeed.manifests.annotations.segment import SEGMENTS, has_text
from wavefeed.plan.budget import LazyCosts
from wavefeed.tables.row import Row, blame
from wavefeed.tasks.parts.audio_input import AudioInput, ClipInput, windows_transposed
from wavefeed.tasks.parts.limit import Limit, check_length
from wavefeed.tasks.parts.padding import integers, mask, pad
from wavefeed.tasks.parts.texts import RowCounts, source_has, text_or, token_counts
from wavefeed.tasks.parts.whisper_labels import (
    TASKS,
    Sequences,
    TimedText,
    has_time_marks,
    timed_in_segments,
    timed_in_text,
)
from wavefeed.tasks.task import Task
from wavefeed.text.marks import IGNORED
from wavefeed.text.special_tokens import AllowedSpecial
from wavefeed.timeline.windows import PREVIOUS_TEXT

_SECONDS = 30
_END_TOLERANCE_SECONDS = 0.1  # how far a segment may end after the end of its row
_SAMPLED_ROWS = 32
_TRANSLATION = "translation"
_USE_WINDOWS = "Make the rows with corpus.windows(30)"


class _Target(NamedTuple):
    """The values of a row that its labels depend on."""

    prefix: list[int] | None
    """The language and task tokens, or None for a row without speech."""
    text: str
    timed: list[TimedText] | None
    timed_fraction: float
    context: str


class Whisper(Task):
    """A task for Whisper in transformers.

    **Rows** need audio and `text`. A corpus without transcripts gives no labels. The columns `language` and `task`
    override the options of the same names. If the task is `"translate"`, the labels are the row's `translation`, or its
    `text` if its corpus has no such column. A row without text and with an empty list of `segments` gets the no-speech
    token.

    | Key | Shape | Type | Padding |
    | --- | --- | --- | --- |
    | `input_features` | (B, 80 or 128, 3000) | float32 | silence |
    | `labels` | (B, tokens) | int64 | -100 |
    | `decoder_input_ids` | (B, tokens), only with `context=` | int64 | the end token |

    The labels are the language, task and no-timestamps tokens, the text, and the end token. The model adds the start
    token itself. English-only models get no language or task token. With `context=`, `decoder_input_ids` holds the
    context, the start token and all labels but the last, and `labels` is -100 on the context.

    With `long_form=True` the batch has no labels:

    | Key | Shape | Type | Padding |
    | --- | --- | --- | --- |
    | `input_features` | (B, 80 or 128, frames), at least 3,000 frames | float32 | silence |
    | `attention_mask` | (B, frames) | int64 | 0 |

    - **Cost:** 30 s, however short the row is, and the tokens of the longest labels that the row can get. With
      `long_form=True`, the duration if it is more than 30 s.
    - **Limits:** 30 s and `max_tokens`. None with `long_form=True`.
    - **`num_targets`:** the labels that are not -100.
    - **Augmentations:** all sample augmentations. `Crop` only if the batch has no labels. `SpecAugment`, except with
      `long_form=True`. Timestamps follow `Speed`; at speed 0.9, make the rows with `corpus.windows(27)`.
    - **Stored features** are used if they were prepared with the same `WhisperMel`, except with `long_form=True`.

    Args:
        tokenizer: The model's processor or tokenizer.
        language: The language of rows that have no `language` value. Give a code, a name, or a tag such as `"en-US"` or
            `"cmn_hans_cn"`. The default is the tokenizer's language; none is guessed. It also replaces a language that
            the model lacks, if that was inferred from the layout of a public corpus.
        task: `"transcribe"` or `"translate"`, for rows that have no `task` value. The default is the tokenizer's task,
            or else `"transcribe"`.
        timestamps: The fraction of rows whose labels have the times of their `segments`, or True or False. Make the
            rows with `corpus.windows(30)`. Overlapping segments are joined. Windows hold whole segments, so the model
            never sees a truncated last segment. By default, only a transcript that contains times, as in `<|0.00|>
            Hello.<|1.20|>`, gets timestamps.
        context: The fraction of rows that get their `previous_text` before the labels, or True or False. Up to 223
            tokens of it are used, and they are not trained on.
        leading_space: Whether labels without timestamps begin with a space, as in the model's training. By default they
            do, except in scripts without spaces, such as Chinese, Japanese and Thai.
        long_form: Give whole recordings for `generate`, without labels.
        n_mels: The number of mel bins. The default is the processor's number, or else 80.
        max_tokens: The maximum length of the labels, in tokens.
        augment: The augmentations to apply, in order. See `wavefeed.AudioInput`.
        allowed_special: The control tokens that a row's text may contain, such as `["<sep>"]`, or `"all"`. See
            `wavefeed.text.Encoder`.

    Examples:
        >>> import transformers
        >>> processor = transformers.AutoProcessor.from_pretrained("openai/whisper-tiny")
        >>> task = wf.tasks.Whisper(processor, language="en")
        >>> batch = next(iter(wf.Loader(wf.open("demo/test.jsonl")[1:2], task, batch_rows=1, workers=0)))
        >>> batch["input_features"].shape
        torch.Size([1, 80, 3000])
        >>> processor.tokenizer.decode(batch["labels"][0])
        '<|en|><|transcribe|><|notimestamps|> the night train turned back at the harbour<|endoftext|>'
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
        self._sequences.prefix(self._language or "en", self._task)  # raises an error now if either is unknown
        self._timestamps = None if timestamps is None else _fraction_of_rows("timestamps", timestamps)
        self._context = _fraction_of_rows("context", context)
        self._leading_space = None if leading_space is None else bool(leading_space)
        self._sequences.always_spaced = bool(leading_space)
        self._max_tokens = whole_number("max_tokens", max_tokens, minimum=1)
        self._long_form = bool(long_form)
        self.reads_text = not long_form
        if long_form and (self._timestamps or self._context):
            raise SettingError(
                "long_form=True gives no labels, so it takes no timestamps= or context=. "
                f"To train on long recordings, remove long_form=. {_USE_WINDOWS}."
            )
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
            return {"clip": clip} | self._random_labels(self._target(row), clip.time_scale, rng)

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
        """Return 30 s, and the length of the longest labels that each row can get.

        With `long_form=True`, a row that lasts longer than 30 s costs its duration.
        """
        if self._long_form:
            return lambda: np.maximum(self._speech.most_seconds(corpus.durations), _SECONDS), None
        tokens = self._lengths(corpus) if self._has_labels(corpus.columns) else None
        return np.full(len(corpus), float(_SECONDS)), tokens

    def length_limits(self, corpus: Corpus) -> list[Limit]:
        """Return the limits of 30 s and `max_tokens`."""
        limits = self._speech.limits(lambda: corpus.durations)
        if self._has_labels(corpus.columns) and not self._long_form:
            self._check_columns(corpus)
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

    def _check_columns(self, corpus: Corpus) -> None:
        if self._context and PREVIOUS_TEXT not in corpus.columns:
            raise SettingError(f"context= needs the column {PREVIOUS_TEXT!r}. {_USE_WINDOWS}, or add it.")
        if self._timestamps and SEGMENTS not in corpus.columns and len(corpus):
            some = corpus[:: max(1, len(corpus) // _SAMPLED_ROWS)]
            if not any(has_time_marks(row.get("text", "")) for row in some):
                raise SettingError(f"timestamps= needs rows with {SEGMENTS!r}. {_USE_WINDOWS}.")

    def _lengths(self, corpus: Corpus) -> RowCounts:
        settings = (
            self._timestamps,
            bool(self._context),
            self._leading_space,
            self._sequences.always_spaced,
            self._max_tokens,
        )
        key = (self._language, self._task, settings, self._sequences.encode.fingerprint)
        return token_counts(corpus, self._target, self._max_label_length, "whisper", key)

    def _target(self, row: Row) -> _Target:
        task = text_or(row, "task", self._task)
        text = _translation(row) if task == "translate" else row.text()
        segments = row.get(SEGMENTS)
        context = text_or(row, PREVIOUS_TEXT, "").strip() if self._context else ""
        if not text.strip() and isinstance(segments, list) and not has_text(segments):
            return _Target(None, "", None, 0, context)
        prefix = self._sequences.prefix(self._language_of(row), task)
        timed = None
        timed_fraction = self._timestamps or 0
        if has_time_marks(text):
            timed = timed_in_text(text)
            text = " ".join(span.text for span in timed if span.text)
            timed_fraction = 1 if self._timestamps is None else timed_fraction
        elif self._timestamps and segments:
            timed = timed_in_segments(segments, text, row.duration)
        if (
            timed
            and timed_fraction
            and max(span.end or span.start for span in timed) > row.duration + _END_TOLERANCE_SECONDS
        ):
            raise Error(
                f"its timestamps reach past its {row.duration:g} s of audio. Measure them from the start of the row."
            )
        if self._leading_space is not False and text.strip():
            text = self._sequences.spaced(text.strip())
        return _Target(prefix, text, timed, timed_fraction if timed else 0, context)

    def _language_of(self, row: Row) -> str:
        """Return the row's language, or the task's if the model lacks a language that was inferred from a layout."""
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

    def _max_label_length(self, target: _Target) -> int:
        """Return the length of the longest labels that the row can get.

        Each timed span is counted separately, because a change of speed can separate two spans that rounding had
        joined.
        """
        sequences = self._sequences
        longest = len(self._labels(target, timed=False)) if target.timed_fraction < 1 else 0
        if target.timed_fraction and target.timed:
            tokens = sum(len(sequences.timed([], [span])) - 1 for span in target.timed)
            longest = max(longest, len(target.prefix or ()) + tokens + 1)
        if target.context:
            longest += len(sequences.before_labels(target.context, self._max_tokens - longest)[0]) - 1
        return longest

    def _random_labels(self, target: _Target, time_scale: float | None, rng: np.random.Generator) -> dict[str, Any]:
        timed = target.timed_fraction > 0 and rng.random() < target.timed_fraction
        if timed and time_scale is None:
            raise SettingError(
                "an augmentation has moved the audio in time, but timestamps follow only Speed. "
                "Remove that augmentation, or pass timestamps=False."
            )
        labels = self._labels(target, timed=timed, time_scale=time_scale or 1.0)
        check_length(len(labels), self._max_tokens)
        if not self._context:
            return {"labels": integers(labels)}
        # Given only labels, the model would put SOT first and turn the context into padding. So we pass its inputs.
        context = target.context if rng.random() < self._context else ""
        lead, context_tokens = self._sequences.before_labels(context, self._max_tokens - len(labels))
        sequence = integers([*lead, *labels])
        targets = sequence[1:].copy()
        targets[:context_tokens] = IGNORED
        return {"labels": targets, "decoder_input_ids": sequence[:-1]}


def _translation(row: Row) -> str:
    """Return the translation. The row's `text` is preferred if it is the same translation, perhaps normalised."""
    if not source_has(row, _TRANSLATION):
        return row.text()
    if row.get(_TRANSLATION) is None:
        raise Error(f"its task is to translate, but it has no {_TRANSLATION!r}. Give it one, or remove the row.")
    translation, text = row.text(_TRANSLATION), text_or(row, "text", "")
    letters = {"".join(filter(str.isalnum, version.casefold())) for version in (translation, text)}
    return text if text and len(letters) == 1 else translation


def _fraction_of_rows(name: str, value: float) -> float:
    return float(value) if isinstance(value, bool) else fraction(name, value)
