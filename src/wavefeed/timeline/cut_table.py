"""Making a table of time spans, which has its parent's columns."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from wavefeed.index.schema import KEY
from wavefeed.manifests.annotations.segment import DIGITS, UNANNOTATED
from wavefeed.tables.column import ABSENT, Column, Derived, Either
from wavefeed.tables.cut import ORIGINAL_SECONDS, ORIGINAL_START, span_columns
from wavefeed.tables.field import Field, hidden
from wavefeed.tables.measure import Measure
from wavefeed.tables.prepared import outdated
from wavefeed.tables.stored_fields import FORMER_CUT
from wavefeed.tables.table import Table
from wavefeed.timeline.ids import NumberedIds, SpanIds
from wavefeed.timeline.neighbours import ADJOINING, NEIGHBOUR_COLUMNS, REGION
from wavefeed.timeline.spans import CutSpans

RECORDING = "recording"


@dataclass(frozen=True, eq=False)
class Ends(Derived, Column):
    """The end of each row in its file, in seconds, for a manifest that has such a column."""

    start: Column
    seconds: Column

    def at(self, number: int) -> float | None:
        return self._end(number, self.start.at(number))

    def at_offset(self, number: int, offset: float) -> float | None:
        return self._end(number, self.start.at_offset(number, offset))

    def _end(self, number: int, start: float | None) -> float | None:
        seconds: float | None = self.seconds.at(number)
        return seconds and round((start or 0) + seconds, DIGITS)


def cut_table(
    spans: CutSpans,
    frame_rate_columns: list[str],
    *,
    without: Collection[str] = (),
    start: Field | None = None,
    adds_recording: bool = True,
) -> Table:
    """Return the table whose rows are these spans.

    Args:
        spans: The time spans, with their parent table.
        frame_rate_columns: The columns that `frame_rates=` names, in its order.
        without: The parent's columns that would be wrong for a span. They are dropped, unless the user has said how to
            cut them.
        start: The field of the starts, if they are not the stored ones.
        adds_recording: Whether to add the parent's id as the column `recording`.
    """
    parent, columns = spans.parent, spans.columns
    parents, seconds = columns["parent"], columns["duration"]
    start = start or parent.new_field("start", columns["start"])

    def inherited(field: Field) -> Field:
        timeline = field.timeline and not field.is_whole and field.timeline.picked(parents)
        column = timeline.within(start.column, seconds) if timeline else field.column.picked(parents)
        roots = field.roots and field.roots.picked(parents)
        return field._replace(column=column, roots=roots, timeline=timeline or None, former=None)

    table = Table(spans.size, parent.origin, {name: inherited(field) for name, field in parent.fields.items()})
    uncut = {name for name, field in parent.fields.items() if not (field.is_whole or field.frame_rate)}
    changes: dict[str, Field | None] = dict.fromkeys([*NEIGHBOUR_COLUMNS, *uncut & {*without, UNANNOTATED}])
    ids = SpanIds(spans.of_parents("id"), columns["start"], seconds, columns["repeat"], "@~" if start.starts else "@")
    former_ids = NumberedIds(parent.with_former_values().column("id").picked(parents), columns["ordinal"])
    durations = Measure(parent.cache_path(".npy", spans.file.path.name), spans.size, seconds)
    changes |= {
        "id": parent.new_field("id", ids, former=former_ids),
        "start": start,
        "duration": parent.new_field("duration", seconds, measure=durations),
        KEY: hidden(columns[KEY])._replace(former=columns.get("former key")),
        REGION: hidden(ADJOINING),
    }
    if parent.origin.end in parent.columns:
        changes[parent.origin.end] = parent.new_field(parent.origin.end, Ends(start.column, seconds))
    if adds_recording and RECORDING not in parent.columns:
        changes[RECORDING] = Field(spans.of_parents("id"), former=former_ids.parents)
    elif former := parent.fields.get(RECORDING, Field(ABSENT)).former:
        changes[RECORDING] = table.fields[RECORDING]._replace(former=former.picked(parents))

    for start_name, seconds_name in (ORIGINAL_START, ORIGINAL_SECONDS), *map(span_columns, parent.prepared):
        was_cut = spans.of_parents(seconds_name)
        changes[start_name] = hidden(Either(spans.of_parents(start_name), spans.of_parents("start"), was_cut))
        changes[seconds_name] = hidden(Either(was_cut, spans.of_parents("duration")))
    table = table.with_fields(changes)

    rates = {name: field.frame_rate for name, field in table.fields.items() if field.frame_rate}
    former_cuts = _FormerCuts(
        table.column("start"),
        table.column(ORIGINAL_START),
        table.column(ORIGINAL_SECONDS),
        {name: rates[name] for name in (*frame_rate_columns, *rates) if name in rates},
        sorted(name for name, field in table.fields.items() if field.is_whole),
    )
    table = table.with_fields({FORMER_CUT: hidden(ABSENT)._replace(former=former_cuts)})
    arrays = [name for name in table.prepared if name in uncut]
    fix = "Prepare the new rows, or name the arrays in frame_rates= to cut them, or in whole=."
    return outdated(table, arrays, fix)


@dataclass(frozen=True, eq=False)
class _FormerCuts(Column):
    """The description of each cut in the form of release 0.2. The receipts in that release's folders hash it."""

    start: Column
    original_start: Column
    original_seconds: Column
    frame_rates: dict[str, float]
    whole: list[str]

    def at(self, number: int) -> dict[str, Any]:
        file_start = self.original_start.at(number)
        start = round((self.start.at(number) or 0.0) - (file_start or 0), DIGITS)
        span = {"start": start, "of": self.original_seconds.at(number), "file_start": file_start}
        return span | {"frame_rates": self.frame_rates, "whole": self.whole}
