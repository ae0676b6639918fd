"""Speech into a language model."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from wavefeed.audio.load import TOLERANCE_SECONDS
from wavefeed.augment.chain import Augmentation
from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import SettingError, one_of, whole_number
from wavefeed.features.extractor import MakeFrames
from wavefeed.manifests import conversations
from wavefeed.plan.budget import LazyCosts
from wavefeed.tables.column import Seconds
from wavefeed.tables.row import Row, blame
from wavefeed.tables.sizes import conversation_seconds
from wavefeed.tasks.parts.audio_input import AudioInput, for_each_value
from wavefeed.tasks.parts.layout import Layout, Script
from wavefeed.tasks.parts.limit import Limit, check_length
from wavefeed.tasks.parts.packed_sequences import checked_lengths
from wavefeed.tasks.parts.padding import integers, lengths, pad, padded_columns
from wavefeed.tasks.parts.texts import MOST_KEPT_PROMPTS, Counts, token_counts
from wavefeed.tasks.task import Task
from wavefeed.text.answers import Frame, plain_answer, with_texts_changed
from wavefeed.text.encoding import Tokenizer
from wavefeed.text.marks import ANSWER, AUDIO, Turn
from wavefeed.text.special_tokens import AllowedSpecial

PROMPT = "Transcribe speech to text."
TEMPLATE = "USER: \nINSTRUCTION: {prompt}\nINPUT: {audio}\nASSISTANT: "


class _Exchange(NamedTuple):
    """The texts of a row that has one clip and its transcript."""

    prompt: str
    answer: str | None


class _Dialogue(NamedTuple):
    """Those of a row that holds a conversation."""

    turns: list[Turn]
    tools: Any


_Source = _Exchange | _Dialogue


def aligned_prompt(prompt: str, template: str = TEMPLATE) -> str:
    """The text before the audio, in the aligned layout."""
    return template.partition("{audio}")[0].replace("{prompt}", prompt)


class SpeechLLM(Task):
    """A prompt, slots for the speech and the answer as one sequence, beside the speech itself.

    A row has audio, a transcript and perhaps its own `prompt`; or else a conversation, with any number of clips.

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
        allowed_special, features, rate, augment: As for `ASR`.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        layout: str = "causal",
        features: MakeFrames | None = None,
        slots: Callable[[int], int] | None = None,
        prompt: str = PROMPT,
        template: str | None = None,
        generate: bool = False,
        max_tokens: int | None = None,
        pack: int | None = None,
        audio_token_id: int | None = None,
        eos_id: int | None = None,
        allowed_special: AllowedSpecial = (),
        rate: int | None = None,
        augment: Sequence[Augmentation] = (),
    ) -> None:
        one_of("layout", layout, ("causal", "aligned"))
        self._aligned = layout == "aligned"
        if self._aligned and (generate or slots or pack or audio_token_id is not None):
            raise SettingError("generate=, slots=, pack= and audio_token_id= belong to the causal layout.")
        self.pack_tokens, self._max_tokens = checked_lengths(pack, max_tokens, generate=generate)
        if slots is not None and not callable(slots):
            raise SettingError(f"slots must be a function of a clip's frames, such as lambda n: n // 5, not {slots!r}.")
        if template is not None and template.count("{audio}") != 1:
            raise SettingError(f"template must hold {{audio}} once, as {TEMPLATE!r} does.")
        self._speech = AudioInput(features=features, rate=rate, augment=augment)
        self._speech.refuse_crop("the text")
        self._layout = Layout(
            tokenizer,
            eos_id=eos_id,
            audio_token_id=audio_token_id,
            allowed_special=allowed_special,
            templates=[prompt, template or TEMPLATE],
        )
        self._chat = template is None and bool(getattr(tokenizer, "chat_template", None))
        self._slots = slots
        self._prompt = prompt
        self._template = template or TEMPLATE
        self._generate = bool(generate)
        self.reads_text = not generate

    def example(self, row: Row, rng: np.random.Generator) -> dict[str, Any]:
        with blame(row):
            in_messages = None if self._aligned else row.message_clips()
            if in_messages is None:
                clips = [self._speech.read(row, rng)]
            else:
                clips = [self._speech.read(row, rng, clip) for clip in in_messages]
            if self._aligned:
                arrays = self._layout.aligned(aligned_prompt(self._prompt, self._template), row.text())
            else:
                slots = [self._slot_count(clip.length, least=1) for clip in clips]
                arrays = self._layout.causal(self._script(self._source(row)), slots, generate=self._generate)
            check_length(len(arrays["input_ids"]), self._max_tokens)
            return {"clips": clips, **arrays}

    def collate_arrays(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        speech, speech_lengths = self._speech.collate([clip for example in examples for clip in example["clips"]])
        batch = {"speech": speech, "speech_lengths": speech_lengths}
        if self._aligned:
            texts = [example["labels_ids"][example["label_mask"]][:-1] for example in examples]
            batch |= {"text": pad(texts, -1), "text_lengths": lengths(texts)}
            return batch | padded_columns(examples, self._layout.aligned_padding())
        batch["speech_rows"] = integers([place for place, example in enumerate(examples) for _ in example["clips"]])
        if self.pack_tokens:
            return batch | self.collate_packed(examples, self._layout.causal_padding())
        side = "left" if self._generate else "right"
        return batch | padded_columns(examples, self._layout.causal_padding(), side=side)

    def count_targets(self, batch: dict[str, Any]) -> int | None:
        """The supervised tokens."""
        return int(batch["label_mask"].sum()) if "label_mask" in batch else super().count_targets(batch)

    def costs(self, corpus: Corpus) -> tuple[LazyCosts, LazyCosts]:
        """The seconds of all of a row's clips, and its text plus its slots."""
        return (
            lambda: reduce(np.add, self._speech.most_seconds(self._clip_seconds(corpus))),
            lambda: self._lengths(corpus, margin=TOLERANCE_SECONDS),  # a clip may outlast its stated duration
        )

    def length_limits(self, corpus: Corpus) -> list[Limit]:
        """The window of Whisper's features for each clip, and `max_tokens` or `pack`."""
        limits = self._speech.limits(lambda: self._clip_seconds(corpus).max(axis=0), "seconds in a clip")
        if self._max_tokens:
            limits.append(Limit(self._lengths(corpus, margin=0), self._max_tokens, "tokens"))
        return limits

    def _source(self, row: Row) -> _Source:
        """All that a row's text depends on, escaped."""
        escaped = self._layout.encode.special.escaped
        if conversation := row.conversation():
            if not self._generate:
                conversation.refuse_rejected()
            return _Dialogue(*with_texts_changed([conversation.turns, conversation.tools], escaped))
        prompt = escaped(row.text("prompt")) if row.get("prompt") else self._prompt
        return _Exchange(prompt, None if self._generate else escaped(row.text()))

    def _script(self, source: _Source) -> Script:
        if isinstance(source, _Dialogue):
            return self._layout.conversation(*source, chat_template=self._chat, generate=self._generate)
        answers = [] if source.answer is None else [source.answer]
        if self._chat:
            question = Turn("user", f"{source.prompt}\n{AUDIO}" if source.prompt else AUDIO)
            return self._script(_Dialogue([question, *(Turn("assistant", answer) for answer in answers)], None))
        text = self._template.replace("{audio}", AUDIO).replace("{prompt}", source.prompt)
        return Script(
            text + ANSWER * len(answers), answers, questions=[] if source.prompt == self._prompt else [source.prompt]
        )

    def _text_length(self, frames: dict[object, Frame], source: _Source) -> int:
        """A row's tokens without its slots. `frames` keeps those of the latest prompts."""
        layout = self._layout
        if isinstance(source, _Dialogue):
            return layout.text_length(self._script(source), generate=self._generate)
        plain = ("", "", "") if source.answer is None else plain_answer(source.answer, layout.template_source)
        if plain is None:
            return layout.text_length(self._script(source), generate=self._generate)
        before, words, after = plain
        key = (source.prompt, before, after)
        if key not in frames:
            if len(frames) > MOST_KEPT_PROMPTS:
                frames.clear()
            frames[key] = self._frame(*key)
        frame = frames[key]
        return frame.others + (layout.encode.count_of_escaped(frame.before + words + frame.after) if words else 0)

    def _frame(self, prompt: str, space_before: str, space_after: str) -> Frame:
        """An answer is encoded apart, so its neighbours are only the white space that the template keeps."""
        script = self._script(_Exchange(prompt, None if self._generate else f"{space_before}A{space_after}"))
        whole = self._layout.text_length(script, generate=self._generate)
        if not script.answers:
            return Frame("", "", whole)
        before, _, after = script.answers[0].rpartition("A")
        return Frame(before, after, whole - self._layout.encode.count_of_escaped(script.answers[0]))

    def _slot_count(self, frames: int, least: int = 0) -> int:
        return whole_number(f"slots({frames})", self._slots(frames) if self._slots else frames, least=least)

    def _lengths(self, corpus: Corpus, *, margin: float) -> Counts:
        """Each row's tokens, if each clip lasts `margin` seconds longer than is stated."""
        layout = self._layout
        tokenizer = layout.encode.fingerprint
        if self._aligned:
            texts = token_counts(corpus, Row.text, layout.encode.count, "plain", tokenizer)
            return texts + len(layout.aligned(aligned_prompt(self._prompt, self._template), "")["input_ids"])

        settings = (self._chat, self._generate, self._prompt, self._template)
        counts = token_counts(
            corpus,
            self._source,
            partial(self._text_length, {}),
            "causal",
            tokenizer,
            settings,
            columns=[*conversations.COLUMNS, "prompt"],
        )
        prepared_frames = self._speech._prepared_lengths(corpus)
        if prepared_frames is not None:
            return counts + for_each_value(self._slot_count, prepared_frames)
        for seconds in self._clip_seconds(corpus):
            present = seconds > 0
            counts[present] += for_each_value(self._slot_count, self._speech.most_frames(seconds[present] + margin))
        return counts

    def _clip_seconds(self, corpus: Corpus) -> Seconds:
        """The seconds of each row's first clip, its second and so on, shaped (clips, rows). 0 stands for no more."""
        return corpus.durations[None] if self._aligned else conversation_seconds(corpus.view)
