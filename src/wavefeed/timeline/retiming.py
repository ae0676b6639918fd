"""Updating the ids, words and frame labels of cut rows when `with_columns` or `join` gives them new times."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from wavefeed.audio.load import TOLERANCE_SECONDS
from wavefeed.manifests.annotations.segment import DIGITS
from wavefeed.manifests.tracks import TRACKS
from wavefeed.tables.column import Column, Derived
from wavefeed.tables.cut import ORIGINAL_START
from wavefeed.tables.field import Field
from wavefeed.tables.stored_fields import FORMER_CUT
from wavefeed.tables.table import Table
from wavefeed.tables.view import View
from wavefeed.timeline.ids import MovedIds
from wavefeed.timeline.timed_columns import with_frame_rates, with_timelines


def moved(rows: View, table: Table, changed: Collection[str]) -> Table:
    """Return `table`, which has new times for these cut rows, with the dependent columns updated, except `changed`."""
    before = rows.table
    start = table.column("start")
    after = rows.over([table])
    is_as_long = abs(after.durations() - rows.durations()) <= TOLERANCE_SECONDS
    fields: dict[str, Field | None] = {FORMER_CUT: None}
    if {"audio", TRACKS} & {*changed} and is_as_long.all() and not np.nan_to_num(after.floats("start")).any():
        # Each row now has a file that holds only its span. Its times count from a new origin, but nothing has moved.
        for name, field in table.fields.items():
            if name.startswith(ORIGINAL_START):
                fields[name] = field._replace(column=_Earlier(field.column, before.column("start")))
            elif field.timeline:
                fields[name] = field._replace(timeline=None)
        return table.with_fields(fields)
    for name, field in with_timelines(with_frame_rates(rows, strict=False), changed).table.fields.items():
        if field.timeline and not field.is_whole and name not in changed:
            fields[name] = field._replace(column=field.timeline.within(start, table.durations))
    if "id" not in changed:
        ids = MovedIds(before.column("id"), before.column("start"), before.durations, start, table.durations)
        fields["id"] = table.fields["id"]._replace(column=ids)
    return table.with_fields(fields)


@dataclass(frozen=True, eq=False)
class _Earlier(Derived, Column):
    times: Column
    by: Column

    def at(self, number: int) -> float:
        return float(round((self.times.at(number) or 0) - (self.by.at(number) or 0), DIGITS))
