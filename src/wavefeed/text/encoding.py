"""One way to call every kind of tokenizer."""

import copy
import hashlib
import inspect
import reprlib
from collections.abc import Callable, Container
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Protocol

import cloudpickle

from wavefeed.errors import Error, SettingError
from wavefeed.text.marks import BREAK
from wavefeed.text.special_tokens import AllowedSpecial, Reserved, SpecialTokens, ignoring_breaks
from wavefeed.text.word_counts import Count, WordCounts, cuts_at_spaces

Encode = Callable[[str], list[int]]
_TO_CAPITALS = "If the vocabulary is in capitals, use corpus.with_columns(text=lambda row: row['text'].upper())."
_SPELT_UNKNOWN = ("<unk>", "[unk]")
_FEW_LETTERS = 4


class Tokenizer(Protocol):
    """A tokenizer of Hugging Face, SentencePiece or NeMo, or anything with `encode(str) -> list[int]`."""

    @property
    def encode(self) -> Callable[..., Any]: ...


class Encoder:
    """Any kind of tokenizer, as a function from a row's text to its ids: no BOS, EOS, padding, cut or sampling.

    A control token that the text spells stays text, and a token that was added for transcripts, such as "<laugh>",
    becomes that token. A text that is mostly unknown to the tokenizer is an error.

    Args:
        tokenizer: A tokenizer of Hugging Face, SentencePiece or NeMo, or anything with `encode(str) -> list[int]`.
        allowed_special: The control tokens that a text may spell, such as ["<sep>"], or "all".
    """

    def __init__(self, tokenizer: Tokenizer, *, allowed_special: AllowedSpecial = ()) -> None:
        self._text = TextEncoder(tokenizer, allowed_special)

    def __call__(self, text: str) -> list[int]:
        return self._text(text)

    def count(self, text: str) -> int:
        """How many ids the text has. With most of Hugging Face's tokenizers, this is far quicker than a call."""
        return self._text.count(text)

    @property
    def fingerprint(self) -> str:
        """Changes when the tokenizer's vocabulary, rules or chat template do. It is for the key of `Corpus.measure`."""
        return self._text.fingerprint


class TextEncoder:
    """`Encoder`, with the steps apart for a task that puts a row's text into a template.

    With `wrapped`, ids have the special tokens that the tokenizer puts round a model's input.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        allowed_special: AllowedSpecial = (),
        *,
        wrapped: bool = False,
        reserved: Reserved = (),
    ) -> None:
        self.tokenizer = tokenizer
        self._wrapped = wrapped
        self._encode = _encoder(tokenizer, special_tokens=wrapped)
        self._encode_bare = _encoder(tokenizer, special_tokens=False) if wrapped else self._encode
        self._unknown = special_id(tokenizer, "unk")
        self.special = SpecialTokens(tokenizer, allowed_special, reserved)

    def __call__(self, text: str) -> list[int]:
        """The ids of a row's text."""
        ids = self.of_escaped(self.special.escaped(text))
        self.refuse_unknown(text, ids)
        return ids

    def of_escaped(self, text: str) -> list[int]:
        """The ids of a text in which whatever came from a row has been through `special.escaped`."""
        return self._with_breaks(text) if BREAK in text else self._encode(text)

    def count(self, text: str) -> int:
        """The number of ids that a row's text has."""
        return self.count_of_escaped(self.special.escaped(text))

    def count_of_escaped(self, text: str) -> int:
        """The length of `of_escaped`."""
        return len(self._with_breaks(text)) if BREAK in text else self._count(text)

    def refuse_unknown(self, text: str, ids: Container[int]) -> None:
        """Raise an error if most of a text is unknown to the tokenizer. `ids` hold the text's, and perhaps others."""
        if self._unknown is not None and self._unknown in ids and self._is_mostly_unknown(text):
            raise Error(f"most of the text {reprlib.repr(text)} is unknown to the tokenizer. {_TO_CAPITALS}")

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(ascii((fingerprint(self.tokenizer), self.special.allowed)).encode()).hexdigest()

    def _with_breaks(self, text: str) -> list[int]:
        if self._backend is None:
            # This tokenizer runs in Python, and can take the pieces only one by one.
            ids = [number for piece in text.split(BREAK) for number in self._encode_bare(piece)]
            before, after = wrapping(self.tokenizer) if self._wrapped else ([], [])
            return before + ids + after
        self.special.refuse_leaks(text, _bare_ids(self._backend, False, text))
        return _bare_ids(self._backend, self._wrapped, text)

    @cached_property
    def _count(self) -> Count:
        is_generic = _adds_nothing_to_its_backend(self.tokenizer)
        backend = getattr(self.tokenizer, "backend_tokenizer") if is_generic else self.tokenizer  # noqa: B009
        if self._wrapped or not _is_from(backend, "tokenizers") or not cuts_at_spaces(backend):
            return partial(_length, self._encode)
        return WordCounts(partial(_length, self._encode))

    @cached_property
    def _backend(self) -> Any:
        if _is_from(self.tokenizer, "tokenizers"):
            return ignoring_breaks(self.tokenizer)
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        return None if backend is None else ignoring_breaks(backend)

    def _is_mostly_unknown(self, text: str) -> bool:
        """It goes by words, because SentencePiece gives one unknown token for a whole run of unknown letters."""
        words = [word for word in text.replace(BREAK, "").split() if word.lower() not in _SPELT_UNKNOWN]
        letters = sum(map(len, words))
        lost = 0
        for word in words:
            ids = self._encode_bare(word)
            if ids and 2 * sum(number == self._unknown for number in ids) >= len(ids):
                lost += len(word)
        return letters > _FEW_LETTERS and 2 * lost > letters


