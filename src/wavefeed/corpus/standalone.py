"""A row's values in a form that opens from anywhere, and the columns that name other files."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from wavefeed.corpus.row import Row
from wavefeed.index.fields import SCHEMA
from wavefeed.manifests import conversations as messages
from wavefeed.manifests.json_values import plain
from wavefeed.manifests.roles import role_of
from wavefeed.storage.access import Location
from wavefeed.storage.addresses import is_command, is_relative, joined, protocol_of
from wavefeed.storage.arrays import NAMED_ARRAYS
from wavefeed.storage.pipes import understood, words_of

SPEAKERS = ("speaker", "speaker_id", "speaker_name", "spk", "spk_id", "client_id")
SIDE_AUDIO, _SIDE_ARRAYS = ("target_audio",), ("codes", "speaker_embedding")
_ARRAY_FILES = (".npy", *NAMED_ARRAYS)


def side_values(row: Row) -> Iterator[tuple[str, Any]]:
    """The columns that tasks read files from, and any other that names a file of arrays."""
    for column in row._table.columns:
        if column in (*SIDE_AUDIO, *_SIDE_ARRAYS, *row._table.prepared):
            yield column, row[column]
        elif column not in SCHEMA.names and isinstance(value := row[column], str) and value.endswith(_ARRAY_FILES):
            yield column, value


def json_line(values: dict[str, Any]) -> bytes:
    return json.dumps(values, ensure_ascii=False, default=plain).encode() + b"\n"


def standing_alone(row: Row, changes: dict[str, Any]) -> dict[str, Any]:
    """With absolute paths, and then `changes`, which give the duration. A value of None is left out."""
    values: dict[str, Any] = {name: row[name] for name in row if name != "duration"}
    for name in ("audio", *(column for column, _ in side_values(row))):
        if isinstance(values.get(name), str):
            values[name] = _absolute(row._table.resolve(row._number, values[name], name))
    if row._table.conversation(row._number):
        values[messages.COLUMN] = messages.with_paths(
            values[messages.COLUMN], lambda path: row._table.resolve(row._number, path, "")
        )
    values |= changes

    def name_for(name: str) -> str:
        """An ordinary column must not gain a role. A start and a duration say all that an end would."""
        role = role_of(name)
        own = name == role and role != "end"
        return f"original_{name}" if role and not own and (role == "end" or values.get(role) is None) else name

    return {name_for(name): value for name, value in values.items() if value is not None}


def _absolute(location: Location) -> str:
    if not is_command(location):
        return str(location)
    if (pipe := understood(location)) and not is_relative(pipe.file):
        return str(location)
    if pipe:
        file = joined(location.folder, pipe.file)
        moved = (
            " ".join(
                word if word == "|" else shlex.quote(file if word == pipe.file else word) for word in words_of(location)
            )
            + " |"
        )
        if understood(moved) == replace(pipe, file=file):
            return moved
    return str(location) if protocol_of(location.folder) else f"cd {shlex.quote(location.folder)} && {location}"
