"""One way to call every kind of tokenizer."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from wavefeed.errors import SettingError

Encode = Callable[[str], list[int]]


class Tokenizer(Protocol):
    """A Hugging Face tokenizer, a SentencePiece processor, or anything with `encode(str) -> list[int]`."""

    @property
    def encode(self) -> Callable[..., Any]: ...


def plain_encoder(tokenizer: Tokenizer) -> Encode:
    """A function from a text to its ids, and nothing else: no BOS, EOS, padding, cut or sampling."""
    if isinstance(tokenizer, str) or not callable(getattr(tokenizer, "encode", None)):
        raise SettingError(
            f"a tokenizer is an object with encode(text), not {type(tokenizer).__name__}. Load one with "
            "transformers.AutoTokenizer, sentencepiece.SentencePieceProcessor or wavefeed.text.CharTokenizer."
        )
    libraries = {kind.__module__.partition(".")[0] for kind in type(tokenizer).__mro__}
    options: dict[str, Any] = {}
    if "sentencepiece" in libraries:
        options = {"out_type": int, "add_bos": False, "add_eos": False, "enable_sampling": False}
    elif "tokenizers" in libraries:
        return partial(_bare_ids, _unpadded(tokenizer))
    elif "transformers" in libraries or _takes(tokenizer.encode, "add_special_tokens"):
        options = {"add_special_tokens": False}
    return partial(_ids, tokenizer, options)


def _ids(tokenizer: Tokenizer, options: dict[str, Any], text: str) -> list[int]:
    return list(tokenizer.encode(text, **options))


def _takes(function: Callable[..., Any], parameter: str) -> bool:
    return inspect.ismethod(function) and parameter in inspect.signature(function).parameters


def _unpadded(tokenizer: Any) -> Any:
    """A copy of a tokenizer of the `tokenizers` library, whose saved settings may pad or cut every text."""
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _bare_ids(tokenizer: Tokenizer, text: str) -> list[int]:
    return list(tokenizer.encode(text, add_special_tokens=False).ids)
