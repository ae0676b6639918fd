"""The turns of a conversation, and the marks that stand for something else in prompts and labels."""

from typing import NamedTuple

IGNORED = -100
"""The label that PyTorch's losses skip."""
AUDIO = "\x00"
"""Stands for a clip in a prompt. No real prompt holds this character."""
ANSWER = "\x01"
"""Stands for an answer in a prompt."""


class Turn(NamedTuple):
    """One message of a conversation, with `AUDIO` in place of each clip."""

    role: str
    content: str
