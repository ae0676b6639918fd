"""Text to speech on codec tokens, as Parler-TTS, CapSpeech and MusicGen train it."""

from collections.abc import Container, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error, SettingError, real_number, whole_number
from wavefeed.plan.budget import LazyCosts
from wavefeed.tables import prepared
from wavefeed.tables.field import PreparedFacts
from wavefeed.tables.prepared import CODES
from wavefeed.tables.row import Row, blame
from wavefeed.tasks.parts.codes import are_prepared, as_array, codes_of, sizes_of_codes
from wavefeed.tasks.parts.limit import Limit, check_length
from wavefeed.tasks.parts.padding import lengths, mask, pad, round_up
from wavefeed.tasks.parts.texts import RowCounts, source_has, token_counts
from wavefeed.tasks.task import Task
from wavefeed.text.encoding import TextEncoder, Tokenizer, special_id
from wavefeed.text.marks import IGNORED
from wavefeed.text.special_tokens import AllowedSpecial

if TYPE_CHECKING:
    import torch

_DAC: PreparedFacts = {"codebooks": None, "eos_id": 1024, "bos_id": 1025, "frame_rate": 44_100 / 512}


class _Text(NamedTuple):
    """One of the two texts (description or spoken text), and how it enters a batch."""

    prefix: str
    unit: str
    column: str
    tokenizer: Tokenizer
    encode: TextEncoder
    length: int | None
    side: str
    """The side on which the text is padded."""

    def read(self, row: Row) -> str:
        is_needed = self.column == "text" and source_has(row, "text")
        return row.text(self.column) if is_needed or row.get(self.column) is not None else ""

    def counts(self, corpus: Corpus) -> RowCounts:
        key = ("full", self.column, self.encode.fingerprint)
        return token_counts(corpus, self.read, lambda text: len(self.encode(text)), *key, columns=[self.column])


