"""Grouping neighbouring segments into windows. This module works only on arrays, and does not use tables.

A **track** is what one window can span: a recording, or one channel of it. It is unrelated to the column `tracks`. A
**run** is a set of segments that overlap each other. A window holds whole runs, because it would otherwise hold a part
of a segment's audio without its text.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.exact import microseconds
from wavefeed.tables.column import Flags, Numbers, Seconds
from wavefeed.timeline import causes
from wavefeed.timeline.causes import DropCounts
from wavefeed.timeline.neighbours import TrackRows
from wavefeed.timeline.spans import positions_in_runs

_MIN_NO_SPEECH_SECONDS = 2.0  # a shorter gap is a pause, into which loosely timed speech may reach


class ItemType(IntEnum):
    """The type of an item on a track. A window may overlap only items of the type `SEGMENT`."""

    SEGMENT = 0
    BARRIER = 1
    """An end of the recording, or speech whose row is missing."""
    UNANNOTATED = 2
    OUTSIDE = 3
    NO_TEXT = 4
    OVERLAPPED = 5
    """A segment that overlaps speech whose row is missing."""


class Items(NamedTuple):
    """The segments and barriers on some whole tracks, as one array for each field."""

    tracks: Numbers
    starts: Seconds
    ends: Seconds
    types: NDArray[np.int8]
    kinds: Numbers
    """A code that is equal for the segments that may share a window."""
    parents: Numbers
    indexes: Numbers
    """The index by which each segment's values are found. A barrier has -1."""

    def at(self, positions: Numbers) -> "Items":
        return Items._make(field[positions] for field in self)

    def joined(self, *others: "Items") -> "Items":
        return Items._make(map(np.concatenate, zip(self, *others, strict=True)))

    def in_order(self) -> "Items":
        return self.at(np.lexsort((self.ends, self.starts, self.tracks)))


class Windows(NamedTuple):
    """Windows as one array for each field, sorted by track and time. All fields but the times are item positions."""

    starts: Seconds
    ends: Seconds
    firsts: Numbers
    stops: Numbers
    """The position after the last item. In a window without speech it equals `firsts`: the item after the window."""
    earliest: Numbers
    """The first of the segments that lead up to the window with nothing unknown in between."""


@dataclass(frozen=True)
class WindowGrouping:
    """The settings of `Corpus.windows` that decide where windows start and end."""

    seconds: float
    max_gap: float | None
    with_gaps: bool
    """Whether to also return the time spans without speech."""

    def windows(self, items: Items, dropped: DropCounts) -> Windows:
        """Return the windows over items that are sorted by `in_order`. Each window takes as many runs as fit."""
        runs = _Runs(items, int(microseconds(np.array(self.seconds))))
        heads = runs.heads(None if self.max_gap is None else int(microseconds(np.array(self.max_gap))))
        tails = np.append(heads[1:], len(runs.firsts))[: len(heads)] - 1
        is_window = runs.usable[heads] & (runs.ends[tails] > runs.starts[heads])
        runs.count_dropped(np.repeat(is_window, tails - heads + 1), dropped)

        ends = np.maximum.reduceat(items.ends, runs.firsts[heads]) if len(heads) else np.zeros(0)
        firsts = runs.firsts[heads]
        stops = np.append(firsts[1:], len(items.starts))[: len(heads)]
        starts = items.starts[firsts]
        fields = [field[is_window] for field in (starts, ends, firsts, stops)]
        if self.with_gaps:
            follows = np.flatnonzero(np.diff(items.tracks[firsts]) == 0) + 1
            gaps = self._gap_windows(ends[follows - 1], starts[follows], firsts[follows])
            fields = [np.concatenate(both) for both in zip(gaps, fields, strict=True)]
            fields = [field[np.argsort(fields[2], kind="stable")] for field in fields]
        return Windows._make([*fields, _earliest(items, fields[2], fields[3])])

    def _gap_windows(self, starts: Seconds, ends: Seconds, next_items: Numbers) -> list[np.ndarray]:
        """Return the fields of the windows that cover these gaps."""
        counts = np.ceil((ends - starts) / self.seconds).clip(min=0).astype(np.int64)
        piece_starts = np.repeat(starts, counts) + positions_in_runs(counts) * self.seconds
        piece_ends = np.minimum(piece_starts + self.seconds, np.repeat(ends, counts))
        kept = piece_ends - piece_starts > min(self.seconds, _MIN_NO_SPEECH_SECONDS) - 1e-6
        positions = np.repeat(next_items, counts)[kept]
        return [piece_starts[kept], piece_ends[kept], positions, positions]


