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
from wavefeed.text.word_counts import Count, WordCounts, splits_at_spaces

Encode = Callable[[str], list[int]]
_TO_CAPITALS = "If the vocabulary is in capitals, use corpus.with_columns(text=lambda row: row['text'].upper())."
_SPELT_UNKNOWN = ("<unk>", "[unk]")
_FEW_LETTERS = 4


class Tokenizer(Protocol):
    """A tokenizer of Hugging Face, SentencePiece or NeMo, or anything with `encode(str) -> list[int]`."""

    @property
    def encode(self) -> Callable[..., Any]: ...


class Encoder:
    """A function from a row's text to its token ids, for any kind of tokenizer.

    It adds no BOS or EOS, and does no padding, truncation or sampling. A text that is mostly unknown to the tokenizer
    is an error, such as lower-case text with an upper-case vocabulary.

    A control token in the text, such as `<|im_end|>`, is encoded as plain text unless `allowed_special` lists it. A
    token that was added for transcripts, such as `<laugh>`, is always encoded as that token.

    Args:
        tokenizer: A tokenizer from Hugging Face, SentencePiece or NeMo, or any object with `encode(str) -> list[int]`.
        allowed_special: The control tokens that a text may contain, such as `["<sep>"]`, or `"all"`.

    Examples:
        Count each row's tokens once, for `Task.costs`:

        >>> encode = wf.text.Encoder(wf.text.CharTokenizer(["<unk>", *" abcdefghijklmnopqrstuvwxyz"]))
        >>> encode("a b")
        [2, 1, 3]
        >>> wf.open("demo/test.jsonl").measure(wf.Row.text, encode.count, key=["tokens", encode.fingerprint]).tolist()
        [58.0, 42.0, 36.0]
    """

    def __init__(self, tokenizer: Tokenizer, *, allowed_special: AllowedSpecial = ()) -> None:
        self._text = TextEncoder(tokenizer, allowed_special)

    def __call__(self, text: str) -> list[int]:
        return self._text(text)

    def count(self, text: str) -> int:
        """Return the number of tokens in a text. With most Hugging Face tokenizers, this is much faster than encoding.

        Args:
            text: The text to measure.
        """
        return self._text.count(text)

    @property
    def fingerprint(self) -> str:
        """A hash of the tokenizer's vocabulary, rules and chat template. Use it in the `key` of `Corpus.measure`."""
        return self._text.fingerprint


class TextEncoder:
    """An `Encoder` whose steps can be called separately, for a task that puts a row's text into a template.

    With `wrapped`, the ids include the special tokens that the tokenizer puts around a model's input.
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
        """Return the ids of a row's text."""
        ids = self.of_escaped(self.special.escaped(text))
        self.check_known(text, ids)
        return ids

    def of_escaped(self, text: str) -> list[int]:
        """Return the ids of a text whose parts from a row have been escaped with `special.escaped`."""
        return self._with_breaks(text) if BREAK in text else self._encode(text)

    def count(self, text: str) -> int:
        """Return the number of ids in a row's text."""
        return self.count_of_escaped(self.special.escaped(text))

    def count_of_escaped(self, text: str) -> int:
        """Return the number of ids that `of_escaped` gives."""
        return len(self._with_breaks(text)) if BREAK in text else self._count(text)

    def check_known(self, text: str, ids: Container[int]) -> None:
        """Raise an error if most of a text is unknown to the tokenizer. `ids` must include the text's ids."""
        if self._unknown is not None and self._unknown in ids and self._is_mostly_unknown(text):
            raise Error(f"most of the text {reprlib.repr(text)} is unknown to the tokenizer. {_TO_CAPITALS}")

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(ascii((fingerprint(self.tokenizer), self.special.allowed)).encode()).hexdigest()

    def _with_breaks(self, text: str) -> list[int]:
        if self._backend is None:
            # This tokenizer runs in Python, and can take the pieces only one by one.
            ids = [token_id for piece in text.split(BREAK) for token_id in self._encode_bare(piece)]
            before, after = wrapping(self.tokenizer) if self._wrapped else ([], [])
            return before + ids + after
        self.special.check_no_leaks(text, _bare_ids(self._backend, False, text))
        return _bare_ids(self._backend, self._wrapped, text)

    @cached_property
    def _count(self) -> Count:
        is_generic = _adds_nothing_to_its_backend(self.tokenizer)
        backend = getattr(self.tokenizer, "backend_tokenizer") if is_generic else self.tokenizer  # noqa: B009
        if self._wrapped or not _is_from(backend, "tokenizers") or not splits_at_spaces(backend):
            return partial(_length, self._encode)
        return WordCounts(partial(_length, self._encode))

    @cached_property
    def _backend(self) -> Any:
        if _is_from(self.tokenizer, "tokenizers"):
            return ignoring_breaks(self.tokenizer)
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        return None if backend is None else ignoring_breaks(backend)

    def _is_mostly_unknown(self, text: str) -> bool:
        """Return whether most letters are in unknown words.

        Words are counted, not tokens, because SentencePiece gives one unknown token for a whole run of unknown letters.
        """
        words = [word for word in text.replace(BREAK, "").split() if word.lower() not in _SPELT_UNKNOWN]
        letters = sum(map(len, words))
        unknown_letters = 0
        for word in words:
            ids = self._encode_bare(word)
            if ids and 2 * sum(token_id == self._unknown for token_id in ids) >= len(ids):
                unknown_letters += len(word)
        return letters > _FEW_LETTERS and 2 * unknown_letters > letters


