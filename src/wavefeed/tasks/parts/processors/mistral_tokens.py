"""`ChatTokens` for Voxtral, whose tokenizer has no chat template and builds a conversation from ids."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wavefeed.audio.encode import encoded
from wavefeed.audio.samples import Samples
from wavefeed.errors import Error, SettingError
from wavefeed.tasks.parts.processors.chat_tokens import ChatTokens, Tokens
from wavefeed.tasks.parts.processors.trials import ProcessorOutput, extractor_and_tokenizer, trial_clip
from wavefeed.text.answers import AnswerContext, turns_to_use
from wavefeed.text.encoding import TextEncoder
from wavefeed.text.marks import AUDIO, IGNORED, Turn

_AROUND = {"system": ("[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"), "user": ("[INST]", "[/INST]")}
_TRIAL_TURNS = (Turn("user", f"{AUDIO}Which bird?"), Turn("assistant", "A wren. "), Turn("user", f"And{AUDIO} this?"))


def has_mistral_tokenizer(processor: Any) -> bool:
    return type(getattr(processor, "tokenizer", None)).__name__.startswith("MistralCommon")


@dataclass(frozen=True)
class _PlainText:
    """A wrapper of Mistral's tokenizer, which never finds a control token in a text."""

    tokenizer: Any

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))


class MistralTokens(ChatTokens):
    """A tokenizer of conversations for Voxtral.

    It joins the ids without the processor, so that it needs no audio. A trial checks that the processor agrees.
    """

    def __init__(self, processor: Any) -> None:
        self._extractor, tokenizer = extractor_and_tokenizer(processor)
        self._audio_token, self.audio_id = processor.audio_token, processor.audio_token_id
        self.encode = TextEncoder(_PlainText(tokenizer))
        self.source = "mistral"
        self.padding = {"input_ids": tokenizer.pad_token_id, "attention_mask": 0, "labels": IGNORED}
        self.side = tokenizer.padding_side
        self._types = {}
        self._bos, self._eos = tokenizer.bos_token_id, tokenizer.eos_token_id
        self._begin_audio = tokenizer.convert_tokens_to_ids("[BEGIN_AUDIO]")
        self._around = {role: tokenizer.convert_tokens_to_ids(list(tokens)) for role, tokens in _AROUND.items()}
        self._calibrate_on(processor)

    def tokenize(self, turns: Sequence[Turn], tools: Any, *, generate: bool) -> Tokens:
        turns = turns_to_use(turns, generate=generate)
        if tools or any(turn.extras or turn.role == "tool" for turn in turns):
            raise Error("it has tools or reasoning, which Chat cannot write with Mistral's tokenizer. Remove them.")
        ids, supervised = [self._bos], [False]
        for turn in turns:
            ids += self._ids_of(turn)
            supervised += [turn.role == "assistant" and turn.trained and not generate] * (len(ids) - len(supervised))
        return Tokens(np.array(ids, np.int64), np.array(supervised))

    def count(self, turns: Sequence[Turn], tools: Any, *, generate: bool) -> int:
        return len(self.tokenize(turns, tools, generate=generate).ids)

    def answer_context(self, questions: Sequence[Turn], space_before: str, space_after: str) -> AnswerContext:
        return AnswerContext(space_before, space_after.rstrip(" "), self.count(questions, None, generate=True) + 1)

    def audio_values(self, clips: list[Samples]) -> ProcessorOutput:
        extractor = self._extractor
        options = {"padding": True, "truncation": False, "pad_to_multiple_of": extractor.n_samples}
        per_clip = (
            extractor(clip, sampling_rate=extractor.sampling_rate, return_tensors="np", **options) for clip in clips
        )
        frames = np.concatenate([values["input_features"][0] for values in per_clip], axis=1)
        windows = frames.reshape(len(frames), -1, extractor.nb_max_frames).swapaxes(0, 1)
        return {"input_features": np.ascontiguousarray(windows)}

    def placeholders_for(self, samples: int) -> int:
        return int(self._placeholders * -(-samples // self._extractor.n_samples))

    def _ids_of(self, turn: Turn) -> list[int]:
        if turn.role == "assistant":
            if AUDIO in turn.content:
                raise Error("an answer holds a clip, but this model answers in text. Move the clip to a question.")
            return [*self.encode.of_escaped(turn.content.rstrip(" ")), self._eos]
        begin, end = self._around[turn.role]
        first, *others = map(self.encode.of_escaped, turn.content.split(AUDIO))
        return [
            begin,
            *first,
            *(token_id for ids in others for token_id in (self._begin_audio, self.audio_id, *ids)),
            end,
        ]

    def _calibrate_on(self, processor: Any) -> None:
        rate = self._extractor.sampling_rate
        data = encoded(trial_clip(rate), rate, "wav", exact=True)
        clip = {"type": "audio", "base64": base64.b64encode(data).decode()}

        def content(turn: Turn) -> Any:
            parts = [part for text in turn.content.split(AUDIO) for part in (clip, {"type": "text", "text": text})]
            return [part for part in parts[1:] if part.get("text") != ""] if AUDIO in turn.content else turn.content

        messages = [{"role": turn.role, "content": content(turn)} for turn in _TRIAL_TURNS]
        theirs = processor.apply_chat_template(messages)
        ids = theirs["input_ids"][0].numpy()
        self._placeholders = int((ids == self.audio_id).sum()) // 2
        ours = self.arrays(self.tokenize(_TRIAL_TURNS, None, generate=True), [self._placeholders] * 2)["input_ids"]
        features = self.audio_values([trial_clip(rate)] * 2)["input_features"]
        if not np.array_equal(ours, ids) or features.shape != tuple(theirs["input_features"].shape):
            raise SettingError(
                f"{type(processor).__name__} formats a conversation differently from Voxtral, so Chat cannot "
                "label it. Write a wavefeed.Task that calls it."
            )
