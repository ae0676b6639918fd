"""Looking at each row by itself, in workers."""

import hashlib
import re
import unicodedata
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.load import inspect_clip, load_clip
from wavefeed.checks.findings import Finding, found_in
from wavefeed.checks.sound import heard_in
from wavefeed.corpus.corpus import Corpus
from wavefeed.corpus.durations import Rows
from wavefeed.corpus.row import Row
from wavefeed.corpus.stack import Stack
from wavefeed.corpus.standalone import SIDE_AUDIO, SPEAKERS, side_values
from wavefeed.errors import Error, RowError, SettingError
from wavefeed.manifests import conversations as messages
from wavefeed.progress import progress
from wavefeed.storage.ark import FRAME_SECONDS, matrix_at
from wavefeed.storage.arrays import NAMED_ARRAYS, read_all_arrays, read_array
from wavefeed.text.encoding import Encode, Tokenizer, plain_encoder, special_id
from wavefeed.workers.pool import Pool
from wavefeed.workers.threads import in_threads, usable_cores

FACTS = np.dtype(
    [("seconds", "f8"), ("rate", "i4"), ("channels", "i4"), ("characters", "i4")]
    + [(name, "u8") for name in ("id", "audio", "file", "text", "speaker")]  # hashes, with 0 for none
)
_FRAME_SECONDS = 0.025
_JOB_ROWS, _MOST_WORKERS = 256, 16
_NOT_WORDS = re.compile(r"[\W_]+")

Facts = NDArray[np.void]


class Inspected(NamedTuple):
    facts: Facts
    findings: list[Finding]
    widths: dict[str, NDArray[np.int32]]
    """By column, the size that should be the same in all rows' arrays, or 0."""


