"""The two places where windows find their segments: in each row's `segments`, or in rows that are segments."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from wavefeed.corpus.columns import Column, Numbers, PickedRoots
from wavefeed.corpus.predicates import codes_of, floats_of, has_values
from wavefeed.corpus.side_files import SPEAKERS
from wavefeed.corpus.table import Table
from wavefeed.corpus.timeline import causes
from wavefeed.corpus.timeline.cached import Notes, digest_of
from wavefeed.corpus.timeline.grouping import LATEST_SECONDS, Items, Use
from wavefeed.corpus.timeline.segment_file import SegmentFile
from wavefeed.corpus.timeline.segments import REGION
from wavefeed.corpus.timeline.stretches import in_blocks
from wavefeed.corpus.timeline.unannotated import unannotated_in
from wavefeed.errors import SettingError
from wavefeed.index.values import flags_in, numbers_in
from wavefeed.manifests.annotations.segment import DIGITS, UNANNOTATED, Segment, segment

_CHANNELS = 2**16 + 1  # a track's number is its row's times this, plus its channel's from 1


class Tracks(ABC):
    """The segments of some rows of `table`, each known by an index."""

    table: Table

    @property
    @abstractmethod
    def has_text(self) -> bool: ...

    @abstractmethod
    def column(self, name: str) -> Column | None:
        """The segments' values under a name, by their indexes."""

    @abstractmethod
    def segment(self, index: int) -> Segment: ...

    @abstractmethod
    def key(self, numbers: Numbers, apart: str | None) -> object:
        """Stands for all that decides the `items`."""

    @abstractmethod
    def items(self, numbers: Numbers, apart: str | None, left_out: Notes) -> Iterator[Items]:
        """The segments of these rows and the barriers among them, some whole tracks at a time, `in_order`."""


