"""A row's values in a form that opens from any folder, with the hidden columns that must be stored with them."""

import json
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

from wavefeed.index.schema import KEY, LINE
from wavefeed.manifests.chunk import GROUP, HIDDEN_PREFIX
from wavefeed.manifests.json_values import json_default
from wavefeed.manifests.roles import role_of, with_original_names
from wavefeed.manifests.tracks import TRACKS, paths_in_tracks, with_paths_changed
from wavefeed.storage.access import Location
from wavefeed.storage.addresses import is_command, is_relative, joined, protocol_of
from wavefeed.storage.ark import NUMPY_MARK
from wavefeed.storage.embedded import is_in_cache
from wavefeed.storage.files import open_blob
from wavefeed.storage.pipes import parse_pipe, words_of
from wavefeed.tables import file_names
from wavefeed.tables.cut import span_columns
from wavefeed.tables.field import ROOT
from wavefeed.tables.row import Row
from wavefeed.tables.side_files import SideFiles
from wavefeed.tables.stored_fields import FORMER_CUT
from wavefeed.tables.table import Table
from wavefeed.tables.view import Part, View
from wavefeed.timeline.neighbours import with_neighbour_record

Store = Callable[[str, bytes], str]
"""A function that stores one of a row's files under a suffix such as "flac", and returns its location."""
_SAMPLED_ROWS = 32


def for_storing(view: View) -> View:
    """Return the same rows with a record of their neighbours, and without the spans of columns that name no files."""

    def ready(part: Part) -> Table:
        rows = part.rows()
        spanned = (name for name in rows.columns if span_columns(name)[0] in part.table.fields)
        unneeded = [column for name in spanned if not _may_name_files(rows, name) for column in span_columns(name)]
        return with_neighbour_record(rows).with_fields(dict.fromkeys(unneeded))

    return view.over(map(ready, view.parts()))


def _may_name_files(rows: View, name: str) -> bool:
    with suppress(Exception):  # reading this column later raises the same error, and names the row
        values = [row.stated(name) for row in rows.sample(_SAMPLED_ROWS).rows()]
        texts = (text for value in values for text in file_names.texts_in(value))
        return all(value is None for value in values) or any(map(file_names.is_file_name, texts))
    return True


def hidden_columns(*tables: Table) -> list[str]:
    """Return the hidden columns that are stored with the rows. The others are rebuilt at opening."""
    names = dict.fromkeys(name for table in tables for name in table.fields if name.startswith(HIDDEN_PREFIX))
    return sorted(name for name in names if name not in (LINE, KEY, GROUP, ROOT, FORMER_CUT))


def json_line(values: dict[str, Any]) -> bytes:
    return json.dumps(values, ensure_ascii=False, default=json_default).encode() + b"\n"


def standalone_values(row: Row, side_files: SideFiles, changes: dict[str, Any]) -> dict[str, Any]:
    """Return the row's values with absolute paths, updated by `changes`, which must give the duration.

    Values of None are dropped. An ordinary column that would gain a role is renamed. So is an end, because the start
    and the duration already give it.
    """
    values = with_absolute_paths(row, side_files) | changes
    values = {name: value for name, value in values.items() if value is not None}

    def would_gain_a_role(name: str) -> bool:
        role = None if name == "source" and TRACKS in values else role_of(name)
        return role is not None and (role == "end" or role not in values)

    return with_original_names(values, would_gain_a_role)


def with_absolute_paths(row: Row, side_files: SideFiles) -> dict[str, Any]:
    """Return the row's values, with its hidden ones but without its duration."""
    values = {name: row.stated(name) for name in (*row, *hidden_columns(row.table)) if name != "duration"}
    for column in ("audio", *(column for column, _ in side_files.in_row(row))):
        if paths := [absolute(row.locate(path, column)) for path in file_names.texts_in(values.get(column))]:
            values[column] = paths if isinstance(values[column], list) else paths[0]
    if TRACKS in values:
        values[TRACKS] = with_paths_changed(values[TRACKS], lambda path: absolute(row.locate(path, TRACKS)))
    names = row.table.names
    return values | row.with_message_clips(
        lambda _, clip: clip._replace(path=clip.path and absolute(row.locate(clip.path, names[clip.column])))
    )


def columns_in_cache(row: Row) -> Iterator[str]:
    """Yield the columns whose files were given as bytes. These are only in the cache, so stored rows need copies."""
    for column in row:
        value = row.stated(column)
        if (
            is_in_cache(value)
            if isinstance(value, str)
            else column == TRACKS and any(map(is_in_cache, paths_in_tracks(value)))
        ):
            yield column


def with_copies(row: Row, column: str, store: Store) -> Any:
    """Store the files of a column from `columns_in_cache`, and return the column's new value."""
    if isinstance(row[column], str):
        return copied(row[column], column, store)
    numbers = count()

    def kept(path: str) -> str:
        return copied(path, f"track{next(numbers)}", store) if is_in_cache(path) else absolute(row.locate(path, column))

    return with_paths_changed(row[column], kept)


def copied(location: str, column: str, store: Store) -> str:
    """Store the bytes at `location` unchanged, under a suffix for their format, and return the new location."""
    with open_blob(location, whole=True) as blob:
        data = blob.read(0, blob.size)
    suffix = "npy" if data.startswith(NUMPY_MARK) else file_names.audio_suffix(data[:64]) or "bin"
    return store(suffix if column == "audio" else f"{column}.{suffix}", data)


def absolute(location: Location) -> str:
    """Return `location` as a text that leads to the same file from any folder."""
    pipe = parse_pipe(location) if is_command(location) else None
    if not is_command(location) or (pipe and not is_relative(pipe.file)):
        return str(location)
    if pipe:
        file = joined(location.folder, pipe.file)
        words = (file if word == pipe.file else word for word in words_of(location))
        moved = " ".join(word if word == "|" else shlex.quote(word) for word in words) + " |"
        if parse_pipe(moved) == replace(pipe, file=file):
            return moved
    return str(location) if protocol_of(location.folder) else f"cd {shlex.quote(location.folder)} && {location}"
