"""Checking the columns that have a role, and giving them their fixed types."""

import math
import reprlib
import zlib
from pathlib import Path
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wavefeed.corpus.manifest import Chunk
from wavefeed.corpus.roles import Roles
from wavefeed.errors import RowError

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


class Fields:
    """One chunk's columns in the layout of `SCHEMA`."""

    def __init__(self, path: Path, chunk: Chunk, roles: Roles) -> None:
        self._path, self._chunk, self._roles = path, chunk, roles
        self._blank: list[Any] = [None] * len(chunk.lines)
        self._ids = self._blank

    def arrays(self) -> dict[str, pa.Array]:
        self._ids = self._texts("id")
        audio = [location or None for location in self._texts("audio")]
        start, duration = self._times()
        channel = self._numbers("channel")
        self._refuse((channel % 1 > 0) | (channel >= 2**16), "channel", "must be a channel's number")
        ids, names = self._names(audio, start)
        columns = {"id": ids, "audio": audio, "text": self._texts("text"), LINE: self._chunk.lines}
        columns[KEY] = list(map(checksum, names))
        arrays = {name: pa.array(values, SCHEMA.field(name).type) for name, values in columns.items()}
        for name, numbers in (("duration", duration), ("start", start), ("channel", channel)):
            arrays[name] = pa.array(numbers, mask=np.isnan(numbers)).cast(SCHEMA.field(name).type)
        return arrays

    def _names(self, audio: list[str | None], start: NDArray[np.float64]) -> tuple[list[str], list[str]]:
        """Each row's id, and the same without folders, which stays when the audio moves."""
        if all(self._ids):
            return self._ids, self._ids
        made = [
            f"line {line}" if location is None else f"{location}@{seconds:.10g}" if seconds > 0 else location
            for location, seconds, line in zip(audio, start.tolist(), self._chunk.lines, strict=True)
        ]
        pairs = list(zip(self._ids, made, strict=True))
        return [given or name for given, name in pairs], [given or name.rpartition("/")[2] for given, name in pairs]

    def _times(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Start and duration, NaN where unknown. A row with a start is a segment."""
        start, duration, end = self._numbers("start"), self._numbers("duration"), self._numbers("end")
        start[np.isnan(start) & ~np.isnan(end)] = 0
        span = np.round(end - start, 9)
        self._refuse(span <= 0, "end", "must come after the start")
        self._refuse(abs(span - duration) > _ROUNDING_SECONDS, "end", "disagrees with the start and the duration")
        return start, np.where(np.isnan(duration), span, duration)

    def _texts(self, role: str) -> list[Any]:
        values = self._roles.values(self._chunk, role) or self._blank
        if set(map(type, values)) <= {str, NoneType}:
            return values
        return [
            value if isinstance(value, str | None) else self._as_text(row, role) for row, value in enumerate(values)
        ]

    def _as_text(self, row: int, role: str) -> str:
        name, value = self._cell(row, role)
        if type(value) is int:
            return str(value)
        if type(value) is float and not math.isnan(value) and role != "audio" and self._chunk.as_typed:
            return self._chunk.as_typed(row, name)
        raise self._fault(row, role, "must be text")

    def _numbers(self, role: str) -> NDArray[np.float64]:
        values = self._roles.values(self._chunk, role)
        if values is None:
            return np.full(len(self._blank), np.nan)
        if set(map(type, values)) == {float}:
            numbers = np.array(values)
            numbers[np.isnan(numbers)] = np.inf
        else:
            numbers = np.array([_number(value) for value in values])
        if role == "end":
            numbers[numbers == -1] = np.nan  # Kaldi's way to say "the end of the file"
        self._refuse((numbers < 0) | np.isinf(numbers), role, "must be a number, 0 or more")
        return numbers

    def _refuse(self, faulty: NDArray[np.bool_], role: str, rule: str) -> None:
        if faulty.any():
            raise self._fault(int(faulty.argmax()), role, rule)

    def _cell(self, row: int, role: str) -> tuple[str, Any]:
        cells = ((name, self._chunk.columns.get(name, self._blank)[row]) for name in self._roles.names[role])
        return next(cell for cell in cells if cell[1] is not None)

    def _fault(self, row: int, role: str, rule: str) -> RowError:
        name, value = self._cell(row, role)
        label = self._ids[row] or (self._roles.values(self._chunk, "audio") or self._blank)[row]
        place = f"{self._path}:{self._chunk.lines[row]}" + (f": row {label!r}" if isinstance(label, str) else "")
        return RowError(
            f"{place}: {name!r} is {reprlib.repr(value)}, but the {role} {rule}. "
            f"Correct it, or say which column is the {role} with columns={{{role!r}: NAME}} (None for none)."
        )


def checksum(name: str) -> int:
    return zlib.crc32(name.encode())


def _number(value: object) -> float:
    """NaN for a blank, and infinity for anything that is not a number."""
    if value is None or value == "":
        return math.nan
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return math.inf
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return math.inf
    return math.inf if math.isnan(number) else number
