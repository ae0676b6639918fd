"""Keeping a row's text from becoming control tokens. For example, "<|im_end|>" in a transcript would end the answer."""

import re
from collections.abc import Collection
from typing import Any

from wavefeed.errors import Error, SettingError, log_note
from wavefeed.text.control_tokens import is_named_as_control, tokens_in_use
from wavefeed.text.marks import BREAK

AllowedSpecial = Collection[str] | str
"""The control tokens that a row's text may contain, or "all"."""
Reserved = Collection[str | int]
"""The templates and the token ids from which a task builds its sequences."""

_logged: set[str] = set()
"""The tokens that this process has already logged as found in a text."""


class SpecialTokens:
    """The control tokens of a Hugging Face tokenizer, which a row's text must not produce.

    Other tokenizers do not parse special tokens. The unknown token and tokens such as "<laugh>" control nothing, and
    transcripts contain them on purpose.
    """

    def __init__(self, tokenizer: Any, allowed: AllowedSpecial, reserved: Reserved = ()) -> None:
        if isinstance(allowed, str) and allowed != "all":
            raise SettingError(f"allowed_special must be 'all' or a list of tokens, such as [{allowed!r}].")
        self.ids = _special_ids(tokenizer)
        """The id of each special token, whether it is allowed or not."""
        reserved_ids = {part for part in reserved if isinstance(part, int)}
        in_use = tokens_in_use(tokenizer, self.ids, [part for part in reserved if isinstance(part, str)])
        self._in_use = {
            token: token_id for token, token_id in self.ids.items() if token in in_use or token_id in reserved_ids
        }
        for_text = [token for token in self.ids if token not in self._in_use and not is_named_as_control(token)]
        self.allowed = sorted(self.ids if allowed == "all" else {*allowed, *for_text})
        # A token of one character cannot be distinguished from that character.
        self._barred = {token: token_id for token, token_id in self.ids.items() if len(token) > 1}
        for token in self.allowed:
            self._barred.pop(token, None)
        starts = "".join(sorted({token[0] for token in self._barred}))
        self._lengths = sorted({len(token) for token in self._barred})
        self._possible_start = re.compile(f"[{re.escape(starts)}]") if starts else None

    def spelt_in(self, text: str) -> list[tuple[int, str]]:
        """Return the position and text of each barred token in `text`.

        No regular expression lists the tokens, because a codec adds thousands.
        """
        if self._possible_start is None or not self._possible_start.search(text):
            return []
        positions = (found.start() for found in self._possible_start.finditer(text))
        candidates = (
            (position, text[position : position + length]) for position in positions for length in self._lengths
        )
        return list(dict.fromkeys((position, token) for position, token in candidates if token in self._barred))

    def escaped(self, text: str) -> str:
        """Return `text` with `BREAK` inside each barred token."""
        for position, token in reversed(self.spelt_in(text)):
            text = text[: position + 1] + BREAK + text[position + 1 :]
            if token not in self._in_use and token not in _logged:
                _logged.add(token)
                log_note(
                    f"A row's text contains {token!r}, which has the name of a control token and is encoded as plain "
                    f"text. If it stands for the token, pass allowed_special=[{token!r}] to the task."
                )
        return text

    def check_none_in(self, text: str) -> None:
        """Raise an error if `text` has a barred token. Use it where other code encodes the text, without escaping."""
        if spelt := self.spelt_in(text):
            raise _cannot_be_text(spelt[0][1])

    def check_no_leaks(self, escaped: str, ids: list[int]) -> None:
        """Raise an error if `ids` contain a token that was escaped. A vocabulary may also have it as a normal piece."""
        for token in dict.fromkeys(token for _, token in self.spelt_in(escaped.replace(BREAK, ""))):
            if ids.count(self._barred[token]) > escaped.count(token):
                raise _cannot_be_text(token)


def ignoring_breaks(backend: Any) -> Any:
    """Return a copy of a `tokenizers.Tokenizer` that drops each `BREAK` after it has found the special tokens."""
    from tokenizers import Tokenizer, normalizers

    copy = Tokenizer.from_str(backend.to_str())
    steps = [normalizers.Replace(BREAK, "")]
    copy.normalizer = normalizers.Sequence(steps if copy.normalizer is None else [*steps, copy.normalizer])
    copy.no_padding()
    copy.no_truncation()
    return copy


def _special_ids(tokenizer: Any) -> dict[str, int]:
    if hasattr(tokenizer, "get_added_tokens_decoder"):
        added = tokenizer.get_added_tokens_decoder()
        unknown = getattr(tokenizer.model, "unk_token", None)
    else:
        added = getattr(tokenizer, "added_tokens_decoder", {})
        unknown = getattr(tokenizer, "unk_token", None)
    named = set(getattr(tokenizer, "all_special_tokens", ()))
    return {
        str(token): token_id
        for token_id, token in added.items()
        if (getattr(token, "special", False) or str(token) in named) and str(token) != unknown
    }


def _cannot_be_text(token: str) -> Error:
    return Error(
        f"its text contains the special token {token!r}, which this tokenizer cannot encode as plain text. "
        f"Remove it, or if it stands for the token, pass allowed_special=[{token!r}] to the task."
    )