def bare_encoder(tokenizer: Tokenizer) -> Encode:
    """The tokenizer's own ids for a text, without BOS or EOS, and with nothing escaped or checked."""
    return _encoder(tokenizer, special_tokens=False)


def wrapping(tokenizer: Tokenizer) -> tuple[list[int], list[int]]:
    """The special tokens that the tokenizer puts before a model's input, and those after it."""
    bare = _encoder(tokenizer, special_tokens=False)("a")
    full = _encoder(tokenizer, special_tokens=True)("a")
    start = next((place for place in range(len(full)) if full[place : place + len(bare)] == bare), 0)
    return full[:start], full[start + len(bare) :]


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
    return not _is_from(tokenizer, "transformers") or wrapping(tokenizer)[0][:1] == [special_id(tokenizer, "bos")]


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
    if hasattr(tokenizer, "text_to_ids") and not hasattr(tokenizer, "encode"):
        return partial(_ids_of_nemo, tokenizer)
    if isinstance(tokenizer, str) or not callable(getattr(tokenizer, "encode", None)):
        raise SettingError(
            f"a tokenizer is an object with encode(text), not {type(tokenizer).__name__}. Load one with "
            "transformers.AutoTokenizer, sentencepiece.SentencePieceProcessor or wavefeed.text.CharTokenizer."
        )
    if _is_from(tokenizer, "sentencepiece"):  # spelt out, because pickling drops a processor's own settings
        return partial(_ids, tokenizer, {"out_type": int, "add_bos": False, "add_eos": False, "enable_sampling": False})
    if _is_from(tokenizer, "tokenizers"):
        return partial(_bare_ids, _unpadded(tokenizer), special_tokens)
    if _adds_nothing_to_its_backend(tokenizer):
        return partial(_bare_ids, _unpadded(getattr(tokenizer, "backend_tokenizer")), special_tokens)  # noqa: B009
    takes = inspect.signature(tokenizer.encode).parameters if inspect.ismethod(tokenizer.encode) else ()
    if _is_from(tokenizer, "transformers") or "add_special_tokens" in takes:
        return partial(_ids, tokenizer, {"add_special_tokens": special_tokens})
    return partial(_ids, tokenizer, {}) if special_tokens else partial(_stripped_ids, tokenizer)


def _adds_nothing_to_its_backend(tokenizer: Any) -> bool:
    """Whether transformers' generic code encodes for it. That code takes as long as the encoding, so it is left out."""
    if not hasattr(tokenizer, "backend_tokenizer") or getattr(tokenizer, "split_special_tokens", False):
        return False
    methods = (getattr(tokenizer, name, None) for name in ("encode", "_encode_plus", "_batch_encode_plus"))
    return all(getattr(own, "__module__", "").startswith("transformers.tokenization_utils") for own in methods if own)


def _is_from(tokenizer: Tokenizer, library: str) -> bool:
    return any(kind.__module__.partition(".")[0] == library for kind in type(tokenizer).__mro__)


def _length(encode: Encode, text: str) -> int:
    return len(encode(text))


def _ids(tokenizer: Tokenizer, options: dict[str, Any], text: str) -> list[int]:
    return list(tokenizer.encode(text, **options))


def _ids_of_nemo(tokenizer: Any, text: str) -> list[int]:
    return list(tokenizer.text_to_ids(text))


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
