"""The files that rows name in addition to their audio. `check` inspects them, and `pack` copies them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto

from wavefeed.errors import Error
from wavefeed.index.schema import SCHEMA
from wavefeed.manifests import conversations
from wavefeed.storage.access import Location
from wavefeed.storage.addresses import is_command, is_relative, parse, protocol_of
from wavefeed.tables import file_names
from wavefeed.tables.row import Row
from wavefeed.tables.view import View

SPEAKERS = ("speaker", "speaker_id", "speaker_name", "spk", "spk_id", "client_id")
_ARRAY_COLUMNS = ("codes", "speaker_embedding")
_SAMPLED_ROWS = 32


class Content(Enum):
    """What a column's files hold."""

    AUDIO = auto()
    ARRAYS = auto()
    """Arrays. The column may also hold the arrays themselves instead of paths."""
    UNKNOWN = auto()
    """Bytes in a shard or in the cache, without a file name. Their first bytes tell their format."""
    OTHER = auto()


@dataclass(frozen=True)
class SideFiles:
    """The columns of a corpus that name files. Where one value is ambiguous, a sample of the rows decides."""

    labels: frozenset[str]
    """Columns that look like audio paths, but lead to no file in any sampled row. They are treated as text."""
    others: frozenset[str]
    """Columns of relative paths to files that are neither audio nor arrays, such as alignments."""

    @classmethod
    def of(cls, view: View) -> "SideFiles":
        looks_like_audio = set()
        found = set()
        others = set()
        for row in view.sample(_SAMPLED_ROWS).rows():
            for column in _candidates(row):
                with suppress(Exception):  # reading this column later raises the same error, and names the row
                    paths = paths_in(row, column)
                    if _content_by_name(row, column) in (Content.AUDIO, Content.UNKNOWN):
                        looks_like_audio.add(column)
                        if column not in found and any(_exists(row.locate(path, column)) for path in paths):
                            found.add(column)
                    elif column not in others and paths and all(_is_other_file(row, path, column) for path in paths):
                        others.add(column)
        return cls(frozenset(looks_like_audio - found - {file_names.TARGET_AUDIO}), frozenset(others))

    def in_row(self, row: Row) -> Iterator[tuple[str, Content]]:
        """Yield each of the row's columns that names files, or that a task reads files from, with its content."""
        for column in _candidates(row):
            content = _content_by_name(row, column)
            if content is None and column in self.others:
                content = Content.OTHER
            if content is not None and column not in self.labels:
                yield column, content


def paths_in(row: Row, column: str) -> list[str]:
    """Return the paths in a column as they are written. A value that is not a path or a list of paths gives none."""
    return file_names.texts_in(row.stated(column))


def _candidates(row: Row) -> Iterator[str]:
    """Yield the columns that may name side files. The clips of a conversation are its audio, so they are skipped."""
    excluded = {*SCHEMA.names, "messages"}
    with suppress(Error):  # reading the conversation later raises the same error
        if conversation := row.conversation():
            excluded |= {*conversations.TURN_COLUMNS, "audios", *(mention.column for mention in conversation.mentions)}
    return (column for column in row if column not in excluded)


def _content_by_name(row: Row, column: str) -> Content | None:
    if column == file_names.TARGET_AUDIO:
        return Content.AUDIO
    if column in _ARRAY_COLUMNS or column in row.table.prepared:
        return Content.ARRAYS
    paths = paths_in(row, column)
    if not paths:
        return None
    if isinstance(row.stated(column), str) and file_names.is_array_name(paths[0]):
        return Content.ARRAYS
    if not file_names.may_name_other_audio(column):
        return None
    if all(map(file_names.locates_unnamed_bytes, paths)):
        return Content.UNKNOWN
    return Content.AUDIO if all(map(row.names_audio_file, paths)) else None


def _is_other_file(row: Row, text: str, column: str) -> bool:
    if not (file_names.may_name_other_audio(column) and is_relative(text) and file_names.is_file_name(text)):
        return False
    return _exists(row.locate(text, column))


def _exists(location: Location) -> bool:
    """Return False only if the file is known to be missing."""
    if is_command(location):
        return True
    if not protocol_of(location):
        return os.path.isfile(parse(location).file)
    try:
        file_names.head_of(location)
    except Error as error:
        return error.kind != "missing_audio"
    return True
