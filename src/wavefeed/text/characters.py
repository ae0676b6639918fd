"""A character tokenizer that reads the token lists of FunASR, WeNet and ESPnet."""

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
    """A tokenizer that gives each character the id of its token.

    Args:
        tokens: The vocabulary: a list of tokens in id order, a dict from token to id, or a file. The file is JSON of a
            list or a dict, or text with one line `token` or `token id` per token.
        unknown: The token for characters that are not in the vocabulary. If the vocabulary also lacks this token, such
            a character is an error.
        space: The token for a space. The default is `" "`, `"<space>"` or `"▁"`, if the vocabulary has one. Otherwise
            spaces are dropped.
        seg_dict: FunASR's map from a word to its pieces. It is a dict, or a file with one line `word piece piece ...`
            per word. With it, a text is split at spaces, and each word is looked up in lower case. A missing word that
            begins with a Chinese character, a Latin letter or a digit is looked up one character at a time.

    Examples:
        >>> tokenizer = wf.text.CharTokenizer(["<blank>", "<unk>", " ", "a", "b"])
        >>> tokenizer.encode("ab c")
        [3, 4, 2, 1]
        >>> tokenizer.decode([3, 4, -1]), len(tokenizer)
        ('ab', 5)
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
        self._tokens = {token_id: token for token, token_id in self._ids.items()}
        if space is not None and space not in self._ids:
            raise SettingError(f"space={space!r} is not in the token list. Add it to the list, or remove space=.")
        self._unknown = unknown
        self._space = space or next((token for token in _SPACES if token in self._ids), None)
        if isinstance(seg_dict, str | os.PathLike):
            seg_dict = _read_seg_dict(seg_dict)
        self._pieces = _pieces_by_word(seg_dict) if seg_dict else None

    def __len__(self) -> int:
        """Return the largest id plus one, which is the size of a model's output layer."""
        return max(self._tokens) + 1

    @property
    def unk_id(self) -> int | None:
        """The id of the unknown token, or None if the vocabulary lacks it."""
        return self._ids.get(self._unknown)

    def encode(self, text: str) -> list[int]:
        """Return the ids of a text's characters, or of its words' pieces if there is a `seg_dict`.

        Args:
            text: The text to encode.
        """
        if self._pieces:
            return [self._id(piece) for word in text.lower().split() for piece in self._split(word, self._pieces)]
        tokens = (self._space if character == " " else character for character in text)
        return [self._id(token) for token in tokens if token is not None]

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text of a sequence of ids.

        Args:
            ids: The token ids. Negative ids are padding, and are skipped.
        """
        tokens = [self._tokens[int(token_id)] for token_id in ids if token_id >= 0]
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
        token_id = self._ids.get(token, self._ids.get(self._unknown))
        if token_id is None:
            raise Error(f"the token list has neither {token!r} nor {self._unknown!r}. Add one, or clean the text.")
        return token_id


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
    numbered = [match for match in matches if match]
    if len(numbered) == len(matches):
        return {match[1]: int(match[2]) for match in numbered}
    if len(numbered) > len(matches) / 2:
        raise Error(f"{path}: most lines are `token id`, but some have no id. Give every token one.")
    return [line.rstrip(" \t") or line[:1] for line in lines]  # a line of spaces is the space token


def _token_ids(tokens: Sequence[str] | Mapping[str, int]) -> dict[str, int]:
    if not isinstance(tokens, Sequence | Mapping) or not tokens or not all(isinstance(token, str) for token in tokens):
        raise SettingError("tokens must be a list of strings, or a dict from token to id, and not empty.")
    ids = dict(tokens) if isinstance(tokens, Mapping) else {token: token_id for token_id, token in enumerate(tokens)}
    if len(ids) < len(tokens):
        twice = next(token for token_id, token in enumerate(tokens) if ids[token] != token_id)
        raise SettingError(f"the token list has {twice!r} twice. Keep one.")
    if not all(isinstance(token_id, int) and token_id >= 0 for token_id in ids.values()):
        raise SettingError("each token's id must be a whole number, 0 or more.")
    return ids
