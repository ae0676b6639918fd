"""Distinguishing a model's control tokens from special tokens that were added for transcripts, such as "<laugh>"."""

import re
from collections.abc import Iterable
from typing import Any

_CONTROL = re.compile(
    "start|begin|end|bos|eos|eo[mt]|pad|sep|cls|mask|blank|unk|turn|role|user|human|assistant|system|sys|inst|header"
    "|think|reason|analysis|channel|message|tool|call|func|return|constrain|python|code|fim|repo|file|issue|jupyter"
    "|star|output|image|img|vision|video|audio|speech|text|place|box|quad|ref|reserved|unused|extra|custom|special"
    "|token|time|trans|caption|prompt"
)
_EVENT = re.compile(
    "laugh|chuckle|giggle|cough|sigh|breath|sniff|sneeze|gasp|groan|yawn|smack|noise|music|applause|silence|pause"
    "|hesitat|filler|overlap|inaudible|unintelligible|foreign|speaker|spk|^.sc.$"
)
_BRACKETED_WORD = re.compile(r"[<\[({].*[^\W\d_]{3}.*[>\])}]")


def tokens_in_use(tokenizer: Any, tokens: Iterable[str], templates: Iterable[str]) -> set[str]:
    """Return the `tokens` that have a role in the tokenizer, or occur in its chat template or in `templates`."""
    roles = [token for token in getattr(tokenizer, "special_tokens_map", {}).values() if not isinstance(token, list)]
    written = "\n".join(map(str, [*roles, getattr(tokenizer, "chat_template", None) or "", *templates]))
    return {token for token in tokens if token in written}


def is_named_as_control(token: str) -> bool:
    """Return whether the name of an unused token looks like a control token, a language or a codec code."""
    name = token.lower()
    return not _EVENT.search(name) and (_CONTROL.search(name) is not None or not _BRACKETED_WORD.fullmatch(name))