class _Runs:
    """The runs of overlapping items. Their times are microseconds on one axis, on which the tracks are far apart."""

    def __init__(self, items: Items, max_length: int) -> None:
        self._items = items
        self._max_length = max_length
        starts, ends, _ = TrackRows(items.indexes, items.tracks, items.starts, items.ends).on_one_axis()
        self._item_lengths = ends - starts
        reached = np.maximum.accumulate(ends)
        self.firsts = np.flatnonzero(starts >= np.append(0, reached[:-1]))
        self._sizes = np.diff(self.firsts, append=len(starts))
        self.starts = starts[self.firsts]
        self.ends = reached[self.firsts + self._sizes - 1]
        self._kinds = items.kinds[self.firsts]
        self._all_segments = ~self._any(items.types != ItemType.SEGMENT)
        self._one_kind = ~self._any(items.kinds != np.repeat(self._kinds, self._sizes))
        self.usable = self._all_segments & self._one_kind & (self.ends - self.starts <= max_length)

    def heads(self, max_gap: int | None) -> Numbers:
        """Return the runs that begin a window, and all runs that are not usable."""
        joins = self.usable[1:] & self.usable[:-1] & (self._kinds[1:] == self._kinds[:-1])
        if max_gap is not None:
            joins &= self.starts[1:] - self.ends[:-1] <= max_gap
        count = len(self.firsts)
        breaks = np.append(np.flatnonzero(~joins) + 1, count)
        next_break = breaks[np.searchsorted(breaks, np.arange(count), side="right")]
        reach = np.searchsorted(self.ends, self.starts + self._max_length, side="right")
        following = np.maximum(np.arange(count) + 1, np.minimum(reach, next_break)).tolist()
        heads = []
        run = 0
        while run < count:
            heads.append(run)
            run = following[run]
        return np.array(heads, np.int64)

    def count_dropped(self, in_window: Flags, dropped: DropCounts) -> None:
        """Count each segment of the runs that are not `in_window`, under the first cause that applies to it."""
        types = self._items.types
        uncounted = ~np.repeat(in_window, self._sizes) & (self._items.indexes >= 0)
        for cause, applies in (
            (causes.OUTSIDE, types == ItemType.OUTSIDE),
            (causes.NO_TEXT, types == ItemType.NO_TEXT),
            (causes.UNANNOTATED, np.repeat(self._any(types == ItemType.UNANNOTATED), self._sizes)),
            (causes.TOO_LONG, self._item_lengths > self._max_length),
            (causes.BESIDE_UNUSED, ~np.repeat(self._all_segments, self._sizes)),
            (causes.MIXED, ~np.repeat(self._one_kind, self._sizes)),
            (causes.LONG_OVERLAP, ~np.repeat(self.usable, self._sizes)),
            (causes.NO_LENGTH, True),
        ):
            counted = uncounted & applies
            causes.count(dropped, cause, self._items.parents[counted])
            uncounted &= ~counted

    def _any(self, flags: Flags) -> Flags:
        return np.asarray(np.logical_or.reduceat(flags, self.firsts))


def _earliest(items: Items, firsts: Numbers, stops: Numbers) -> Numbers:
    positions = np.arange(len(items.tracks))
    begins = np.where(np.diff(items.tracks, prepend=-1) != 0, positions, 0)
    after_unknown = np.where(items.types != ItemType.SEGMENT, positions + 1, 0)
    earliest = np.maximum.accumulate(np.maximum(begins, after_unknown))
    return np.asarray(earliest[np.where(firsts == stops, firsts - 1, firsts)])
