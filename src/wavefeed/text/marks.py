"""The turns of a conversation, and the marker values in prompts and labels."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

IGNORED = -100
"""The label that PyTorch's losses skip."""
AUDIO = "\x00"
"""The marker of a clip in a prompt. No real prompt contains this character."""
ANSWER = "\x01"
"""The marker of an answer in a prompt."""
BREAK = "\x02"
"""A marker inside a special token in a row's text, so that no tokenizer finds the token. It is never encoded."""


class Turn(NamedTuple):
    """One message of a conversation, with `AUDIO` in place of each clip."""

    role: str
    content: str
    trained: bool = True
    """Whether an answer is supervised. False for an answer that is only context."""
    extras: Mapping[str, Any] = MappingProxyType({})
    """Other fields that a chat template may read, such as `reasoning_content` and `tool_calls`."""
