"""`Corpus.windows`: rows of whole neighbouring segments."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from wavefeed.corpus.columns import Column, Constant, Numbers, Stored
from wavefeed.corpus.side_files import SPEAKERS
from wavefeed.corpus.timeline.cached import Notes, cached_columns
from wavefeed.corpus.timeline.cut_columns import Either
from wavefeed.corpus.timeline.cut_table import InStep, cut_table, of_parents
from wavefeed.corpus.timeline.grouping import LATEST_SECONDS, Grouping, Items, Use, Windows
from wavefeed.corpus.timeline.piece import Piece
from wavefeed.corpus.timeline.stretches import Found, Stretches
from wavefeed.corpus.timeline.tracks import ListedSegments, Tracks
from wavefeed.errors import real_number, share
from wavefeed.exact import microseconds
from wavefeed.index.values import numbers_in
from wavefeed.manifests.annotations.segment import SEGMENTS, Segment, moved
from wavefeed.randomness import uniform

PREVIOUS_TEXT = "previous_text"
_PREVIOUS_CHARACTERS = 1200  # enough for the 223 tokens of context that Whisper takes
_PREVIOUS_SEGMENTS = 400


@dataclass(frozen=True)
class Windowing:
    """The settings of `Corpus.windows`, checked."""

    seconds: float
    max_gap: float | None
    apart: str | None
    no_speech: float

    @classmethod
    def checked(cls, seconds: float, max_gap: float | None, apart: str | None, no_speech: float) -> "Windowing":
        return cls(
            min(real_number("seconds", seconds, above=0), LATEST_SECONDS),
            None if max_gap is None else min(real_number("max_gap", max_gap, least=0), LATEST_SECONDS),
            apart,
            share("no_speech", no_speech),
        )

    def piece(self, tracks: Tracks, numbers: Numbers, in_step: InStep) -> Piece:
        """The windows over these rows."""
        table = tracks.table
        key = ["windows", tracks.key(numbers, self.apart), self.seconds, self.max_gap, self.apart, self.no_speech]
        indexes: list[Numbers] = []
        stretches = Stretches.cached(table, key, lambda left_out: self._found(tracks, numbers, left_out, indexes))

        def order(_: Notes) -> Iterator[dict[str, pa.Array]]:
            """It was found with the windows, unless those were in the cache without it."""
            found = indexes or (items.indexes for items in tracks.items(numbers, self.apart, Notes()))
            return ({"index": pa.array(own)} for own in found)

        members = _Members(tracks, stretches, cached_columns(table, [*key, "order"], order).columns()["index"])
        own: dict[str, Column] = {}
        if tracks.has_text:
            own = {"text": _Text(members), PREVIOUS_TEXT: _PreviousText(members)}
        own[SEGMENTS] = _Segments(members)
        if not isinstance(tracks, ListedSegments):
            return Piece.of(cut_table(stretches, in_step, own, inherit=members.shared), stretches)
        for name in dict.fromkeys(filter(None, ["speaker", "language", self.apart])):
            if tracks.column(name) and name not in ("text", "channel"):
                own[name] = members.shared(name)
        if "channel" in stretches.columns:
            own["channel"] = Either(stretches.columns["channel"], of_parents(stretches, table.values["channel"]))
        return Piece.of(cut_table(stretches, in_step, own, without=["text"]), stretches)

    def _found(self, tracks: Tracks, numbers: Numbers, left_out: Notes, indexes: list[Numbers]) -> Iterator[Found]:
        """The windows. Their places count through `indexes`, to which each block's items are added."""
        grouping = Grouping(self.seconds, self.max_gap, with_gaps=self.no_speech > 0)
        keys = tracks.table.keys(np.arange(tracks.table.size))
        items_before = 0
        for items in tracks.items(numbers, self.apart, left_out):
            windows = self._drawn(grouping.windows(items, left_out), items, keys, isinstance(tracks, ListedSegments))
            anchors = _anchors(windows)
            more = {name: getattr(windows, name) + items_before for name in ("firsts", "stops", "earliest")}
            offsets = windows.starts
            if not isinstance(tracks, ListedSegments):
                offsets = offsets - items.starts[anchors]
            elif tracks.column("channel"):
                more["channel"] = tracks.channels_of(items.tracks[anchors])
            yield Found(items.parents[anchors], offsets, np.minimum(windows.ends - windows.starts, self.seconds), more)
            indexes.append(items.indexes)
            items_before += len(items.indexes)

    def _drawn(self, windows: Windows, items: Items, keys: np.ndarray, has_recordings: bool) -> Windows:
        """The windows with speech, and the share of the others. Each draw depends on its own recording and time."""
        anchors = _anchors(windows)
        draws = uniform((keys[items.parents[anchors]].astype(np.int64) << 31) + microseconds(windows.starts), "gaps")
        has_parent = has_recordings | (items.uses[anchors] != Use.BARRIER)
        kept = (windows.firsts < windows.stops) | ((draws < self.no_speech) & has_parent)
        return Windows(*(field[kept] for field in windows))


