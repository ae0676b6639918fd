"""The two sources of segments for windows: each row's `segments`, or rows that are segments themselves."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from wavefeed.errors import SettingError
from wavefeed.index.values import flags_in, numbers_in
from wavefeed.manifests.annotations.segment import DIGITS, UNANNOTATED, Segment, segment
from wavefeed.tables.column import Column, Numbers, Seconds
from wavefeed.tables.side_files import SPEAKERS
from wavefeed.tables.table import Table
from wavefeed.tables.view import View
from wavefeed.timeline import causes
from wavefeed.timeline.causes import DropCounts
from wavefeed.timeline.grouping import Items, ItemType
from wavefeed.timeline.neighbours import LATEST_SECONDS, TRACK_COLUMNS, with_all_neighbours
from wavefeed.timeline.segment_file import SegmentFile
from wavefeed.timeline.spans import in_blocks
from wavefeed.timeline.unannotated import unannotated_in

_CHANNELS = 2**16 + 1  # track number = row number * _CHANNELS + channel + 1


class SegmentSource(ABC):
    """The segments of some rows of one table, each identified by an index."""

    rows: View

    @abstractmethod
    def columns(self) -> dict[str, Column]:
        """Return the segments' values by their indexes."""

    @abstractmethod
    def key(self, apart: str | None) -> tuple[list[str], object]:
        """Return the cache key of `items`: the table's columns that they depend on, and all other inputs."""

    @abstractmethod
    def items(self, apart: str | None, dropped: DropCounts) -> Iterator[Items]:
        """Yield the segments and the barriers among them, in blocks of whole tracks, sorted by track and time."""

    @abstractmethod
    def segments(self) -> Column:
        """Return each segment as a dict, by its index."""


def _barriers(
    tracks: Numbers, starts: Seconds, ends: Seconds, parents: Numbers, use: ItemType = ItemType.BARRIER
) -> Items:
    count = len(tracks)
    times = starts.clip(0, LATEST_SECONDS), ends.clip(0, LATEST_SECONDS)
    return Items(tracks, *times, np.full(count, use, np.int8), np.zeros(count, np.int64), parents, np.full(count, -1))


