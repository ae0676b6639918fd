"""Audio captioning with a language model, as FUTGA and SALMONN train it."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from wavefeed.augment.chain import Augmentation
from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import SettingError, real_number, whole_number
from wavefeed.features.extractor import MakeFrames
from wavefeed.plan.budget import LazyCosts
from wavefeed.tables import prepared
from wavefeed.tables.row import Row, blame
from wavefeed.tables.sizes import sizes_of_files
from wavefeed.tables.table import Table
from wavefeed.tasks.parts.audio_input import AudioInput
from wavefeed.tasks.parts.captions import captions_in, choose_caption, timed_caption
from wavefeed.tasks.parts.feature_folder import FeatureFolder
from wavefeed.tasks.parts.layout import Arrays, Layout, Script
from wavefeed.tasks.parts.limit import Limit, check_length
from wavefeed.tasks.parts.padding import lengths, mask, pad, padded_columns
from wavefeed.tasks.parts.stored_frames import stored_frames
from wavefeed.tasks.parts.texts import RowCounts, token_counts
from wavefeed.tasks.task import Task
from wavefeed.text.encoding import Tokenizer
from wavefeed.text.marks import ANSWER, AUDIO
from wavefeed.text.special_tokens import AllowedSpecial

PLACEHOLDER = "<SpeechHere>"
TEMPLATE = f"USER: <Speech>{PLACEHOLDER}</Speech> Describe the music in detail.\nASSISTANT:\n"
ARRAYS = ("speech", "audio")


class Captioning(Task):
    """A task for language models that describe sounds or music, as FUTGA and SALMONN do.

    A sequence is BOS, the template with slots (placeholder tokens) for the audio, the caption, and EOS.

    **Rows** need a `caption`; a corpus without that column uses `text`. From a list of captions, one is chosen each
    time the row is used, with a probability proportional to its number of characters. The audio comes from the first of
    these that exists: `feature_folder`, the corpus's prepared arrays, or the row's audio.

    | Key | Shape | Type | Padding |
    | --- | --- | --- | --- |
    | `input_ids` | (B, L) | int64 | the pad id, or else EOS |
    | `attention_mask` | (B, L) | int64 | 0 |
    | `labels` | (B, L): the caption and EOS, not shifted | int64 | -100 |
    | `audio_mask` | (B, L), true on the slots | bool | false |
    | `speech`, `audio` | (B, frames, width) | as stored | 0 |
    | `speech_lengths`, `audio_lengths` | (B,) | int64 | |
    | `speech_attention_mask`, `audio_attention_mask` | (B, frames) | int64 | 0 |

    The last three lines have one key for each name in `arrays`. If the row's audio is read, there are only the `speech`
    keys, and `speech` is as in `ASR`.

    - **Cost:** the duration in seconds, or 30 s with `WhisperMel`. For stored arrays, the stated duration, or the
      number of frames divided by `frame_rate`. The tokens are the sequence with the row's longest caption.
    - **Limits:** `max_tokens`, and 30 s with `WhisperMel`.
    - **`num_targets`:** the labels that are not -100.
    - **Augmentations:** for audio, all sample augmentations, `Crop` unless `timed=True`, and `SpecAugment` with
      features. For stored arrays, only `SpecAugment`.
    - **Stored features** are used where the corpus has them.

    Args:
        tokenizer: The language model's tokenizer.
        feature_folder: A folder with `<id>.safetensors`, `<id>.npz` or `<id>.pkl` for each row's `id`. A pickle may
            hold only NumPy arrays and plain containers, and no code in it is run.
        arrays: The names of the arrays to read from those files or from the prepared corpus. Each becomes a key of the
            batch.
        frame_rate: The number of stored frames per second. With it, `batch_seconds` works for rows without a duration.
        template: The text before the caption, with one `<SpeechHere>` where the audio goes.
        slots: The number of tokens that the audio takes up.
        timed: Begin each line of the caption with the times of its clip. The caption needs one line for each length in
            the row's `meta["clips"]`. The text before a line's first comma is replaced by the clip's start and end, as
            percentages of `meta["duration"]`. So `Intro, soft piano` becomes `From 0 to 33, soft piano`.
        generate: Omit the caption and `labels`, and pad on the left.
        max_tokens: The maximum length of a sequence in tokens, including the slots.
        audio_token_id: The id that `input_ids` holds in the slots. The default is the pad id.
        eos_id: The id of the end token. The default is the tokenizer's EOS.
        allowed_special: The control tokens that a row's text may contain, such as `["<sep>"]`, or `"all"`. See
            `wavefeed.text.Encoder`.
        features: The feature extractor: one of `wavefeed.features`, or a function from samples to frames. See
            `wavefeed.AudioInput`.
        rate: The sample rate in Hz that audio is resampled to. The default is the rate of `features`, or else 16,000.
        augment: The augmentations to apply, in order. See `wavefeed.AudioInput`.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        feature_folder: str | os.PathLike[str] | None = None,
        arrays: Sequence[str] = ARRAYS,
        frame_rate: float | None = None,
        template: str = TEMPLATE,
        slots: int = 88,
        timed: bool = False,
        generate: bool = False,
        max_tokens: int = 2048,
        audio_token_id: int | None = None,
        eos_id: int | None = None,
        allowed_special: AllowedSpecial = (),
        features: MakeFrames | None = None,
        rate: int | None = None,
        augment: Sequence[Augmentation] = (),
    ) -> None:
        if template.count(PLACEHOLDER) != 1:
            raise SettingError(f"template must hold {PLACEHOLDER} once, but it is {template!r}.")
        if feature_folder is not None and (features or rate):
            raise SettingError(
                "features= and rate= are for audio, which is not read with feature_folder=. Remove them."
            )
        if isinstance(arrays, str) or not arrays:
            raise SettingError(f"arrays must be a list of names such as {ARRAYS}, not {arrays!r}.")
        self._folder = None if feature_folder is None else FeatureFolder(feature_folder, tuple(arrays))
        self._frame_rate = None if frame_rate is None else real_number("frame_rate", frame_rate, above=0)
        self._speech = AudioInput(features=features, rate=rate, augment=augment)
        self._arrays = tuple(arrays)
        if timed:
            self._speech.refuse_crop("the timed caption")
        self._layout = Layout(
            tokenizer,
            eos_id=eos_id,
            audio_token_id=audio_token_id,
            allowed_special=allowed_special,
            templates=[template],
        )
        self._text = template.replace(PLACEHOLDER, AUDIO)
        self._slots = whole_number("slots", slots, minimum=1)
        self._timed = bool(timed)
        self._generate = bool(generate)
        self._max_tokens = whole_number("max_tokens", max_tokens, minimum=1)

    def example(self, row: Row, rng: np.random.Generator) -> dict[str, Any]:
        with blame(row):
            captions = [] if self._generate else [choose_caption(_captions(row), rng.random())]
            example: dict[str, Any] = self._sequence([self._with_times(row, caption) for caption in captions])
            check_length(len(example["input_ids"]), self._max_tokens)
            if self._folder:
                stored = self._folder.read(self._folder.locate(row.id))
            else:
                stored = {name: stored_frames(row, column) for name, column in self._columns(row.table).items()}
            if not stored:
                return example | {"clip": self._speech.read(row, rng)}
            augmented = {name: self._speech._augmented_arrays(array, rng) for name, array in stored.items()}
            return example | {"stored": augmented}

    def collate_arrays(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        batch = padded_columns(examples, self._layout.causal_padding(), side="left" if self._generate else "right")
        names = list(examples[0].get("stored", ()))
        if not names:
            batch["speech"], batch["speech_lengths"] = self._speech.collate([example["clip"] for example in examples])
        for name in names:
            stored = [example["stored"][name] for example in examples]
            arrays = [array.reshape(array.shape[-2:]) for array in stored]
            batch |= {name: pad(arrays), f"{name}_lengths": lengths(arrays)}
        for name in names or ["speech"]:
            batch[f"{name}_attention_mask"] = mask(batch[f"{name}_lengths"], batch[name].shape[1])
        return batch

    def costs(self, corpus: Corpus) -> tuple[LazyCosts, LazyCosts]:
        """Return the durations or the stored lengths in seconds, and the tokens with each row's longest caption."""
        return lambda: self._seconds(corpus), lambda: self._lengths(corpus)

    def length_limits(self, corpus: Corpus) -> list[Limit]:
        """Return the limits: `max_tokens`, and 30 s with Whisper's features."""
        tokens = Limit(self._lengths(corpus), self._max_tokens, "tokens")
        return [tokens, *self._speech.limits(lambda: corpus.durations)]

    def _check_stored_features(self, corpus: Corpus) -> None:
        if self._folder:
            return
        for name in self._arrays:
            prepared.check_column_not_outdated(corpus.view, prepared.column_for(name))
        if not self._shared_columns(corpus):
            super()._check_stored_features(corpus)

    def _seconds(self, corpus: Corpus) -> Any:
        """Return each row's seconds, or None for stored arrays without a frame rate or stated durations."""
        view = corpus.view
        folder = self._folder
        columns = [] if folder else self._shared_columns(corpus)
        if not (folder or columns):
            return self._speech.most_seconds(corpus.durations)
        if self._frame_rate is None:
            return view.stated_durations()
        if folder is None:
            frames = np.max([prepared.lengths(view, column) for column in columns], axis=0)
        else:
            frames = sizes_of_files(view, lambda row: folder.locate(row.id), folder.frames, ["frames", folder.names])
        return frames / self._frame_rate

    def _columns(self, table: Table) -> dict[str, str]:
        """Return the prepared column for each name in `arrays`. With the default names, missing ones are skipped."""
        wanted = {name: prepared.column_for(name) for name in self._arrays}
        found = {name: column for name, column in wanted.items() if column in table.prepared}
        if table.prepared and self._arrays != ARRAYS and len(found) < len(wanted):
            raise SettingError(
                f"arrays={self._arrays}, but the corpus's prepared arrays are {tuple(table.prepared)}. "
                "Prepare them, or give feature_folder=."
            )
        return found

    def _shared_columns(self, corpus: Corpus) -> list[str]:
        view = corpus.view
        columns = sorted({column for table in view.tables for column in self._columns(table).values()})
        if any(len(prepared.distinct_facts(view, column)) > 1 for column in columns):
            raise SettingError(
                "the corpus's parts do not have the same prepared arrays. Prepare all parts with the same settings."
            )
        return columns

    def _lengths(self, corpus: Corpus) -> RowCounts:
        bare = len(self._sequence([] if self._generate else [""])["input_ids"])
        if self._generate:
            return np.full(len(corpus), bare)
        return bare + token_counts(
            corpus,
            lambda row: [self._with_times(row, caption) for caption in _captions(row)],
            lambda captions: max(map(self._layout.encode.count, captions)),
            "longest",
            self._timed,
            self._layout.encode.fingerprint,
        )

    def _with_times(self, row: Row, caption: str) -> str:
        return timed_caption(caption, row.get("meta")) if self._timed else caption

    def _sequence(self, answers: list[str]) -> Arrays:
        script = Script(self._text + ANSWER * len(answers), answers)
        return self._layout.causal(script, [self._slots], generate=self._generate)


def _captions(row: Row) -> list[str]:
    return captions_in(row["text" if "text" in row and "caption" not in row else "caption"])
