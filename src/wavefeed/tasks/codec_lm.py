"""Text to speech with a language model over codec tokens, as in Orpheus and Llasa."""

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
from wavefeed.tasks.parts.texts import RowCounts, token_counts
from wavefeed.tasks.parts.voice_prompts import VoicePrompts
from wavefeed.tasks.task import Task
from wavefeed.text.encoding import TextEncoder, Tokenizer, special_id, starts_with_bos
from wavefeed.text.marks import IGNORED
from wavefeed.text.special_tokens import AllowedSpecial

_CODES_FIELD = re.compile(r"\{((?:\w+_)?codes)\}")


class _Codes(NamedTuple):
    """A part of a sequence that holds the codes of one column."""

    column: str


_SequenceSpec = str | Sequence[str | int]
_SequencePiece = Template | int | _Codes
"""A part of a sequence: text, a token id, or codes."""


class CodecLM(Task):
    """A task for language models over text and codec tokens, such as Orpheus and Llasa.

    A sequence is a prompt, and then an answer that holds the row's codes.

    **Rows** need `codes`, and the columns that the prompt names: by default `text`. Store codes with
    `wavefeed.prepare`, or add them with `corpus.join`. They are shaped (codebooks, frames) or (frames,), or are one
    list for each of SNAC's levels. They enter the sequence frame by frame. The code at position p of a frame has the id
    `first_code_id + p * codebook_size + code`.

    | Key | Shape | Type | Padding |
    | --- | --- | --- | --- |
    | `input_ids` | (B, L) | int64 | the pad id, or else 0 |
    | `attention_mask` | (B, L) | int64 | 0 |
    | `labels` | (B, L): the answer, not shifted | int64 | -100 |

    For Orpheus, each row's `codes` are three lists, and the options are:

    ```python
    wf.tasks.CodecLM(
        tokenizer,
        prompt=[128259, 128000, "{text}", 128009, 128260, 128261, 128257],
        answer=["{codes}", 128258, 128262],
        first_code_id=128266,
        codebook_size=4096,
    )
    ```

    For Llasa, write both texts as its chat template does, and pass the id of `<|s_0|>` as `first_code_id`.

    - **Cost:** the tokens of the sequence, with the row's longest voice prompt. The seconds are the stated duration,
      increased in proportion to the voice prompt. If any row states no duration, there is no cost in seconds.
    - **Limits:** `max_tokens` and `pack`.
    - **`num_targets`:** the labels that are not -100.
    - **Augmentations and stored features:** none, because the task reads no audio.

    Args:
        tokenizer: The language model's tokenizer.
        prompt: The start of the sequence, as a text or a list of texts and token ids. No tokens are added to it.
            `{name}` is replaced by the row's value in that column. A name that ends in `_codes` gives that column's
            codes, such as `{question_codes}` for speech to speech, or `{voice_codes}` for a voice of your choice. Any
            other stored array is an error. The default is `"{text}"`, after BOS if the tokenizer uses one.
        answer: The rest of the sequence, written like `prompt`. It must contain `{codes}` once, and must not end with
            codes. The default is `"{codes}"` and EOS.
        first_code_id: The token id of the first code. The default is the id after the tokenizer's last.
        codebook_size: The number of codes in a codebook. The default is the size that a prepared corpus records.
        codebooks: Use only this many codebooks, from the first. The default is all.
        voice_prompt: Put another row of the same `speaker` and manifest first, whole and without labels. It is chosen
            at random each time, from up to eight rows of the loader's corpus that fit `max_tokens`. A row gets no voice
            prompt if its speaker has no other row that fits.
        train_on_prompt: Also give labels to the row's prompt, except its first token.
        generate: Omit the answer and `labels`, and pad on the left.
        max_tokens: The maximum length of a row's sequence, in tokens.
        pack: Pack several rows into each sequence, of at most this many tokens. `Task.collate_packed` lists the keys.
            It needs transformers 4.53 or later, and cannot be combined with `generate=True`.
        allowed_special: The control tokens that a row's text may contain, such as `["<sep>"]`, or `"all"`. See
            `wavefeed.text.Encoder`.

    Examples:
        >>> import transformers
        >>> tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
        >>> corpus = wf.open("demo/test.jsonl").with_columns(codes=lambda row: [[1, 2, 3], [4, 5, 6]])
        >>> task = wf.tasks.CodecLM(tokenizer, first_code_id=50_000, codebook_size=100)
        >>> batch = next(iter(wf.Loader(corpus, task, batch_rows=1, workers=0)))
        >>> batch["input_ids"][0, -7:].tolist()
        [50001, 50104, 50002, 50105, 50003, 50106, 2]
        >>> task.codes_from(batch["input_ids"][0], codebooks=2).tolist()
        [[1, 2, 3], [4, 5, 6]]
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        prompt: _SequenceSpec | None = None,
        answer: _SequenceSpec | None = None,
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
        self._prompt = list(_pieces(_default_prompt(tokenizer) if prompt is None else prompt))
        self._answer = list(_pieces(_default_answer(tokenizer) if answer is None else answer))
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
            raise SettingError(
                "there must be a prompt without {codes}, and an answer with {codes} once and a token that ends it. "
                "Correct prompt= and answer=."
            )
        self._first_id = _first_id(tokenizer, first_code_id)
        self._size = None if codebook_size is None else whole_number("codebook_size", codebook_size, minimum=1)
        self._codebooks = None if codebooks is None else whole_number("codebooks", codebooks, minimum=1)
        pad = special_id(tokenizer, "pad")
        self._padding: dict[str, float] = {"input_ids": pad or 0, "attention_mask": 0, "labels": IGNORED}
        self._voice_prompt = bool(voice_prompt)
        self._voices: VoicePrompts | None = None
        self._train_on_prompt = bool(train_on_prompt)
        self._generate = bool(generate)

    def for_corpus(self, corpus: Corpus) -> Self:
        """Return a copy that knows each speaker's rows if `voice_prompt` is set, and otherwise this task."""
        if not self._voice_prompt:
            return self
        bound = copy.copy(self)
        bound._voices = VoicePrompts(corpus.view, self._voice_and_row_lengths, self._max_tokens)
        return bound

    def example(self, row: Row, rng: np.random.Generator) -> dict[str, Any]:
        if self._voice_prompt and self._voices is None:
            raise SettingError(
                "voice_prompt= needs a corpus to choose rows from. Outside a loader, use task.for_corpus(corpus)."
            )
        other = self._voices.choose(row, rng) if self._voices else None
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
        """Return each row's seconds and tokens, both including its longest voice prompt."""
        view = corpus.view
        row_lengths = cache(lambda: self._row_lengths(view))

        def tokens() -> RowCounts:
            voices = self._voices or self.for_corpus(corpus)._voices
            return row_lengths() + voices.longest(view) if voices else row_lengths()

        durations = view.stated_durations()
        return None if durations is None else lambda: durations * (tokens() / row_lengths()), tokens

    def length_limits(self, corpus: Corpus) -> list[Limit]:
        """Return the limit of `max_tokens` or `pack`, whichever is smaller."""
        view = corpus.view
        columns = [piece.column for piece in self._prompt + self._answer if isinstance(piece, _Codes)]
        codecs = [codec for column in columns for codec in prepared.distinct_facts(view, column)]
        if len({codec["model"] for codec in codecs if codec.get("kind") == "codes"}) > 1:
            raise SettingError(
                "the corpus's parts have the codes of different codecs. Prepare all parts with the same codec."
            )
        return [Limit(self._row_lengths(view), self._max_tokens, "tokens")] if self._max_tokens else []

    def codes_from(
        self, ids: Any, codebooks: int | Sequence[int] | None = None, *, codebook_size: int | None = None
    ) -> NDArray[np.int64] | list[NDArray[np.int64]]:
        """Return the codes in one generated sequence, for the codec's decoder.

        The last run of code ids is used, so the sequence may include the prompt. An incomplete last frame is dropped.

        Args:
            ids: One sequence of token ids, as a tensor, an array or a list.
            codebooks: The number of codebooks. The default is the task's. For SNAC, give the number of codes that each
                level has in a frame: `(1, 2, 4)`.
            codebook_size: The number of codes in a codebook. The default is the size that was passed to the task.

        Returns:
            An int64 array shaped (codebooks, frames). If `codebooks` is a sequence, a list of one array per level.
        """
        levels, size = self._codebooks if codebooks is None else codebooks, codebook_size or self._size
        if levels is None or size is None:
            raise SettingError(
                "codes_from needs codebooks= and codebook_size=. Pass them here or to the task. "
                "For a prepared corpus, corpus.prepared has both values."
            )
        return codes_in(ids, levels, self._first_id, whole_number("codebook_size", size, minimum=1))

    def _ids(self, row: Row, pieces: list[_SequencePiece]) -> NDArray[np.int64]:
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
        """Return the ids of a filled template, and check that none of them is a code.

        Codes are often added to a tokenizer as ordinary tokens, which are not escaped.
        """
        ids = self._encode.of_escaped(template.filled(row, self._encode.special.escaped))
        if "text" in template.columns:
            self._encode.check_known(row.text(), ids)
        for token_id in ids:
            if token_id >= self._first_id and token_id < self._first_id + self._size_for(row):
                raise Error(
                    f"its text gives the id {token_id}, which is the id of a code. Correct the text or first_code_id=."
                )
        return ids

    def _size_for(self, row: Row) -> int:
        codecs = (
            row.table.prepared.get(piece.column, {})
            for piece in self._answer + self._prompt
            if isinstance(piece, _Codes)
        )
        size = self._size or next((codec["codebook_size"] for codec in codecs if "codebook_size" in codec), None)
        if size is None:
            raise SettingError("these codes are not from wavefeed.prepare, so give the codec's codebook_size=.")
        return int(size)

    def _row_lengths(self, view: View) -> RowCounts:
        return self._lengths(view, self._prompt) if self._generate else self._whole_lengths(view)

    def _voice_and_row_lengths(self, view: View) -> tuple[RowCounts, RowCounts]:
        whole = self._whole_lengths(view)
        return whole, self._row_lengths(view) if self._generate else whole

    def _whole_lengths(self, view: View) -> RowCounts:
        return self._lengths(view, self._prompt + self._answer)

    def _lengths(self, view: View, pieces: list[_SequencePiece]) -> RowCounts:
        codes = (self._code_counts(view, piece.column) for piece in pieces if isinstance(piece, _Codes))
        return sum(codes, self._text_lengths(view, pieces))

    def _text_lengths(self, view: View, pieces: list[_SequencePiece]) -> RowCounts:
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

    def _code_counts(self, view: View, column: str) -> RowCounts:
        codebooks = self._codebooks
        if not are_prepared(view, column):
            return sizes_of_codes(
                view, lambda codes: frames_of(codes, codebooks).size, ["flat codes", codebooks], column
            )
        stored = view.gathered(lambda table, numbers: table.prepared[column]["codebooks"], np.int64)
        return prepared.lengths(view, column) * (codebooks or stored)


