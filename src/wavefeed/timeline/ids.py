"""The ids of cut rows: the parent's id and the time span in the file, as in talk@12.5-15."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.tables.column import Column, Derived, Numbers

_SPAN = re.compile(r"(?P<before>.*@)(?P<start>\d+(\.\d+)?)-\d+(\.\d+)?(?P<after>#\d+)?", re.DOTALL)


def _span_name(start: float, seconds: float) -> str:
    return "-".join(f"{round(time * 1e6) / 1e6:.6f}".rstrip("0").rstrip(".") for time in (start, start + seconds))


@dataclass(frozen=True, eq=False)
class SpanIds(Derived, Column):
    """The ids of cut rows. A second row with the same parent and span, such as another speaker's, ends in #2."""

    parents: Column
    start: Column
    seconds: Column
    repeat: Column
    mark: str = "@"

    def at(self, number: int) -> str:
        span = _span_name(self.start.at(number) or 0, self.seconds.at(number))
        repeat = self.repeat.at(number)
        return f"{self.parents.at(number)}{self.mark}{span}{f'#{repeat + 1}' if repeat else ''}"

    def values(self, numbers: Numbers) -> pa.Array:
        starts = self.start.numbers(numbers, missing=0)
        ends = starts + self.seconds.numbers(numbers)
        start, end = (pa.array(np.rint(times * 1e6) / 1e6).cast(pa.string()) for times in (starts, ends))
        ids = pc.binary_join_element_wise(self.parents.values(numbers), self.mark, start, "-", end, "")
        repeats = self.repeat.numbers(numbers, np.int64, 0)
        counts = pa.array(repeats + 1, mask=repeats == 0).cast(pa.string())
        return pc.binary_join_element_wise(ids, counts, "#", null_handling="skip")


@dataclass(frozen=True, eq=False)
class MovedIds(Derived, Column):
    """The ids of rows that have new times. An id that names no time span stays as it is."""

    ids: Column
    old_start: Column
    old_seconds: Column
    start: Column
    seconds: Column

    def at(self, number: int) -> str | None:
        key: str | None = self.ids.at(number)
        match = _SPAN.fullmatch(key or "")
        shift = (self.start.at(number) or 0) - (self.old_start.at(number) or 0)
        seconds = self.seconds.at(number)
        if not match or seconds is None or (not shift and seconds == self.old_seconds.at(number)):
            return key
        return f"{match['before']}{_span_name(float(match['start']) + shift, seconds)}{match['after'] or ''}"


@dataclass(frozen=True, eq=False)
class NumberedIds(Derived, Column):
    """The ids that release 0.2 gave: talk#0, talk#1 and so on."""

    parents: Column
    ordinals: Column

    def at(self, number: int) -> str:
        return f"{self.parents.at(number)}#{self.ordinals.at(number)}"
