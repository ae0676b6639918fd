"""Checking the columns that have a role, and giving them their fixed types."""

import math
import re
import reprlib
import zlib
from collections.abc import Callable
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wavefeed.errors import redacted, replace_secrets
from wavefeed.index.sealing import has_urls
from wavefeed.manifests.chunk import NAME, Chunk, listed
from wavefeed.manifests.roles import Roles

LINE, KEY = "wavefeed:line", "wavefeed:key"
SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "audio": pa.string(),
        "text": pa.string(),
        "duration": pa.float64(),
        "start": pa.float64(),
        "channel": pa.int32(),
        LINE: pa.int64(),
        KEY: pa.uint32(),  # a checksum of the row's name, which fingerprints are made of
    }
)
_ROUNDING_SECONDS = 0.1
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


class BadRows(Exception):
    """Rows of one chunk that break the same rule, with a message for each."""

    def __init__(self, rows: list[int], message: Callable[[int], str]) -> None:
        self.rows, self.message = rows, message


class Fields:
    """One chunk's columns in the layout of `SCHEMA`."""

    def __init__(self, chunk: Chunk, roles: Roles) -> None:
        self._chunk, self._roles = chunk, roles
        self._size = len(chunk.lines)
        self._ids = pa.nulls(self._size, pa.string())

    def arrays(self) -> dict[str, pa.Array]:
        self._ids = self._texts("id")
        audio = _without_empty(self._texts("audio"))
        start, duration = self._times()
        channel = self._numbers("channel")
        self._refuse((channel % 1 > 0) | (channel >= 2**16), "channel", "must be a channel's number")
        ids, names = self._names(audio, start)
        checksums = map(zlib.crc32, names.cast(pa.binary()).to_numpy(zero_copy_only=False))
        arrays = {"id": ids, "audio": audio, "text": self._texts("text")}
        arrays[LINE] = pa.array(np.fromiter(self._chunk.lines, np.int64, self._size))
        arrays[KEY] = pa.array(np.fromiter(checksums, np.uint32, self._size))
        for name, numbers in (("duration", duration), ("start", start), ("channel", channel)):
            arrays[name] = pa.array(numbers, mask=np.isnan(numbers)).cast(SCHEMA.field(name).type)
        return arrays

    def _names(self, audio: pa.Array, start: NDArray[np.float64]) -> tuple[pa.Array, pa.Array]:
        """Each row's id, and the same without folders, which stays when the audio moves."""
        given, made = _without_empty(self._ids), audio
        if not given.null_count:
            return given, given
        if NAME in self._chunk.columns:
            made = pc.coalesce(_without_empty(pa.array(listed(self._chunk.columns[NAME]), pa.string())), audio)
        if has_urls(made):  # a signature changes whenever it is renewed
            made = pa.array(
                [
                    name and replace_secrets(name, lambda _: "").rstrip("?").replace("?#", "#")
                    for name in made.to_pylist()
                ],
                pa.string(),
            )
        if made.null_count or (start > 0).any():
            rows = zip(made.to_pylist(), start.tolist(), self._chunk.lines, strict=True)
            made = pa.array(
                f"line {line}" if location is None else f"{location}@{seconds:.10g}" if seconds > 0 else location
                for location, seconds, line in rows
            )
        parts = pc.split_pattern(made, "/", max_splits=1, reverse=True)
        return pc.coalesce(given, made), pc.coalesce(given, parts.values.take(pc.subtract(parts.offsets[1:], 1)))

    def _times(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Start and duration, NaN where unknown. A row with a start is a segment."""
        start, duration, end = self._numbers("start"), self._numbers("duration"), self._numbers("end")
        start[np.isnan(start) & ~np.isnan(end)] = 0
        span = np.round(end - start, 9)
        self._refuse(span <= 0, "end", "must come after the start")
        self._refuse(abs(span - duration) > _ROUNDING_SECONDS, "end", "disagrees with the start and the duration")
        return start, np.where(np.isnan(duration), span, duration)

    def _texts(self, role: str) -> pa.Array:
        values = self._roles.values(self._chunk, role)
        if values is None:
            return pa.nulls(self._size, pa.string())
        if isinstance(values, pa.Array) and values.type in (pa.string(), pa.int64(), pa.null()):
            return values.cast(pa.string())
        values = listed(values)
        if not set(map(type, values)) <= {str, NoneType}:
            as_typed = None if role == "audio" else self._chunk.as_typed
            allowed = [
                isinstance(value, str | None)
                or type(value) is int
                or (as_typed is not None and type(value) is float and not math.isnan(value))
                for value in values
            ]
            self._refuse(~np.array(allowed), role, "must be text")
            values = [
                as_typed(row, self._cell(row, role)[0]) if as_typed and type(value) is float else _text(value)
                for row, value in enumerate(values)
            ]
        return pa.array(values, pa.string())

    def _numbers(self, role: str) -> NDArray[np.float64]:
        values = self._roles.values(self._chunk, role)
        if values is None:
            return np.full(self._size, np.nan)
        if isinstance(values, pa.Array) and values.type in (pa.float64(), pa.int64()):
            numbers = np.array(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
            numbers[np.isnan(numbers) & values.is_valid().to_numpy(zero_copy_only=False)] = np.inf
        elif set(map(type, values := listed(values))) == {float}:
            numbers = np.array(values)
            numbers[np.isnan(numbers)] = np.inf
        else:
            numbers = np.array([_number(value) for value in self._with_points(values, role)])
        if role == "end":
            numbers[numbers == -1] = np.nan  # Kaldi's way to say "the end of the file"
        self._refuse((numbers < 0) | np.isinf(numbers), role, "must be a number, 0 or more")
        return numbers

    def _with_points(self, values: list[Any], role: str) -> list[Any]:
        """Decimal commas as points. 1,234 may also mean a thousand and more, unless other values settle it."""
        texts = [value.strip() if isinstance(value, str) else "" for value in values]
        if not any("," in text for text in texts):
            return values
        grouped = np.array([bool(_THOUSANDS.fullmatch(text)) for text in texts])
        settled = any("," in text and not doubt for text, doubt in zip(texts, grouped, strict=True))
        if not (settled or self._chunk.decimal_commas) or any("." in text for text in texts):
            self._refuse(grouped, role, "is ambiguous, as its comma may mark thousands or decimals")
        return [text.replace(",", ".") if "," in text else value for text, value in zip(texts, values, strict=True)]

    def _refuse(self, faulty: NDArray[np.bool_], role: str, rule: str) -> None:
        if faulty.any():
            raise BadRows(np.flatnonzero(faulty).tolist(), lambda row: self._fault(row, role, rule))

    def _cell(self, row: int, role: str) -> tuple[str, Any]:
        """The name and value of the column that has `role` in this row."""
        for name in self._roles.names[role]:
            if (column := self._chunk.columns.get(name)) is not None and (
                value := listed(column[row : row + 1])[0]
            ) is not None:
                return name, value
        return role, None

    def _fault(self, row: int, role: str, rule: str) -> str:
        name, value = self._cell(row, role)
        value = redacted(value) if isinstance(value, str) else value
        label = self._ids[row].as_py() or self._cell(row, "audio")[1]
        place = f"row {label!r}: " if isinstance(label, str) else ""
        return (
            f"{place}{name!r} is {reprlib.repr(value)}, but the {role} {rule}. "
            f"Correct it, or say which column is the {role} with columns={{{role!r}: NAME}} (None for none)."
        )


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _without_empty(texts: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(texts, ""), None, texts)


def checksum(name: str) -> int:
    return zlib.crc32(name.encode())


def _number(value: object) -> float:
    """NaN for a blank, and infinity for anything that is not a number."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return math.nan
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return math.inf
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return math.inf
    return math.inf if math.isnan(number) else number
