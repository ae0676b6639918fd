"""`Corpus.concatenate`: short rows joined end to end, as tracks."""

import zlib
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from wavefeed.errors import SettingError, log_note
from wavefeed.exact import microseconds
from wavefeed.index.schema import KEY, LINE, SCHEMA
from wavefeed.index.values import JSON, as_python, numbers_in
from wavefeed.manifests import conversations
from wavefeed.manifests.annotations.segment import DIGITS, SEGMENTS, is_timed, segment, with_standard_keys
from wavefeed.manifests.chunk import GROUP
from wavefeed.manifests.tracks import TRACKS, with_paths_changed
from wavefeed.tables.column import ABSENT, Numbers, as_stored
from wavefeed.tables.field import ROOT, Field, hidden
from wavefeed.tables.measure import Measure
from wavefeed.tables.prepared import length_column
from wavefeed.tables.row import Row
from wavefeed.tables.side_files import SPEAKERS, SideFiles
from wavefeed.tables.table import Table
from wavefeed.tables.view import ColumnBatch, Part, View
from wavefeed.timeline.causes import DropCounts
from wavefeed.timeline.piece import Piece, joined
from wavefeed.timeline.timed_columns import with_frame_rates
from wavefeed.timeline.windows import PREVIOUS_TEXT

_VERSION = 1
_TEXTS = ("text", "translation")
_ALWAYS_APART = ("language", "target_language", "task", "split", "prompt")  # a task reads one value for the whole row
_FIRST = "wavefeed:first"
_ROWS_AT_ONCE = 1 << 12
_SAMPLED_ROWS = 32

Absolute = Callable[[Any], str]
"""A function that converts a location to a text that leads to the same file from any folder."""


def concatenated_rows(view: View, seconds: float, by: str | None, absolute: Absolute) -> View:
    if view.has_random_starts:
        raise SettingError("random chunks move in each epoch, so they cannot be joined. Call chunks() last.")
    if not {"audio", TRACKS} & {*view.columns} or conversations.may_hold_conversation(view.columns):
        raise SettingError(f"{view.name}: only rows that have `audio` or `tracks`, and no messages, can be joined.")
    by = None if by is None else view.column_named(by)
    view = view.at(np.sort(np.unique(view.numbers(), return_index=True)[1]))
    view.durations()
    slots = view.slots.of(view.numbers())
    pieces = []
    dropped: dict[str, None] = {}
    for part in view.parts():
        joiner = _RowJoiner(part, slots[part.positions], by, absolute)
        pieces.append([joiner.piece(seconds)] if len(part.numbers) else [])
        dropped |= dict.fromkeys(joiner.dropped)
    if dropped:
        log_note(f"{view.name}: concatenate() drops the columns that describe one clip: {', '.join(dropped)}.")
    return joined(view, pieces)


