"""One way to call every kind of tokenizer."""

import copy
import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import cloudpickle

from wavefeed.errors import SettingError

Encode = Callable[[str], list[int]]


class Tokenizer(Protocol):
    """A Hugging Face tokenizer, a SentencePiece processor, or anything with `encode(str) -> list[int]`."""

    @property
    def encode(self) -> Callable[..., Any]: ...


class Encoder:
    """Any kind of tokenizer, as a function from a text to its ids: no BOS, EOS, padding, cut or sampling.

    Args:
        tokenizer: A Hugging Face tokenizer, a SentencePiece processor, or anything with `encode(str) -> list[int]`.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._encode = _encoder(tokenizer, special_tokens=False)

    def __call__(self, text: str) -> list[int]:
        return self._encode(text)

    @property
    def fingerprint(self) -> str:
        """Changes when the tokenizer's vocabulary, rules or chat template do. It is for the key of `Corpus.measure`."""
        return fingerprint(self._tokenizer)


def full_encoder(tokenizer: Tokenizer) -> Encode:
    """As `Encoder`, but with the special tokens that the tokenizer puts round a model's input."""
    return _encoder(tokenizer, special_tokens=True)


def special_id(tokenizer: Tokenizer, name: str) -> int | None:
    """The id of "bos", "eos", "pad" or "unk", if the tokenizer has that token."""
    for attribute in (f"{name}_token_id", f"{name}_id"):
        number = getattr(tokenizer, attribute, None)
        number = number() if callable(number) else number
        if isinstance(number, int) and number >= 0:
            return number
    return None


def starts_with_bos(tokenizer: Tokenizer) -> bool:
    """Some Hugging Face tokenizers name a BOS that their model's input never has."""
    return not _is_from(tokenizer, "transformers") or full_encoder(tokenizer)("a")[:1] == [special_id(tokenizer, "bos")]


def fingerprint(tokenizer: Any) -> str:
    """Changes when the tokenizer's vocabulary, rules or chat template do."""
    content = type(tokenizer).__qualname__.encode()
    if hasattr(tokenizer, "backend_tokenizer"):
        content = tokenizer.backend_tokenizer.to_str().encode()
    else:
        with suppress(Exception):  # one that cannot be pickled is known by its class alone
            content = cloudpickle.dumps(tokenizer)
    return hashlib.sha256(content + ascii(getattr(tokenizer, "chat_template", None)).encode()).hexdigest()


def _encoder(tokenizer: Tokenizer, *, special_tokens: bool) -> Encode:
    if isinstance(tokenizer, str) or not callable(getattr(tokenizer, "encode", None)):
        raise SettingError(
            f"a tokenizer is an object with encode(text), not {type(tokenizer).__name__}. Load one with "
            "transformers.AutoTokenizer, sentencepiece.SentencePieceProcessor or wavefeed.text.CharTokenizer."
        )
    if _is_from(tokenizer, "sentencepiece"):  # spelt out, because pickling drops a processor's own settings
        return partial(_ids, tokenizer, {"out_type": int, "add_bos": False, "add_eos": False, "enable_sampling": False})
    if _is_from(tokenizer, "tokenizers"):
        return partial(_bare_ids, _unpadded(tokenizer), special_tokens)
    takes = inspect.signature(tokenizer.encode).parameters if inspect.ismethod(tokenizer.encode) else ()
    if _is_from(tokenizer, "transformers") or "add_special_tokens" in takes:
        return partial(_ids, tokenizer, {"add_special_tokens": special_tokens})
    return partial(_ids, tokenizer, {}) if special_tokens else partial(_stripped_ids, tokenizer)


def _is_from(tokenizer: Tokenizer, library: str) -> bool:
    return any(kind.__module__.partition(".")[0] == library for kind in type(tokenizer).__mro__)


def _ids(tokenizer: Tokenizer, options: dict[str, Any], text: str) -> list[int]:
    return list(tokenizer.encode(text, **options))


def _stripped_ids(tokenizer: Tokenizer, text: str) -> list[int]:
    """For a tokenizer that cannot be told to leave its BOS and EOS out."""
    ids = list(tokenizer.encode(text))
    ids = ids[1:] if ids[:1] == [special_id(tokenizer, "bos")] else ids
    return ids[:-1] if ids[-1:] == [special_id(tokenizer, "eos")] else ids


def _unpadded(tokenizer: Any) -> Any:
    """A copy of a tokenizer of the `tokenizers` library, whose saved settings may pad or cut every text."""
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _bare_ids(tokenizer: Tokenizer, special_tokens: bool, text: str) -> list[int]:
    return list(tokenizer.encode(text, add_special_tokens=special_tokens).ids)