def inspect(corpus: Corpus, *, deep: bool, tokenizer: Tokenizer | None = None, label: str = "Checking") -> Inspected:
    """In a deep pass, a row's `audio` hash is of its samples. Otherwise it is of a few of its bytes."""
    places = [np.arange(first, min(len(corpus), first + _JOB_ROWS)) for first in range(0, len(corpus), _JOB_ROWS)]
    whole = Inspected(np.zeros(len(corpus), FACTS), [], {})
    inspector = _Inspector(corpus._stack, deep, tokenizer)
    inspector.encode  # noqa: B018  # a wrong tokenizer is refused here, not in each row
    pool = Pool(inspector, min(usable_cores(), _MOST_WORKERS, len(places) // 2), cover_start=True)
    with closing(pool), progress(label, len(corpus)) as advance:
        for own, part in zip(places, pool.map((own, corpus._numbers(own)) for own in places), strict=True):
            whole.facts[own] = part.facts
            whole.findings.extend(part.findings)
            for column, widths in part.widths.items():
                if column not in whole.widths:
                    whole.widths[column] = np.zeros(len(corpus), np.int32)
                whole.widths[column][own] = widths
            advance(len(own))
    return whole


@dataclass
class _Inspector:
    stack: Stack
    deep: bool
    tokenizer: Tokenizer | None

    @cached_property
    def encode(self) -> Encode | None:
        return None if self.tokenizer is None else plain_encoder(self.tokenizer)

    def __call__(self, job: tuple[Rows, Rows]) -> Inspected:
        rows = list(map(self.stack.row, job[1].tolist(), job[0].tolist()))
        looked = list((in_threads if any(row._table.slow for row in rows) else map)(self._look_at, rows))
        part = Inspected(np.array([tuple(look.facts.values()) for look in looked], FACTS), [], {})
        for place, look in enumerate(looked):
            part.findings.extend([*look.findings, *self._unknown_tokens(look)])  # a tokenizer may not be thread-safe
            for column, width in look.widths.items():
                part.widths.setdefault(column, np.zeros(len(rows), np.int32))[place] = width
        return part

    def _look_at(self, row: Row) -> "_Look":
        return _Look(row, self.deep)

    def _unknown_tokens(self, look: "_Look") -> Iterator[Finding]:
        if self.encode is None or self.tokenizer is None or not look.text:
            return
        try:
            unknown = special_id(self.tokenizer, "unk")
            if count := self.encode(look.text).count(-1 if unknown is None else unknown):
                pieces = [piece for piece in dict.fromkeys(look.text) if unknown in self.encode(piece)]
                example = f", for {' '.join(map(repr, pieces[:8]))}" if pieces else ""
                yield found_in(look.row, "unknown_tokens", f"its text has {count} unknown tokens{example}.")
        except Exception as error:
            yield found_in(look.row, "unknown_tokens", f"the tokenizer refuses its text: {error}")


class _Look:
    """One row's facts and findings."""

    def __init__(self, row: Row, deep: bool) -> None:
        self.row, self._deep, self.text = row, deep, ""
        self.facts: dict[str, Any] = dict.fromkeys(FACTS.names or (), 0) | {"seconds": np.nan}
        self.findings, self.widths = list[Finding](), dict[str, int]()
        for part in (self._labels, self._audio, self._side_files):
            try:
                part()
            except SettingError:
                raise
            except Exception as error:  # whatever it is, the other rows are still to be checked
                self._fault(error, "broken_audio" if part == self._audio else "unreadable_line")

    def _add(self, kind: str, message: str) -> None:
        self.findings.append(found_in(self.row, kind, message))

    def _fault(self, error: Exception, usual: str) -> None:
        self._add(getattr(error, "kind", None) or usual, _cause(self.row, error))

    def _labels(self) -> None:
        row = self.row
        if "id" in row._table.summary.aliases.values():  # a path that stands in for an id may well repeat
            self.facts["id"] = _hash(row.id.encode())
        if (speaker := speaker_of(row)) is not None:
            self.facts["speaker"] = _hash(speaker.encode())
        self.text = str(row.get("text", "")).strip()
        if self.text:
            words = _NOT_WORDS.sub("", unicodedata.normalize("NFKC", self.text).casefold())
            self.facts |= {"characters": len(self.text), "text": _hash(words.encode()) if words else 0}
        elif "text" in row and row.get(messages.COLUMN) is None and row.get("caption") is None:
            self._add("missing_text", "it has no transcript.")

    def _audio(self) -> None:
        row, table = self.row, self.row._table
        if row.get("audio") is None and (conversation := table.conversation(row._number)):
            self.facts["seconds"] = sum(self._clip(location, None, None, None) for location in conversation[1])
        elif row.get("audio") is None and any(row.get(name) is not None for name in ("codes", "caption")):
            self.facts["seconds"] = row._cell("duration") or np.nan
        elif row.get("audio") is None:
            try:
                table.location(row._number)
            except Error as error:
                self._add("missing_audio", str(error))
        else:
            span = (row._cell(name) for name in ("start", "duration", "channel"))
            self.facts["seconds"] = self._clip(table.location(row._number), *span)

    def _clip(self, location: str, start: Any, duration: Any, channel: Any) -> float:
        """Its seconds, as the plan takes them."""
        self.facts["file"] = _hash(ascii((str(location), channel)).encode())
        if matrix := matrix_at(location):
            values = matrix.read()
            self.widths["audio"], self.facts["audio"] = values.shape[1], _hash(values.tobytes())
            return float(duration or matrix.rows * FRAME_SECONDS)
        clip = inspect_clip(location, start, duration, channel)
        self.facts |= {"rate": clip.rate, "channels": clip.channels, "audio": 0 if self._deep else _hash(clip.sketch)}
        if clip.seconds < _FRAME_SECONDS:
            self._add("too_short", f"it lasts {clip.seconds * 1000:.1f} ms, less than one frame of 25 ms.")
        elif self._deep:
            samples, rate = load_clip(location, None, start, duration, channel)
            heard = dict(heard_in(samples, rate))
            self.facts["audio"] = 0 if "silence" in heard else _hash(samples.tobytes())
            for kind, message in heard.items():
                self._add(kind, message)
        return float(duration or clip.seconds)

    def _side_files(self) -> None:
        for column, value in side_values(self.row):
            try:
                if column not in SIDE_AUDIO:
                    self._array(column, value)
                elif self._deep:
                    load_clip(self.row.path(column), None, None, None, None)
                else:
                    inspect_clip(self.row.path(column), None, None, None)
            except (Error, ValueError) as error:
                missing = value is None or getattr(error, "kind", None) == "missing_audio"
                cause = "the row names none." if value is None else _cause(self.row, error)
                self._add("missing_side_file" if missing else "misshapen_side_file", f"{column}: {cause}")

    def _array(self, column: str, value: Any) -> None:
        if isinstance(value, str) and value.endswith(tuple(NAMED_ARRAYS)):
            arrays = {f"{column}[{name!r}]": array for name, array in read_all_arrays(self.row.path(column)).items()}
        else:
            arrays = {
                column: np.asarray(value) if isinstance(value, list | np.ndarray) else read_array(self.row.path(column))
            }
        for name, array in arrays.items():
            codes = column == "codes"
            if (
                not array.size
                or not array.ndim
                or array.dtype.kind not in ("iu" if codes else "fiub")
                or (codes and array.ndim != 2)
            ):
                raise Error(
                    f"it holds {array.dtype} shaped {array.shape}"
                    + ", not integers shaped (codebooks, frames)." * codes
                )
            if not np.isfinite(array).all():
                raise Error("it holds NaN or infinite values.")
            if array.ndim == 1 and column in self.row._table.prepared and column != "speaker_embedding":
                continue  # it may run along time
            self.widths[name] = (
                len(array) if codes else array.size if column == "speaker_embedding" else array.shape[-1]
            )


def speaker_of(row: Row) -> str | None:
    return next((str(value) for name in SPEAKERS if (value := row.get(name)) not in (None, "")), None)


def _cause(row: Row, error: Exception) -> str:
    if isinstance(error, RowError):
        return str(error).removeprefix(f"{row._place}: ")
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


def _hash(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())
