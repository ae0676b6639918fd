"""Text to speech by a plain language model, as Orpheus and Llasa train it."""

import copy
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error, SettingError, whole_number
from wavefeed.plan.budget import LazyCosts
from wavefeed.tables import prepared
from wavefeed.tables.prepared import CODES
from wavefeed.tables.row import Row, blame
from wavefeed.tables.view import View
from wavefeed.tasks.parts.codes import are_prepared, codes_of, sizes_of_codes
from wavefeed.tasks.parts.flat_codes import codes_in, frames_of, ids_of
from wavefeed.tasks.parts.limit import Limit, check_length
from wavefeed.tasks.parts.packed_sequences import checked_lengths
from wavefeed.tasks.parts.padding import integers, padded_columns
from wavefeed.tasks.parts.template import Template
from wavefeed.tasks.parts.texts import Counts, token_counts
from wavefeed.tasks.parts.voice_prompts import VoicePrompts
from wavefeed.tasks.task import Task
from wavefeed.text.encoding import TextEncoder, Tokenizer, special_id, starts_with_bos
from wavefeed.text.marks import IGNORED
from wavefeed.text.special_tokens import AllowedSpecial

_CODES_FIELD = re.compile(r"\{((?:\w+_)?codes)\}")


class _Codes(NamedTuple):
    """The codes in one column."""

    column: str


_Written = str | Sequence[str | int]
_Piece = Template | int | _Codes
"""Text, a token's id, or codes."""


