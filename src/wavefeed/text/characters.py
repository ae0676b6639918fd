"""Character tokens from a token list, as FunASR, WeNet and ESPnet keep it."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from wavefeed.errors import Error, SettingError
from wavefeed.text_decoding import NotText, decoded

_SPACES = (" ", "<space>", "▁")
_SPELT_OUT = re.compile(r"[\u4e00-\u9fa5a-z0-9]")  # FunASR's rule: Chinese characters, letters and digits
_NUMBERED = re.compile(r"(.+?)[ \t]+([0-9]+)\s*")


class CharTokenizer:
    """Gives each character the id of its token.

    Args:
        tokens: The tokens in order, a dict from token to id, or a file: JSON of either, or text with a line
            `token` or `token id` for each.
        unknown: The token for whatever the list lacks. If the list lacks this too, such a text is an error.
        space: The token for a space. By default " ", "<space>" or "▁" if the list has one; else spaces are dropped.
        seg_dict: A dict from a word to its pieces, or a file with a line `word piece piece ...` for each. With it,
            a text is split at spaces, and each word is looked up in lower case. One that is not found, and
            begins with a Chinese character, a Latin letter or a digit, is looked up one character at a time.
    """

    def __init__(
        self,
        tokens: str | os.PathLike[str] | Sequence[str] | Mapping[str, int],
        *,
        unknown: str = "<unk>",
        space: str | None = None,
        seg_dict: str | os.PathLike[str] | Mapping[str, str | Sequence[str]] | None = None,
    ) -> None:
        if isinstance(tokens, str | os.PathLike):
            tokens = _read_tokens(tokens)
        self._ids = _token_ids(tokens)
        self._tokens = {number: token for token, number in self._ids.items()}
        if space is not None and space not in self._ids:
            raise SettingError(f"space={space!r} is not in the token list.")
        self._unknown = unknown
        self._space = space or next((token for token in _SPACES if token in self._ids), None)
        if isinstance(seg_dict, str | os.PathLike):
            seg_dict = _read_seg_dict(seg_dict)
        self._pieces = _pieces_by_word(seg_dict) if seg_dict else None

    def __len__(self) -> int:
        """One more than the largest id: the size of a model's output layer."""
        return max(self._tokens) + 1

    @property
    def unk_id(self) -> int | None:
        """The id of the unknown token, if the list has it."""
        return self._ids.get(self._unknown)

    def encode(self, text: str) -> list[int]:
        """The ids of a text's characters, or of its words' pieces if there is a `seg_dict`."""
        if self._pieces:
            return [self._id(piece) for word in text.lower().split() for piece in self._split(word, self._pieces)]
        tokens = (self._space if character == " " else character for character in text)
        return [self._id(token) for token in tokens if token is not None]

    def decode(self, ids: Iterable[int]) -> str:
        """The text that these ids spell. Negative ids are padding, and are skipped."""
        tokens = [self._tokens[int(number)] for number in ids if number >= 0]
        if self._pieces:
            return " ".join(tokens).replace("@@ ", "")
        return "".join(" " if token == self._space else token for token in tokens)

    def _split(self, word: str, pieces: Mapping[str, Sequence[str]]) -> Sequence[str]:
        if word in pieces:
            return pieces[word]
        if len(word) > 1 and _SPELT_OUT.match(word):
            return [piece for character in word for piece in self._split(character, pieces)]
        return [self._unknown if self._unknown in self._ids else word]

    def _id(self, token: str) -> int:
        number = self._ids.get(token, self._ids.get(self._unknown))
        if number is None:
            raise Error(f"the token list has neither {token!r} nor {self._unknown!r}. Add one, or clean the text.")
        return number


def _read(path: str | os.PathLike[str]) -> str:
    try:
        return decoded(Path(path).read_bytes())
    except (OSError, NotText) as error:
        raise Error(
            f"{path}: cannot be read as UTF-8 text: {getattr(error, 'strerror', 'it has another encoding')}."
        ) from None


def _read_seg_dict(path: str | os.PathLike[str]) -> dict[str, list[str]]:
    lines = map(str.split, _read(path).split("\n"))
    return {words[0]: words[1:] for words in lines if words}


def _pieces_by_word(seg_dict: Mapping[str, str | Sequence[str]]) -> dict[str, list[str]]:
    return {word: pieces.split() if isinstance(pieces, str) else list(pieces) for word, pieces in seg_dict.items()}


def _read_tokens(path: str | os.PathLike[str]) -> Sequence[str] | Mapping[str, int]:
    text = _read(path)
    if Path(path).suffix.lower() == ".json":
        try:
            tokens: Sequence[str] | Mapping[str, int] = json.loads(text)
        except ValueError as error:
            raise Error(f"{path}: bad JSON: {error}.") from None
        return tokens
    lines = text.rstrip("\n").split("\n")
    matches = [_NUMBERED.fullmatch(line) for line in lines if line.strip()]
    numbered = [found for found in matches if found]
    if len(numbered) == len(matches):
        return {found[1]: int(found[2]) for found in numbered}
    if len(numbered) > len(matches) / 2:
        raise Error(f"{path}: most lines are `token id`, but some have no id. Give every token one.")
    return [line.rstrip(" \t") or line[:1] for line in lines]  # a line of spaces is the space token


def _token_ids(tokens: Sequence[str] | Mapping[str, int]) -> dict[str, int]:
    if not isinstance(tokens, Sequence | Mapping) or not tokens or not all(isinstance(token, str) for token in tokens):
        raise SettingError("tokens must be a list of strings, or a dict from token to id, and not empty.")
    ids = dict(tokens) if isinstance(tokens, Mapping) else {token: number for number, token in enumerate(tokens)}
    if len(ids) < len(tokens):
        twice = next(token for number, token in enumerate(tokens) if ids[token] != number)
        raise SettingError(f"the token list has {twice!r} twice. Keep one.")
    if not all(isinstance(number, int) and number >= 0 for number in ids.values()):
        raise SettingError("each token's id must be a whole number, 0 or more.")
    return ids
