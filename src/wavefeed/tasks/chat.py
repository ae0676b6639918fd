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
from wavefeed.tasks.parts.processors.mistral_tokens import MistralTokens, has_mistral_tokenizer
from wavefeed.tasks.parts.processors.placeholders import Placeholders
from wavefeed.tasks.parts.processors.processor_input import ProcessorInput
from wavefeed.tasks.parts.processors.trials import extractor_and_tokenizer, is_tts_processor
from wavefeed.tasks.parts.template import Template
from wavefeed.tasks.parts.texts import MAX_CACHED_PROMPTS, RowCounts, token_counts
from wavefeed.tasks.speech_llm import PROMPT
from wavefeed.tasks.task import Task
from wavefeed.text.answers import AnswerContext, split_answer, with_texts_changed
from wavefeed.text.marks import AUDIO, Turn
from wavefeed.text.special_tokens import AllowedSpecial


class _ChatExchange(NamedTuple):
    """The texts of a row that has one clip and its transcript."""

    questions: tuple[str, ...]
    """The possible questions. One is chosen at random."""
    answer: str | None


class _ChatDialogue(NamedTuple):
    """The texts of a row that holds a conversation."""

    turns: list[Turn]
    tools: Any


class Chat(Task):
    """A task for audio LLMs in transformers. It uses the chat template, keys and placeholders of the model's processor.

    It is tested with the processors of Qwen2-Audio, Qwen2.5-Omni, AudioFlamingo3, Gemma 3n and Voxtral, and small
    untrained models. Voxtral needs the package `mistral-common`, and its conversations cannot have tools or reasoning.

    **Rows** hold a conversation with any number of clips, in any format under "Conversations" in the manual. A row may
    instead have audio and a `text`, which answers the row's `prompt` or the task's.

    The batch goes into `model(**batch)` as it is. It is padded on the side that the processor uses.

    | Key | Shape | Type | Padding |
    | --- | --- | --- | --- |
    | `input_ids` | (B, L) | int64 | the pad id |
    | `attention_mask` | (B, L) | int64 | 0 |
    | `labels` | (B, L): the assistant's answers and their end tokens, else -100 | int64 | -100 |
    | Keys that mark audio tokens, such as `token_type_ids` | (B, L), if the processor has any | int64 | 0 |
    | The audio keys, such as `input_features` | As the processor gives them | | |

    A batch without any clip has no audio keys, so DDP then needs `find_unused_parameters=True`. Qwen2.5-Omni's clips
    are padded only to the longest in their batch, not to 300 s, because that model selects frames by the mask.
    `Processor` explains when wavefeed computes the features itself, so that `features_on=` works.

    - **Cost:** the total seconds of the row's clips, each rounded up to a multiple of 30 s if the model takes such
      windows. A row without audio costs the median of the rows with audio. The tokens are the text with the longest
      prompt plus the placeholders, with a margin of 0.1 s for each clip.
    - **Limits:** `max_tokens` and `pack`, and the length at which the processor would truncate a clip.
    - **`num_targets`:** the labels that are not -100.
    - **Augmentations:** all sample augmentations. No `Crop`. `SpecAugment` only if wavefeed computes the features.
    - **Stored features** are not used.

    Args:
        processor: The model's processor, from `transformers.AutoProcessor`.
        prompt: The question for rows that have no conversation and no `prompt` value. From a list, one is chosen at
            random each time a row is used. `{name}` is replaced by the row's value in that column. The clip goes at
            `{audio}`, or else first.
        system: A system message for rows that have none.
        generate: Omit the last answer and `labels`, and pad on the left.
        max_tokens: The maximum length of a row's sequence, in tokens.
        pack: Pack several rows into each sequence, of at most this many tokens. `Task.collate_packed` lists the keys.
            It needs transformers 4.53 or later, and cannot be combined with `generate=True`.
        augment: The augmentations to apply, in order. See `wavefeed.AudioInput`.
        allowed_special: The control tokens that a row's text may contain, such as `["<sep>"]`, or `"all"`. See
            `wavefeed.text.Encoder`.

    Raises:
        Error: If the processor puts other tokens among a clip's placeholders. When a row is read, also if the chat
            template writes nothing after an answer.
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
        extractor, _ = extractor_and_tokenizer(processor)
        if is_tts_processor(processor) or not getattr(processor, "audio_token", None):
            raise SettingError(f"{type(processor).__name__} is not the processor of an audio LLM. Use tasks.Processor.")
        self._prompts = _templates(prompt)
        self._system = [] if system is None else [Turn("system", system)]
        self._generate = bool(generate)
        self.reads_text = not generate
        self.pack_tokens, self._max_tokens = checked_lengths(pack, max_tokens, generate=generate)
        texts = [system or "", *(template.text for template in self._prompts)]
        self._tokens = (
            MistralTokens(processor)
            if has_mistral_tokenizer(processor)
            else ChatTokens(processor, allowed_special, texts)
        )
        self._speech = ProcessorInput(extractor, self._tokens.audio_values, augment)
        self._speech.refuse_crop("the text")
        self._placeholders = Placeholders(self._tokens.placeholders_for, self._speech.rate, self._speech.reach)

    def example(self, row: Row, rng: np.random.Generator) -> dict[str, Any]:
        with blame(row):
            source = self._source(row)
            if isinstance(source, _ChatExchange):
                source = self._dialogue(source, int(rng.integers(len(source.questions))))
                clips = [self._speech.read(row, rng)]
            else:
                clips = [self._speech.read(row, rng, clip) for clip in row.message_clips() or ()]
            placeholders = [self._placeholders.count(clip.length) for clip in clips]
            arrays = self._tokens.arrays(self._tokens.tokenize(*source, generate=self._generate), placeholders)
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
        """Return the seconds of each row's clips, and its tokens with the longest prompt that it can get."""
        return (
            lambda: self._seconds(corpus),
            lambda: self._lengths(corpus, margin=TOLERANCE_SECONDS),  # a clip may be longer than stated
        )

    def length_limits(self, corpus: Corpus) -> list[Limit]:
        """Return the limits: the length at which the processor would truncate a clip, and `max_tokens` or `pack`."""
        limits = self._speech.limits(lambda: conversation_seconds(corpus.view).max(axis=0), "seconds in a clip")
        if self._max_tokens:
            limits.append(Limit(self._lengths(corpus, margin=0), self._max_tokens, "tokens"))
        return limits

    def _source(self, row: Row) -> _ChatExchange | _ChatDialogue:
        """Return the values that the row's text depends on, with special tokens escaped."""
        escaped = self._tokens.encode.special.escaped
        if conversation := row.conversation():
            if not self._generate:
                conversation.check_not_rejected()
            turns, tools = with_texts_changed([conversation.turns, conversation.tools], escaped)
            return _ChatDialogue(turns if turns[0].role == "system" else self._system + turns, tools)
        if row.get("prompt"):
            questions: tuple[str, ...] = (AUDIO + escaped(row.text("prompt")),)
        else:
            questions = tuple([prompt.filled(row, escaped) for prompt in self._prompts])
        return _ChatExchange(questions, None if self._generate else escaped(row.text()))

    def _dialogue(self, exchange: _ChatExchange, choice: int) -> _ChatDialogue:
        answers = [] if exchange.answer is None else [Turn("assistant", exchange.answer)]
        return _ChatDialogue([*self._system, Turn("user", exchange.questions[choice]), *answers], None)

    def _seconds(self, corpus: Corpus) -> Seconds:
        """Return each row's seconds. A row without audio costs the median, or any number of them would fit a batch."""
        seconds: Seconds = self._speech.most_seconds(conversation_seconds(corpus.view)).sum(axis=0)
        return np.where(seconds > 0, seconds, np.median(seconds[seconds > 0])) if seconds.any() else seconds

    def _lengths(self, corpus: Corpus, *, margin: float) -> RowCounts:
        """Return each row's number of tokens if each clip lasts `margin` seconds longer than stated."""
        tokens = self._tokens
        key = (tokens.encode.fingerprint, tokens.source, self._generate)
        texts = [*(prompt.text for prompt in self._prompts), *(turn.content for turn in self._system)]
        columns = [*conversations.COLUMNS, "prompt", *(name for prompt in self._prompts for name in prompt.columns)]
        counts = token_counts(corpus, self._source, partial(self._text_length, {}), "chat", key, texts, columns=columns)
        for seconds in conversation_seconds(corpus.view):
            present = seconds > 0
            counts[present] += self._placeholders.max_counts(self._speech.max_samples(seconds[present] + margin)) - 1
        return counts

    def _text_length(self, contexts: dict[object, list[AnswerContext]], source: _ChatExchange | _ChatDialogue) -> int:
        """Return the row's maximum number of tokens, counting each clip as one.

        `contexts` is a cache for the latest questions.
        """
        tokens = self._tokens
        if isinstance(source, _ChatDialogue):
            return tokens.count(*source, generate=self._generate)
        parts = ("", "", "") if source.answer is None else split_answer(source.answer, tokens.source)
        if parts is None:
            return self._longest_rendered(source)
        before, words, after = parts
        key = (source.questions, before, after)
        if key not in contexts:
            if len(contexts) > MAX_CACHED_PROMPTS:
                contexts.clear()
            contexts[key] = self._longest_contexts(source, before, after)
        return max([tokens.count_in(context, words) for context in contexts[key]])

    def _longest_rendered(self, exchange: _ChatExchange) -> int:
        dialogues = (self._dialogue(exchange, choice) for choice in range(len(exchange.questions)))
        return max(self._tokens.count(*dialogue, generate=self._generate) for dialogue in dialogues)

    def _longest_contexts(self, exchange: _ChatExchange, space_before: str, space_after: str) -> list[AnswerContext]:
        """Return the longest context for each distinct pair of neighbouring texts.

        There is only one pair, unless no added token separates the question from the answer.
        """
        if exchange.answer is None:
            return [AnswerContext("", "", self._longest_rendered(exchange))]
        questions = ([*self._system, Turn("user", question)] for question in exchange.questions)
        contexts = sorted(self._tokens.answer_context(turns, space_before, space_after) for turns in questions)
        return list({(context.before, context.after): context for context in contexts}.values())


def _templates(prompt: str | Sequence[str]) -> list[Template]:
    prompts = [prompt] if isinstance(prompt, str) else list(prompt)
    if not prompts or not all(isinstance(text, str) and text.count("{audio}") <= 1 for text in prompts):
        raise SettingError(f"prompt must be a text or a list of texts, each with {{audio}} once at most: {prompt!r}.")
    return [Template(text if "{audio}" in text else "{audio}" + text, {"audio": AUDIO}) for text in prompts]