def _anchors(windows: Windows) -> Numbers:
    """The item whose parent is each window's: its first, or without speech, the one before it."""
    return np.where(windows.firsts < windows.stops, windows.firsts, windows.firsts - 1)


@dataclass(frozen=True, eq=False)
class _Members:
    """The segments in each window, and before it."""

    tracks: Tracks
    stretches: Stretches
    order: Stored
    """The indexes of all items, by track and time."""

    def of(self, number: int) -> list[int]:
        return self._indexes(self._place("firsts", number), self._place("stops", number))

    def before(self, number: int) -> list[int]:
        first = self._place("firsts", number)
        return self._indexes(max(self._place("earliest", number), first - _PREVIOUS_SEGMENTS), first)

    def texts(self, indexes: Any) -> Iterator[str]:
        column = self.tracks.column("text")
        assert column is not None
        return filter(None, (column.at(index).strip() for index in indexes))

    def shared(self, name: str) -> Column:
        """The column of the value that all a window's segments have under this name."""
        column = self.tracks.column(name)
        parent_column = self.tracks.table.values.get(name, Constant(None))
        if column is None or isinstance(column, Constant):
            return of_parents(self.stretches, parent_column)
        is_of_rows = column is parent_column
        return _Shared(self, column, of_parents(self.stretches, parent_column), is_of_rows and name in SPEAKERS)

    def _place(self, name: str, number: int) -> int:
        return int(self.stretches.columns[name].at(number))

    def _indexes(self, first: int, stop: int) -> list[int]:
        indexes: list[int] = numbers_in(self.order.array[first:stop], np.int64).tolist()
        return indexes


@dataclass(frozen=True, eq=False)
class _Segments(Column):
    members: _Members

    def at(self, number: int) -> list[Segment]:
        segments = list(map(self.members.tracks.segment, self.members.of(number)))
        seconds = self.members.stretches.duration(number)
        return [moved(own, segments[0]["start"], seconds) for own in segments]


@dataclass(frozen=True, eq=False)
class _Text(Column):
    members: _Members

    def at(self, number: int) -> str:
        return " ".join(self.members.texts(self.members.of(number)))


@dataclass(frozen=True, eq=False)
class _PreviousText(Column):
    """The text of the last whole segments before a window."""

    members: _Members

    def at(self, number: int) -> str:
        texts = []
        characters = 0
        for text in self.members.texts(reversed(self.members.before(number))):
            texts.append(text)
            characters += len(text) + 1
            if characters > _PREVIOUS_CHARACTERS:
                break
        return " ".join(reversed(texts))


@dataclass(frozen=True, eq=False)
class _Shared(Column):
    """The value that a window's segments agree on, and None where they differ. If they have none, its parent's."""

    members: _Members
    of_segments: Column
    of_parents: Column
    needs_speech: bool

    def at(self, number: int) -> Any:
        values = list(map(self.of_segments.at, self.members.of(number)))
        if all(value is None for value in values):
            return None if self.needs_speech else self.of_parents.at(number)
        return values[0] if all(_are_equal(value, values[0]) for value in values) else None


def _are_equal(one: Any, other: Any) -> bool:
    return bool(np.array_equal(one, other) if hasattr(one, "shape") else one == other)