def _pieces(spec: _SequenceSpec) -> Iterator[_SequencePiece]:
    """Yield the pieces of a prompt or an answer. Adjacent texts are joined, so that they are encoded together."""
    for are_texts, run in groupby([spec] if isinstance(spec, str) else spec, lambda item: isinstance(item, str)):
        if not are_texts:
            yield from (whole_number("a token's id", token_id, minimum=0) for token_id in run)
            continue
        for position, text in enumerate(_CODES_FIELD.split("".join(map(str, run)))):
            if text:
                yield _Codes(text) if position % 2 else Template(text)


def _default_prompt(tokenizer: Tokenizer) -> _SequenceSpec:
    bos = special_id(tokenizer, "bos")
    return [bos, "{text}"] if bos is not None and starts_with_bos(tokenizer) else "{text}"


def _default_answer(tokenizer: Tokenizer) -> _SequenceSpec:
    eos = special_id(tokenizer, "eos")
    if eos is None:
        raise SettingError(
            "the tokenizer has no end token. Give the id that ends the codes, as in answer=['{codes}', 2]."
        )
    return ["{codes}", eos]


def _first_id(tokenizer: Any, given: int | None) -> int:
    if given is None and not hasattr(tokenizer, "__len__"):
        raise SettingError(
            "the tokenizer's vocabulary size is unknown. Give the id of the first code as first_code_id=."
        )
    return len(tokenizer) if given is None else whole_number("first_code_id", given, minimum=0)
