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
from wavefeed.text.encoding import Encoder, Tokenizer, special_id, starts_with_bos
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
    """A run of tokens that are all supervised, or all not."""

    ids: list[int] | None
    """The tokens, or None for a clip's slots."""
    supervised: bool = False


class Layout:
    """The token ids, masks and labels that one tokenizer gives a prompt and its answers."""

    def __init__(self, tokenizer: Tokenizer, *, eos_id: int | None = None, audio_token_id: int | None = None) -> None:
        self.tokenizer = tokenizer
        self.encode = Encoder(tokenizer)
        eos = special_id(tokenizer, "eos") if eos_id is None else whole_number("eos_id", eos_id, least=0)
        if eos is None:
            raise SettingError("the tokenizer has no end-of-sequence token. Give its id as eos_id=.")
        bos = special_id(tokenizer, "bos")
        pad = special_id(tokenizer, "pad")
        self.eos = eos
        self.pad = eos if pad is None else pad
        self._bos = [bos] if bos is not None and starts_with_bos(tokenizer) else []
        self._slot = self.pad if audio_token_id is None else whole_number("audio_token_id", audio_token_id, least=0)
        added_tokens = getattr(tokenizer, "added_tokens_decoder", {})
        self._added = {number: str(token) for number, token in added_tokens.items()}

    def conversation(self, turns: Sequence[Turn], *, chat_template: bool, generate: bool) -> Script:
        """The script of a conversation. With `generate`, it stops where the assistant's last answer would begin."""
        if generate and turns[-1].role == "assistant":
            turns = turns[:-1]
        answers = [turn.content for turn in turns if turn.role == "assistant"]
        if generate and not turns:
            raise Error("its messages have no turn of the user. Add one.")
        if not generate and not answers:
            raise Error("its messages have no turn of the assistant. Add one.")
        marked = [Turn(role, ANSWER if role == "assistant" else content) for role, content in turns]
        if not chat_template:
            lines = [f"{role.upper()}: {content}" for role, content in marked]
            if generate:
                lines.append("ASSISTANT: ")
            return Script("\n".join(lines), answers)
        tokenizer: Any = self.tokenizer
        messages = [{"role": role, "content": content} for role, content in marked]
        text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=generate)
        return Script(text, answers, from_chat_template=True)

    def text_length(self, script: Script, *, generate: bool) -> int:
        """The number of tokens that `causal` gives, without the clips' slots."""
        return sum(len(span.ids or ()) for span in self._spans(script, generate))

    def causal(self, script: Script, slots: Sequence[int], *, generate: bool) -> Arrays:
        """The arrays for a causal model: `input_ids`, `attention_mask`, `audio_mask`, and unless generating, `labels`.

        `slots` says how many tokens stand for each clip.
        """
        spans = self._spans(script, generate)
        is_clip = [span.ids is None for span in spans]
        if sum(is_clip) != len(slots):
            raise Error(
                "a clip was lost or added: the prompt holds a control character, or the chat template drops it."
            )
        counts = iter(slots)
        runs = [[self._slot] * next(counts) if span.ids is None else span.ids for span in spans]
        sizes = list(map(len, runs))
        ids = np.array([number for run in runs for number in run], np.int64)
        arrays = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "audio_mask": np.repeat(is_clip, sizes),
        }
        if not generate:
            supervised = np.repeat([span.supervised for span in spans], sizes)
            arrays["labels"] = np.where(supervised, ids, IGNORED)
        return arrays

    def aligned(self, prompt: str, transcript: str) -> Arrays:
        """The arrays for an aligned model: the prompt, one slot for each token of the transcript, and one for EOS."""
        before = self._bos + self.encode(prompt)
        target = [*self._encoded(transcript), self.eos]
        place = np.arange(len(before) + len(target))
        in_target = place >= len(before)
        before_eos = place < place[-1]
        return {
            "input_ids": np.array(before + [-1] * len(target), np.int64),
            "attention_mask": np.ones(len(place), bool),
            "labels_ids": np.array([IGNORED] * len(before) + target, np.int64),
            "label_mask": in_target,
            "audio_mask": (in_target & before_eos).astype(np.float32),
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
        bos = [] if script.from_chat_template else self._bos
        spans = [_Span(bos + self._encoded(first))]
        ends_with_answer = not generate and AUDIO not in script.text.rpartition(ANSWER)[2]
        answers = list(script.answers)
        for mark, text in zip(rest[::2], rest[1::2], strict=True):
            if mark == AUDIO:
                spans.append(_Span(None))
            else:
                end = self.eos
                if script.from_chat_template:
                    end, text = self._end_of_turn(text)
                spans.append(_Span([*self._encoded(answers.pop(0)), end], supervised=True))
                if ends_with_answer and not answers:
                    break  # what a template adds after the last answer teaches nothing
            spans.append(_Span(self._encoded(text)))
        return spans

    def _encoded(self, text: str) -> list[int]:
        return self.encode(text) if text else []

    def _end_of_turn(self, text: str) -> tuple[int, str]:
        """The token with which a chat template ends an answer, which need not be EOS, and the text after it."""
        stripped = text.lstrip()
        ids = self._encoded(stripped)
        if len(ids) > 0 and ids[0] in self._added:
            return ids[0], stripped.removeprefix(self._added[ids[0]])
        return self.eos, text
