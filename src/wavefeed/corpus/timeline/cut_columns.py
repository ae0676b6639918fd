"""The columns of a cut table. Each reads a row's parent when it is asked for a value."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.corpus.columns import Column, Numbers, Stored
from wavefeed.corpus.cut import Cut, frames_of, part_in_time
from wavefeed.corpus.file_names import is_array_name, is_nameless
from wavefeed.corpus.timeline.segment_file import SegmentFile
from wavefeed.corpus.timeline.stretches import Stretches
from wavefeed.index.schema import CUT
from wavefeed.manifests.annotations.segment import DIGITS, is_timed, within

_NEAR_ROWS = 1 << 20  # to take rows that lie further apart would copy too much of a column


@dataclass(frozen=True, eq=False)
class Picked(Column):
    """For each row, the value of `source` in the row that `picks` names. It serves for a table's roots too."""

    source: Any
    picks: Stored

    def at(self, number: int) -> Any:
        return self.source.at(self.picks.at(number))

    def take(self, numbers: Numbers) -> pa.Array | None:
        picks = self.picks.take(numbers)
        assert picks is not None
        distinct, places = np.unique(picks.to_numpy(), return_inverse=True)
        values = self.source.take(distinct) if distinct[-1] - distinct[0] < _NEAR_ROWS else None
        return None if values is None else values.take(places)


@dataclass(frozen=True, eq=False)
class Either(Column):
    """The value of `first`, or where that is None, of `second`."""

    first: Column
    second: Column

    def at(self, number: int) -> Any:
        value = self.first.at(number)
        return self.second.at(number) if value is None else value

    def take(self, numbers: Numbers) -> pa.Array | None:
        values = self.first.take(numbers)
        return None if values is None or values.null_count else values


@dataclass(frozen=True, eq=False)
class Numbered(Column):
    """The parent's id, and which of its stretches a row is: talk.mp3#0, talk.mp3#1 and so on."""

    ids: Column
    ordinals: Stored

    def at(self, number: int) -> str:
        return f"{self.ids.at(number)}#{self.ordinals.at(number)}"

    def take(self, numbers: Numbers) -> pa.Array | None:
        ids = self.ids.take(numbers)
        ordinals = self.ordinals.take(numbers)
        assert ordinals is not None
        return None if ids is None else pc.binary_join_element_wise(ids, ordinals.cast(pa.string()), "#")


@dataclass(frozen=True, eq=False)
class OfStretch(Column):
    """A column whose values depend on where in its parent a row starts, which each visit to a random chunk draws."""

    stretches: Stretches

    def at(self, number: int) -> Any:
        return self.drawn(number, self.stretches.offset(number))

    @abstractmethod
    def drawn(self, number: int, offset: float) -> Any: ...


@dataclass(frozen=True, eq=False)
class Start(OfStretch):
    """The start of a random chunk in its file. Those of other rows are stored."""

    def drawn(self, number: int, offset: float) -> float | None:
        if self.stretches.columns["start"].at(number) is None:
            return None
        parent_start: float = self.stretches.parent.values["start"].at(self.stretches.parent_of(number)) or 0
        return round(parent_start + offset, DIGITS)


@dataclass(frozen=True, eq=False)
class End(Start):
    """The end in the file, for a manifest that has a column of those."""

    def drawn(self, number: int, offset: float) -> float:
        return round((super().drawn(number, offset) or 0) + self.stretches.duration(number), DIGITS)


@dataclass(frozen=True, eq=False)
class Inherited(OfStretch):
    """The value that `source` gives a row. A list of things with times is cut to the row, and counts from its start."""

    source: Column

    def at(self, number: int) -> Any:
        value = self.source.at(number)
        return self.drawn(number, self.stretches.offset(number)) if isinstance(value, list) else value

    def drawn(self, number: int, offset: float) -> Any:
        value = self.source.at(number)
        return within(value, offset, self.stretches.duration(number)) if is_timed(value) else value

    def take(self, numbers: Numbers) -> pa.Array | None:
        return self.source.take(numbers)


@dataclass(frozen=True, eq=False)
class Frames(OfStretch):
    """A row's part of the frames that its parent has as words of a text or as lists. A path stays as it is."""

    source: Column
    name: str
    rate: float

    def drawn(self, number: int, offset: float) -> Any:
        def own(count: int) -> slice:
            seconds = self.stretches.duration(number)
            return frames_of(self.name, count, self.rate, offset, seconds, self.stretches.parent_duration(number))

        value = self.source.at(number)
        if isinstance(value, str):
            if is_array_name(value) or is_nameless(value):
                return value
            units = value.split()
            return " ".join(units[own(len(units))])
        if value is None:
            return None
        frames = part_in_time(np.asarray(value), self.name, own)
        return frames.tolist() if isinstance(value, list) else frames


@dataclass(frozen=True, eq=False)
class FrameCount(OfStretch):
    """How many of its parent's prepared frames a row has."""

    source: Column
    name: str
    rate: float

    def drawn(self, number: int, offset: float) -> int | None:
        count = self.source.at(number)
        if count is None:
            return None
        seconds = self.stretches.duration(number)
        own = frames_of(self.name, count, self.rate, offset, seconds, self.stretches.parent_duration(number))
        return int(own.stop - own.start)


@dataclass(frozen=True, eq=False)
class Cuts(OfStretch):
    """Each row's `Cut`."""

    frame_rates: dict[str, float]
    whole: list[str]

    def drawn(self, number: int, offset: float) -> Cut:
        parent = self.stretches.parent
        parent_number = self.stretches.parent_of(number)
        before: Cut | None = parent.values[CUT].at(parent_number) if CUT in parent.values else None
        if before is None:
            file_start = parent.values["start"].at(parent_number)
            before = Cut(
                start=0, of=self.stretches.parent_duration(number), file_start=file_start, frame_rates={}, whole=[]
            )
        return Cut(
            start=round(before["start"] + offset, DIGITS),
            of=before["of"],
            file_start=before["file_start"],
            frame_rates=before["frame_rates"] | self.frame_rates,
            whole=sorted({*before["whole"], *self.whole}),
        )


@dataclass(frozen=True, eq=False)
class SegmentsWithin(OfStretch):
    """The segments that sound in a chunk. The stretches hold where those of each one's parent lie in `segments`."""

    segments: SegmentFile

    def drawn(self, number: int, offset: float) -> Any:
        first = self.stretches.columns["first"].at(number)
        if first < 0:
            return None
        seconds = self.stretches.duration(number)
        starts, ends = self.segments.times(first, self.stretches.columns["stop"].at(number))
        near = first + np.flatnonzero((starts <= offset + seconds) & (ends >= offset))
        return within(list(map(self.segments.segment, near.tolist())), offset, seconds)
