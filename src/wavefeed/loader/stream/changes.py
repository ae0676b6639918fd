"""Matching a saved state's sources with a loader's, and saying what has changed."""

from collections.abc import Sequence
from typing import NamedTuple

from wavefeed.loader.stream.saved import SavedSource, SourceInfo
from wavefeed.plan.stream.passes import PassOrder
from wavefeed.plan.stream.queues import QueueHeader


class SourceResume(NamedTuple):
    """Where one source resumes."""

    taken: list[int]
    lead: float = 0.0
    change: str | None = None
    starts_again: bool = False

    @property
    def outcome(self) -> str:
        return "It starts over, in a new order." if self.starts_again else "It resumes where it was."


def matched(
    saved: Sequence[SavedSource], infos: Sequence[SourceInfo], headers: Sequence[QueueHeader]
) -> list[SavedSource | None]:
    """Return the saved source for each present source, or None for a new one.

    Sources are matched by name. A source that is only named after its manifest is also matched by its rows.
    """
    left = {source.name: source for source in saved}
    matches = [left.pop(info.name, None) for info in infos]
    for number, (info, header) in enumerate(zip(infos, headers, strict=True)):
        for name, source in left.items():
            may_be_renamed = matches[number] is None and not (source.is_named and info.is_named)
            if may_be_renamed and (
                source.digests["rows"] == header.digests["rows"] or source.has_only_lost_rows(header)
            ):
                matches[number] = left.pop(name)
                break
    return matches


def resumed(name: str, saved: SavedSource | None, pass_order: PassOrder) -> SourceResume:
    """Return where a source resumes, and what has changed since it was saved."""
    header = pass_order.queues.header
    beginning = [0] * len(header.sizes)
    if saved is None:
        return SourceResume(beginning, change=f"the source {name!r} is new", starts_again=True)
    if saved.has_same_rows(header):
        return SourceResume(saved.taken, saved.lead)
    if saved.has_same_queues(header):
        change = f"the rows of the source {name!r} have another order or slightly different lengths"
        return SourceResume(saved.taken, saved.lead, change)
    before = sum(saved.sizes)
    if saved.has_only_lost_rows(header):
        change = f"the source {name!r} has lost {before - pass_order.queues.rows:,} of its {before:,} rows"
        if not saved.has_same_zones(header):
            change += ", and has other groups in its shards" + (", so some rows may repeat" if saved.zones > 1 else "")
        return SourceResume(saved.taken_of(pass_order), saved.lead, change)
    change = (
        f"the source {name!r} has different rows or lengths ({before:,} rows before, {pass_order.queues.rows:,} now)"
    )
    return SourceResume(beginning, change=change, starts_again=True)


def changes_of_mixture(
    saved: Sequence[SavedSource], matches: Sequence[SavedSource | None], infos: Sequence[SourceInfo]
) -> list[str]:
    """Return a description of each source that was removed, or whose weight is set differently."""
    kept = {match.name for match in matches if match}
    changes = [f"the source {source.name!r} is gone" for source in saved if source.name not in kept]
    for match, info in zip(matches, infos, strict=True):
        if match and match.share != info.share:
            changes.append(f"the weight of {info.name!r} was {match.share} and is {info.share}")
    return changes
