"""The three ways to cut a corpus. Each table is cut once. Lost speech is an error. A warning counts the rest."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from wavefeed.errors import SettingError, warn
from wavefeed.faults import Fault
from wavefeed.manifests.annotations.segment import SEGMENTS, UNANNOTATED
from wavefeed.manifests.tracks import TRACKS
from wavefeed.tables.column import Numbers
from wavefeed.tables.table import Table
from wavefeed.tables.view import View
from wavefeed.timeline import causes
from wavefeed.timeline.causes import Counts
from wavefeed.timeline.chunks import Chunking
from wavefeed.timeline.following import with_frame_rates, with_settings, with_timelines
from wavefeed.timeline.piece import Piece, joined
from wavefeed.timeline.segment_file import SegmentFile
from wavefeed.timeline.segments import segments_of
from wavefeed.timeline.tracks import ListedSegments, RowSegments
from wavefeed.timeline.windows import Windowing


class _Rows(NamedTuple):
    """The rows of a view that are in one table, each once and in rising order."""

    all: View
    listing: View
    """Those that have a list of segments."""
    segments: SegmentFile | None

    def as_segments(self, without: list[View]) -> View:
        """Return the others that are segments themselves, having a start or a text. The rest go to `without`."""
        others = self.all.where(~np.isin(self.all.numbers(), self.listing.numbers())) if self.segments else self.all
        is_segment = others.has_values("text")
        if self.segments is None:
            is_segment |= others.has_values("start")
        if is_segment.all():
            return others
        without.append(others.where(~is_segment))
        return others.where(is_segment)


class Cutting:
    """A view that is to be cut, with the settings that say which of its other columns are cut with its rows."""

    def __init__(self, view: View, frame_rates: Mapping[str, float] | None, whole: Iterable[str]) -> None:
        if view.has_random_starts:
            raise SettingError("random chunks move in each epoch, so they cannot be cut again. Make them last.")
        if not {"audio", TRACKS} & {*view.columns} or "messages" in view.columns:
            raise SettingError(f"{view.name}: only rows that have `audio` or `tracks`, and no messages, can be cut.")
        self._view = with_settings(view, frame_rates, whole)
        self._rate_order = list(map(view.column_named, frame_rates or ()))
        self._dropped = Counts()
        self._without_segments: list[View] = []
        self._view.durations()
        self._parts = self._view.parts()

    def segments(self, *, skip: bool | None) -> View:
        """Return the segments. With None for `skip`, each table skips as it did when it was opened."""

        def pieces(rows: _Rows) -> Iterator[Piece]:
            if rows.segments:
                yield segments_of(_following(rows.listing), rows.segments, self._rate_order)
            if len(others := rows.as_segments(self._without_segments)):
                yield Piece.uncut(others)

        found = self._pieces(pieces)
        self._refuse_losses("segments()", found, [causes.OUTSIDE], skip)
        return self._joined("segments", found)

    def windows(self, windowing: Windowing, *, skip: bool | None) -> View:
        """Return the windows. With None for `skip`, each table skips as it did when it was opened."""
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
            if rows.segments and len(silent := _only_row_has_text(rows.listing, rows.segments)):
                listing = rows.listing.where(~np.isin(rows.listing.numbers(), silent))
                rows = _Rows(rows.all, listing, SegmentFile.of(listing) if len(listing) else None)
            if rows.segments:
                yield windowing.piece(ListedSegments(_following(rows.listing), rows.segments), self._rate_order)
            if len(others := rows.as_segments(self._without_segments)):
                tracks = RowSegments(with_frame_rates(others, strict=False), slots_of(others))
                yield windowing.piece(tracks, self._rate_order)

        found = self._pieces(pieces)
        self._refuse_losses(f"windows({windowing.seconds:g})", found, causes.LOSSES, skip)
        return self._joined("windows", found)

    def chunks(self, chunking: Chunking) -> View:
        each = [self._rows(part.rows()) for part in self._parts]
        following = [rows and _following(rows.all, is_listing=bool(rows.segments)) for rows in each]
        fields = (field for rows in following if rows for field in rows.table.fields.values())
        chunking = chunking.on_frames([field.frame_rate for field in fields if field.frame_rate])
        pieces = [
            [chunking.piece(ready, rows.listing, rows.segments, self._rate_order)] if rows and ready else []
            for rows, ready in zip(each, following, strict=True)
        ]
        return self._joined("chunks", pieces)

    def _refuse_losses(self, call: str, found: list[list[Piece]], losses: Collection[str], skip: bool | None) -> None:
        def skips(table: Table) -> bool:
            return table.origin.summary.skips if skip is None else skip

        for rows in self._without_segments if any(found) else ():
            if not skips(rows.table):
                raise Fault(
                    rows.table.place(int(rows.numbers()[0])),
                    f"{call} would lose {causes.NO_SEGMENTS}: {len(rows):,}, of which the first is here. Give them "
                    "subtitles or the like, or pass on_error='skip' to drop them.",
                ).as_error()
        for table, of_table in zip(self._view.tables, found, strict=True):
            for piece in () if skips(table) else of_table:
                for cause in filter(piece.dropped.get, losses):
                    raise Fault(
                        table.place(piece.dropped[causes.EXAMPLE + cause] - 1),
                        f"{call} would lose {cause}: {piece.dropped[cause]:,}, of which the first is here. "
                        f"{causes.LOSSES[cause]}, or pass on_error='skip' to drop them and their text.",
                    ).as_error()

    def _pieces(self, pieces_of: Callable[[_Rows], Iterator[Piece]]) -> list[list[Piece]]:
        return [list(pieces_of(rows)) if (rows := self._rows(part.rows())) else [] for part in self._parts]

    def _rows(self, rows: View) -> _Rows | None:
        listing = rows.where(rows.has_values(SEGMENTS)) if SEGMENTS in rows.columns else rows.sample(0)
        first = listing.row(0).stated(SEGMENTS) if len(listing) else None
        if not isinstance(first, list) or not all(isinstance(item, dict) for item in first):  # it may be a count
            return _Rows(rows, rows.sample(0), None) if len(rows) else None
        segments = SegmentFile.of(listing)
        if len(bad := segments.bad_rows):
            self._dropped[causes.BAD_SEGMENTS] += len(bad)
            rows, listing = (view.where(~np.isin(view.numbers(), bad)) for view in (rows, listing))
        return _Rows(rows, listing, segments if len(listing) else None) if len(rows) else None

    def _joined(self, call: str, pieces: list[list[Piece]]) -> View:
        view = self._view
        if len(view) and not any(pieces) and not self._dropped[causes.BAD_SEGMENTS]:
            if unread := view.tables[0].origin.summary.unread_transcripts:
                raise SettingError(f"{view.name}: {call}() needs times, and no row has any. Also, {unread}")
            raise SettingError(
                f"{view.name}: {call}() needs times, and no row has any. Put subtitles or the like beside the audio, "
                "name their files with annotations=, or name the column that lists them with "
                "columns={'segments': NAME}. To cut rows of one length, call chunks()."
            )
        self._dropped[causes.NO_SEGMENTS] += sum(map(len, self._without_segments))
        dropped = sum((piece.dropped for of_table in pieces for piece in of_table), self._dropped)
        counts = (
            f"{cause}: {count:,}" for cause, count in dropped.items() if count and not cause.startswith(causes.EXAMPLE)
        )
        if listed := "; ".join(counts):
            warn(f"{view.name}: {call}() left out {listed}.")
        return joined(view, pieces)


def _following(rows: View, *, is_listing: bool = True) -> View:
    return with_timelines(with_frame_rates(rows, strict=True), [UNANNOTATED, *([SEGMENTS] if is_listing else [])])


def _only_row_has_text(rows: View, segments: SegmentFile) -> Numbers:
    """Return the rows that have a transcript, while their segments only mark speech. Each is one segment."""
    if "text" not in rows.columns:
        return np.zeros(0, np.int64)
    silent = rows.where(~segments.have_text(rows.numbers()))
    return silent.where(np.fromiter(silent.each(lambda row: bool(row.get("text"))), bool)).numbers()
