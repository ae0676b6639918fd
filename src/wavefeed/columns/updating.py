"""Adding columns to a table, and updating everything that depends on them. `with_columns` and `join` both use this."""

import hashlib
import os
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa

from wavefeed.audio.mix import Mix
from wavefeed.columns.new_roles import NewRoles
from wavefeed.errors import SettingError
from wavefeed.index import urls
from wavefeed.index.schema import KEY, SCHEMA
from wavefeed.manifests import conversations
from wavefeed.manifests.tracks import TRACKS, paths_in_tracks
from wavefeed.storage.addresses import is_command, protocol_of
from wavefeed.storage.cache import make_readable
from wavefeed.tables import prepared
from wavefeed.tables.column import ArrowFile, Either
from wavefeed.tables.cut import ORIGINAL_SECONDS, span_columns
from wavefeed.tables.field import ROOT, Field, hidden
from wavefeed.tables.measure import Measure
from wavefeed.tables.roots import PickedRoots, Root
from wavefeed.tables.row import Row
from wavefeed.tables.table import Table
from wavefeed.tables.view import View
from wavefeed.timeline.cut_table import Ends
from wavefeed.timeline.neighbours import with_updated_neighbours
from wavefeed.timeline.retiming import moved

_ROOT_OF = "wavefeed:root:"  # the prefix of a stored column that picks each row's root for another column


def stored_columns(table: Table) -> set[str]:
    """Return the columns that identify a row or its audio. Their values are always computed at once, and checked."""
    return {"id", "channel", *filter(None, [table.origin.end]), *_locating_columns(table)}


def _locating_columns(table: Table) -> set[str]:
    """Return the columns that a probed duration depends on. Probed durations are cached under their content."""
    of_conversations = [*conversations.TURN_COLUMNS, *conversations.CLIP_COLUMNS, *conversations.PART_COLUMNS]
    if not conversations.may_hold_conversation(table.names):
        of_conversations = ["messages", "conversations"]
    picking = (name for name, field in table.fields.items() if field.picks_root)
    return {"audio", TRACKS, "duration", "start", *(table.names.get(name, name) for name in of_conversations), *picking}


