"""Converting a chunk of a manifest to the columns that every index has."""

import reprlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.errors import redacted
from wavefeed.index import role_values, urls
from wavefeed.index.role_values import BadValues, Floats
from wavefeed.index.schema import KEY, LINE
from wavefeed.manifests.chunk import NAME, Chunk, listed
from wavefeed.manifests.roles import Roles


class RoleColumns:
    """The columns of one chunk that have a role."""

    def __init__(self, chunk: Chunk, roles: Roles, time_rate: float) -> None:
        self._time_rate = time_rate
        self._chunk = chunk
        self._roles = roles
        self._size = len(chunk.lines)
        self._given_ids = pa.nulls(self._size, pa.string())

    def arrays(self) -> dict[str, pa.Array]:
        """Return the columns of `SCHEMA`. Raise `BadValues` for the first rule that any row breaks."""
        self._given_ids = self._texts("id")
        audio = self._texts("audio")
        start, duration = role_values.checked_times(*map(self._numbers, ("start", "duration", "end")))
        channel = self._numbers("channel")
        ids_and_keys = self._ids_and_keys(audio, start)
        return {
            "id": ids_and_keys.pop("id"),
            "audio": audio,
            "text": self._texts("text"),
            LINE: pa.array(np.fromiter(self._chunk.lines, np.int64, self._size)),
            **ids_and_keys,
            "duration": role_values.number_array(duration, "duration"),
            "start": role_values.number_array(start, "start"),
            "channel": role_values.number_array(channel, "channel"),
        }

    def ends_in_seconds(self) -> dict[str, pa.Array]:
        """Return the end columns in seconds. They stay ordinary columns, so `time_rate=` must convert them too."""
        if self._time_rate == 1:
            return {}
        return {name: pa.array(self._numbers("end"), from_pandas=True) for name in self._roles.names["end"]}

    def label(self, row: int) -> str | None:
        """Return the name of a row for messages: its id, or else its audio."""
        label = self._given_ids[row].as_py() or self._cell(row, "audio")[1]
        return label if isinstance(label, str) else None

    def cause(self, row: int, bad: BadValues) -> str:
        """Return the error message for one of the rows in `bad`."""
        name, value = self._cell(row, bad.role)
        value = int(value) if type(value) is float and value.is_integer() else value  # Arrow reads 1 as 1.0
        shown = reprlib.repr(redacted(value) if isinstance(value, str) else value)
        return (
            f"{name!r} is {shown}, but the {bad.role} {bad.rule}. "
            f"Correct it, or say which column is the {bad.role} with columns={{{bad.role!r}: NAME}}. "
            "Use None as the NAME if there is no such column."
        )

    def _ids_and_keys(self, audio: pa.Array, start: Floats) -> dict[str, pa.Array]:
        """Return each row's id and `KEY`. A row without an id is named after its audio.

        The key of such a row omits the folders, so that a saved state stays valid when the audio is moved.
        """
        given = role_values.without_empty(self._given_ids)
        if not given.null_count:
            return {"id": given, KEY: role_values.checksums(given)}

        columns = {}
        derived = audio
        if NAME in self._chunk.columns:
            names = pa.array(listed(self._chunk.columns[NAME]), pa.string())
            derived = pc.coalesce(role_values.without_empty(names), audio)
        if urls.has_urls(derived):
            locations = pc.if_else(given.is_valid(), None, derived).to_pylist()
            columns[urls.QUERY] = pa.array(map(urls.query_hash, locations), pa.uint64())
            derived = pa.array([location and urls.without_secrets(location) for location in locations], pa.string())
        if derived.null_count or (start > 0).any():
            derived = pa.array(map(_name_of, derived.to_pylist(), start.tolist(), self._chunk.lines), pa.string())

        parts = pc.split_pattern(derived, "/", max_splits=1, reverse=True)
        without_folders = parts.values.take(pc.subtract(parts.offsets[1:], 1))
        columns["id"] = pc.coalesce(given, derived)
        columns[KEY] = role_values.checksums(pc.coalesce(given, without_folders))
        return columns

    def _texts(self, role: str) -> pa.Array:
        values = self._roles.values(self._chunk, role)
        if values is None:
            return pa.nulls(self._size, pa.string())
        as_typed = self._chunk.as_typed
        if as_typed is None or role == "audio":
            return role_values.checked_texts(values, role)
        return role_values.checked_texts(values, role, lambda row: as_typed(row, self._cell(row, role)[0]))

    def _numbers(self, role: str) -> Floats:
        values = self._roles.values(self._chunk, role)
        if values is None:
            return np.full(self._size, np.nan)
        numbers = role_values.checked_numbers(values, role, decimal_commas=self._chunk.decimal_commas)
        return numbers if role == "channel" else numbers / self._time_rate

    def _cell(self, row: int, role: str) -> tuple[str, Any]:
        """Return the name and the value of the column that has `role` in this row."""
        for name in self._roles.names[role]:
            if name in self._chunk.columns:
                (value,) = listed(self._chunk.columns[name][row : row + 1])
                if value is not None:
                    return name, value
        return role, None


def _name_of(location: str | None, start: float, line: int) -> str:
    if location is None:
        return f"line {line}"
    return f"{location}@{start:.10g}" if start > 0 else location
