"""Hugging Face's audio language models, through their own processors."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wavefeed.audio.load import TOLERANCE_SECONDS
from wavefeed.augment.chain import Augmentation
from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import SettingError
from wavefeed.manifests import conversations
from wavefeed.plan.budget import LazyCosts
from wavefeed.tables.column import Seconds
from wavefeed.tables.row import Row, blame
from wavefeed.tables.sizes import conversation_seconds
from wavefeed.tasks.parts.limit import Limit, check_length
from wavefeed.tasks.parts.packed_sequences import checked_lengths
from wavefeed.tasks.parts.padding import padded_columns
from wavefeed.tasks.parts.processors.chat_tokens import ChatTokens
from wavefeed.tasks.parts.processors.mistral_tokens import MistralTokens, is_of_mistral
from wavefeed.tasks.parts.processors.placeholders import Placeholders
from wavefeed.tasks.parts.processors.processor_input import ProcessorInput
from wavefeed.tasks.parts.processors.trials import parts_of, speaks
from wavefeed.tasks.parts.template import Template
from wavefeed.tasks.parts.texts import MOST_KEPT_PROMPTS, Counts, token_counts
from wavefeed.tasks.speech_llm import PROMPT
from wavefeed.tasks.task import Task
from wavefeed.text.answers import Frame, plain_answer, with_texts_changed
from wavefeed.text.marks import AUDIO, Turn
from wavefeed.text.special_tokens import AllowedSpecial


class _Exchange(NamedTuple):
    """The texts of a row that has one clip and its transcript."""

    questions: tuple[str, ...]
    """One of them is drawn."""
    answer: str | None


class _Dialogue(NamedTuple):
    """Those of a row that holds a conversation."""

    turns: list[Turn]
    tools: Any


class Chat(Task):
    """The batch that an audio LLM's processor gives, with `labels` on the assistant's answers and their end tokens.

    A row holds a conversation, with any number of clips; or else it has audio, and its `text` answers a prompt.

    Args:
        processor: The model's, such as Qwen2-Audio's. Its chat template, keys and placeholders are used.
        prompt: The question for rows without a conversation or a `prompt` of their own, or a list to draw one from.
            `{name}` stands for the row's value in that column, and `{audio}` for the clip, which otherwise comes first.
        system: A system message, for rows without their own.
        generate: Leave the last answer and `labels` out, and pad on the left.
        max_tokens: The longest sequence that the model takes.
        pack: Put several rows into each sequence, of at most this many tokens.
        augment, allowed_special: As for `ASR`.
    """

    def __init__(
        self,
        processor: Any,
        *,
        prompt: str | Sequence[str] = PROMPT,
        system: str | None = None,
        generate: bool = False,
        max_tokens: int | None = None,
        pack: int | None = None,
        augment: Sequence[Augmentation] = (),
        allowed_special: AllowedSpecial = (),
    ) -> None:
        extractor, _ = parts_of(processor)
        if speaks(processor) or not getattr(processor, "audio_token", None):
            raise SettingError(f"{type(processor).__name__} is not that of an audio LLM. Use tasks.Processor.")
        self._prompts = _templates(prompt)
        self._system = [] if system is None else [Turn("system", system)]
        self._generate = bool(generate)
        self.reads_text = not generate
        self.pack_tokens, self._max_tokens = checked_lengths(pack, max_tokens, generate=generate)
        texts = [system or "", *(one.text for one in self._prompts)]
        self._tokens = (
            MistralTokens(processor) if is_of_mistral(processor) else ChatTokens(processor, allowed_special, texts)
        )
        self._speech = ProcessorInput(extractor, self._tokens.audio_values, augment)
        self._speech.refuse_crop("the text")
        self._placeholders = Placeholders(self._tokens.placeholders_for, self._speech.rate, self._speech.reach)

    def example(self, row: Row, rng: np.random.Generator) -> dict[str, Any]:
        with blame(row):
            source = self._source(row)
            if isinstance(source, _Exchange):
                source = self._dialogue(source, int(rng.integers(len(source.questions))))
                clips = [self._speech.read(row, rng)]
            else:
                clips = [self._speech.read(row, rng, clip) for clip in row.message_clips() or ()]
            placeholders = [self._placeholders.count(clip.length) for clip in clips]
            arrays = self._tokens.arrays(self._tokens.of(*source, generate=self._generate), placeholders)
            check_length(len(arrays["input_ids"]), self._max_tokens)
            if self._generate:
                del arrays["labels"]
            return {"clips": clips, **arrays}

    def collate_arrays(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        if self.pack_tokens:
            texts = self.collate_packed(examples, self._tokens.padding)
        else:
            texts = padded_columns(examples, self._tokens.padding, side="left" if self._generate else self._tokens.side)
        return texts | self._speech.batch_of([clip for example in examples for clip in example["clips"]])

    def after_features(self, batch: dict[str, Any]) -> dict[str, Any]:
        return self._speech.with_frames_joined(batch)

    def costs(self, corpus: Corpus) -> tuple[LazyCosts, LazyCosts]:
        """The seconds that a row's clips take up, and its tokens under the longest prompt that it can get."""
        return (
            lambda: self._seconds(corpus),
            lambda: self._lengths(corpus, margin=TOLERANCE_SECONDS),  # a clip may outlast its stated duration
        )

    def length_limits(self, corpus: Corpus) -> list[Limit]:
        """The length at which the processor would cut a clip, and `max_tokens` or `pack`."""
        limits = self._speech.limits(lambda: conversation_seconds(corpus.view).max(axis=0), "seconds in a clip")
        if self._max_tokens:
            limits.append(Limit(self._lengths(corpus, margin=0), self._max_tokens, "tokens"))
        return limits

    def _source(self, row: Row) -> _Exchange | _Dialogue:
        """All that a row's text depends on, escaped."""
        escaped = self._tokens.encode.special.escaped
        if conversation := row.conversation():
            if not self._generate:
                conversation.refuse_rejected()
            turns, tools = with_texts_changed([conversation.turns, conversation.tools], escaped)
            return _Dialogue(turns if turns[0].role == "system" else self._system + turns, tools)
        if row.get("prompt"):
            questions: tuple[str, ...] = (AUDIO + escaped(row.text("prompt")),)
        else:
            questions = tuple([prompt.filled(row, escaped) for prompt in self._prompts])
        return _Exchange(questions, None if self._generate else escaped(row.text()))

    def _dialogue(self, exchange: _Exchange, choice: int) -> _Dialogue:
        answers = [] if exchange.answer is None else [Turn("assistant", exchange.answer)]
        return _Dialogue([*self._system, Turn("user", exchange.questions[choice]), *answers], None)

    def _seconds(self, corpus: Corpus) -> Seconds:
        """A row of text alone costs what a typical other row does, or any number of them would fit a batch."""
        seconds: Seconds = self._speech.most_seconds(conversation_seconds(corpus.view)).sum(axis=0)
        return np.where(seconds > 0, seconds, np.median(seconds[seconds > 0])) if seconds.any() else seconds

    def _lengths(self, corpus: Corpus, *, margin: float) -> Counts:
        """Each row's tokens, if each clip lasts `margin` seconds longer than is stated."""
        tokens = self._tokens
        key = (tokens.encode.fingerprint, tokens.source, self._generate)
        texts = [*(prompt.text for prompt in self._prompts), *(turn.content for turn in self._system)]
        columns = [*conversations.COLUMNS, "prompt", *(name for prompt in self._prompts for name in prompt.columns)]
        counts = token_counts(corpus, self._source, partial(self._text_length, {}), "chat", key, texts, columns=columns)
        for seconds in conversation_seconds(corpus.view):
            present = seconds > 0
            counts[present] += self._placeholders.most(self._speech.most_samples(seconds[present] + margin)) - 1
        return counts

    def _text_length(self, frames: dict[object, list[Frame]], source: _Exchange | _Dialogue) -> int:
        """The most tokens that a row can have with one for each clip. `frames` keeps those of the latest questions."""
        tokens = self._tokens
        if isinstance(source, _Dialogue):
            return tokens.count(*source, generate=self._generate)
        plain = ("", "", "") if source.answer is None else plain_answer(source.answer, tokens.source)
        if plain is None:
            return self._longest_rendered(source)
        before, words, after = plain
        key = (source.questions, before, after)
        if key not in frames:
            if len(frames) > MOST_KEPT_PROMPTS:
                frames.clear()
            frames[key] = self._longest_frames(source, before, after)
        return max([tokens.count_in(frame, words) for frame in frames[key]])

    def _longest_rendered(self, exchange: _Exchange) -> int:
        dialogues = (self._dialogue(exchange, choice) for choice in range(len(exchange.questions)))
        return max(self._tokens.count(*dialogue, generate=self._generate) for dialogue in dialogues)

    def _longest_frames(self, exchange: _Exchange, space_before: str, space_after: str) -> list[Frame]:
        """The longest of each kind. There is one kind, unless no added token lies between question and answer."""
        if exchange.answer is None:
            return [Frame("", "", self._longest_rendered(exchange))]
        questions = ([*self._system, Turn("user", own)] for own in exchange.questions)
        frames = sorted(self._tokens.frame(turns, space_before, space_after) for turns in questions)
        return list({(frame.before, frame.after): frame for frame in frames}.values())


def _templates(prompt: str | Sequence[str]) -> list[Template]:
    prompts = [prompt] if isinstance(prompt, str) else list(prompt)
    if not prompts or not all(isinstance(own, str) and own.count("{audio}") <= 1 for own in prompts):
        raise SettingError(f"prompt must be a text or a list of texts, each with {{audio}} once at most: {prompt!r}.")
    return [Template(own if "{audio}" in own else "{audio}" + own, {"audio": AUDIO}) for own in prompts]
