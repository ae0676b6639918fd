"""Speech into a language model."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wavefeed.audio.load import TOLERANCE_SECONDS, probe_seconds
from wavefeed.augment.chain import Augmentation
from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.durations import Seconds
from wavefeed.corpus.measures import measure
from wavefeed.corpus.row import Row, blame
from wavefeed.errors import SettingError, one_of, whole_number
from wavefeed.manifests import conversations as messages
from wavefeed.plan.budget import LazyCosts
from wavefeed.tasks.counting import Counts, token_counts
from wavefeed.tasks.parts.audio_input import Extractor, Speech, SpeechTask, for_each_value
from wavefeed.tasks.parts.layout import Layout, Script
from wavefeed.tasks.parts.limit import Limit, check_length, refuse_rows_past
from wavefeed.tasks.parts.packed_sequences import packed_columns
from wavefeed.tasks.parts.padding import integers, lengths, padded, padded_columns
from wavefeed.tasks.parts.texts import text_in, transcript
from wavefeed.text.encoding import Tokenizer, fingerprint
from wavefeed.text.marks import ANSWER, AUDIO, Turn

PROMPT = "Transcribe speech to text."
TEMPLATE = "USER: \nINSTRUCTION: {prompt}\nINPUT: {audio}\nASSISTANT: "


def aligned_prompt(prompt: str, template: str = TEMPLATE) -> str:
    return template.partition("{audio}")[0].replace("{prompt}", prompt)


class SpeechLLM(SpeechTask):
    """A prompt, slots for the speech and the answer as one sequence, beside the speech itself.

    A row has audio, a transcript and perhaps its own `prompt`; or else `messages`, with any number of clips.

    Args:
        tokenizer: The language model's.
        layout: "causal", or "aligned" for a model that emits one vector for each token of the transcript.
        slots: For the causal layout: how many slots a clip gets, as a function of its true count of frames (of
            samples, without `features`) that never falls as the count rises. By default one for each frame.
        prompt: The instruction for rows without their own. The aligned layout uses it for every row.
        template: The text before the answer, with `{prompt}` and `{audio}`. By default the causal layout uses the
            tokenizer's chat template, if it has one.
        generate: Leave the last answer and `labels` out, and pad on the left.
        max_tokens: The longest sequence that the model takes.
        pack: For the causal layout: put several rows into each sequence, of at most this many tokens.
        audio_token_id: What `input_ids` holds in the causal layout's slots. By default the pad id.
        eos_id: For a tokenizer that names no end token.
        features, rate, augment: As for `ASR`.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        layout: str = "causal",
        features: Extractor | None = None,
        slots: Callable[[int], int] | None = None,
        prompt: str = PROMPT,
        template: str | None = None,
        generate: bool = False,
        max_tokens: int | None = None,
        pack: int | None = None,
        audio_token_id: int | None = None,
        eos_id: int | None = None,
        rate: int | None = None,
        augment: Sequence[Augmentation] = (),
    ) -> None:
        one_of("layout", layout, ("causal", "aligned"))
        self._aligned = layout == "aligned"
        if self._aligned and (generate or slots or pack or audio_token_id is not None):
            raise SettingError("generate=, slots=, pack= and audio_token_id= belong to the causal layout.")
        if generate and pack:
            raise SettingError("pack= is for training: a model generates after one row in each sequence.")
        if slots is not None and not callable(slots):
            raise SettingError(f"slots must be a function of a clip's frames, such as lambda n: n // 5, not {slots!r}.")
        if template is not None and template.count("{audio}") != 1:
            raise SettingError(f"template must hold {{audio}} once, as {TEMPLATE!r} does.")
        self._speech = Speech(features, rate, augment)
        self._layout = Layout(tokenizer, eos_id=eos_id, audio_token_id=audio_token_id)
        self._chat = template is None and bool(getattr(tokenizer, "chat_template", None))
        self._slots, self._prompt, self._template, self._generate = slots, prompt, template or TEMPLATE, bool(generate)
        self._max_tokens = None if max_tokens is None else whole_number("max_tokens", max_tokens, least=1)
        if pack is not None:
            self._pack = whole_number("pack", pack, least=1)
            self._max_tokens = min(self._pack, self._max_tokens or self._pack)
        self._speech.refuse_crop("the text")

    def example(self, row: Row, rng: np.random.Generator) -> dict[str, Any]:
        with blame(row):
            if self._aligned:
                clips = [self._speech.of_row(row, rng)]
                arrays = self._layout.aligned(aligned_prompt(self._prompt, self._template), transcript(row))
            else:
                files = _clip_files(row)
                clips = (
                    [self._speech.of_row(row, rng)]
                    if files is None
                    else [self._speech.of_file(row, file, rng) for file in files]
                )
                slots = [self._slot_count(clip.length) for clip in clips]
                arrays = self._layout.causal(self._script(self._source(row)), slots, generate=self._generate)
            check_length(len(arrays["input_ids"]), self._max_tokens)
            return {"clips": clips, **arrays}

    def _collated(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        batch = self._speech.collate([clip for example in examples for clip in example["clips"]])
        if self._aligned:
            texts = [example["labels_ids"][example["label_mask"]][:-1] for example in examples]
            batch |= {"text": padded(texts, -1), "text_lengths": lengths(texts)}
            return batch | padded_columns(examples, self._layout.aligned_padding())
        batch["speech_rows"] = integers([place for place, example in enumerate(examples) for _ in example["clips"]])
        if self._pack:
            return batch | packed_columns(examples, self._layout.causal_padding(), self._pack)
        return batch | padded_columns(examples, self._layout.causal_padding(), left=self._generate)

    def count_targets(self, batch: dict[str, Any]) -> int | None:
        """The supervised tokens."""
        return int(batch["label_mask"].sum()) if "label_mask" in batch else super().count_targets(batch)

    def costs(self, corpus: Corpus) -> tuple[LazyCosts, LazyCosts]:
        """The seconds of all of a row's clips, and its text plus its slots."""
        self._speech.check(corpus)
        refuse_rows_past(self._limits(corpus), corpus)
        return (
            lambda: self._speech.cost(self._clip_seconds(corpus)).sum(axis=0),
            lambda: self._lengths(corpus, margin=TOLERANCE_SECONDS),  # a clip may outlast its stated duration
        )

    def _limits(self, corpus: Corpus) -> list[Limit]:
        limits = []
        if window := self._speech.window_seconds:
            limits.append(
                Limit(self._speech.augment.longest(self._clip_seconds(corpus).max(axis=0)), window, "seconds in a clip")
            )
        if self._max_tokens:
            limits.append(Limit(self._lengths(corpus, margin=0), self._max_tokens, "tokens"))
        return limits

    def _source(self, row: Row) -> Script | list[Turn]:
        """All that a row's text depends on, short of running a chat template."""
        if conversation := row._table.conversation(row._number):
            return conversation[0]
        prompt, answers = text_in(row, "prompt", self._prompt), [] if self._generate else [transcript(row)]
        if self._chat:
            return [Turn("user", f"{prompt}\n{AUDIO}" if prompt else AUDIO), *(Turn("assistant", a) for a in answers)]
        text = self._template.replace("{audio}", AUDIO).replace("{prompt}", prompt)
        return Script(text + ANSWER * len(answers), answers)

    def _script(self, source: Script | list[Turn]) -> Script:
        if isinstance(source, Script):
            return source
        return self._layout.conversation(source, chat_template=self._chat, generate=self._generate)

    def _slot_count(self, frames: int, least: int = 1) -> int:
        return whole_number(f"slots({frames})", self._slots(frames) if self._slots else frames, least=least)

    def _lengths(self, corpus: Corpus, *, margin: float) -> Counts:
        layout, key = self._layout, fingerprint(self._layout.tokenizer)
        if self._aligned:
            texts = token_counts(corpus, transcript, lambda text: len(layout.encode(text)), "plain", key)
            return texts + len(layout.aligned(aligned_prompt(self._prompt, self._template), "")["input_ids"])

        def text_length(source: Script | list[Turn]) -> int:
            return layout.text_length(self._script(source), generate=self._generate)

        settings = (self._chat, self._generate, self._prompt, self._template)
        counts = token_counts(corpus, self._source, text_length, "causal", key, settings)
        if (stored := self._speech.stored_frames(corpus)) is not None:
            return counts + for_each_value(lambda count: self._slot_count(count, least=0), stored)
        for seconds in self._clip_seconds(corpus):
            frames = self._speech.most_frames(seconds[seconds > 0] + margin)
            counts[seconds > 0] += for_each_value(lambda count: self._slot_count(count, least=0), frames)
        return counts

    def _clip_seconds(self, corpus: Corpus) -> Seconds:
        """(clips, rows): each row's first clip, its second and so on, with 0 where it has no more."""
        if self._aligned or messages.COLUMN not in corpus.columns:
            return corpus.durations[None]
        counts = np.fromiter(corpus._each(lambda row: -1 if (files := _clip_files(row)) is None else len(files)), int)
        seconds = np.zeros((counts.max(initial=1), len(corpus)))
        seconds[0, counts < 0] = corpus._where(counts < 0).durations
        for clip in range(len(seconds)):
            locate = lambda row, clip=clip: (_clip_files(row) or [])[clip]  # noqa: E731
            seconds[clip, counts > clip] = measure(corpus._where(counts > clip), "seconds", locate, probe_seconds)
        return seconds


def _clip_files(row: Row) -> list[str] | None:
    """The clips in a row's messages, or None for a row without messages."""
    conversation = row._table.conversation(row._number)
    return conversation and conversation[1]
