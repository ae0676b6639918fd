"""The saved form of a stream's position. Users keep these in checkpoints, so every version must always load.

The keys do not depend on the sources, because torch.distributed.checkpoint loads by key. So all sources are stored in
one value, as JSON text.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from wavefeed.errors import SettingError, whole_number
from wavefeed.loader.state import NO_STATE, STREAM_VERSIONS
from wavefeed.loader.stream.survey import QueueLayout
from wavefeed.plan.budget import UNITS
from wavefeed.plan.stream.passes import PassOrder, QueueMark
from wavefeed.plan.stream.queues import QueueHeader
from wavefeed.plan.stream.sorting import SKETCH_HASHES

FULL_MATCH = 3
"""The result of `SavedSource.count_matches` if nothing has changed."""


class SourceInfo(NamedTuple):
    """What a mixture says of one source."""

    name: str
    is_named: bool
    """False if the source is only named after its manifest, which may move."""
    share: str
    """The settings that decide the source's weight, in words."""


@dataclass(frozen=True)
class SavedSource:
    """One source in a saved state. The field names are stored, so they must not change.

    The fields up to `share` are as in `SourceInfo`, and those from `units` to `sketch` as in `QueueHeader`.
    """

    name: str
    is_named: bool
    share: str
    weight: float | None
    """The weight from `set_weights`, or None."""
    lead: float
    salt: int
    units: list[str]
    zones: int
    classes: list[int]
    sizes: list[int]
    digests: dict[str, str]
    members: str
    sketch: list[int]
    taken: list[int]
    marks: list[list[int]]
    """For each queue, the `zones_done` and `identity` of its `QueueMark`."""
    sketch_of_rows: list[int] = field(default_factory=list)
    """As in `QueueHeader`. Version 2 lacks it."""

    @classmethod
    def of(
        cls, info: SourceInfo, pass_order: PassOrder, taken: list[int], lead: float, weight: float | None
    ) -> "SavedSource":
        header = pass_order.queues.header
        kept = {
            name: getattr(header, name)
            for name in ("units", "zones", "classes", "sizes", "digests", "members", "sketch", "sketch_of_rows")
        }
        marks = [list(pass_order.mark(queue, count)[1:]) for queue, count in enumerate(taken)]
        return cls(*info, weight, lead, pass_order.salt, **kept, taken=taken, marks=marks)

    def __post_init__(self) -> None:
        is_valid = (
            len(self.classes) == len(self.sizes) == len(self.taken) == len(self.marks)
            and all(isinstance(count, int) and count >= 0 for count in self.taken)
            and all(0 <= zones_done < self.zones for zones_done, _ in self.marks)
            and self.zones in [2**power for power in range(13)]
            and min(self.sizes) > 0
            and math.isfinite(self.lead)
            and set(self.units) <= set(UNITS)
        )
        if not is_valid:
            raise ValueError("its counts do not fit its queues")

    @property
    def layout(self) -> QueueLayout:
        return QueueLayout(tuple(self.units), self.zones)

    def has_same_queues(self, header: QueueHeader) -> bool:
        return (self.members, self.classes, self.sizes) == (header.members, header.classes, header.sizes)

    def has_same_rows(self, header: QueueHeader) -> bool:
        """Return whether the queues, the rows' order, and the exact lengths in each common unit are all the same."""
        shared = self.digests.keys() & header.digests.keys()
        return self.has_same_queues(header) and all(self.digests[name] == header.digests[name] for name in shared)

    def count_matches(self, info: SourceInfo, header: QueueHeader) -> int:
        """Return how many of three things are unchanged: the rows, their lengths and the weight."""
        has_same_lengths = all(header.digests.get(unit, digest) == digest for unit, digest in self.digests.items())
        return (self.digests["rows"] == header.digests["rows"]) + has_same_lengths + (self.share == info.share)

    def has_same_zones(self, header: QueueHeader) -> bool:
        """Return whether a sample shows no row that is new or has moved to another shard group."""
        return _has_nothing_new(header.sketch, self.sketch)

    def has_only_lost_rows(self, header: QueueHeader) -> bool:
        """Return whether no queue has grown and a sample shows no new row. A few new rows may go unnoticed."""
        sizes = dict(zip(self.classes, self.sizes, strict=True))
        if any(size > sizes.get(row_class, 0) for row_class, size in zip(header.classes, header.sizes, strict=True)):
            return False
        if self.has_same_zones(header):
            return sum(header.sizes) < sum(self.sizes)
        return _has_nothing_new(header.sketch_of_rows, self.sketch_of_rows)

    def taken_of(self, pass_order: PassOrder) -> list[int]:
        """Return the count at which each queue resumes, after the source has lost rows."""
        queues = zip(self.classes, self.sizes, self.taken, self.marks, strict=True)
        marks = {row_class: QueueMark(taken // size, *mark) for row_class, size, taken, mark in queues}
        return [
            pass_order.taken_before(queue, marks[row_class])
            for queue, row_class in enumerate(pass_order.queues.header.classes)
        ]


def _has_nothing_new(sketch: list[int], before: list[int]) -> bool:
    sampled_up_to = before[-1] if len(before) == SKETCH_HASHES else math.inf
    return {value for value in sketch if value <= sampled_up_to} <= set(before)


class SavedStream(NamedTuple):
    """A stream's saved state, parsed."""

    step: int
    settings: Mapping[str, Any]
    sources: Sequence[SavedSource]

    @classmethod
    def of(cls, state: Mapping[str, Any], names_of_settings: Sequence[str]) -> "SavedStream":
        if not {"version", "step", "sources", *names_of_settings} <= state.keys():
            raise SettingError(NO_STATE)
        try:
            sources = [SavedSource(**fields) for fields in json.loads(state["sources"])]
        except (TypeError, ValueError) as error:
            raise SettingError(f"the state is damaged: its sources cannot be read ({error}).") from None
        step = whole_number("the state's step", state["step"], minimum=0)
        return cls(step, {name: state[name] for name in names_of_settings}, sources)

    def as_state(self) -> dict[str, Any]:
        sources = json.dumps([vars(source) for source in self.sources], separators=(",", ":"))
        return {"version": STREAM_VERSIONS[-1], "step": self.step, **self.settings, "sources": sources}