class CodecTTS(Task):
    """A task for text-to-speech models over delayed codec codes, such as Parler-TTS, CapSpeech and MusicGen.

    **Rows** need `text` (the spoken words), `caption` (a description of the voice) and `codes`. The codes are K × T
    integers for K codebooks and T frames, as an array, lists, or the path of a `.npy` file. Store them with
    `wavefeed.prepare`, or add them by id with `corpus.join`.

    If the corpus lacks one of the two text columns, the batch lacks the keys of that text. A row without a caption gets
    an empty one. A row without `text` is an error, unless it has a caption and its source in a mixture has no `text`
    column. For MusicGen, pass `eos_id=2048, bos_id=2048`, and use rows with a `caption` and no `text`.

    | Key | Shape | Type | Padding |
    | --- | --- | --- | --- |
    | `labels` | (B, T + K, K) | int64 | -100 |
    | `input_ids` | (B, tokens): the description | int64 | the pad id |
    | `attention_mask` | (B, tokens) | int64 | 0 |
    | `prompt_input_ids` | (B, tokens): the spoken text | int64 | the pad id, on the **left** |
    | `prompt_attention_mask` | (B, tokens) | int64 | 0, on the **left** |

    In `labels`, codebook k has k BOS tokens, its codes, and then K - k EOS tokens. `delay` and `undelay` convert
    between codes and labels. Both texts get their tokenizer's special tokens.

    - **Cost:** the length of the labels divided by `frame_rate`, in seconds. With `generate=True`, the stated duration.
      The tokens are the longest of the labels and the two texts, after padding to any fixed length.
    - **Limits:** `label_length`, `prompt_length` and `description_length`.
    - **`num_targets`:** the codes, and the first EOS of each codebook unless `eos_id` equals `bos_id`.
    - **Augmentations and stored features:** none, because the task reads no audio.

    The defaults of `codebooks`, `eos_id`, `bos_id` and `frame_rate` come from a prepared corpus, when the task is first
    used with it. Otherwise they are those of DAC at 44.1 kHz, given below.

    Args:
        tokenizer: The tokenizer for the spoken text.
        description_tokenizer: The tokenizer for the description. The default is `tokenizer`.
        codebooks: The number of codebooks that each row must have. Without a prepared corpus, it is not checked by
            default.
        eos_id: The EOS id in the labels. DAC's is 1024.
        bos_id: The BOS id in the labels. DAC's is 1025.
        frame_rate: The codec's frames per second. DAC's is 44,100 / 512.
        label_length: Pad the labels to this fixed number of steps. A longer row is an error.
        prompt_length: Pad the spoken text to this fixed number of tokens. A longer row is an error.
        description_length: Pad the description to this fixed number of tokens. A longer row is an error.
        pad_to_multiple_of: Round the padded length of both texts up to a multiple of this number.
        generate: Omit `labels`. Rows then need no codes.
        delays: The delay of each codebook, in steps. The default is 0, 1, 2 and so on. The labels have T + the longest
            delay + 1 steps.
        allowed_special: The control tokens that a row's text may contain, such as `["<sep>"]`, or `"all"`. See
            `wavefeed.text.Encoder`.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        description_tokenizer: Tokenizer | None = None,
        codebooks: int | None = None,
        eos_id: int | None = None,
        bos_id: int | None = None,
        frame_rate: float | None = None,
        label_length: int | None = None,
        prompt_length: int | None = None,
        description_length: int | None = None,
        pad_to_multiple_of: int = 1,
        generate: bool = False,
        delays: Sequence[int] | None = None,
        allowed_special: AllowedSpecial = (),
    ) -> None:
        optional = {
            "codebooks": codebooks,
            "label_length": label_length,
            "prompt_length": prompt_length,
            "description_length": description_length,
        }
        for name, value in optional.items():
            if value is not None:
                whole_number(name, value, minimum=1)
        describer = tokenizer if description_tokenizer is None else description_tokenizer
        encoder = partial(TextEncoder, allowed_special=allowed_special, wrapped=True)
        self._texts = (
            _Text("", "tokens of description", "caption", describer, encoder(describer), description_length, "right"),
            _Text("prompt_", "tokens of text", "text", tokenizer, encoder(tokenizer), prompt_length, "left"),
        )
        self._given: dict[str, Any] = {
            "codebooks": codebooks,
            "eos_id": None if eos_id is None else whole_number("eos_id", eos_id, minimum=0),
            "bos_id": None if bos_id is None else whole_number("bos_id", bos_id, minimum=0),
            "frame_rate": None if frame_rate is None else real_number("frame_rate", frame_rate, above=0),
        }
        self._delays = None if delays is None else [whole_number("a delay", delay, minimum=0) for delay in delays]
        if self._delays is not None:
            if not self._delays or codebooks not in (None, len(self._delays)):
                raise SettingError(f"delays must be one number for each codebook, not {delays!r}.")
            self._given["codebooks"] = len(self._delays)
        self._codec: PreparedFacts = {}
        self._resolve_settings()
        self._label_length = label_length
        self._generate = bool(generate)
        self._multiple = whole_number("pad_to_multiple_of", pad_to_multiple_of, minimum=1)

    def delay(self, codes: "ArrayLike | torch.Tensor") -> "torch.Tensor":
        """Convert one row's codes to labels. Each codebook gets BOS for its delay, then its codes, then EOS.

        Args:
            codes: Integers shaped (codebooks, frames).

        Returns:
            An int64 tensor shaped (frames + longest delay + 1, codebooks).
        """
        import torch

        return torch.from_numpy(self._delayed(codes))

    def _labels(self, codes: Any) -> NDArray[np.int64]:
        """Return the result of `delay` as an array. `delay` needs torch, so it is called only if it is overridden."""
        if type(self).delay is CodecTTS.delay:
            return self._delayed(codes)
        return as_array(self.delay(codes))

    def _delayed(self, codes: Any) -> NDArray[np.int64]:
        checked = self._checked(codes)
        codebooks, frames = checked.shape
        labels = np.full((frames + self._added_steps(codebooks), codebooks), self._eos, np.int64)
        for k, delay in enumerate(self._delays or range(codebooks)):
            labels[:delay, k] = self._bos
            labels[delay : delay + frames, k] = checked[k]
        return labels

    def _added_steps(self, codebooks: int) -> int:
        """Return how many more steps the labels have than the codes."""
        return max(self._delays) + 1 if self._delays else codebooks

    def _texts_among(self, columns: Container[str]) -> list[_Text]:
        texts = [text for text in self._texts if text.column in columns]
        if not texts:
            raise SettingError("the corpus has no `text` and no `caption`. Add one, or use tasks.CodecAudio.")
        return texts

    def undelay(self, labels: "ArrayLike | torch.Tensor") -> "torch.Tensor":
        """Convert one row of labels, or of a model's output, back to codes.

        The result ends before the first frame that contains BOS, EOS or -100.

        Args:
            labels: Integers shaped (steps, codebooks).

        Returns:
            An int64 tensor shaped (codebooks, frames).
        """
        import torch

        steps = as_array(labels)
        if steps.ndim != 2:
            raise SettingError(f"undelay takes one row, shaped (steps, codebooks), not {steps.shape}.")
        delays = self._delays or range(steps.shape[1])
        frames = max(0, len(steps) - max(delays))
        codes = np.stack([steps[delay : delay + frames, k] for k, delay in enumerate(delays)])
        whole = np.logical_and.accumulate(~np.isin(codes, (self._eos, self._bos, IGNORED)).any(axis=0))
        return torch.from_numpy(np.ascontiguousarray(codes[:, whole], np.int64))

    def example(self, row: Row, rng: np.random.Generator) -> dict[str, Any]:
        with blame(row):
            self._adopt_codec(row.table.prepared.get(CODES) or {})
            texts = self._texts_among(row)
            if all(row.get(text.column) is None for text in texts):
                raise Error(f"it has no {' and no '.join(text.column for text in texts)}. Give it one, or remove it.")
            example = {text.prefix: np.array(text.encode(text.read(row)), np.int64) for text in texts}
            if not self._generate:
                example["labels"] = self._labels(codes_of(row))
                check_length(len(example["labels"]), self._label_length, "steps of labels")
            return example

    def collate_arrays(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        batch = {}
        for text in (text for text in self._texts if text.prefix in examples[0]):
            rows = [example[text.prefix] for example in examples]
            pad_id = special_id(text.tokenizer, "pad") or 0
            ids = pad(rows, pad_id, side=text.side, length=text.length, multiple=self._multiple)
            batch[f"{text.prefix}input_ids"] = ids
            batch[f"{text.prefix}attention_mask"] = mask(lengths(rows), ids.shape[1], side=text.side)
        if not self._generate:
            batch["labels"] = pad([example["labels"] for example in examples], IGNORED, length=self._label_length)
        return batch

    def count_targets(self, batch: dict[str, Any]) -> int | None:
        """Return the number of codes plus each codebook's first EOS, as Parler-TTS counts them.

        MusicGen has one id for both BOS and EOS, and that id is not counted.
        """
        if "labels" not in batch:
            return None
        labels = as_array(batch["labels"])
        is_target = (labels != IGNORED) & (labels != self._bos)
        is_target[:, 1:] &= (labels[:, :-1] != self._eos) | (self._eos == self._bos)
        return int(is_target.sum())

    def costs(self, corpus: Corpus) -> tuple[LazyCosts, LazyCosts]:
        """Return the seconds that the labels span, and the longest padded length of the labels and the two texts."""
        self._adopt_codecs(corpus)

        @cache
        def steps() -> RowCounts:
            return np.full(len(corpus), self._label_length) if self._label_length else self._steps(corpus)

        def tokens() -> RowCounts:
            texts = [
                round_up(np.maximum(text.counts(corpus), text.length or 0), self._multiple)
                for text in self._texts_among(corpus.columns)
            ]
            return np.asarray(np.max(texts if self._generate else [*texts, steps()], axis=0))

        if self._generate:
            return corpus.view.stated_durations(), tokens
        return lambda: steps() / self._frame_rate, tokens

    def length_limits(self, corpus: Corpus) -> list[Limit]:
        """Return a limit for each fixed length that was given."""
        self._adopt_codecs(corpus)
        limits = [
            Limit(text.counts(corpus), text.length, text.unit)
            for text in self._texts_among(corpus.columns)
            if text.length
        ]
        if self._label_length and not self._generate:
            limits.append(Limit(self._steps(corpus), self._label_length, "steps of labels"))
        return limits

    def _adopt_codecs(self, corpus: Corpus) -> None:
        for codec in prepared.distinct_facts(corpus.view, CODES):
            self._adopt_codec(codec)

    def _adopt_codec(self, codec: PreparedFacts) -> None:
        """Take the settings that were not given from a prepared corpus's record of its codec."""
        if codec.get("kind") != "codes" or codec == self._codec:
            return
        if self._codec:
            raise SettingError(
                "these codes are from another codec than the codes that this task read before. "
                "Prepare all parts with the same codec."
            )
        for name in ("eos_id", "bos_id"):
            if self._given[name] is not None and self._given[name] < codec["codebook_size"]:
                raise SettingError(f"{name}={self._given[name]} is one of this codec's codes. Remove {name}=.")
        self._codec = codec
        self._resolve_settings()

    def _resolve_settings(self) -> None:
        settings = _DAC | self._codec | {name: value for name, value in self._given.items() if value is not None}
        self._codebooks, self._eos, self._bos, self._frame_rate = (settings[name] for name in _DAC)

    def _steps(self, corpus: Corpus) -> RowCounts:
        """Return the length of each row's labels."""
        view = corpus.view
        if are_prepared(view):
            return prepared.lengths(view, CODES) + self._added_steps(int(self._codebooks))

        def steps_of(codes: Any) -> int:
            codebooks, frames = self._checked(codes).shape
            return int(frames + self._added_steps(codebooks))

        return sizes_of_codes(view, steps_of, ["steps", self._delays])

    def _checked(self, codes: Any) -> NDArray[np.integer]:
        try:
            array = as_array(codes)
        except ValueError:
            raise Error("its codebooks are of unequal length. Encode it again.") from None
        if (
            array.ndim != 2
            or array.dtype.kind not in "iu"
            or not array.size
            or self._codebooks not in (None, len(array))
        ):
            wanted = f"({self._codebooks or 'codebooks'}, frames)"
            raise Error(f"its codes must be integers shaped {wanted}, not {array.dtype} {array.shape}.")
        if array.min() < 0 or np.isin(array, (self._eos, self._bos)).any():
            raise Error(
                f"its codes hold a negative number, EOS ({self._eos}) or BOS ({self._bos}). "
                "Give them without delay or padding, or set eos_id= and bos_id= for this codec."
            )
        return array
