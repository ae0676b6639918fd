"""Rendering our turns with a processor's chat template."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from wavefeed.errors import SettingError
from wavefeed.text.marks import AUDIO, Turn

_QUESTION = "Which bird is this?"
_ANSWER = "It is a wren."
TRIAL_TURNS = (Turn("user", AUDIO + _QUESTION), Turn("assistant", _ANSWER))


class ChatTemplate:
    """A processor's chat template.

    Some templates take a message's content as one text, and others as a list of parts. A trial finds out which.
    """

    def __init__(self, processor: Any) -> None:
        self._owner = processor if getattr(processor, "chat_template", None) else processor.tokenizer
        if not getattr(self._owner, "chat_template", None):
            raise SettingError("the processor has no chat template. Set processor.chat_template.")
        self.source = self._owner.chat_template
        self._audio_token = processor.audio_token
        for self._clips_as_parts, self._texts_as_parts in ((True, False), (True, True), (False, False)):
            if self._works():
                return
        raise SettingError(
            f"the chat template does not write a question, its {self._audio_token} and an answer once each. "
            "Set processor.chat_template to one that does."
        )

    def rendered(self, tools: Any, turns: Sequence[Turn], prompting: bool) -> str:
        """Return the text, with one audio token per clip. With `prompting`, it ends where an answer would begin."""
        messages = [{"role": turn.role, "content": self._content(turn.content), **turn.extras} for turn in turns]
        options = {"tools": tools} if tools else {}
        return str(
            self._owner.apply_chat_template(messages, tokenize=False, add_generation_prompt=prompting, **options)
        )

    def _content(self, content: str) -> Any:
        if not (self._clips_as_parts if AUDIO in content else self._texts_as_parts):
            return content.replace(AUDIO, self._audio_token)
        first, *others = content.split(AUDIO)
        parts = [{"type": "text", "text": first}] if first or not others else []
        for text in others:
            parts.append({"type": "audio", "audio": "clip"})
            if text:
                parts.append({"type": "text", "text": text})
        return parts

    def _works(self) -> bool:
        with suppress(Exception):  # a template may raise any error for content in the other form
            text = self.rendered(None, TRIAL_TURNS, False)
            prints_parts = "'type':" in text
            return not prints_parts and all(text.count(part) == 1 for part in (self._audio_token, _QUESTION, _ANSWER))
        return False