class _RowJoiner:
    """The joiner of the rows of one table, which takes them in the view's order."""

    def __init__(self, part: Part, slots: Numbers, by: str | None, absolute: Absolute) -> None:
        self._rows = rows = View([part.table], part.numbers)
        self._slots = slots
        self._absolute = absolute
        self._by = by
        self._texts = [name for name in _TEXTS if name in rows.columns]
        self._speaker = next((name for name in SPEAKERS if name in rows.columns), "speaker")
        generated = {*SCHEMA.names, *_TEXTS, TRACKS, SEGMENTS, PREVIOUS_TEXT, part.table.origin.end}
        others = [name for name in rows.columns if name not in generated]
        self.dropped = [name for name in _single_clip_columns(rows, others) if name != by] if len(rows) else []
        self._kept = [name for name in others if name not in self.dropped]

    def piece(self, seconds: float) -> Piece:
        rows, old = self._rows, self._rows.table
        key = [_VERSION, "concatenated", seconds, self._by, self._kept, zlib.crc32(self._slots.astype("<i8").data)]
        file = rows.cached_columns([*rows.columns, KEY], key, lambda: self._batches(seconds))
        columns, size = file.columns(), len(file.contents)
        firsts = columns[_FIRST]
        durations = Measure(old.cache_path(".npy", file.path.name), size, columns["duration"])
        fields = {name: hidden(ABSENT) for name in SCHEMA.names}
        fields |= {name: old.new_field(name, columns[name]) for name in ("id", *self._texts, *self._kept)}
        fields["duration"] = Field(columns["duration"], measure=durations)
        fields[TRACKS] = Field(columns[TRACKS])
        fields |= {SEGMENTS: Field(columns[SEGMENTS])} if self._texts or SEGMENTS in rows.columns else {}
        fields |= {name: hidden(old.column(name).picked(firsts)) for name in (LINE, GROUP) if name in old.fields}
        fields |= {ROOT: hidden(old.roots("audio").picked(firsts)), KEY: hidden(columns[KEY])}
        return Piece(Table(size, old.origin, fields), lambda: numbers_in(firsts.array, np.int64), DropCounts())

    def _groups(self, seconds: float) -> list[list[int]]:
        """Return the positions of the rows that each new row joins."""
        rows = self._rows
        apart = [name for name in (self._by, *_ALWAYS_APART) if name in rows.columns]
        kinds = [self._slots, *(rows.codes(str(name))[0] for name in apart), *map(rows.has_values, self._texts)]
        if not self._texts and SEGMENTS in rows.columns:
            kinds.append(rows.has_values(SEGMENTS))
        codes = np.unique(np.column_stack(kinds), axis=0, return_inverse=True)[1].ravel()
        max_length = round(seconds * 1e6)
        groups: list[list[int]] = []
        open_groups: dict[int, tuple[list[int], int]] = {}
        for position, (code, length) in enumerate(
            zip(codes.tolist(), microseconds(rows.durations()).tolist(), strict=True)
        ):
            group, filled = open_groups.get(code, ([], max_length))
            if filled + length > max_length or not group:
                group, filled = [], 0
                groups.append(group)
            group.append(position)
            open_groups[code] = group, filled + length
        return groups

    def _batches(self, seconds: float) -> Iterator[ColumnBatch]:
        groups = sorted(self._groups(seconds), key=lambda group: self._rows.selection.number(group[0]))
        for first in range(0, len(groups), _ROWS_AT_ONCE):
            block = groups[first : first + _ROWS_AT_ONCE]
            members = self._rows.at(np.concatenate(block))
            values = {name: as_python(members.array(name)) for name in (*self._texts, *self._kept)}
            rows = list(members.rows())
            new_rows = []
            for stop, group in zip(accumulate(map(len, block)), block, strict=True):
                span = slice(stop - len(group), stop)
                new_rows.append(self._joined(rows[span], {name: column[span] for name, column in values.items()}))
            batch = {name: as_stored([row[name] for row in new_rows]) for name in new_rows[0]}
            yield batch | {KEY: batch[KEY].cast(pa.uint32())}

    def _joined(self, rows: list[Row], values: dict[str, list[Any]]) -> dict[str, Any]:
        *starts, seconds = (round(time, DIGITS) for time in accumulate((row.duration for row in rows), initial=0.0))
        segments = [item for row, at in zip(rows, starts, strict=True) for item in self._segments(row, at)]
        shared = {
            name: column[0] if column.count(column[0]) == len(column) else None for name, column in values.items()
        }
        for name in self._texts:
            texts = values[name]
            shared[name] = None if texts[0] is None else " ".join(filter(None, map(str.strip, map(str, texts))))
        return shared | {
            "id": rows[0].id if len(rows) == 1 else f"{rows[0].id}+{len(rows) - 1}",
            "duration": seconds,
            TRACKS: list(map(self._track, rows, starts)),
            SEGMENTS: segments if segments or rows[0].get(SEGMENTS) == [] else None,
            KEY: zlib.crc32(np.array([row.stated(KEY) for row in rows], "<u4").data),
            _FIRST: rows[0].number,
        }

    def _track(self, row: Row, at: float) -> dict[str, Any]:
        column = "audio" if row.stated("audio") is not None else TRACKS
        row.clip()  # raises an error if the row has neither audio nor tracks
        track = {column: row.stated(column), "start": row.stated("start"), "duration": row.duration}
        track |= {"channel": row.stated("channel"), "at": at}
        track = with_paths_changed(track, lambda path: self._absolute(row.locate(path, column)))
        return {key: value for key, value in track.items() if value is not None}

    def _segments(self, row: Row, at: float) -> list[dict[str, Any]]:
        listed, text, speaker = row.get(SEGMENTS), row.get("text"), row.get(self._speaker)
        if is_timed(listed) and (not text or any(item.get("text") for item in with_standard_keys(listed))):
            return [_moved(item, at, row.duration) for item in with_standard_keys(listed)]
        speaker = None if speaker is None else str(speaker)
        return [segment(at, round(at + row.duration, DIGITS), text, speaker)] if text else []


def _moved(item: dict[str, Any], by: float, seconds: float) -> dict[str, Any]:
    """Return a segment shifted by `by` seconds. Its other numbers and lists are dropped, as they may hold times."""
    end = seconds if item["end"] is None else min(item["end"], seconds)
    kept = {key: value for key, value in item.items() if isinstance(value, str | bool) or key in ("text", "speaker")}
    return {"start": round(item["start"] + by, DIGITS), "end": round(end + by, DIGITS)} | kept


def _single_clip_columns(rows: View, names: list[str]) -> list[str]:
    """Return the columns that would be wrong for joined rows even where all have the same value."""
    sample = rows.sample(_SAMPLED_ROWS)
    fields = with_frame_rates(rows, strict=False).table.fields
    side_files = SideFiles.of(rows)
    files = {name for row in sample.rows() for name, _ in side_files.in_row(row)}
    files |= set(map(length_column, rows.table.prepared))
    return [name for name in names if name in files or fields[name].frame_rate or sample.array(name).type == JSON]