class CodecLM(Task):
    """A prompt and an answer that holds the row's codes, as one sequence: `input_ids`, `attention_mask` and `labels`.

    A row's `codes` are shaped (codebooks, frames) or (frames,), or are a list for each of SNAC's levels. They go in
    frame by frame. The code at place p of a frame has the id `first_code_id + p * codebook_size + code`.

    Args:
        tokenizer: The language model's.
        prompt, answer: Each is a text, or a list of texts and token ids, and nothing is added to it. `{name}` stands
            for the row's value in that column, and for its codes if the name is `codes` or ends in `_codes`. By default
            BOS and "{text}", and then "{codes}" and EOS.
        first_code_id: By default the id after the tokenizer's last.
        codebook_size: By default the one that a prepared corpus records.
        codebooks: Use only the first so many.
        voice_prompt: Put another row of the same `speaker` first, whole and unsupervised. A row gets none if its
            speaker has no other that fits.
        train_on_prompt: Supervise the row's own prompt too.
        generate: Leave the answer and `labels` out, and pad on the left.
        max_tokens: The longest sequence that the model takes.
        pack: Put several rows into each sequence, of at most this many tokens.
        allowed_special: As for `ASR`.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        prompt: _Written | None = None,
        answer: _Written | None = None,
        first_code_id: int | None = None,
        codebook_size: int | None = None,
        codebooks: int | None = None,
        voice_prompt: bool = False,
        train_on_prompt: bool = False,
        generate: bool = False,
        max_tokens: int | None = None,
        pack: int | None = None,
        allowed_special: AllowedSpecial = (),
    ) -> None:
        self.pack_tokens, self._max_tokens = checked_lengths(pack, max_tokens, generate=generate)
        self._prompt = list(_pieces(_usual_prompt(tokenizer) if prompt is None else prompt))
        self._answer = list(_pieces(_usual_answer(tokenizer) if answer is None else answer))
        pieces = self._prompt + self._answer
        reserved = [
            piece.text if isinstance(piece, Template) else piece for piece in pieces if not isinstance(piece, _Codes)
        ]
        self._encode = TextEncoder(tokenizer, allowed_special, reserved=reserved)
        codes = _Codes(CODES)
        if (
            not self._prompt
            or codes in self._prompt
            or self._answer.count(codes) != 1
            or isinstance(pieces[-1], _Codes)
        ):
            raise SettingError("there must be a prompt, and then an answer with {codes} once and a token that ends it.")
        self._first_id = _first_id(tokenizer, first_code_id)
        self._size = None if codebook_size is None else whole_number("codebook_size", codebook_size, least=1)
        self._codebooks = None if codebooks is None else whole_number("codebooks", codebooks, least=1)
        pad = special_id(tokenizer, "pad")
        self._padding: dict[str, float] = {"input_ids": pad or 0, "attention_mask": 0, "labels": IGNORED}
        self._voice_prompt = bool(voice_prompt)
        self._voices: VoicePrompts | None = None
        self._train_on_prompt = bool(train_on_prompt)
        self._generate = bool(generate)

    def for_corpus(self, corpus: Corpus) -> Self:
        """With `voice_prompt`, a copy that knows each speaker's rows."""
        if not self._voice_prompt:
            return self
        bound = copy.copy(self)
        bound._voices = VoicePrompts(corpus.view, self._both_lengths, self._max_tokens)
        return bound

    def example(self, row: Row, rng: np.random.Generator) -> dict[str, Any]:
        if self._voice_prompt and self._voices is None:
            raise SettingError("voice_prompt= draws from a corpus. Outside a loader, use task.for_corpus(corpus).")
        other = self._voices.drawn(row, rng) if self._voices else None
        voice = integers([]) if other is None else self._ids(other, self._prompt + self._answer)
        prompt = self._ids(row, self._prompt)
        ids = np.concatenate([voice, prompt, self._ids(row, [] if self._generate else self._answer)])
        with blame(row):
            check_length(len(ids), self._max_tokens)
        example = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        if not self._generate:
            unsupervised = len(voice) + (1 if self._train_on_prompt else len(prompt))
            example["labels"] = np.where(np.arange(len(ids)) < unsupervised, IGNORED, ids)
        return example

    def collate_arrays(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        if self.pack_tokens:
            return self.collate_packed(examples, self._padding)
        return padded_columns(examples, self._padding, side="left" if self._generate else "right")

    def costs(self, corpus: Corpus) -> tuple[LazyCosts, LazyCosts]:
        """A row's tokens with its longest voice prompt, and its stated duration, lengthened in the same proportion."""
        view = corpus.view
        own = cache(lambda: self._own_lengths(view))

        def tokens() -> Counts:
            voices = self._voices or self.for_corpus(corpus)._voices
            return own() + voices.longest(view) if voices else own()

        durations = view.stated_durations()
        return None if durations is None else lambda: durations * (tokens() / own()), tokens

    def length_limits(self, corpus: Corpus) -> list[Limit]:
        """`max_tokens` or `pack`."""
        view = corpus.view
        columns = [piece.column for piece in self._prompt + self._answer if isinstance(piece, _Codes)]
        codecs = [codec for column in columns for codec in prepared.kinds_of(view, column)]
        if len({codec["model"] for codec in codecs if codec.get("kind") == "codes"}) > 1:
            raise SettingError("the corpus's parts have the codes of different codecs. Prepare all alike.")
        return [Limit(self._own_lengths(view), self._max_tokens, "tokens")] if self._max_tokens else []

    def codes_from(
        self, ids: Any, codebooks: int | Sequence[int] | None = None, *, codebook_size: int | None = None
    ) -> NDArray[np.int64] | list[NDArray[np.int64]]:
        """Return the codes in one generated sequence, shaped (codebooks, frames), for the codec's decoder.

        They are its last run of code ids, so the prompt may come first. An incomplete last frame is dropped.

        Args:
            ids: One sequence, as a tensor, an array or a list.
            codebooks: By default the task's. For SNAC, give the codes of each level in a frame, (1, 2, 4), to get a
                list with an array for each level.
            codebook_size: By default the task's.
        """
        levels, size = self._codebooks if codebooks is None else codebooks, codebook_size or self._size
        if levels is None or size is None:
            raise SettingError("give codebooks= and codebook_size=, here or to the task. corpus.prepared has both.")
        return codes_in(ids, levels, self._first_id, whole_number("codebook_size", size, least=1))

    def _ids(self, row: Row, pieces: list[_Piece]) -> NDArray[np.int64]:
        with blame(row):
            runs = [integers([])]
            for piece in pieces:
                if isinstance(piece, _Codes):
                    frames = frames_of(codes_of(row, piece.column), self._codebooks)
                    runs.append(ids_of(frames, self._first_id, self._size_for(row)))
                else:
                    runs.append(integers([piece] if isinstance(piece, int) else self._text_ids(row, piece)))
            return np.concatenate(runs)

    def _text_ids(self, row: Row, template: Template) -> list[int]:
        """Codes are often added to a tokenizer as ordinary tokens, which escaping leaves alone."""
        ids = self._encode.of_escaped(template.filled(row, self._encode.special.escaped))
        if "text" in template.columns:
            self._encode.refuse_unknown(row.text(), ids)
        for number in ids:
            if number >= self._first_id and number < self._first_id + self._size_for(row):
                raise Error(f"its text gives the id {number}, which is a code's. Check the text, and first_code_id=.")
        return ids

    def _size_for(self, row: Row) -> int:
        facts = (
            row.table.prepared.get(piece.column, {})
            for piece in self._answer + self._prompt
            if isinstance(piece, _Codes)
        )
        size = self._size or next((codec["codebook_size"] for codec in facts if "codebook_size" in codec), None)
        if size is None:
            raise SettingError("these codes are not from wavefeed.prepare, so give the codec's codebook_size=.")
        return int(size)

    def _own_lengths(self, view: View) -> Counts:
        return self._lengths(view, self._prompt) if self._generate else self._whole_lengths(view)

    def _both_lengths(self, view: View) -> tuple[Counts, Counts]:
        whole = self._whole_lengths(view)
        return whole, self._own_lengths(view) if self._generate else whole

    def _whole_lengths(self, view: View) -> Counts:
        return self._lengths(view, self._prompt + self._answer)

    def _lengths(self, view: View, pieces: list[_Piece]) -> Counts:
        codes = (self._code_counts(view, piece.column) for piece in pieces if isinstance(piece, _Codes))
        return sum(codes, self._text_lengths(view, pieces))

    def _text_lengths(self, view: View, pieces: list[_Piece]) -> Counts:
        encode = self._encode
        templates = [piece for piece in pieces if isinstance(piece, Template)]
        counts = token_counts(
            Corpus(view),
            lambda row: [template.filled(row, encode.special.escaped) for template in templates],
            lambda texts: sum(map(encode.count_of_escaped, texts)),
            "codec lm",
            encode.fingerprint,
            [template.text for template in templates],
            columns=[column for template in templates for column in template.columns],
        )
        return counts + sum(isinstance(piece, int) for piece in pieces)

    def _code_counts(self, view: View, column: str) -> Counts:
        codebooks = self._codebooks
        if not are_prepared(view, column):
            return sizes_of_codes(
                view, lambda codes: frames_of(codes, codebooks).size, ["flat codes", codebooks], column
            )
        stored = view.gathered(lambda table, numbers: table.prepared[column]["codebooks"], np.int64)
        return prepared.lengths(view, column) * (codebooks or stored)


def _pieces(written: _Written) -> Iterator[_Piece]:
    """Texts in a row are joined, so that they are encoded as one."""
    for are_texts, run in groupby([written] if isinstance(written, str) else written, lambda own: isinstance(own, str)):
        if not are_texts:
            yield from (whole_number("a token's id", number, least=0) for number in run)
            continue
        for position, text in enumerate(_CODES_FIELD.split("".join(map(str, run)))):
            if text:
                yield _Codes(text) if position % 2 else Template(text)


def _usual_prompt(tokenizer: Tokenizer) -> _Written:
    bos = special_id(tokenizer, "bos")
    return [bos, "{text}"] if bos is not None and starts_with_bos(tokenizer) else "{text}"


def _usual_answer(tokenizer: Tokenizer) -> _Written:
    eos = special_id(tokenizer, "eos")
    if eos is None:
        raise SettingError("the tokenizer has no end token. Say what ends the codes, as in answer=['{codes}', 2].")
    return ["{codes}", eos]


def _first_id(tokenizer: Any, given: int | None) -> int:
    if given is None and not hasattr(tokenizer, "__len__"):
        raise SettingError("the tokenizer does not tell its size. Give the id of the first code as first_code_id=.")
    return len(tokenizer) if given is None else whole_number("first_code_id", given, least=0)
