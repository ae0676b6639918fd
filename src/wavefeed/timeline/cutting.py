"""The three ways to cut a corpus: into segments, windows and chunks.

Each table is cut once. Losing transcribed speech raises an error, and one warning counts everything else that is
dropped.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from wavefeed.errors import SettingError, warn
from wavefeed.manifests.annotations.segment import SEGMENTS, UNANNOTATED
from wavefeed.manifests.conversations import may_hold_conversation
from wavefeed.manifests.tracks import TRACKS
from wavefeed.problems import Problem
from wavefeed.tables.column import Numbers
from wavefeed.tables.table import Table
from wavefeed.tables.view import View
from wavefeed.timeline import causes
from wavefeed.timeline.causes import DropCounts
from wavefeed.timeline.chunks import ChunkSettings
from wavefeed.timeline.piece import Piece, joined
from wavefeed.timeline.segment_file import SegmentFile
from wavefeed.timeline.segment_sources import ListedSegments, RowSegments
from wavefeed.timeline.segments import segments_of
from wavefeed.timeline.timed_columns import with_frame_rates, with_settings, with_timelines
from wavefeed.timeline.windows import WindowSettings


class _Rows(NamedTuple):
    """The rows of a view that are in one table, each once and in ascending order."""

    all: View
    with_segments: View
    """The rows that have a list of segments."""
    segments: SegmentFile | None

    def as_segments(self, without: list[View]) -> View:
        """Return the rows without a list that have a start or a text, so are segments. Add the rest to `without`."""
        others = (
            self.all.where(~np.isin(self.all.numbers(), self.with_segments.numbers())) if self.segments else self.all
        )
        is_segment = others.has_values("text")
        if self.segments is None:
            is_segment |= others.has_values("start")
        if is_segment.all():
            return others
        without.append(others.where(~is_segment))
        return others.where(is_segment)


class Cutter:
    """A view to cut, with the settings that say which of its other columns are cut with its rows."""

    def __init__(self, view: View, frame_rates: Mapping[str, float] | None, whole: Iterable[str]) -> None:
        if view.has_random_starts:
            raise SettingError("random chunks move in each epoch, so they cannot be cut again. Call chunks() last.")
        if not {"audio", TRACKS} & {*view.columns} or may_hold_conversation(view.columns):
            raise SettingError(
                f"{view.name}: only rows that have `audio` or `tracks`, and no conversation, can be cut."
            )
        self._view = with_settings(view, frame_rates, whole)
        self._frame_rate_columns = list(map(view.column_named, frame_rates or ()))
        self._dropped = DropCounts()
        self._without_segments: list[View] = []
        self._view.durations()
        self._parts = self._view.parts()

    def segments(self, *, skip: bool | None) -> View:
        """Return the segments. If `skip` is None, each table uses the `on_error` that it was opened with."""

        def pieces(rows: _Rows) -> Iterator[Piece]:
            if rows.segments:
                yield segments_of(_with_timed_columns(rows.with_segments), rows.segments, self._frame_rate_columns)
            if len(others := rows.as_segments(self._without_segments)):
                yield Piece.uncut(others)

        found = self._pieces(pieces)
        self._check_losses("segments()", found, [causes.OUTSIDE], skip)
        return self._joined("segments", found)

    def windows(self, settings: WindowSettings, *, skip: bool | None) -> View:
        """Return the windows. If `skip` is None, each table uses the `on_error` that it was opened with."""
        view = self._view
        slots = cache(lambda: view.slots.of(view.numbers()))

        def slots_of(rows: View) -> Numbers | None:
            """Return the slot of each of the table's rows, if the table is in several."""
            if len(view.tables) == len(view.slots.tables):
                return None
            part = next(part for part in self._parts if part.table is rows.table)
            found = np.zeros(part.table.size, np.int64)
            found[part.numbers] = slots()[part.positions]
            return found

        def pieces(rows: _Rows) -> Iterator[Piece]:
            if rows.segments and len(whole_rows := _only_row_has_text(rows.with_segments, rows.segments)):
                with_segments = rows.with_segments.where(~np.isin(rows.with_segments.numbers(), whole_rows))
                rows = _Rows(rows.all, with_segments, SegmentFile.of(with_segments) if len(with_segments) else None)
            if rows.segments:
                yield settings.piece(
                    ListedSegments(_with_timed_columns(rows.with_segments), rows.segments), self._frame_rate_columns
                )
            if len(others := rows.as_segments(self._without_segments)):
                source = RowSegments(with_frame_rates(others, strict=False), slots_of(others))
                yield settings.piece(source, self._frame_rate_columns)

        found = self._pieces(pieces)
        self._check_losses(f"windows({settings.seconds:g})", found, causes.LOSSES, skip)
        return self._joined("windows", found)

    def chunks(self, settings: ChunkSettings) -> View:
        table_rows = [self._rows(part.rows()) for part in self._parts]
        timed_rows = [rows and _with_timed_columns(rows.all, has_segments=bool(rows.segments)) for rows in table_rows]
        fields = (field for rows in timed_rows if rows for field in rows.table.fields.values())
        settings = settings.aligned_to_frames([field.frame_rate for field in fields if field.frame_rate])
        pieces = [
            [settings.piece(timed, rows.with_segments, rows.segments, self._frame_rate_columns)]
            if rows and timed
            else []
            for rows, timed in zip(table_rows, timed_rows, strict=True)
        ]
        return self._joined("chunks", pieces)

    def _check_losses(self, call: str, found: list[list[Piece]], losses: Collection[str], skip: bool | None) -> None:
        def skips(table: Table) -> bool:
            return table.origin.summary.skips if skip is None else skip

        for rows in self._without_segments if any(found) else ():
            if not skips(rows.table):
                raise Problem(
                    rows.table.place(int(rows.numbers()[0])),
                    f"{call} would lose {causes.NO_SEGMENTS}: {len(rows):,}, of which the first is here. Give them "
                    "subtitles or other timed text, or pass on_error='skip' to drop them.",
                ).as_error()
        for table, table_pieces in zip(self._view.tables, found, strict=True):
            for piece in () if skips(table) else table_pieces:
                for cause in filter(piece.dropped.get, losses):
                    raise Problem(
                        table.place(piece.dropped[causes.EXAMPLE + cause] - 1),
                        f"{call} would lose {cause}: {piece.dropped[cause]:,}, of which the first is here. "
                        f"{causes.LOSSES[cause]}, or pass on_error='skip' to drop them and their text.",
                    ).as_error()

    def _pieces(self, pieces_of: Callable[[_Rows], Iterator[Piece]]) -> list[list[Piece]]:
        return [list(pieces_of(rows)) if (rows := self._rows(part.rows())) else [] for part in self._parts]

    def _rows(self, rows: View) -> _Rows | None:
        with_segments = rows.where(rows.has_values(SEGMENTS)) if SEGMENTS in rows.columns else rows.sample(0)
        first = with_segments.row(0).stated(SEGMENTS) if len(with_segments) else None
        if not isinstance(first, list) or not all(
            isinstance(item, dict) for item in first
        ):  # `segments` may be a count
            return _Rows(rows, rows.sample(0), None) if len(rows) else None
        segments = SegmentFile.of(with_segments)
        if len(bad := segments.bad_rows):
            self._dropped[causes.BAD_SEGMENTS] += len(bad)
            rows, with_segments = (view.where(~np.isin(view.numbers(), bad)) for view in (rows, with_segments))
        return _Rows(rows, with_segments, segments if len(with_segments) else None) if len(rows) else None

    def _joined(self, call: str, pieces: list[list[Piece]]) -> View:
        view = self._view
        if len(view) and not any(pieces) and not self._dropped[causes.BAD_SEGMENTS]:
            if unread := view.tables[0].origin.summary.unread_transcripts:
                raise SettingError(f"{view.name}: {call}() needs times, and no row has any. Also, {unread}")
            raise SettingError(
                f"{view.name}: {call}() needs times, and no row has any. Put subtitles or other timed text beside the "
                "audio, name their files with annotations=, or name the column that lists them with "
                "columns={'segments': NAME}. To cut rows of one length, call chunks()."
            )
        self._dropped[causes.NO_SEGMENTS] += sum(map(len, self._without_segments))
        dropped = sum((piece.dropped for table_pieces in pieces for piece in table_pieces), self._dropped)
        counts = (
            f"{cause}: {count:,}" for cause, count in dropped.items() if count and not cause.startswith(causes.EXAMPLE)
        )
        if listed := "; ".join(counts):
            warn(f"{view.name}: {call}() dropped {listed}.")
        return joined(view, pieces)


def _with_timed_columns(rows: View, *, has_segments: bool = True) -> View:
    return with_timelines(with_frame_rates(rows, strict=True), [UNANNOTATED, *([SEGMENTS] if has_segments else [])])


def _only_row_has_text(rows: View, segments: SegmentFile) -> Numbers:
    """Return the rows that have a transcript, but segments without text. Each such row counts as one segment."""
    if "text" not in rows.columns:
        return np.zeros(0, np.int64)
    silent = rows.where(~segments.have_text(rows.numbers()))
    return silent.where(np.fromiter(silent.each(lambda row: bool(row.get("text"))), bool)).numbers()
