"""Prompts, audio slots and answers, laid out as one sequence for a language model.

A prompt and its answer are always encoded apart. Joined, byte-level BPE would merge the prompt's last space into the
answer's first word, and that word would never be trained.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.errors import Error, SettingError, whole_number
from wavefeed.text.encoding import Tokenizer, plain_encoder, special_id, starts_with_bos
from wavefeed.text.marks import ANSWER, AUDIO, IGNORED, Turn

_MARKS = re.compile(f"([{AUDIO}{ANSWER}])")

Arrays = dict[str, NDArray[Any]]


class Script(NamedTuple):
    """The whole text, with `AUDIO` for each clip and `ANSWER` for each of `answers`."""

    text: str
    answers: Sequence[str]
    from_chat_template: bool = False


@dataclass(frozen=True)
class _Span:
    ids: list[int] | None
    """None for a clip's slots."""
    supervised: bool = False


class Layout:
    def __init__(self, tokenizer: Tokenizer, *, eos_id: int | None = None, audio_token_id: int | None = None) -> None:
        self.tokenizer, self.encode = tokenizer, plain_encoder(tokenizer)
        eos = special_id(tokenizer, "eos") if eos_id is None else whole_number("eos_id", eos_id, least=0)
        if eos is None:
            raise SettingError("the tokenizer has no end-of-sequence token. Give its id as eos_id=.")
        bos, pad = special_id(tokenizer, "bos"), special_id(tokenizer, "pad")
        self.eos, self.pad = eos, eos if pad is None else pad
        self._bos = [bos] if bos is not None and starts_with_bos(tokenizer) else []
        self._slot = self.pad if audio_token_id is None else whole_number("audio_token_id", audio_token_id, least=0)
        self._added = {number: str(token) for number, token in getattr(tokenizer, "added_tokens_decoder", {}).items()}

    def conversation(self, turns: Sequence[Turn], *, chat_template: bool, generate: bool) -> Script:
        """With `generate`, the script stops where the assistant's last answer would begin."""
        if generate and turns[-1].role == "assistant":
            turns = turns[:-1]
        answers = [turn.content for turn in turns if turn.role == "assistant"]
        if not (turns if generate else answers):
            raise Error(f"its messages have no turn of the {'user' if generate else 'assistant'}. Add one.")
        marked = [Turn(role, ANSWER if role == "assistant" else content) for role, content in turns]
        if not chat_template:
            lines = [f"{role.upper()}: {content}" for role, content in marked] + ["ASSISTANT: "] * generate
            return Script("\n".join(lines), answers)
        tokenizer: Any = self.tokenizer
        messages = [turn._asdict() for turn in marked]
        return Script(
            tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=generate), answers, True
        )

    def text_length(self, script: Script, *, generate: bool) -> int:
        """The tokens of `causal`, without its slots."""
        return sum(len(span.ids or ()) for span in self._spans(script, generate))

    def causal(self, script: Script, slots: Sequence[int], *, generate: bool) -> Arrays:
        """`input_ids`, `attention_mask`, `audio_mask`, and unless generating, `labels`."""
        spans, counts = self._spans(script, generate), iter(slots)
        if sum(span.ids is None for span in spans) != len(slots):
            raise Error(
                "a clip was lost or added: the prompt holds a control character, or the chat template drops it."
            )
        runs = [[self._slot] * next(counts) if span.ids is None else span.ids for span in spans]
        sizes, ids = list(map(len, runs)), np.array([number for run in runs for number in run], np.int64)
        arrays = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "audio_mask": np.repeat([span.ids is None for span in spans], sizes),
        }
        if not generate:
            arrays["labels"] = np.where(np.repeat([span.supervised for span in spans], sizes), ids, IGNORED)
        return arrays

    def aligned(self, prompt: str, transcript: str) -> Arrays:
        """The prompt, one slot for each token of the transcript, and one for EOS."""
        before, target = self._bos + self.encode(prompt), [*self._encoded(transcript), self.eos]
        place = np.arange(len(before) + len(target))
        return {
            "input_ids": np.array(before + [-1] * len(target), np.int64),
            "attention_mask": np.ones(len(place), bool),
            "labels_ids": np.array([IGNORED] * len(before) + target, np.int64),
            "label_mask": place >= len(before),
            "audio_mask": ((place >= len(before)) & (place < place[-1])).astype(np.float32),
        }

    def causal_padding(self) -> dict[str, float]:
        return {"input_ids": self.pad, "attention_mask": 0, "labels": IGNORED, "audio_mask": 0}

    def aligned_padding(self) -> dict[str, float]:
        return {"input_ids": -1, "attention_mask": 0, "labels_ids": IGNORED, "label_mask": 0, "audio_mask": 0}

    def _spans(self, script: Script, generate: bool) -> list[_Span]:
        if script.text.count(ANSWER) != len(script.answers):
            raise Error(
                "an answer was lost or added: the prompt holds a control character, or the chat template drops it."
            )
        first, *rest = _MARKS.split(script.text)
        spans = [_Span(([] if script.from_chat_template else self._bos) + self._encoded(first))]
        answers = list(script.answers)
        for mark, text in zip(rest[::2], rest[1::2], strict=True):
            if mark == AUDIO:
                spans.append(_Span(None))
            else:
                end, text = self._end_of_turn(text) if script.from_chat_template else (self.eos, text)
                spans.append(_Span([*self._encoded(answers.pop(0)), end], supervised=True))
                if not (answers or generate or AUDIO in script.text.rpartition(ANSWER)[2]):
                    break  # what a template adds after the last answer teaches nothing
            spans.append(_Span(self._encoded(text)))
        return spans

    def _encoded(self, text: str) -> list[int]:
        return self.encode(text) if text else []

    def _end_of_turn(self, text: str) -> tuple[int, str]:
        """The token with which a chat template ends an answer, which need not be EOS, and the text after it."""
        for number in self._encoded(text.lstrip())[:1]:
            if number in self._added:
                return number, text.lstrip().removeprefix(self._added[number])
        return self.eos, text
