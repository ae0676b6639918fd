"""Rows that hold a conversation in a `messages` column, with clips written into it as FunASR does."""

import re
from collections.abc import Callable
from typing import Any

from wavefeed.errors import Error
from wavefeed.text.marks import AUDIO, Turn

COLUMN = "messages"
_CLIP = re.compile(r"<\|startofspeech\|>\s*!(.+?)\s*<\|endofspeech\|>")


def parse(messages: Any) -> tuple[list[Turn], list[str]]:
    """The turns, with `AUDIO` in place of each clip, and the clips' paths in order."""
    if not isinstance(messages, list) or not messages or not all(map(_is_message, messages)):
        raise Error(
            "`messages` must be a list of objects, each with a text `role` and a text `content`.",
            kind="unreadable_line",
        )
    turns = []
    paths = []
    for message in messages:
        role = message["role"]
        content = message["content"]
        if role != "assistant":
            paths += _CLIP.findall(content)
            content = _CLIP.sub(AUDIO, content)
        if "<|startofspeech|>" in content:
            raise Error(
                "write a clip as <|startofspeech|>!PATH<|endofspeech|>, in a turn that is not the assistant's.",
                kind="unreadable_line",
            )
        turns.append(Turn(role, content))
    return turns, paths


def clip_paths(messages: Any) -> list[str]:
    """The paths that `messages` names, however malformed it is."""
    turns = filter(_is_message, messages) if isinstance(messages, list) else ()
    return [path for message in turns for path in _CLIP.findall(message["content"])]


def with_paths(messages: list[dict[str, Any]], change: Callable[[str], str]) -> list[dict[str, Any]]:
    """`messages` with `change` applied to the path of each clip, in order."""

    def changed(clip: re.Match[str]) -> str:
        return f"<|startofspeech|>!{change(clip[1])}<|endofspeech|>"

    return [message | {"content": _CLIP.sub(changed, message["content"])} for message in messages]


def _is_message(message: Any) -> bool:
    return isinstance(message, dict) and all(isinstance(message.get(key), str) for key in ("role", "content"))
