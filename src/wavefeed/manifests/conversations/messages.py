"""Converting a list of messages, in any toolkit's form, to turns and the clips that they mention."""

import json
import re
from functools import partial
from typing import Any

from wavefeed.manifests.conversations.mentions import (
    PART_TYPES,
    Mention,
    bare_samples_in,
    malformed,
    mention_in,
    names_a_clip,
)
from wavefeed.text.marks import ANSWER, AUDIO, BREAK, Turn

_TAG_OR_PATH = re.compile(
    r"<\|startofspeech\|>\s*!(.+?)\s*<\|endofspeech\|>|<audio>\s*+([^<>\n]*[^<>\s])?\s*</audio>|<(?:audio|sound|speech)>"
)
_OUR_MARKS = re.compile(f"[{AUDIO}{ANSWER}{BREAK}]")
_CALLS = ("function_call", "tool_call")
_SPELLINGS = {
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "model", "bot", "ai", *_CALLS),
    "system": ("system", "developer"),
    "tool": ("tool", "observation", "tool_response", "function", "ipython"),
}
_ROLES = {spelling: role for role, spellings in _SPELLINGS.items() for spelling in spellings}
_LOSS_KEYS = ("loss", "weight", "loss_scale")
_PASSED_ON = ("reasoning_content", "reasoning", "thinking", "name", "tool_call_id")


class Messages:
    """A reader that collects turns and clips from messages, one message at a time.

    Args:
        tags_in_answers: Whether "<audio>" in an answer stands for a clip. Otherwise it is text, such as HTML.
    """

    def __init__(self, *, tags_in_answers: bool) -> None:
        self.turns: list[Turn] = []
        self.mentions: list[Mention | None] = []
        """One entry for each `AUDIO` in the turns. None stands for a tag whose clip is in another column."""
        self.unknown_role: str | None = None
        self._column = ""
        self._tags_in_answers = tags_in_answers
        self._last_was_typed = False

    def add_text(self, holder: Any, column: str, role: str) -> None:
        """Add a turn whose text is the whole value of a column."""
        self._column = column
        self.turns.append(Turn(role, self._text(holder, column, role)))

    def add(self, message: Any, column: str) -> None:
        self._column = column
        if not isinstance(message, dict):
            raise bad_messages_error(self._column)
        written_role = message.get("role") or message.get("from")
        key = "content" if message.get("value") is None else "value"
        if not isinstance(written_role, str) or (message.get(key) is None and not message.get("tool_calls")):
            raise bad_messages_error(self._column)
        role = role_in(message) or written_role
        if role not in _SPELLINGS:
            self.unknown_role = written_role
        extras = {name: message[name] for name in _PASSED_ON if message.get(name) is not None}
        if message.get("tool_calls"):
            extras["tool_calls"] = _tool_calls(message["tool_calls"])

        is_typed = key == "value" and message.get("type") is not None  # NeMo writes a message for each part
        if written_role in _CALLS:
            content = ""
            extras["tool_calls"] = _tool_calls(message[key])
        elif is_typed and message["type"] == "audio":
            content = self._clip(message)
        else:
            content = self._content(message, key, role)

        turn = Turn(role, content, _is_trained(message), extras)
        continues_turn = (is_typed and self._last_was_typed) or written_role in _CALLS
        if continues_turn and self.turns and (self.turns[-1].role, self.turns[-1].trained) == (role, turn.trained):
            turn = _joined(self.turns.pop(), turn)
        self.turns.append(turn)
        self._last_was_typed = is_typed

    def _content(self, message: dict[str, Any], key: str, role: str) -> str:
        content = message.get(key)
        if content is None:
            return ""
        if isinstance(content, str):
            return self._text(message, key, role)
        if not isinstance(content, list):
            raise bad_messages_error(self._column)
        return "".join(self._part(part, role) for part in content)

    def _part(self, part: Any, role: str) -> str:
        if not isinstance(part, dict):
            raise bad_messages_error(self._column)
        kind = part.get("type")
        if kind in PART_TYPES or (kind is None and names_a_clip(part)):
            return self._clip(part)
        if kind in ("text", "input_text", "output_text", None):
            if not isinstance(part.get("text"), str):
                raise bad_messages_error(self._column)
            return self._text(part, "text", role)
        raise malformed(f"its {self._column} have a part of the type {kind!r}, which is not text or audio. Remove it.")

    def _clip(self, part: dict[str, Any]) -> str:
        if samples := bare_samples_in(part):
            self.mentions.append(Mention(self._column, None, lambda path, keep_times: None, samples=samples))
        else:
            self.mentions.append(mention_in(part, self._column) if names_a_clip(part) else None)
        return AUDIO

    def _text(self, holder: dict[str, Any], key: str, role: str) -> str:
        """Return `holder[key]` with `AUDIO` in place of each tag, and of each path in FunASR's or Qwen-Audio's form."""
        text: str = holder[key]
        if _OUR_MARKS.search(text):
            raise malformed(f"its {self._column} hold a control character (U+0000 to U+0002). Remove it.")
        if "<" not in text:
            return text
        paths_before = 0

        def marked(found: re.Match[str]) -> str:
            nonlocal paths_before
            path = found[1] or found[2]
            if role == "assistant" and (path or not self._tags_in_answers):
                return found[0]
            replace = partial(_replace_path, holder, key, paths_before)
            paths_before += bool(path)
            self.mentions.append(Mention(self._column, path, replace) if path else None)
            return AUDIO

        text = _TAG_OR_PATH.sub(marked, text)
        if "<|startofspeech|>" in text:
            raise malformed(
                "write a clip as <|startofspeech|>!PATH<|endofspeech|>, in a turn that is not the assistant's."
            )
        return text


