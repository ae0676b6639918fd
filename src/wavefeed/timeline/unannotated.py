"""The time spans of rows about which their segments say nothing, such as those outside a UEM's regions."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from wavefeed.manifests.annotations.segment import UNANNOTATED, is_timed, times_of
from wavefeed.tables.table import Table


class Unannotated(NamedTuple):
    start: float
    end: float
    channel: int | None
    """The channel, or None for all channels."""


def unannotated_in(table: Table, number: int) -> list[Unannotated]:
    """Return the unannotated time spans of one row, sorted by start."""
    value: Any = table.column(UNANNOTATED).at(number)
    spans = []
    for item in value if is_timed(value) else ():
        if times := times_of(item):
            spans.append(Unannotated(times[0], math.inf if times[1] is None else times[1], item.get("channel")))
    return sorted(spans, key=lambda span: span.start)


def annotated_in(table: Table, number: int, seconds: float) -> Iterator[tuple[float, float]]:
    """Yield the start and the end of each time span of a row that is annotated on all its channels."""
    reached = 0.0
    for start, end, _ in [*unannotated_in(table, number), Unannotated(seconds, math.inf, None)]:
        if min(start, seconds) > reached:
            yield reached, min(start, seconds)
        reached = max(reached, end)
