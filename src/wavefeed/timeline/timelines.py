"""Columns that run along the audio: lists of timed items, and frame labels.

A cut row takes its part of the uncut value only when the value is read, so the part reflects any change of the row's
times.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from wavefeed.manifests.annotations.segment import DIGITS, is_timed, within
from wavefeed.tables.column import Column, Derived
from wavefeed.tables.cut import check_span_inside, frames_in_span, part_in_time
from wavefeed.tables.file_names import is_array_name, locates_unnamed_bytes
from wavefeed.timeline.long_values import LongValues


@dataclass(frozen=True, eq=False)
class Uncut(Derived):
    """The values of the column `name`. Each covers `seconds` from `start` in its row's file."""

    name: str
    column: Column
    start: Column
    seconds: Column
    picks: Column | None = None
    """For the rows of a cut table, the row of `column` that each reads."""

    def picked(self, parents: Column) -> Self:
        return replace(self, picks=self.picks.picked(parents) if self.picks else parents)

    def within(self, start: Column, seconds: Column) -> Column:
        return _InSpan(self, start, seconds)

    def between(self, number: int, start: float, seconds: float) -> Any:
        number = self.picks.at(number) if self.picks else number
        return self.part(number, round(start - (self.start.at(number) or 0), DIGITS), seconds)

    @abstractmethod
    def part(self, number: int, offset: float, seconds: float) -> Any:
        """Return a part of one value. `offset` counts from the value's start."""


@dataclass(frozen=True, eq=False)
class _InSpan(Derived, Column):
    uncut: Uncut
    start: Column
    seconds: Column

    def at(self, number: int) -> Any:
        return self.uncut.between(number, self.start.at(number) or 0, self.seconds.at(number))

    def at_offset(self, number: int, offset: float) -> Any:
        return self.uncut.between(number, self.start.at_offset(number, offset) or 0, self.seconds.at(number))


@dataclass(frozen=True, eq=False, kw_only=True)
class TimedLists(Uncut):
    """Lists of timed items. A list is cut to the span, with times from the span's start. Other values are unchanged."""

    long_values: LongValues | None = None
    is_complete: bool = True
    """Whether the list is also right for a longer span. This is true for a transcript's words, and for a whole file."""

    def part(self, number: int, offset: float, seconds: float) -> Any:
        items: Any = self.long_values.items(number, offset, offset + seconds) if self.long_values else None
        if items is None and not is_timed(items := self.column.at(number)):
            return items
        if not self.is_complete:
            check_span_inside(self.name, offset, seconds, self.seconds.at(number))
        return within(items, offset, seconds)


@dataclass(frozen=True, eq=False, kw_only=True)
class Frames(Uncut):
    """Frame labels, given as a text of tokens, lists or an array. A path is unchanged: its file is cut when read."""

    rate: float
    long_values: LongValues | None = None

    def part(self, number: int, offset: float, seconds: float) -> Any:
        def choose(count: int) -> slice:
            return frames_in_span(self.name, count, self.rate, offset, seconds, self.seconds.at(number))

        if self.long_values and (frames := self.long_values.frames(number, choose)) is not None:
            return frames
        value = self.column.at(number)
        if isinstance(value, str):
            units = value.split()
            return (
                value if is_array_name(value) or locates_unnamed_bytes(value) else " ".join(units[choose(len(units))])
            )
        if value is None:
            return None
        frames = part_in_time(np.asarray(value), self.name, choose)
        return frames.tolist() if isinstance(value, list) else frames


@dataclass(frozen=True, eq=False, kw_only=True)
class FrameCounts(Uncut):
    """The lengths of the prepared arrays in the column `name`."""

    rate: float

    def part(self, number: int, offset: float, seconds: float) -> int | None:
        count: int | None = self.column.at(number)
        frames = count and frames_in_span(self.name, count, self.rate, offset, seconds, self.seconds.at(number))
        return int(frames.stop - frames.start) if frames else count