@dataclass(frozen=True, eq=False)
class ListedSegments(Tracks):
    """Each row is a recording. Times count from its start, and an index is one in `segments`."""

    table: Table
    segments: SegmentFile

    @property
    def has_text(self) -> bool:
        return self.segments.has("text")

    def column(self, name: str) -> Column | None:
        return self.segments.columns[name] if self.segments.has(name) else None

    def segment(self, index: int) -> Segment:
        return self.segments.segment(index)

    def key(self, numbers: Numbers, apart: str | None) -> object:
        if apart is not None and apart not in self.segments.columns and apart not in self.table.names:
            raise SettingError(f"apart={apart!r} is no key of the segments. They have {list(self.segments.columns)}.")
        return [self.segments.file.path.name, digest_of(self.table, [UNANNOTATED], numbers)]

    def items(self, numbers: Numbers, apart: str | None, left_out: Notes) -> Iterator[Items]:
        bounds = self.segments.bounds(numbers)
        for block in in_blocks(np.diff(bounds)):
            segments = self._segments(numbers[block], bounds[block.start : block.stop + 1], apart)
            without_any = numbers[block][np.diff(bounds)[block] == 0]
            barriers = self._barriers(np.union1d(segments.tracks, without_any * _CHANNELS))
            yield barriers.followed_by(segments).in_order()

    def channels_of(self, tracks: Numbers) -> pa.Array:
        channels = tracks % _CHANNELS - 1
        return pa.array(channels, pa.int32(), mask=channels < 0)

    def _segments(self, numbers: Numbers, bounds: Numbers, apart: str | None) -> Items:
        segments = self.segments
        first, stop = bounds[[0, -1]].tolist()
        rows = np.repeat(numbers, np.diff(bounds))
        uses = np.zeros(len(rows), np.int8)
        if self.has_text:
            uses[flags_in(segments.values("text", first, stop).is_null())] = Use.NO_TEXT
        uses[segments.are_cut(first, stop)] = Use.OUTSIDE
        kinds = np.zeros(len(rows), np.int64)
        if apart is not None and segments.has(apart):
            values = segments.values(apart, first, stop)
            try:
                coded = values.combine_chunks().dictionary_encode()
            except pa.ArrowException:
                raise SettingError(f"apart={apart!r} must name text or numbers, and not lists.") from None
            kinds = numbers_in(pa.chunked_array([coded.indices]), np.int32, -1).astype(np.int64)
        tracks = rows * _CHANNELS + segments.channels(first, stop) + 1
        return Items(tracks, *segments.times(first, stop), uses, kinds, rows, np.arange(first, stop))

    def _barriers(self, tracks: Numbers) -> Items:
        """One at each end of each track, and one for each unannotated stretch."""
        unannotated = []
        for track in tracks.tolist() if UNANNOTATED in self.table.values else ():
            row, channel = divmod(track, _CHANNELS)
            for start, end, own_channel in unannotated_in(self.table, row):
                if own_channel is None or channel in (0, own_channel + 1):
                    unannotated.append((track, start, end))
        more_tracks, more_starts, more_ends = np.array(unannotated).reshape(-1, 3).T
        zeros = np.zeros(len(tracks))
        all_tracks = np.concatenate([tracks, tracks, more_tracks.astype(np.int64)])
        starts = np.concatenate([zeros, self.table.durations.known()[tracks // _CHANNELS], more_starts])
        ends = np.concatenate([zeros, zeros + LATEST_SECONDS, more_ends])
        count = len(all_tracks)
        return Items(
            all_tracks,
            starts.clip(0, LATEST_SECONDS),
            ends.clip(0, LATEST_SECONDS),
            np.full(count, Use.BARRIER, np.int8),
            np.zeros(count, np.int64),
            all_tracks // _CHANNELS,
            np.full(count, -1),
        )


@dataclass(frozen=True, eq=False)
class RowSegments(Tracks):
    """Each row is a segment. Times count from the start of its file, and an index is its number.

    The table's other rows are barriers: a window must not hold speech that a filter or a split has taken away.
    """

    table: Table

    @property
    def has_text(self) -> bool:
        return "text" in self.table.listed

    def column(self, name: str) -> Column | None:
        return self.table.values[name] if name in self.table.listed else None

    def segment(self, index: int) -> Segment:
        values = self.table.values
        start = values["start"].at(index) or 0.0
        seconds = values["duration"].at(index) or float(self.table.durations.known()[index])
        speaker = self._speaker and values[self._speaker].at(index)
        return segment(start, round(start + seconds, DIGITS), values["text"].at(index), speaker)

    def key(self, numbers: Numbers, apart: str | None) -> object:
        if apart is not None and apart not in self.table.names:
            raise SettingError(
                f"apart={apart!r} is no column. The columns are {', '.join(map(repr, self.table.listed))}."
            )
        columns = ["text", "channel", *filter(None, [self._speaker, apart and self.table.names[apart]])]
        return digest_of(self.table, columns, numbers)

    def items(self, numbers: Numbers, apart: str | None, left_out: Notes) -> Iterator[Items]:
        table = self.table
        uses = np.full(table.size, Use.BARRIER, np.int8)
        uses[numbers] = np.where(has_values(table, "text", numbers), Use.SEGMENT, Use.NO_TEXT) if self.has_text else 0
        kinds = np.zeros(table.size, np.int32)
        if apart is not None:
            kinds[numbers] = codes_of(table, table.values[table.names[apart]], numbers)
        tracks = self._tracks()
        order = np.argsort(tracks, kind="stable")
        bounds = np.append(0, np.cumsum(np.bincount(tracks)))
        for block in in_blocks(np.diff(bounds)):
            rows = order[bounds[block.start] : bounds[block.stop]]
            starts = np.nan_to_num(floats_of(table, "start", rows)).clip(max=LATEST_SECONDS)
            ends = np.nan_to_num(starts + table.durations.known()[rows], nan=LATEST_SECONDS).clip(max=LATEST_SECONDS)
            items = Items(tracks[rows], starts, ends, uses[rows], kinds[rows].astype(np.int64), rows, rows)
            items = items.at(np.lexsort((items.uses != Use.SEGMENT, ends, starts, items.tracks)))
            yield self._without_repeats(items, left_out)

    @property
    def _speaker(self) -> str | None:
        return next((name for name in SPEAKERS if name in self.table.listed), None)

    def _tracks(self) -> Numbers:
        """A number for each of the table's rows, which is the same for those on one channel of one file."""
        table = self.table
        rows = np.arange(table.size)
        tracks = codes_of(table, table.values["audio"], rows)
        others = [table.values[name] for name in ("channel", REGION) if name in table.values]
        roots = table.own_roots.get("audio", table.roots)
        if isinstance(roots, PickedRoots):
            others.append(roots.picker)
        for other in others:
            codes = codes_of(table, other, rows)
            if codes.any():
                tracks = np.unique(tracks * (int(codes.max()) + 1) + codes, return_inverse=True)[1]
        return tracks

    def _without_repeats(self, items: Items, left_out: Notes) -> Items:
        """The items less each row that says again what the one before it does, as a second translation would."""
        same = (np.diff(items.tracks) == 0) & (np.diff(items.starts) == 0) & (np.diff(items.ends) == 0)
        repeats = np.flatnonzero(same) + 1
        if self._speaker and len(repeats):
            speakers = self.table.values[self._speaker]
            pairs = zip(items.indexes[repeats - 1].tolist(), items.indexes[repeats].tolist(), strict=True)
            repeats = repeats[[speakers.at(one) == speakers.at(other) for one, other in pairs]]
        left_out[causes.REPEATED] += int((items.uses[repeats] != Use.BARRIER).sum())
        return items.at(np.delete(np.arange(len(items.tracks)), repeats))