def bare_encoder(tokenizer: Tokenizer) -> Encode:
    """Return a function that gives the tokenizer's ids for a text, without BOS, EOS, escaping or checks."""
    return _encoder(tokenizer, special_tokens=False)


def wrapping(tokenizer: Tokenizer) -> tuple[list[int], list[int]]:
    """Return the special tokens that the tokenizer puts before a model's input, and those that it puts after."""
    bare = _encoder(tokenizer, special_tokens=False)("a")
    full = _encoder(tokenizer, special_tokens=True)("a")
    start = next((index for index in range(len(full)) if full[index : index + len(bare)] == bare), 0)
    return full[:start], full[start + len(bare) :]


def special_id(tokenizer: Tokenizer, name: str) -> int | None:
    """Return the id of the "bos", "eos", "pad" or "unk" token, or None if the tokenizer lacks it."""
    for attribute in (f"{name}_token_id", f"{name}_id"):
        token_id = getattr(tokenizer, attribute, None)
        token_id = token_id() if callable(token_id) else token_id
        if isinstance(token_id, int) and token_id >= 0:
            return token_id
    return None


def starts_with_bos(tokenizer: Tokenizer) -> bool:
    """Return whether the model's input starts with BOS. Some Hugging Face tokenizers declare a BOS but never add it."""
    return not _is_from(tokenizer, "transformers") or wrapping(tokenizer)[0][:1] == [special_id(tokenizer, "bos")]


def fingerprint(tokenizer: Any) -> str:
    """Return a hash of the tokenizer's vocabulary, rules and chat template."""
    content = type(tokenizer).__qualname__.encode()
    if hasattr(tokenizer, "backend_tokenizer"):
        content = tokenizer.backend_tokenizer.to_str().encode()
    else:
        with suppress(Exception):  # a tokenizer that cannot be pickled is identified only by its class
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
    if _is_from(tokenizer, "sentencepiece"):  # explicit options, because pickling drops a processor's settings
        return partial(_ids, tokenizer, {"out_type": int, "add_bos": False, "add_eos": False, "enable_sampling": False})
    if _is_from(tokenizer, "tokenizers"):
        return partial(_bare_ids, _unpadded(tokenizer), special_tokens)
    if _adds_nothing_to_its_backend(tokenizer):
        return partial(_bare_ids, _unpadded(getattr(tokenizer, "backend_tokenizer")), special_tokens)  # noqa: B009
    parameters = inspect.signature(tokenizer.encode).parameters if inspect.ismethod(tokenizer.encode) else ()
    if _is_from(tokenizer, "transformers") or "add_special_tokens" in parameters:
        return partial(_ids, tokenizer, {"add_special_tokens": special_tokens})
    return partial(_ids, tokenizer, {}) if special_tokens else partial(_stripped_ids, tokenizer)


def _adds_nothing_to_its_backend(tokenizer: Any) -> bool:
    """Return whether the tokenizer uses only transformers' generic code around its backend.

    That code takes as long as the encoding itself, so we call the backend directly.
    """
    if not hasattr(tokenizer, "backend_tokenizer") or getattr(tokenizer, "split_special_tokens", False):
        return False
    methods = (getattr(tokenizer, name, None) for name in ("encode", "_encode_plus", "_batch_encode_plus"))
    return all(
        getattr(method, "__module__", "").startswith("transformers.tokenization_utils") for method in methods if method
    )


def _is_from(tokenizer: Tokenizer, library: str) -> bool:
    return any(kind.__module__.partition(".")[0] == library for kind in type(tokenizer).__mro__)


def _length(encode: Encode, text: str) -> int:
    return len(encode(text))


def _ids(tokenizer: Tokenizer, options: dict[str, Any], text: str) -> list[int]:
    return list(tokenizer.encode(text, **options))


def _ids_of_nemo(tokenizer: Any, text: str) -> list[int]:
    return list(tokenizer.text_to_ids(text))


def _stripped_ids(tokenizer: Tokenizer, text: str) -> list[int]:
    """Return the ids without BOS and EOS, for a tokenizer that has no option to omit them."""
    ids = list(tokenizer.encode(text))
    ids = ids[1:] if ids[:1] == [special_id(tokenizer, "bos")] else ids
    return ids[:-1] if ids[-1:] == [special_id(tokenizer, "eos")] else ids


def _unpadded(tokenizer: Any) -> Any:
    """Return a copy of a `tokenizers.Tokenizer` without its saved settings for padding and truncation."""
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _bare_ids(tokenizer: Tokenizer, special_tokens: bool, text: str) -> list[int]:
    return list(tokenizer.encode(text, add_special_tokens=special_tokens).ids)
