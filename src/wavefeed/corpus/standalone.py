"""A row's values in a form that opens from anywhere."""

import json
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from wavefeed.corpus import file_names
from wavefeed.corpus.row import Row, with_message_clips
from wavefeed.corpus.side_files import SideFiles
from wavefeed.index.schema import CUT
from wavefeed.manifests.json_values import plain
from wavefeed.manifests.roles import role_of
from wavefeed.storage.access import Location
from wavefeed.storage.addresses import is_command, is_relative, joined, protocol_of
from wavefeed.storage.ark import NUMPY_MARK
from wavefeed.storage.embedded import is_in_cache
from wavefeed.storage.files import open_blob
from wavefeed.storage.pipes import understood, words_of

Store = Callable[[str, bytes], str]
"""Keeps one of a row's files under a suffix such as "flac", and gives its location."""


def json_line(values: dict[str, Any]) -> bytes:
    return json.dumps(values, ensure_ascii=False, default=plain).encode() + b"\n"


def standing_alone(row: Row, side_files: SideFiles, changes: dict[str, Any]) -> dict[str, Any]:
    """The row's values with absolute paths, and then `changes`, which give the duration. A None is left out."""
    values = with_absolute_paths(row, side_files) | changes
    return {_harmless_name(column, values): value for column, value in values.items() if value is not None}


def with_absolute_paths(row: Row, side_files: SideFiles) -> dict[str, Any]:
    """The row's values but for its duration, and how it was cut if that applies to any of its files."""
    values: dict[str, Any] = {column: row[column] for column in row if column != "duration"}
    for column in ("audio", *(column for column, _ in side_files.in_row(row))):
        paths = [absolute(row._locate(path, column)) for path in file_names.texts_in(values.get(column))]
        if paths:
            values[column] = paths if isinstance(values[column], list) else paths[0]
    values |= with_message_clips(
        row,
        lambda _, own: own._replace(path=own.path and absolute(row._locate(own.path, row._table.names[own.column]))),
    )
    if next(side_files.in_row(row), None):
        values[CUT] = row._cut()
    return values


def columns_in_cache(row: Row) -> Iterator[str]:
    """The columns whose files were given as bytes. They lie in the cache, so whatever is kept must have copies."""
    return (column for column in row if isinstance(value := row._cell(column), str) and is_in_cache(value))


def copied(location: str, column: str, store: Store) -> str:
    """Store the bytes at `location` as they are, under a suffix that tells what they hold."""
    with open_blob(location, whole=True) as blob:
        data = blob.read(0, blob.size)
    suffix = "npy" if data.startswith(NUMPY_MARK) else file_names.audio_suffix(data[:64]) or "bin"
    return store(suffix if column == "audio" else f"{column}.{suffix}", data)


def absolute(location: Location) -> str:
    """`location` as a text that leads to the same file from any folder."""
    if not is_command(location):
        return str(location)
    pipe = understood(location)
    if pipe and not is_relative(pipe.file):
        return str(location)
    if pipe:
        file = joined(location.folder, pipe.file)
        words = (file if word == pipe.file else word for word in words_of(location))
        moved = " ".join(word if word == "|" else shlex.quote(word) for word in words) + " |"
        if understood(moved) == replace(pipe, file=file):
            return moved
    return str(location) if protocol_of(location.folder) else f"cd {shlex.quote(location.folder)} && {location}"


def _harmless_name(column: str, values: dict[str, Any]) -> str:
    """A name under which an ordinary column gains no role. A start and a duration say all that an end would."""
    role = role_of(column)
    if role == "end" or (role and role != column and values.get(role) is None):
        return f"original_{column}"
    return column
