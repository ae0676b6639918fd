"""Checks each row by itself, in workers."""

import hashlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.clip import Clip
from wavefeed.audio.load import ALL_CHANNELS
from wavefeed.checks.findings import Finding, found_in
from wavefeed.checks.sound import sound_warnings
from wavefeed.errors import Error, SettingError, is_run_error
from wavefeed.manifests.annotations.segment import SEGMENTS, is_timed, times_of
from wavefeed.problems import Problem, problem_in
from wavefeed.storage.ark import FRAME_SECONDS, matrix_at
from wavefeed.storage.arrays import NAMED_ARRAYS, read_all_arrays
from wavefeed.storage.slow_disks import disk_is_slow
from wavefeed.tables.file_names import holds_audio
from wavefeed.tables.mapper import Mapper
from wavefeed.tables.prepared import CODES
from wavefeed.tables.row import Row
from wavefeed.tables.side_files import SPEAKERS, Content, SideFiles, paths_in
from wavefeed.tables.view import View
from wavefeed.text.encoding import Encode, Tokenizer, bare_encoder, special_id
from wavefeed.timeline.segment_file import OVERSHOOT_SECONDS

FACTS = np.dtype(
    [("seconds", "f8"), ("rate", "i4"), ("channels", "i4"), ("characters", "i4")]
    + [(name, "u8") for name in ("id", "audio", "speaker")]  # hashes, with 0 for none
)
SPEAKER_VECTOR = "speaker_embedding"
_FRAME_SECONDS = 0.025
_SHOWN_CHARACTERS = 8
_tokenizer_lock = threading.Lock()  # a tokenizer may not be thread-safe

Facts = NDArray[np.void]
"""One record of `FACTS` for each row."""


class Inspected(NamedTuple):
    """The results of checking each row of a corpus."""

    facts: Facts
    findings: list[Finding]
    widths: dict[str, NDArray[np.int32]]
    """By column, the size that should be the same in all rows' arrays, or 0."""


class _RowResult(NamedTuple):
    """The results of checking one row."""

    facts: tuple[Any, ...]
    findings: list[Finding]
    widths: dict[str, int]


def inspect(
    view: View,
    *,
    deep: bool,
    side_files: SideFiles | None = None,
    tokenizer: Tokenizer | None = None,
    label: str = "Checking",
) -> Inspected:
    """Check each row. With `deep`, a row's `audio` hash is of its samples, and otherwise of a few of its bytes."""
    if tokenizer is not None:
        bare_encoder(tokenizer)  # a wrong tokenizer raises here, and not in each row
    inspector = _Inspector(deep, side_files, tokenizer)
    mapper = Mapper(inspector, view.unselected().numbered, threads=True, is_slow=None if view.is_slow else disk_is_slow)
    whole = Inspected(np.zeros(len(view), FACTS), [], {})
    for index, seen in enumerate(mapper.in_parallel(view.numbers(), label, view.engine)):
        assert not isinstance(seen, Problem)
        whole.facts[index] = seen.facts
        whole.findings.extend(seen.findings)
        for column, width in seen.widths.items():
            if column not in whole.widths:
                whole.widths[column] = np.zeros(len(view), np.int32)
            whole.widths[column][index] = width
    return whole


def speaker_of(row: Row) -> str | None:
    values = (row.get(name) for name in SPEAKERS)
    return next((str(value) for value in values if value not in (None, "")), None)


@dataclass
class _Inspector:
    deep: bool
    side_files: SideFiles | None
    tokenizer: Tokenizer | None

    def __call__(self, row: Row) -> _RowResult:
        row_check = _RowCheck(row, self.deep)
        row_check.guarded(row_check.check_labels, "unreadable_line")
        row_check.guarded(row_check.check_audio, "broken_audio")
        row_check.guarded(row_check.check_segments, "unreadable_line")
        if side_files := self.side_files:
            row_check.guarded(lambda: row_check.check_side_files(side_files), "unreadable_line")
        if self.tokenizer is not None and row_check.text:
            with _tokenizer_lock:
                cause = self._unknown_tokens(self.tokenizer, row_check.text)
            if cause:
                row_check.add("unknown_tokens", cause)
        return _RowResult(tuple(row_check.facts.values()), row_check.findings, row_check.widths)

    @cached_property
    def _encode(self) -> Encode:
        assert self.tokenizer is not None
        return bare_encoder(self.tokenizer)

    def _unknown_tokens(self, tokenizer: Tokenizer, text: str) -> str | None:
        """Describe the parts of `text` that the tokenizer does not know, if there are any."""
        try:
            unknown = special_id(tokenizer, "unk")
            count = self._encode(text).count(-1 if unknown is None else unknown)
            if not count:
                return None
            characters = [character for character in dict.fromkeys(text) if unknown in self._encode(character)]
        except Exception as error:
            return f"the tokenizer raised an error for its text: {error}"
        example = f", for {' '.join(map(repr, characters[:_SHOWN_CHARACTERS]))}" if characters else ""
        return f"its text has {count} unknown tokens{example}."


