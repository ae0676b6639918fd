"""Converting turns to the ids that a processor would give, with labels on the assistant's answers."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.samples import Samples
from wavefeed.errors import Error, SettingError
from wavefeed.tasks.parts.processors.chat_template import TRIAL_TURNS, ChatTemplate
from wavefeed.tasks.parts.processors.stand_ins import long_window
from wavefeed.tasks.parts.processors.trials import ProcessorOutput, call_processor, extractor_and_tokenizer, trial_clip
from wavefeed.text.answers import Answer, AnswerContext, text_and_answers, turns_to_use
from wavefeed.text.encoding import TextEncoder, special_id
from wavefeed.text.marks import ANSWER, AUDIO, BREAK, IGNORED, Turn
from wavefeed.text.special_tokens import AllowedSpecial, ignoring_breaks

_TRIAL_SECONDS = (9.0, 1.0)


class Tokens(NamedTuple):
    """A conversation with one audio token for each clip."""

    ids: NDArray[np.int64]
    supervised: NDArray[np.bool_]


class ChatTokens:
    """A tokenizer of conversations for one processor.

    It tokenizes without the processor, because it needs character offsets and has no audio. A trial checks that the
    processor gives the same ids.
    """

    def __init__(self, processor: Any, allowed_special: AllowedSpecial, prompts: Sequence[str]) -> None:
        extractor, tokenizer = extractor_and_tokenizer(processor)
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise SettingError("Chat needs the character offsets of tokens. Load the processor with use_fast=True.")
        self._processor = processor
        self._rate = extractor.sampling_rate
        self._long_window = long_window(extractor)
        self._audio_token: str = processor.audio_token
        self.audio_id: int = tokenizer.convert_tokens_to_ids(self._audio_token)
        self.template = ChatTemplate(processor)
        self.source = self.template.source
        processor_tokens = [value for name, value in vars(processor).items() if name.endswith("_token")]
        reserved = [str(part) for part in (self.template.source, self._audio_token, *processor_tokens, *prompts)]
        self.encode = TextEncoder(tokenizer, allowed_special, reserved=reserved)
        self._backend = ignoring_breaks(tokenizer.backend_tokenizer)
        self._added = {token_id: str(token) for token_id, token in tokenizer.added_tokens_decoder.items()}
        pad = special_id(tokenizer, "pad")
        if pad is None:
            raise SettingError("the tokenizer has no padding token. Set processor.tokenizer.pad_token.")
        self.padding: dict[str, float] = {"input_ids": pad, "attention_mask": 0, "labels": IGNORED}
        """The padding value of each key that has one entry per token."""
        self._types: dict[str, int] = {}
        """The keys that mark audio tokens, each with the value that marks them."""
        self._clip_text = self._audio_token
        self._wrapped = False
        self.side = "right"
        self._closing = self.template.rendered(None, TRIAL_TURNS, False).rpartition(TRIAL_TURNS[-1].content)[2].rstrip()
        """The text that the template writes after the last answer."""
        self._calibrate()

    def tokenize(self, turns: Sequence[Turn], tools: Any, *, generate: bool) -> Tokens:
        """Return the tokens of escaped turns."""
        turns = turns_to_use(turns, generate=generate)
        if any(AUDIO in turn.content for turn in turns if turn.role == "assistant"):
            raise Error("an answer holds a clip, but this model answers in text. Move the clip to a question.")
        text, answers = text_and_answers(partial(self._text, tools), turns, self._added.values(), generate=generate)
        encoding = self._backend.encode(text, add_special_tokens=self._wrapped)
        ids = encoding.ids
        if BREAK in text:
            self.encode.special.check_no_leaks(text, ids)
        supervised = np.zeros(len(ids), bool)
        for answer in answers:
            self.encode.check_known(text[answer.start : answer.end], ids)
            if answer.trained and not generate:
                supervised[self._answer_tokens(answer, text, ids, encoding.offsets)] = True
        return Tokens(np.array(ids, np.int64), supervised)

    def arrays(self, tokens: Tokens, placeholders: Sequence[int]) -> ProcessorOutput:
        """Return one row for each key of `padding`, with each clip's audio token repeated `placeholders` times."""
        is_audio = tokens.ids == self.audio_id
        if is_audio.sum() != len(placeholders):
            raise Error(
                f"it has {len(placeholders)} clips, but its text has {self._audio_token} {is_audio.sum()} times. "
                "The chat template drops a clip, or a text contains that token. Fix the template or the text."
            )
        if 0 in placeholders:
            raise Error("a clip is too short to get a token. Drop such rows.")
        repeats = np.ones(len(is_audio), np.int64)
        repeats[is_audio] = placeholders
        ids = tokens.ids.repeat(repeats)
        return {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            **{key: (ids == self.audio_id) * mark for key, mark in self._types.items()},
            "labels": np.where(tokens.supervised.repeat(repeats), ids, IGNORED),
        }

    def count(self, turns: Sequence[Turn], tools: Any, *, generate: bool) -> int:
        """Return the number of tokens that `tokenize` gives."""
        text = self._text(tools, turns_to_use(turns, generate=generate), generate)
        return self.encode.count_of_escaped(text) + self._wrapping_tokens()

    def answer_context(self, questions: Sequence[Turn], space_before: str, space_after: str) -> AnswerContext:
        """Return the context of an answer, up to and including the nearest added token on each side.

        Tokens never merge across an added token.
        """
        text = self._text(None, [*questions, Turn("assistant", space_before + ANSWER + space_after)], False)
        before, _, after = text.partition(ANSWER)
        starts = [start for start, _ in self._added_spans(before)]
        ends = [end for _, end in self._added_spans(after)]
        context = AnswerContext(before[max(starts, default=0) :], after[: min(ends, default=len(after))], 0)
        whole = len(self._backend.encode(f"{before}a{after}", add_special_tokens=self._wrapped))
        return context._replace(others=whole - self.count_in(context, "a"))

    def count_in(self, context: AnswerContext, answer: str) -> int:
        return context.others + self.encode.count_of_escaped(context.before + answer + context.after)

    def audio_values(self, clips: list[Samples]) -> ProcessorOutput:
        """Return the processor's audio keys for these clips. Each clip is a separate row, as some processors need."""
        values = self._call_processor([self._audio_token] * len(clips), clips)
        return {key: value for key, value in values.items() if key not in self.padding}

    def placeholders_for(self, samples: int) -> int:
        """Return the number of placeholders that the processor writes for a clip of this many samples."""
        padded = (samples // self._rate + 1) * self._rate  # padding to the whole window takes 0.5 s per call
        audio = {"max_length": min(padded, self._long_window)} if self._long_window else None
        values = self._call_processor([self._audio_token], [np.zeros(samples, np.float32)], audio)
        positions = np.flatnonzero(values["input_ids"][0] == self.audio_id)
        if (np.diff(positions) > 1).any():
            raise SettingError(
                f"{type(self._processor).__name__} puts other tokens among a clip's {self._audio_token}, which Chat "
                "would lose. Write a wavefeed.Task that calls it."
            )
        return len(positions)

    def _wrapping_tokens(self) -> int:
        return int(self._backend.num_special_tokens_to_add(False)) if self._wrapped else 0

    def _text(self, tools: Any, turns: Sequence[Turn], prompting: bool) -> str:
        return self.template.rendered(tools, turns, prompting).replace(self._audio_token, self._clip_text)

    def _added_spans(self, text: str) -> list[tuple[int, int]]:
        encoding = self._backend.encode(text, add_special_tokens=False)
        return [span for token_id, span in zip(encoding.ids, encoding.offsets, strict=True) if token_id in self._added]

    def _answer_tokens(self, answer: Answer, text: str, ids: list[int], offsets: list[tuple[int, int]]) -> slice:
        """Return the range of an answer's tokens, including the special token or plain text that ends its turn."""
        first = next((index for index, (_, end) in enumerate(offsets) if end > answer.start), len(ids))
        after = next((index for index in range(first, len(ids)) if offsets[index][0] >= answer.end), len(ids))
        for index in range(after, len(ids)):
            spelling = text[slice(*offsets[index])]
            if ids[index] in self._added and spelling.strip():
                return slice(first, index + 1)
            if spelling.strip():
                break
        if self._closing and text.startswith(self._closing, answer.end):
            end = answer.end + len(self._closing)
            return slice(first, next((index for index in range(after, len(ids)) if offsets[index][0] >= end), len(ids)))
        if after == len(ids) and ids[-1] in self._added:  # the tokenizer has appended it
            return slice(first, after)
        raise SettingError(
            "the chat template writes nothing that ends an answer, so the model would never learn to stop. Make "
            "processor.chat_template write {{ eos_token }} after each answer."
        )

    def _call_processor(
        self, texts: list[str], clips: list[Samples], audio_options: dict[str, Any] | None = None, **options: Any
    ) -> ProcessorOutput:
        """Call the processor. `padding=True` is a text option, or it would also reach the feature extractor."""
        by_kind = {"text_kwargs": {"padding": True, **options}} | (
            {"audio_kwargs": audio_options} if audio_options else {}
        )
        return call_processor(self._processor, text=texts, audio=clips, sampling_rate=self._rate, **by_kind)

    def _calibrate(self) -> None:
        """Find out what the processor does to the template's text, from a batch of two trial rows."""
        text = self.template.rendered(None, TRIAL_TURNS, False)
        bos = self._processor.tokenizer.bos_token
        options = {"add_special_tokens": False} if bos and text.startswith(bos) else {}  # as apply_chat_template does
        clips = [trial_clip(int(seconds * self._rate)) for seconds in _TRIAL_SECONDS]
        theirs = self._call_processor([text + text[-1] * 8, text], clips, None, **options)
        real = theirs["attention_mask"].astype(bool)
        self.side = "right" if real[:, 0].all() else "left"
        row = {key: value[1, real[1]] for key, value in theirs.items() if value.shape == real.shape}
        is_audio = row["input_ids"] == self.audio_id
        self._types = {key: int(value[is_audio.argmax()]) for key, value in row.items() if key not in self.padding}
        self.padding |= dict.fromkeys(self._types, 0)
        for self._clip_text, self._wrapped in product((self._audio_token, self._written_clip()), (False, True)):  # noqa: B020
            ids = self._backend.encode(self._text(None, TRIAL_TURNS, False), add_special_tokens=self._wrapped).ids
            ours = self.arrays(Tokens(np.array(ids, np.int64), np.zeros(len(ids), bool)), [int(is_audio.sum())])
            if all(np.array_equal(ours[key], value) for key, value in row.items()):
                return
        raise SettingError(
            f"{type(self._processor).__name__} does more to a text than repeat its {self._audio_token}, "
            "so Chat cannot label it. Write a wavefeed.Task that calls it."
        )

    def _written_clip(self) -> str:
        """Return one audio token, with the text that the processor writes before and after a clip."""
        values = self._call_processor([self._audio_token], [trial_clip(self._rate)], add_special_tokens=False)
        ids = values["input_ids"][0]
        positions = np.flatnonzero(ids == self.audio_id)
        decode = partial(self._backend.decode, skip_special_tokens=False)
        return str(decode(ids[: positions[0]].tolist()) + self._audio_token + decode(ids[positions[-1] + 1 :].tolist()))