@dataclass(frozen=True, eq=False)
class ListedSegments(SegmentSource):
    """The segments that recordings list. Times count from the row's start, and an index refers to `file`."""

    rows: View
    file: SegmentFile

    def columns(self) -> dict[str, Column]:
        return {name: column for name, column in self.file.columns.items() if self.file.has(name)}

    def segments(self) -> Column:
        return self.file

    def key(self, apart: str | None) -> tuple[list[str], object]:
        if apart is not None and apart not in self.file.columns and apart not in self.rows.table.names:
            raise SettingError(f"apart={apart!r} is not a key of the segments. Use one of {list(self.file.columns)}.")
        return [UNANNOTATED], self.file.identity

    def items(self, apart: str | None, dropped: DropCounts) -> Iterator[Items]:
        numbers = self.rows.numbers()
        bounds = self.file.bounds(numbers)
        for block in in_blocks(np.diff(bounds)):
            segments = self._segments(numbers[block], bounds[block.start : block.stop + 1], apart)
            tracks = np.union1d(segments.tracks, numbers[block][np.diff(bounds)[block] == 0] * _CHANNELS)
            yield Items.joined(*self._barriers(tracks), segments).in_order()

    def channels_of(self, tracks: Numbers) -> pa.Array:
        channels = tracks % _CHANNELS - 1
        return pa.array(channels, pa.int32(), mask=channels < 0)

    def _segments(self, numbers: Numbers, bounds: Numbers, apart: str | None) -> Items:
        file = self.file
        first, stop = bounds[[0, -1]].tolist()
        rows = np.repeat(numbers, np.diff(bounds))
        types = np.zeros(len(rows), np.int8)
        types[file.are_cut(first, stop)] = ItemType.OUTSIDE
        if file.has("text"):
            types[flags_in(file.slice("text", first, stop).is_null())] = ItemType.NO_TEXT
        kinds = np.zeros(len(rows), np.int64)
        if apart is not None and file.has(apart):
            try:
                coded = file.slice(apart, first, stop).combine_chunks().dictionary_encode()
            except pa.ArrowException:
                raise SettingError(f"apart={apart!r} must name a key that holds text or numbers, not lists.") from None
            kinds = numbers_in(coded.indices, np.int32, -1).astype(np.int64)
        tracks = rows * _CHANNELS + file.channels(first, stop) + 1
        return Items(tracks, *file.times(first, stop), types, kinds, rows, np.arange(first, stop))

    def _barriers(self, tracks: Numbers) -> Iterator[Items]:
        """Yield a barrier at each end of each track, and one for each unannotated span."""
        table = self.rows.table
        rows, zeros = tracks // _CHANNELS, np.zeros(len(tracks))
        yield _barriers(tracks, zeros, zeros, rows)
        yield _barriers(tracks, table.durations.known()[rows], zeros + LATEST_SECONDS, rows)
        unannotated = [
            (track, start, end)
            for track in (tracks.tolist() if UNANNOTATED in table.fields else ())
            for start, end, channel in unannotated_in(table, track // _CHANNELS)
            if channel is None or track % _CHANNELS in (0, channel + 1)
        ]
        found, starts, ends = np.array(unannotated).reshape(-1, 3).T
        yield _barriers(found.astype(np.int64), starts, ends, found.astype(np.int64) // _CHANNELS, ItemType.UNANNOTATED)


@dataclass(frozen=True, eq=False)
class RowSegments(SegmentSource):
    """Rows that are segments themselves. Times count from the start of the file, and an index is a row number.

    A missing neighbour is a barrier, because a window must not hold speech that a filter or a split has removed.
    """

    rows: View
    slots: Numbers | None
    """The slot of each of the table's rows. A neighbour in a different slot counts as missing."""

    def columns(self) -> dict[str, Column]:
        return {name: self.rows.table.column(name) for name in self.rows.columns}

    def segments(self) -> Column:
        return _RowsAsSegments(self.rows.table, self._speaker)

    def key(self, apart: str | None) -> tuple[list[str], object]:
        columns = [*TRACK_COLUMNS, "text", self._speaker, *self._labels]
        slots = None if self.slots is None else hashlib.sha256(self.slots.data).hexdigest()
        return columns if apart is None else [*columns, self.rows.column_named(apart)], [slots, self._labels]

    def items(self, apart: str | None, dropped: DropCounts) -> Iterator[Items]:
        rows = self.rows
        types, kinds = np.zeros(rows.table.size, np.int8), np.zeros(rows.table.size, np.int32)
        if "text" in rows.columns:
            types[rows.numbers()[~rows.has_values("text")]] = ItemType.NO_TEXT
        if apart is not None:
            kinds[rows.numbers()], _ = rows.codes(rows.column_named(apart))
        for track, known in with_all_neighbours(rows, always=self.slots is not None):
            order: Any = slice(None)
            if self.slots is not None:
                track = track._replace(tracks=track.tracks * (self.slots.max() + 1) + self.slots[track.numbers])
                order = np.argsort(track.tracks, kind="stable")
            numbers, tracks, starts, ends = track = track.at(order)
            items = Items(tracks, starts, ends, types[numbers], kinds[numbers].astype(np.int64), numbers, numbers)
            if known is None:
                yield self._without_repeats(items, dropped)
                continue
            present = track.neighbours()
            items.types[(known.overlaps[order] > present.overlaps) & (items.types == ItemType.SEGMENT)] = (
                ItemType.OVERLAPPED
            )
            before = known.quiet_since[order] > present.quiet_since
            after = known.quiet_until[order] < present.quiet_until
            gaps = np.maximum(known.quiet_until[order] / 1e6, ends), present.quiet_until / 1e6
            yield Items.joined(
                _barriers(tracks[before], starts[before], starts[before], numbers[before]),
                _barriers(tracks[after], gaps[0][after], gaps[1][after], numbers[after]),
                self._without_repeats(items, dropped),
            ).in_order()

    @property
    def _speaker(self) -> str:
        return next((name for name in SPEAKERS if name in self.rows.columns), "speaker")

    @property
    def _labels(self) -> list[str]:
        """The stored columns that may tell two versions of a text apart, such as a language."""
        table = self.rows.table
        mapped = {name: table.column(name).mapped() for name in table.listed if name not in ("id", "audio", "text")}
        return [name for name, column in mapped.items() if column is not None and column.type == pa.string()]

    def _without_repeats(self, items: Items, dropped: DropCounts) -> Items:
        """Return the items without those that repeat an earlier one, or that are another version of its text."""
        is_same = (np.diff(items.tracks) == 0) & (np.diff(items.starts) == 0) & (np.diff(items.ends) == 0)
        table, labels = self.rows.table, self._labels
        repeats = []
        for position in np.flatnonzero(np.append(False, is_same) | np.append(is_same, False)).tolist():
            if not position or not is_same[position - 1]:
                texts: set[tuple[str, str]] = set()
                versions: dict[str, list[str]] = {}
            number = int(items.indexes[position])
            speaker, text, *version = (repr(table.column(name).at(number)) for name in (self._speaker, "text", *labels))
            if (speaker, text) in texts or versions.setdefault(speaker, version) != version:
                causes.count(dropped, causes.REPEATED if (speaker, text) in texts else causes.ALTERNATIVE, [number])
                repeats.append(position)
            texts.add((speaker, text))
        return items.at(np.delete(np.arange(len(items.tracks)), repeats)) if repeats else items


@dataclass(frozen=True, eq=False)
class _RowsAsSegments(Column):
    table: Table
    speaker: str

    @property
    def identity(self) -> str | None:
        columns = [self.table.column(name).identity for name in ("start", "duration", "text", self.speaker)]
        return None if None in columns else str(columns)

    def at(self, number: int) -> Segment:
        start, seconds, text, speaker = (
            self.table.column(name).at(number) for name in ("start", "duration", "text", self.speaker)
        )
        return segment(start or 0.0, round((start or 0.0) + seconds, DIGITS), text, speaker)
