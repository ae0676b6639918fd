"""Prompts, audio slots and answers, arranged as one sequence for a language model.

A prompt and its answer are always encoded separately. If they were joined, byte-level BPE would merge the prompt's last
space into the answer's first word, and that word would never be trained.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.errors import Error, SettingError, whole_number
from wavefeed.text.answers import check_extras, text_and_answers, turns_to_use
from wavefeed.text.encoding import TextEncoder, Tokenizer, special_id, starts_with_bos
from wavefeed.text.marks import ANSWER, AUDIO, IGNORED, Turn
from wavefeed.text.special_tokens import AllowedSpecial

_MARKS = re.compile(f"([{AUDIO}{ANSWER}])")

Arrays = dict[str, NDArray[Any]]


class Script(NamedTuple):
    """The whole text of a sequence, with `AUDIO` for each clip and `ANSWER` for each of `answers`.

    The parts of `text` that came from a row have been escaped with `SpecialTokens.escaped`.
    """

    text: str
    answers: Sequence[str]
    from_chat_template: bool = False
    """Whether a chat template wrote the text. If so, it also wrote the answers, and their special tokens count."""
    trained: Sequence[bool] = ()
    """Whether each answer is supervised. By default all are."""
    questions: Sequence[str] = ()
    """The parts of `text` that came from a row."""


@dataclass(frozen=True)
class _Span:
    """A run of tokens that are either all supervised or all unsupervised."""

    ids: list[int] | None
    """The tokens, or None for a clip's slots."""
    supervised: bool = False


class Layout:
    """A builder of the token ids, masks and labels of a prompt and its answers, for one tokenizer."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        eos_id: int | None = None,
        audio_token_id: int | None = None,
        allowed_special: AllowedSpecial = (),
        templates: Sequence[str] = (),
    ) -> None:
        self.tokenizer = tokenizer
        self.template_source = getattr(tokenizer, "chat_template", None)
        eos = special_id(tokenizer, "eos") if eos_id is None else whole_number("eos_id", eos_id, minimum=0)
        if eos is None:
            raise SettingError("the tokenizer has no end-of-sequence token. Give its id as eos_id=.")
        bos = special_id(tokenizer, "bos")
        pad = special_id(tokenizer, "pad")
        self.eos = eos
        self.pad = eos if pad is None else pad
        self._bos = [bos] if bos is not None and starts_with_bos(tokenizer) else []
        self._slot = self.pad if audio_token_id is None else whole_number("audio_token_id", audio_token_id, minimum=0)
        self.encode = TextEncoder(tokenizer, allowed_special, reserved=[*templates, self.eos, self._slot])
        added_tokens = getattr(tokenizer, "added_tokens_decoder", {})
        self._added = {token_id: str(token) for token_id, token in added_tokens.items()}

    def conversation(self, turns: Sequence[Turn], tools: Any = None, *, chat_template: bool, generate: bool) -> Script:
        """Return the script of escaped turns. With `generate`, it stops where the last answer would begin."""
        turns = turns_to_use(turns, generate=generate)
        assistant_turns = [turn for turn in turns if turn.role == "assistant"]
        if any(AUDIO in turn.content for turn in assistant_turns):
            raise Error("an answer holds a clip, but this model answers in text. Move the clip to a question.")
        trained = [turn.trained for turn in assistant_turns]
        questions = [turn.content.replace(AUDIO, " ") for turn in turns if turn.role != "assistant"]
        if not chat_template:
            for turn in assistant_turns:
                check_extras(turn, turn.content, needs_reasoning=turn is turns[-1] and not generate)
            lines = [f"{turn.role.upper()}: {ANSWER if turn.role == 'assistant' else turn.content}" for turn in turns]
            if generate:
                lines.append("ASSISTANT: ")
            return Script(
                "\n".join(lines), [turn.content for turn in assistant_turns], trained=trained, questions=questions
            )

        render = partial(self._rendered, {"tools": tools} if tools else {})
        text, answers = text_and_answers(render, turns, self._added.values(), generate=generate)
        bounds = [0, *(bound for answer in answers for bound in (answer.start, answer.end)), len(text)]
        pieces = [text[start:end] for start, end in pairwise(bounds)]
        return Script(
            ANSWER.join(pieces[::2]), pieces[1::2], from_chat_template=True, trained=trained, questions=questions
        )

    def text_length(self, script: Script, *, generate: bool) -> int:
        """Return the number of tokens that `causal` gives, without the clips' slots."""
        return sum(len(span.ids or ()) for span in self._spans(script, generate))

    def causal(self, script: Script, slots: Sequence[int], *, generate: bool) -> Arrays:
        """Return the arrays for a causal model: `input_ids`, `attention_mask`, `audio_mask` and `labels`.

        `slots` has the number of tokens for each clip. With `generate`, there are no `labels`.
        """
        spans = self._spans(script, generate)
        is_clip = [span.ids is None for span in spans]
        if sum(is_clip) != len(slots):
            raise Error(
                "a clip was lost or added: the prompt holds a control character, or the chat template drops the "
                "clip. Remove the character, or use another template."
            )
        counts = iter(slots)
        runs = [[self._slot] * next(counts) if span.ids is None else span.ids for span in spans]
        sizes = list(map(len, runs))
        ids = np.array([token_id for run in runs for token_id in run], np.int64)
        for text in (*script.answers, *script.questions):
            self.encode.check_known(text, ids)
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
        """Return the arrays for an aligned model: the prompt, one slot per transcript token, and one for EOS."""
        before = self._bos + self.encode.of_escaped(prompt)
        target = [*(self.encode(transcript) if transcript else []), self.eos]
        position = np.arange(len(before) + len(target))
        in_target = position >= len(before)
        before_eos = position < position[-1]
        return {
            "input_ids": np.array(before + [-1] * len(target), np.int64),
            "attention_mask": np.ones(len(position), bool),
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
                "an answer was lost or added: the prompt holds a control character, or the chat template drops the "
                "answer. Remove the character, or use another template."
            )
        first, *rest = _MARKS.split(script.text)
        bos = [] if script.from_chat_template else self._bos
        spans = [_Span(bos + self._encoded(first))]
        ends_with_answer = not generate and AUDIO not in script.text.rpartition(ANSWER)[2]
        answers = list(script.answers)
        trained = iter(script.trained)
        for mark, text in zip(rest[::2], rest[1::2], strict=True):
            if mark == AUDIO:
                spans.append(_Span(None))
            else:
                answer = answers.pop(0)
                end = self.eos
                if script.from_chat_template:
                    end, text = self._end_of_turn(text)
                else:
                    answer = self.encode.special.escaped(answer)
                spans.append(_Span([*self._encoded(answer), end], supervised=next(trained, True)))
                if ends_with_answer and not answers:
                    break  # the text after the last answer has no effect on the loss
            spans.append(_Span(self._encoded(text)))
        return spans

    def _encoded(self, text: str) -> list[int]:
        return self.encode.of_escaped(text) if text else []

    def _rendered(self, options: dict[str, Any], turns: Sequence[Turn], prompting: bool) -> str:
        tokenizer: Any = self.tokenizer
        messages = [{"role": turn.role, "content": turn.content, **turn.extras} for turn in turns]
        return str(tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=prompting, **options))

    def _end_of_turn(self, text: str) -> tuple[int, str]:
        """Return the token with which the chat template ends an answer (not always EOS), and the text after it."""
        stripped = text.lstrip()
        ids = self._encoded(stripped)
        if len(ids) > 0 and ids[0] in self._added:
            return ids[0], stripped.removeprefix(self._added[ids[0]])
        return self.eos, text