def role_in(message: dict[str, Any]) -> str | None:
    """Return a message's role as "user", "assistant", "system" or "tool", or None if the role is unknown."""
    return _ROLES.get(str(message.get("role") or message.get("from")).strip().lower())


def bad_messages_error(column: str) -> Exception:
    return malformed(
        f"`{column}` must be a list of objects, each with a text `role` and a `content` of text or parts "
        "(or a `from` and a `value`)."
    )


def from_json(value: Any, what: str) -> Any:
    """Return `value`, parsed as JSON if it is text."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        raise malformed(f"{what} must be JSON, not {value[:40]!r}.") from None


def _replace_path(holder: dict[str, Any], key: str, index: int, path: str, keep_times: bool) -> None:
    text = holder[key]
    found = [match for match in _TAG_OR_PATH.finditer(text) if match[1] or match[2]][index]
    holder[key] = f"{text[: found.start()]}<|startofspeech|>!{path}<|endofspeech|>{text[found.end() :]}"


def _is_trained(message: dict[str, Any]) -> bool:
    trained = True
    for key in _LOSS_KEYS:
        value = message.get(key)
        if value not in (None, 0, 1):
            raise malformed(
                f"a turn has {key}={value!r}, but weights are not supported. Use 1 to train on the turn, or 0 not to."
            )
        trained = trained and value != 0
    return trained


def _tool_calls(written: Any) -> list[dict[str, Any]]:
    """Return the calls in the form that chat templates take, with the arguments as an object."""
    parsed = from_json(written, "a tool call")
    calls = []
    for call in parsed if isinstance(parsed, list) else [parsed]:
        function = call.get("function") or call if isinstance(call, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise malformed("a tool call must be an object with a `name` and `arguments`.")
        arguments = from_json(function.get("arguments") or {}, "a tool call's arguments")
        call_id = {"id": call["id"]} if call.get("id") else {}
        calls.append(call_id | {"type": "function", "function": {"name": function["name"], "arguments": arguments}})
    return calls


def _joined(first: Turn, second: Turn) -> Turn:
    """Join two messages that are parts of one turn. Two texts are separated by a space."""
    are_texts = first.content[-1:] not in ("", AUDIO) and second.content[:1] not in ("", AUDIO)
    extras = {**first.extras, **second.extras}
    if "tool_calls" in extras:
        extras["tool_calls"] = [*first.extras.get("tool_calls", ()), *second.extras.get("tool_calls", ())]
    return first._replace(content=(" " if are_texts else "").join([first.content, second.content]), extras=extras)
