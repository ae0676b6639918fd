"""`Corpus.windows`: rows of whole neighbouring segments."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from wavefeed.errors import fraction, real_number
from wavefeed.exact import microseconds
from wavefeed.index.schema import SCHEMA
from wavefeed.index.values import numbers_in
from wavefeed.manifests.annotations.segment import SEGMENTS, Segment, is_timed, moved
from wavefeed.randomness import uniform
from wavefeed.tables.column import ArrowFile, Column, Derived, Either, Numbers
from wavefeed.tables.cut import is_integer_text
from wavefeed.tables.side_files import SPEAKERS
from wavefeed.tables.view import ColumnBatch
from wavefeed.timeline.causes import DropCounts
from wavefeed.timeline.cut_table import cut_table
from wavefeed.timeline.grouping import Items, ItemType, WindowGrouping, Windows
from wavefeed.timeline.neighbours import LATEST_SECONDS
from wavefeed.timeline.piece import Piece
from wavefeed.timeline.segment_sources import ListedSegments, SegmentSource
from wavefeed.timeline.spans import CutSpans, SpanBlock

PREVIOUS_TEXT = "previous_text"
_PREVIOUS_CHARACTERS = 1200  # enough for the 223 tokens of context that Whisper takes
_PREVIOUS_SEGMENTS = 400


@dataclass(frozen=True)
class WindowSettings:
    """The settings of `Corpus.windows`, checked."""

    seconds: float
    max_gap: float | None
    apart: str | None
    no_speech: float

    @classmethod
    def checked(cls, seconds: float, max_gap: float | None, apart: str | None, no_speech: float) -> "WindowSettings":
        return cls(
            min(real_number("seconds", seconds, above=0), LATEST_SECONDS),
            None if max_gap is None else min(real_number("max_gap", max_gap, minimum=0), LATEST_SECONDS),
            apart,
            fraction("no_speech", no_speech),
        )

    def piece(self, source: SegmentSource, frame_rate_columns: list[str]) -> Piece:
        """Return the windows over these segments."""
        columns, key = source.key(self.apart)
        indexes: list[Numbers] = []
        spans = CutSpans.cached(
            source.rows, columns, [key, vars(self)], lambda dropped: self._find_spans(source, dropped, indexes)
        )

        def order() -> Iterator[ColumnBatch]:
            """Yield the items' indexes in order. They are computed again only if the windows came from the cache."""
            found = indexes or (items.indexes for items in source.items(self.apart, DropCounts()))
            return ({"index": pa.array(block)} for block in found)

        members = _Members(spans, source.rows.cached_columns([], [spans.identity, "order"], order))
        of_segments = source.columns()
        is_listed = isinstance(source, ListedSegments)
        without = ["text"] if "text" not in of_segments else []
        table = cut_table(spans, frame_rate_columns, without=without, adds_recording=is_listed)
        new: dict[str, Column] = {}
        if texts := of_segments.get("text"):
            new = {"text": _Text(members, texts), PREVIOUS_TEXT: _PreviousText(members, texts)}
        new[SEGMENTS] = _Segments(members, source.segments())
        for name in dict.fromkeys(filter(None, ["speaker", "language", self.apart])) if is_listed else ():
            if name in of_segments and name not in ("text", "channel"):
                new[name] = _Shared(members, of_segments[name], spans.of_parents(name))
        if "channel" in spans.columns:
            new["channel"] = Either(spans.columns["channel"], table.column("channel"))
        fields = {name: table.new_field(name, column) for name, column in new.items()}
        for name in () if is_listed else table.listed:
            field = table.fields[name]
            is_of_recording = getattr(spans.parent.fields.get(name, field).timeline, "picks", None)
            if not (name in (*SCHEMA.names, *new, table.origin.end) or field.column.is_constant or is_of_recording):
                fallback = None if name in SPEAKERS else spans.of_parents(name)
                starts = None if field.is_whole else spans.parent.column("start")
                column = _Shared(members, of_segments[name], fallback, starts, bool(field.frame_rate))
                fields[name] = field._replace(column=column, timeline=None)
        return Piece.of(table.with_fields(fields), spans)

    def _find_spans(self, source: SegmentSource, dropped: DropCounts, indexes: list[Numbers]) -> Iterator[SpanBlock]:
        """Yield the windows, and append each block's items to `indexes`. The windows' positions refer to `indexes`."""
        grouping = WindowGrouping(self.seconds, self.max_gap, with_gaps=self.no_speech > 0)
        items_before = 0
        for items in source.items(self.apart, dropped):
            windows = self._chosen(grouping.windows(items, dropped), items, source)
            anchors = _anchors(windows)
            more = {name: getattr(windows, name) + items_before for name in ("firsts", "stops", "earliest")}
            offsets = windows.starts
            if not isinstance(source, ListedSegments):
                offsets = offsets - items.starts[anchors]
            elif source.file.has("channel"):
                more["channel"] = source.channels_of(items.tracks[anchors])
            yield SpanBlock(
                items.parents[anchors], offsets, np.minimum(windows.ends - windows.starts, self.seconds), more
            )
            indexes.append(items.indexes)
            items_before += len(items.indexes)

    def _chosen(self, windows: Windows, items: Items, source: SegmentSource) -> Windows:
        """Return the windows with speech, and a fraction of the others, chosen deterministically by file and time."""
        if not self.no_speech:
            return windows
        anchors = _anchors(windows)
        keys = source.rows.table.with_former_values().keys(items.parents[anchors]).astype(np.int64)
        random_values = uniform((keys << 31) + microseconds(windows.starts), "gaps")
        has_parent = isinstance(source, ListedSegments) | (items.types[anchors] != ItemType.BARRIER)
        kept = (windows.firsts < windows.stops) | ((random_values < self.no_speech) & has_parent)
        return Windows(*(field[kept] for field in windows))