class _RowCheck:
    """The facts and findings that are being collected for one row."""

    def __init__(self, row: Row, deep: bool) -> None:
        self._row = row
        self._deep = deep
        self.text = ""
        self.facts: dict[str, Any] = dict.fromkeys(FACTS.names or (), 0) | {"seconds": np.nan}
        self.findings: list[Finding] = []
        self.widths: dict[str, int] = {}

    def add(self, kind: str, cause: str) -> None:
        self.findings.append(found_in(self._row, kind, cause))

    def guarded(self, step: Callable[[], None], usual_kind: str) -> None:
        """Run `step`, and turn its exception into a finding, because the other rows still have to be checked."""
        try:
            step()
        except Exception as error:
            if is_run_error(error) or (isinstance(error, SettingError) and not problem_in(error)):
                raise
            problem = self._row.problem(error)
            self.add(problem.kind or usual_kind, problem.cause)

    def check_labels(self) -> None:
        row = self._row
        if row.table.origin.summary.roles["id"]:  # a path that stands in for an id may well repeat
            self.facts["id"] = _hash(row.id.encode())
        if (speaker := speaker_of(row)) is not None:
            self.facts["speaker"] = _hash(speaker.encode())
        self.text = str(row.get("text", "")).strip()
        if self.text:
            self.facts["characters"] = len(self.text)
        elif (
            "text" in row
            and all(row.get(name) is None for name in ("caption", SEGMENTS))
            and not _has_conversation(row)
        ):
            self.add("missing_text", "it has no transcript.")

    def check_audio(self) -> None:
        row = self._row
        clips = row.message_clips()
        if clips or (clips is not None and not row.has_audio()):
            self.facts["seconds"] = sum(map(self._check_clip, clips))
        elif not row.has_audio() and any(row.get(name) is not None for name in (CODES, "caption")):
            self.facts["seconds"] = row.stated("duration") or np.nan
        else:
            self.facts["seconds"] = self._check_clip(row.clip())

    def check_segments(self) -> None:
        segments = self._row.get(SEGMENTS)
        if not is_timed(segments):
            return
        seconds = self.facts["seconds"]
        for number, times in enumerate(map(times_of, segments), 1):
            if times is None or times[0] < 0 or (times[1] is not None and times[1] < times[0]):
                self.add("segment_out_of_range", f"its segment {number} has missing, negative or reversed times.")
                return
            if times[0] >= seconds or (times[1] or 0) > seconds + OVERSHOOT_SECONDS:
                cause = f"its segment {number} reaches {times[1] or times[0]:g} s, but the audio lasts {seconds:.2f} s."
                self.add("segments_past_the_end", cause)
                return

    def check_side_files(self, side_files: SideFiles) -> None:
        for column, content in side_files.in_row(self._row):
            if self._row[column] is None:
                if content != Content.OTHER:
                    self.add("missing_side_file", f"{column}: the row names no file.")
                continue
            try:
                if content == Content.ARRAYS:
                    self._check_arrays(column)
                elif content != Content.OTHER:
                    self._check_other_audio(column, content)
            except (Error, ValueError) as error:
                if is_run_error(error):
                    raise
                problem = self._row.problem(error)
                kind = "missing_side_file" if problem.kind == "missing_audio" else "misshapen_side_file"
                self.add(kind, f"{column}: {problem.cause}")

    def _check_clip(self, clip: Clip) -> float:
        """Check a clip, and return the duration in seconds that the plan would use."""
        if matrix := matrix_at(clip.location):
            values = matrix.read()
            self.widths["audio"] = values.shape[1]
            self.facts["audio"] = _hash(values.tobytes())
            return clip.stated_duration or matrix.rows * FRAME_SECONDS
        header = clip.inspected()
        self.facts["rate"] = header.rate
        self.facts["channels"] = header.channels
        self.facts["audio"] = 0 if self._deep else _hash(header.sketch)
        if header.seconds < _FRAME_SECONDS:
            self.add("too_short", f"it lasts {header.seconds * 1000:.1f} ms, less than one frame of 25 ms.")
        elif self._deep:
            samples, rate = clip.decoded()
            heard = dict(sound_warnings(samples, rate))
            self.facts["audio"] = 0 if "silence" in heard else _hash(samples.tobytes())
            for kind, cause in heard.items():
                self.add(kind, cause)
        return clip.stated_duration or header.seconds

    def _check_other_audio(self, column: str, content: Content) -> None:
        row = self._row
        locations: list[str] = [row.locate(path, column) for path in paths_in(row, column)]
        for location in locations or [row.path(column)]:  # which says what a value that is no path should be
            if content == Content.AUDIO or holds_audio(location):
                (Clip.decoded if self._deep else Clip.inspected)(row.other_clip(location, column))

    def _check_arrays(self, column: str) -> None:
        value = self._row[column]
        if isinstance(value, str) and value.endswith(tuple(NAMED_ARRAYS)):
            named = read_all_arrays(self._row.path(column))
            arrays = {f"{column}[{name!r}]": array for name, array in named.items()}
        else:
            arrays = {column: self._row.array(column)}
        if self._row.table.prepared.get(column, {}).get("channel") == ALL_CHANNELS:
            arrays = {name: array[0] for name, array in arrays.items()}
        for name, array in arrays.items():
            _check_shape(array, column)
            if column == CODES:
                self.widths[name] = len(array)
            elif column == SPEAKER_VECTOR:
                self.widths[name] = array.size
            elif array.ndim > 1 or column not in self._row.table.prepared:  # otherwise it may run along time
                self.widths[name] = array.shape[-1]


def _has_conversation(row: Row) -> bool:
    """Return whether the row holds a conversation. A malformed one counts, because `check_audio` reports it."""
    try:
        return row.conversation() is not None
    except Error:
        return True


def _check_shape(array: NDArray[Any], column: str) -> None:
    held = f"the array is {array.dtype} with shape {array.shape}"
    if column == CODES and (array.ndim != 2 or array.dtype.kind not in "iu" or not array.size):
        raise Error(f"{held}, not integers with shape (codebooks, frames).")
    if not array.size or not array.ndim or array.dtype.kind not in "fiub":
        raise Error(f"{held}, but it must hold numbers and not be empty.")
    if not np.isfinite(array).all():
        raise Error("the array holds NaN or infinite values.")


def _hash(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())
