"""Checking new values for columns that have a role, by the rules of a manifest."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from wavefeed.corpus.column_values import as_python
from wavefeed.corpus.columns import Numbers
from wavefeed.corpus.table import Table
from wavefeed.errors import warn
from wavefeed.faults import Fault
from wavefeed.index import role_values
from wavefeed.index.role_values import BadValues
from wavefeed.index.schema import KEY
from wavefeed.index.values import JSON
from wavefeed.manifests.chunk import Column, listed

_TEXT_ROLES = ("id", "audio", "text")
_NUMBER_ROLES = ("start", "duration", "channel")
END_CORRECTION = (
    "An `end` from with_columns or join now ends the row's segment, and release 0.1 ignored it. "
    "For that release's rows, give the column another name."
)


class NewRoles:
    """The columns with a role among `values`, which are new for the rows of these `numbers` in `table`."""

    def __init__(self, table: Table, numbers: Numbers, values: Mapping[str, Column]) -> None:
        self._table = table
        self._numbers = numbers
        self._values = values
        self.arrays: dict[str, pa.Array] = {}
        """As they are to be stored, for those rows. An end gives a start and a duration, and an id a `KEY`."""
        self.ended = 0
        """The rows whose times a new end has changed."""
        try:
            self._check()
        except BadValues as bad:
            raise self._fault(bad).as_error() from None
        if self.ended:
            warn(
                f"{table.name}: the new {table.end!r} makes segments of {self.ended:,} rows, as it would in a "
                "manifest. Give start and duration to say so without this warning, or give it another name."
            )

    def _check(self) -> None:
        for role in _TEXT_ROLES:
            if role in self._values:
                self.arrays[role] = role_values.checked_texts(self._given(role), role)
        if "id" in self.arrays:
            role_values.refuse(self.arrays["id"].is_null().to_numpy(zero_copy_only=False), "id", "must be text")
            self.arrays[KEY] = role_values.checksums(self.arrays["id"])
        numbers = {
            role: role_values.checked_numbers(self._given(role), role) for role in _NUMBER_ROLES if role in self._values
        }
        if self._table.end and self._table.end in self._values:
            numbers |= self._times_with_end(self._table.end, numbers)
        self.arrays |= {role: role_values.number_array(own, role) for role, own in numbers.items()}

    def _times_with_end(self, column: str, new: Mapping[str, role_values.Numbers]) -> dict[str, role_values.Numbers]:
        """The starts and durations, where some row's end or the start before it is new. Otherwise nothing."""
        ends = listed(self._given(column))
        start = new["start"] if "start" in new else self._before("start")
        duration = new["duration"] if "duration" in new else self._before("duration")
        new_end = [end != old for end, old in zip(ends, self._cells_before(column), strict=True)]
        moved = np.array(new_end, bool) | ~_same(start, self._before("start"))
        moved &= np.array([end is not None for end in ends], bool)

        end = role_values.checked_numbers([end if own else None for end, own in zip(ends, moved, strict=True)], "end")
        stated = duration if "duration" in new else np.where(moved, np.nan, duration)
        new_start, new_duration = role_values.checked_times(start, stated, end)
        self.ended = int((~_same(new_start, start) | ~_same(new_duration, duration)).sum())
        return {"start": new_start, "duration": new_duration} if self.ended else {}

    def _given(self, column: str) -> Column:
        values = self._values[column]
        if isinstance(values, pa.Array):
            return as_python(values) if values.type == JSON else values
        return list(map(_plain, values))

    def _before(self, role: str) -> role_values.Numbers:
        return np.array(self._cells_before(role), np.float64)

    def _cells_before(self, column: str) -> list[Any]:
        if column not in self._table.values:
            return [None] * len(self._numbers)
        return list(map(self._table.values[column].at, self._numbers.tolist()))

    def _fault(self, bad: BadValues) -> Fault:
        column = self._table.end if bad.role == "end" else bad.role
        value = listed(self._given(str(column)))[bad.rows[0]]
        place = self._table.place(int(self._numbers[bad.rows[0]]))
        return Fault(place, f"the new {bad.role} {bad.rule}, but it is {value!r}.")


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value


def _same(these: role_values.Numbers, those: role_values.Numbers) -> Any:
    return (these == those) | (np.isnan(these) & np.isnan(those))