def _anchors(windows: Windows) -> Numbers:
    """Return the item whose parent is each window's: its first item or, without speech, the item before it."""
    return np.where(windows.firsts < windows.stops, windows.firsts, windows.firsts - 1)


@dataclass(frozen=True, eq=False)
class _Members(Derived):
    """The segments in each window, and before it."""

    spans: CutSpans
    order: ArrowFile
    """The indexes of all items, by track and time."""

    def of(self, number: int) -> list[int]:
        return self._indexes(self.value("firsts", number), self.value("stops", number))

    def before(self, number: int) -> list[int]:
        first = self.value("firsts", number)
        return self._indexes(max(self.value("earliest", number), first - _PREVIOUS_SEGMENTS), first)

    def value(self, name: str, number: int) -> Any:
        return self.spans.columns[name].at(number)

    def _indexes(self, first: int, stop: int) -> list[int]:
        indexes: list[int] = numbers_in(self.order.contents["index"][first:stop], np.int64).tolist()
        return indexes


@dataclass(frozen=True, eq=False)
class _OfMembers(Derived, Column):
    members: _Members
    source: Column
    """The segments' values, by their indexes."""

    def _texts(self, indexes: Iterable[int]) -> Iterator[str]:
        return filter(None, (self.source.at(index).strip() for index in indexes))


class _Segments(_OfMembers):
    def at(self, number: int) -> list[Segment]:
        segments = list(map(self.source.at, self.members.of(number)))
        return [moved(segment, segments[0]["start"], self.members.value("duration", number)) for segment in segments]


class _Text(_OfMembers):
    def at(self, number: int) -> str:
        return " ".join(self._texts(self.members.of(number)))


class _PreviousText(_OfMembers):
    """The text of the last whole segments before a window."""

    def at(self, number: int) -> str:
        texts = []
        characters = 0
        for text in self._texts(reversed(self.members.before(number))):
            texts.append(text)
            characters += len(text) + 1
            if characters > _PREVIOUS_CHARACTERS:
                break
        return " ".join(reversed(texts))


@dataclass(frozen=True, eq=False)
class _Shared(_OfMembers):
    """The value that a window's segments agree on, or None if they differ. Without values, `fallback` is used."""

    fallback: Column | None
    starts: Column | None = None
    """The segments' starts, if the segments are rows. Their lists of timed items are then joined."""
    are_frames: bool = False
    """Whether the values are frame labels. These cannot be joined, because the labels of the pauses are unknown."""

    def at(self, number: int) -> Any:
        indexes = self.members.of(number)
        values = list(map(self.source.at, indexes))
        if all(value is None for value in values):
            values, indexes = [self.fallback.at(number) if self.fallback else None], []
        if self.starts and any(map(is_timed, values)):
            start, seconds = (self.members.value(name, number) or 0 for name in ("start", "duration"))
            lists = zip(values, (start - (self.starts.at(index) or 0) for index in indexes), strict=False)
            return [moved(item, offset, seconds) for items, offset in lists for item in items or ()]
        first = values[0]
        is_file = isinstance(first, str) and not is_integer_text(first)
        if self.are_frames and len(indexes) != 1 and not is_file:
            return None
        return first if all(_are_equal(value, first) for value in values) else None


def _are_equal(first: Any, second: Any) -> bool:
    return bool(np.array_equal(first, second) if hasattr(first, "shape") else first == second)
