"""The saved form of a stream's position. Users keep these in checkpoints, so it must load for good.

Its keys are the same whatever the sources, because torch.distributed.checkpoint loads by them. So all that it holds of
the sources is one value, as JSON text.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from wavefeed.errors import SettingError, whole_number
from wavefeed.loader.state import NO_STATE, STREAM_VERSIONS
from wavefeed.loader.stream.survey import Layout
from wavefeed.plan.budget import UNITS
from wavefeed.plan.stream.laps import Laps, Mark
from wavefeed.plan.stream.queues import Header
from wavefeed.plan.stream.sorting import SKETCH_HASHES

MATCHES = 3
"""What `SavedSource.count_matches` gives where nothing has changed."""


class Naming(NamedTuple):
    """What a mixture says of one source."""

    name: str
    is_named: bool
    """False if it is only called after its manifest, which may move."""
    share: str
    """The settings that decide its share, in words."""


@dataclass(frozen=True)
class SavedSource:
    """The fields up to `share` are as in `Naming`, and those from `units` to `sketch` as in `Header`."""

    name: str
    is_named: bool
    share: str
    weight: float | None
    """That from `set_weights`."""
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
    """For each queue, the turn and the identity of its `Mark`."""
    sketch_of_rows: list[int] = field(default_factory=list)
    """As in `Header`. Version 2 lacks it."""

    @classmethod
    def of(cls, naming: Naming, laps: Laps, taken: list[int], lead: float, weight: float | None) -> "SavedSource":
        header = laps.queues.header
        kept = {
            name: getattr(header, name)
            for name in ("units", "zones", "classes", "sizes", "digests", "members", "sketch", "sketch_of_rows")
        }
        marks = [list(laps.mark(queue, count)[1:]) for queue, count in enumerate(taken)]
        return cls(*naming, weight, lead, laps.salt, **kept, taken=taken, marks=marks)

    def __post_init__(self) -> None:
        is_sound = (
            len(self.classes) == len(self.sizes) == len(self.taken) == len(self.marks)
            and all(isinstance(count, int) and count >= 0 for count in self.taken)
            and all(0 <= turn < self.zones for turn, _ in self.marks)
            and self.zones in [2**power for power in range(13)]
            and min(self.sizes) > 0
            and math.isfinite(self.lead)
            and set(self.units) <= set(UNITS)
        )
        if not is_sound:
            raise ValueError("its counts do not fit its queues")

    @property
    def layout(self) -> Layout:
        return Layout(tuple(self.units), self.zones)

    def has_same_queues(self, header: Header) -> bool:
        return (self.members, self.classes, self.sizes) == (header.members, header.classes, header.sizes)

    def has_same_rows(self, header: Header) -> bool:
        """Whether their order is the same too, and their very lengths in each unit that is known of both."""
        shared = self.digests.keys() & header.digests.keys()
        return self.has_same_queues(header) and all(self.digests[name] == header.digests[name] for name in shared)

    def count_matches(self, naming: Naming, header: Header) -> int:
        """Return how many of its rows, their lengths and its weight are the same."""
        is_as_long = all(header.digests.get(unit, digest) == digest for unit, digest in self.digests.items())
        return (self.digests["rows"] == header.digests["rows"]) + is_as_long + (self.share == naming.share)

    def has_same_zones(self, header: Header) -> bool:
        """Whether a sample shows no row that is new, or is in another group of a shard."""
        return _has_nothing_new(header.sketch, self.sketch)

    def has_only_lost_rows(self, header: Header) -> bool:
        """No queue has grown, and a sample shows no new row. A few new ones may hide among many lost ones."""
        sizes = dict(zip(self.classes, self.sizes, strict=True))
        if any(size > sizes.get(own, 0) for own, size in zip(header.classes, header.sizes, strict=True)):
            return False
        if self.has_same_zones(header):
            return sum(header.sizes) < sum(self.sizes)
        return _has_nothing_new(header.sketch_of_rows, self.sketch_of_rows)

    def taken_of(self, laps: Laps) -> list[int]:
        """The counts at which queues that have lost rows go on."""
        each = zip(self.classes, self.sizes, self.taken, self.marks, strict=True)
        marks = {own: Mark(taken // size, *mark) for own, size, taken, mark in each}
        return [laps.taken_before(queue, marks[own]) for queue, own in enumerate(laps.queues.header.classes)]


def _has_nothing_new(sketch: list[int], before: list[int]) -> bool:
    sampled_up_to = before[-1] if len(before) == SKETCH_HASHES else math.inf
    return {one for one in sketch if one <= sampled_up_to} <= set(before)


class Saved(NamedTuple):
    step: int
    settings: Mapping[str, Any]
    sources: Sequence[SavedSource]

    @classmethod
    def of(cls, state: Mapping[str, Any], names_of_settings: Sequence[str]) -> "Saved":
        if not {"version", "step", "sources", *names_of_settings} <= state.keys():
            raise SettingError(NO_STATE)
        try:
            sources = [SavedSource(**own) for own in json.loads(state["sources"])]
        except (TypeError, ValueError) as error:
            raise SettingError(f"the state is damaged: its sources cannot be read ({error}).") from None
        step = whole_number("the state's step", state["step"], least=0)
        return cls(step, {name: state[name] for name in names_of_settings}, sources)

    def as_state(self) -> dict[str, Any]:
        sources = json.dumps([vars(source) for source in self.sources], separators=(",", ":"))
        return {"version": STREAM_VERSIONS[-1], "step": self.step, **self.settings, "sources": sources}
