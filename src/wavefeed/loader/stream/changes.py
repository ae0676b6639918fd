"""Matching a saved state's sources with a loader's, and saying what has changed."""

from collections.abc import Sequence
from typing import NamedTuple

from wavefeed.loader.stream.saved import Naming, SavedSource
from wavefeed.plan.stream.laps import Laps
from wavefeed.plan.stream.queues import Header


class Resumed(NamedTuple):
    """Where one source resumes."""

    taken: list[int]
    lead: float = 0.0
    change: str | None = None
    starts_again: bool = False

    @property
    def outcome(self) -> str:
        return "It starts at its top, in a new order." if self.starts_again else "It resumes where it was."


def matched(
    saved: Sequence[SavedSource], namings: Sequence[Naming], headers: Sequence[Header]
) -> list[SavedSource | None]:
    """The saved source for each present one.

    They are matched by name. One that has no name but its manifest's is also known by its rows.
    """
    left = {source.name: source for source in saved}
    matches = [left.pop(naming.name, None) for naming in namings]
    for number, (naming, header) in enumerate(zip(namings, headers, strict=True)):
        for name, source in left.items():
            may_be_renamed = matches[number] is None and not (source.is_named and naming.is_named)
            if may_be_renamed and (
                source.digests["rows"] == header.digests["rows"] or source.has_only_lost_rows(header)
            ):
                matches[number] = left.pop(name)
                break
    return matches


def resumed(name: str, saved: SavedSource | None, laps: Laps) -> Resumed:
    header = laps.queues.header
    top = [0] * len(header.sizes)
    if saved is None:
        return Resumed(top, change=f"the source {name!r} is new", starts_again=True)
    if saved.has_same_rows(header):
        return Resumed(saved.taken, saved.lead)
    if saved.has_same_queues(header):
        change = f"the rows of the source {name!r} have another order or slightly other lengths"
        return Resumed(saved.taken, saved.lead, change)
    before = sum(saved.sizes)
    if saved.has_only_lost_rows(header):
        change = f"the source {name!r} has lost {before - laps.queues.rows:,} of its {before:,} rows"
        if not saved.has_same_zones(header):
            change += ", and has other groups in its shards" + (", so some rows may repeat" if saved.zones > 1 else "")
        return Resumed(saved.taken_of(laps), saved.lead, change)
    change = f"the source {name!r} has other rows or other lengths ({before:,} rows before, {laps.queues.rows:,} now)"
    return Resumed(top, change=change, starts_again=True)


def changes_of_mixture(
    saved: Sequence[SavedSource], matches: Sequence[SavedSource | None], namings: Sequence[Naming]
) -> list[str]:
    """The sources that are gone, and those whose shares are set otherwise."""
    kept = {match.name for match in matches if match}
    changes = [f"the source {source.name!r} is gone" for source in saved if source.name not in kept]
    for match, naming in zip(matches, namings, strict=True):
        if match and match.share != naming.share:
            changes.append(f"the weight of {naming.name!r} was {match.share} and is {naming.share}")
    return changes
