"""Checking new values for columns that have a role, by the rules of a manifest."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from wavefeed.index import role_values
from wavefeed.index.role_values import BadValues, Floats
from wavefeed.index.schema import KEY
from wavefeed.index.values import JSON, as_python, flags_in
from wavefeed.manifests.chunk import Column, listed
from wavefeed.problems import Problem
from wavefeed.tables.view import View

_TEXT_ROLES = ("id", "audio", "text")
_NUMBER_ROLES = ("start", "duration", "channel")


class NewRoles:
    """The checked values of those new columns that have a role. `values` has the new columns for rows of one table."""

    def __init__(self, rows: View, values: Mapping[str, pa.Array]) -> None:
        self._rows = rows
        self._values = values
        self._end = rows.table.origin.end
        self.arrays: dict[str, pa.Array] = {}
        """The columns in their stored form. An end is converted to a start and a duration, and an id adds a `KEY`."""
        try:
            self._check()
        except BadValues as bad:
            value = listed(self._given(str(self._end if bad.role == "end" else bad.role)))[bad.rows[0]]
            raise Problem(
                rows.place(bad.rows[0]), f"the new {bad.role} {bad.rule}, but it is {value!r}."
            ).as_error() from None

    def _check(self) -> None:
        for role in filter(self._values.__contains__, _TEXT_ROLES):
            self.arrays[role] = role_values.checked_texts(self._given(role), role)
        if "id" in self.arrays:
            role_values.raise_for_rows(flags_in(self.arrays["id"].is_null()), "id", "must be text")
            self.arrays[KEY] = role_values.checksums(self.arrays["id"])
        roles = filter(self._values.__contains__, _NUMBER_ROLES)
        numbers = {role: role_values.checked_numbers(self._given(role), role) for role in roles}
        if self._end and self._end in self._values:
            numbers |= self._times_with_end(self._end, numbers)
        self.arrays |= {role: role_values.number_array(values, role) for role, values in numbers.items()}

    def _times_with_end(self, column: str, new: Mapping[str, Floats]) -> dict[str, Floats]:
        """Return the starts and durations that follow from the ends, if any row has a new end or a new start."""
        ends = listed(self._given(column))
        old_start = self._rows.floats("start")
        start = new.get("start", old_start)
        duration = new.get("duration", self._rows.table.fields["duration"].column.numbers(self._rows.numbers()))
        is_new = [end != old for end, old in zip(ends, as_python(self._rows.values(column)), strict=True)]
        is_moved = (np.array(is_new, bool) | ~_same(start, old_start)) & [end is not None for end in ends]

        given = [end if moved else None for end, moved in zip(ends, is_moved, strict=True)]
        stated = duration if "duration" in new else np.where(is_moved, np.nan, duration)
        new_start, new_duration = role_values.checked_times(start, stated, role_values.checked_numbers(given, "end"))
        is_same = _same(new_start, start) & _same(new_duration, duration)
        return {} if is_same.all() else {"start": new_start, "duration": new_duration}

    def _given(self, column: str) -> Column:
        values = self._values[column]
        return as_python(values) if values.type == JSON else values


def _same(first: Floats, second: Floats) -> np.ndarray:
    return np.isclose(first, second, rtol=0, atol=0, equal_nan=True)
