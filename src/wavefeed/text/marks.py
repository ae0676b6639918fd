"""The turns of a conversation, and the marks that stand for something else in prompts and labels."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

IGNORED = -100
"""The label that PyTorch's losses skip."""
AUDIO = "\x00"
"""Stands for a clip in a prompt. No real prompt holds this character."""
ANSWER = "\x01"
"""Stands for an answer in a prompt."""
BREAK = "\x02"
"""Stands inside a special token that a row's text spells, so that no tokenizer finds the token. It is never encoded."""


class Turn(NamedTuple):
    """One message of a conversation, with `AUDIO` in place of each clip."""

    role: str
    content: str
    trained: bool = True
    """False for an answer that is context alone."""
    extras: Mapping[str, Any] = MappingProxyType({})
    """What else a chat template may read of it, such as `reasoning_content` and `tool_calls`."""
