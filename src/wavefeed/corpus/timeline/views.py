"""The three ways to cut a corpus. Each table is cut by itself, and one warning counts all that is left out."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from wavefeed.corpus.columns import Numbers
from wavefeed.corpus.predicates import has_values
from wavefeed.corpus.table import Table
from wavefeed.corpus.timeline import causes
from wavefeed.corpus.timeline.cached import Notes
from wavefeed.corpus.timeline.chunks import Chunking
from wavefeed.corpus.timeline.cut_table import InStep
from wavefeed.corpus.timeline.piece import Piece, joined
from wavefeed.corpus.timeline.segment_file import SegmentFile
from wavefeed.corpus.timeline.segments import segments_of
from wavefeed.corpus.timeline.tracks import ListedSegments, RowSegments
from wavefeed.corpus.timeline.windows import Windowing
from wavefeed.corpus.view import View
from wavefeed.errors import SettingError, warn
from wavefeed.manifests.annotations.segment import SEGMENTS

_NO_ROWS = np.zeros(0, np.int64)


class _Rows(NamedTuple):
    """The rows of a view that lie in one table, each once and in rising order."""

    table: Table
    numbers: Numbers
    listed: Numbers
    """Those that have a list of segments."""
    segments: SegmentFile | None

    def as_segments(self, left_out: Notes) -> Numbers:
        """The others that are segments themselves, having a start or a text. The rest are counted."""
        others = np.setdiff1d(self.numbers, self.listed, assume_unique=True) if len(self.listed) else self.numbers
        is_segment = has_values(self.table, "text", others)
        if self.segments is None:
            is_segment |= has_values(self.table, "start", others)
        left_out[causes.NO_SEGMENTS] += int((~is_segment).sum())
        return others[is_segment]


def segments(view: View, in_step: InStep) -> View:
    """`Corpus.segments`."""

    def pieces(rows: _Rows, left_out: Notes) -> Iterator[Piece]:
        if rows.segments:
            yield segments_of(rows.table, rows.listed, rows.segments, in_step)
        if len(own := rows.as_segments(left_out)):
            yield Piece.uncut(rows.table, own)

    return _cut(view, "segments", pieces)


def windows(view: View, windowing: Windowing, in_step: InStep) -> View:
    """`Corpus.windows`."""

    def pieces(rows: _Rows, left_out: Notes) -> Iterator[Piece]:
        if rows.segments:
            yield windowing.piece(ListedSegments(rows.table, rows.segments), rows.listed, in_step)
        if len(own := rows.as_segments(left_out)):
            yield windowing.piece(RowSegments(rows.table), own, in_step)

    return _cut(view, "windows", pieces)


def chunks(view: View, chunking: Chunking, in_step: InStep) -> View:
    """`Corpus.chunks`."""
    chunking = chunking.on_frames(list(in_step.frame_rates.values()))
    return _cut(view, "chunks", lambda rows, _: iter([chunking.piece(*rows, in_step)]))


def _cut(view: View, call: str, pieces_of: Callable[[_Rows, Notes], Iterator[Piece]]) -> View:
    _refuse_uncuttable(view, call)
    view.durations()
    left_out = Notes()
    pieces = []
    for table, _, numbers, _ in view.parts():
        rows = _rows_of(table, numbers if (np.diff(numbers) > 0).all() else np.unique(numbers), left_out)
        pieces.append(list(pieces_of(rows, left_out)) if len(rows.numbers) else [])
    if len(view) and not any(pieces) and not left_out[causes.BAD_SEGMENTS]:
        raise SettingError(
            f"{view.name}: {call}() needs times, and no row has any. Put subtitles or the like beside the audio, name "
            "their files with annotations=, or name the column that lists them with columns={'segments': NAME}. "
            "To cut rows of one length, call chunks()."
        )
    for own in pieces:
        for piece in own:
            left_out += piece.left_out
    if counts := "; ".join(f"{cause}: {count:,}" for cause, count in left_out.items() if count):
        warn(f"{view.name}: {call}() left out {counts}.")
    return joined(view, pieces)


def _refuse_uncuttable(view: View, call: str) -> None:
    if view.has_random_starts:
        raise SettingError(f"random chunks move in each epoch, so they cannot be cut again. Call {call}() before.")
    if "audio" not in view.columns or "messages" in view.columns:
        raise SettingError(f"{view.name}: {call}() cuts rows that have one `audio`, and no messages.")


def _rows_of(table: Table, numbers: Numbers, left_out: Notes) -> _Rows:
    listed = numbers[has_values(table, SEGMENTS, numbers)] if SEGMENTS in table.listed else _NO_ROWS
    if not len(listed) or not _holds_segments(table.values[SEGMENTS].at(int(listed[0]))):
        return _Rows(table, numbers, _NO_ROWS, None)
    segment_file = SegmentFile.of(table, listed)
    bad = segment_file.bad_rows
    if len(bad):
        left_out[causes.BAD_SEGMENTS] += len(bad)
        numbers = np.setdiff1d(numbers, bad)
        listed = np.setdiff1d(listed, bad)
    return _Rows(table, numbers, listed, segment_file if len(listed) else None)


def _holds_segments(value: object) -> bool:
    """A column of this name may also hold a count, or names."""
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