class Update:
    """New columns for some rows of a table. `rows` returns those rows, and is called only if they are needed."""

    def __init__(self, table: Table, rows: Callable[[], View]) -> None:
        self._before = table
        self._rows = rows
        self._arrays: dict[str, pa.Array] = {}
        self._roots: dict[str, list[Root]] = {}
        self._attributes: dict[str, dict[str, Any]] = {}
        self.fields: dict[str, Field] = {}
        """The new fields that are not written to a file."""

    def store(self, name: str, values: pa.Array | pa.ChunkedArray, roots: list[Root] | None, **attributes: Any) -> None:
        """Add a column from its values for the rows, and their roots if those are not the table's."""
        if self._before.fields["start"].starts and name in ("start", "duration", self._before.origin.end):
            raise SettingError(
                "the times of random chunks change in each epoch, so they cannot be set. Set the times of the "
                "recordings before calling chunks()."
            )
        self._arrays[name] = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        self._attributes[name] = attributes
        if roots:
            self._roots[name] = roots

    def table(self) -> Table:
        """Return the table with the new columns, and with everything that depends on them updated."""
        before = self._before
        table, stored = self._with_stored() if self._arrays else (before, [])
        table = table.with_fields(self.fields)
        changed = {*stored, *self.fields}
        is_cut = ORIGINAL_SECONDS in before.fields
        if changed & {"channel", *_locating_columns(before)} and len(rows := self._rows()):
            if TRACKS in changed:
                _check_tracks_are_used(rows.over([table]))
            table = with_updated_neighbours(rows, table)
            end = before.origin.end
            if changed & {"start", "duration"} and end in before.listed and end not in changed:
                ends = Either(Ends(table.column("start"), table.durations), before.column(end), before.column(end))
                table = table.with_fields({end: table.fields[end]._replace(column=ends)})
            if changed & {"start", "duration"} and is_cut:
                table = moved(rows, table, changed)
        table = prepared.outdated(table, self._outdated(table, changed))
        span = hidden(table.column("start")), hidden(table.durations)
        added = changed.difference(SCHEMA.names) if is_cut else ()
        return table.with_fields(
            {key: field for name in added for key, field in zip(span_columns(name), span, strict=True)}
        )

    def _outdated(self, table: Table, changed: set[str]) -> list[str]:
        """Return the columns of prepared arrays whose clips differ in the new table."""
        before = self._before
        locating = {"channel", *_locating_columns(before)}
        clips = {name: facts.get("clip") for name, facts in before.prepared.items() if name not in changed}
        outdated = []
        for clip in dict.fromkeys(clips.values()):
            rows = self._rows() if changed & {clip, *locating} else None
            if rows and any(map(partial(_has_other_audio, clip), rows.rows(), rows.over([table]).rows())):
                outdated += [name for name in clips if clips[name] == clip]
        return outdated

    def _with_stored(self) -> tuple[Table, list[str]]:
        """Return the table with the stored columns, and their names. The file is named by a hash of its content."""
        before = self._before
        checked = NewRoles(self._rows(), self._arrays).arrays
        arrays = {name: values for name, values in self._arrays.items() if name not in checked} | checked
        choices: dict[str, dict[Root, int]] = {name: {} for name in self._roots}
        for name, picks in choices.items():
            arrays[_ROOT_OF + name] = pa.array([picks.setdefault(root, len(picks)) for root in self._roots[name]])
        file = _stored(self._rows(), arrays)
        stored = file.columns()

        fields = {}
        for name in dict.fromkeys([*self._arrays, *checked]):
            roots = {str(pick): root for root, pick in choices.get(name, {}).items()}
            picked = PickedRoots(stored[_ROOT_OF + name], roots) if len(roots) > 1 else roots.get("0")
            field = before.new_field(name, stored[name], roots=picked, **self._attributes.get(name, {}))
            fields[name] = hidden(stored[name]) if name == KEY else field
            if field.picks_root:
                fields[ROOT] = hidden(PickedRoots(stored[name], before.origin.roots_by_source))
        folders = {name: [root.folder for root in picks] for name, picks in choices.items()}
        if not _locating_columns(before).isdisjoint(fields):
            probed = before.cache_path(".npy", file.path.name, folders)
            durations = Measure(probed, before.size, stored.get("duration", before.durations.stated))
            fields["duration"] = fields.get("duration", before.fields["duration"])._replace(measure=durations)
        is_slow = any(protocol_of(folder) for column_folders in folders.values() for folder in column_folders)
        is_slow = before.origin.is_slow or is_slow or any(map(urls.has_urls, arrays.values()))
        return before.with_origin(is_slow=is_slow).with_fields(fields), [*self._arrays, *checked]


def _stored(rows: View, arrays: dict[str, pa.Array]) -> ArrowFile:
    """Return a file of columns that are as long as the rows' table, from their values in these rows."""
    (batch,) = rows.table_batches(lambda block: arrays, rows.table.size)
    columns = pa.table(batch)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, columns.schema) as writer:
        writer.write_table(columns)
    content = sink.getvalue()
    is_secret = any(map(urls.has_secrets, arrays.values()))

    def write(file: BinaryIO) -> None:
        if not is_secret:
            make_readable(file)
        file.write(content)

    key = [hashlib.sha256(content).hexdigest(), os.getuid() if is_secret else None]
    return ArrowFile(rows.cached(".columns", None, key, write, private=True))


def _check_tracks_are_used(rows: View) -> None:
    for row in rows.where(rows.has_values("audio") & rows.has_values(TRACKS)).sample(1).rows():
        if any(paths_in_tracks(row[TRACKS])):
            raise SettingError("only a row without `audio` is the sum of its `tracks`. Also set audio=None.")


def _has_other_audio(which: str | int | None, before: Row, after: Row) -> bool:
    """Return whether a change has given a row a different clip. Removing the row's audio does not count."""
    clips = _audio_identity(after, which)
    if not clips:
        return which is None and not before.has_audio() and after.stated("start") != before.stated("start")
    return clips != _audio_identity(before, which)


def _audio_identity(row: Row, which: str | int | None) -> list[tuple[object, ...]]:
    """Return everything that decides the samples prepared under `clip=which`. A whole file's duration is omitted."""
    if isinstance(which, str):
        clips = [] if row.get(which) is None else [row.clip(which)]
    else:
        audio = [row.clip()] if row.has_audio() else []
        clips = (which is None and audio) or row.message_clips() or audio
    return [
        clip.identity()
        if isinstance(clip, Mix)
        else (
            _normalised(clip.location),
            clip.start,
            None if clip.start is None else clip.stated_duration,
            clip.channel,
        )
        for clip in clips
    ]


def _normalised(location: str) -> str:
    return str(location if protocol_of(location) or is_command(location) else os.path.normpath(location))
