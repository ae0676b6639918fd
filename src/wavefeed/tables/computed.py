"""A column that a user's function computes whenever it is read."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, BinaryIO

import cloudpickle
import numpy as np

from wavefeed.tables.column import Column, Numbers
from wavefeed.tables.row import Row
from wavefeed.tables.selection import RowRun, Selection, TableSlots
from wavefeed.tables.table import Table
from wavefeed.tables.view import View

_ROWS_AT_ONCE = 1 << 12
_LARGEST_PICKLED_RUN = 1 << 16


@dataclass(frozen=True, eq=False)
class Positions:
    """The position of each row in the view that `with_columns` was called on. Computed when `index` is first read."""

    selection: Selection
    slots: TableSlots

    @classmethod
    def of(cls, view: View) -> "Positions":
        """Return the positions for a view. Long runs are written to the cache, so that workers need no copy."""

        def write(run: RowRun, file: BinaryIO) -> None:
            file.write((run.numbers() - run.start).astype(RowRun.stored_type(run.stop - run.start)).data)

        def in_cache(run: RowRun) -> RowRun:
            if run.file or run.chosen is None or len(run) <= _LARGEST_PICKLED_RUN:
                return run
            key = [run.key, run.stop - run.start]
            return RowRun.of_file(run.start, run.stop, view.cached(".rows", None, key, partial(write, run)))

        return cls(Selection(list(map(in_cache, view.selection.runs))), view.slots)

    def find(self, table: int, number: int) -> int:
        """Return the first position of a row, given the index of its table in the view."""
        return int(self._by_table[table][number])

    @cached_property
    def _by_table(self) -> list[Numbers]:
        all_positions = np.arange(len(self.selection))
        by_table = []
        for positions, numbers in self.slots.split(self.selection.numbers()):
            by_table.append(np.full(numbers.max(initial=-1) + 1, len(all_positions)))
            np.minimum.at(by_table[-1], numbers, all_positions[positions])
        return by_table

    def __reduce__(self) -> tuple[Any, ...]:
        return Positions, (self.selection, self.slots)


@dataclass(frozen=True, eq=False)
class Computed(Column):
    """A column whose values are the results of a function of each row."""

    table: Table
    function: Callable[[Row], Any]
    position_of: Callable[[int], int] | None = None
    """A function from a row's number to its `index`."""

    def at(self, number: int) -> Any:
        return self.function(Row(self.table, number, self.position_of))

    def at_offset(self, number: int, offset: float) -> Any:
        return self.function(Row(self.table, number, self.position_of, offset=offset))

    def each(self, numbers: Numbers) -> list[Any]:
        """Return the function's results. The columns that it reads are loaded for many rows at once."""
        probe = View([self.table], numbers).probe_once
        results: list[Any] = []
        for first in range(0, len(numbers), _ROWS_AT_ONCE):
            block = numbers[first : first + _ROWS_AT_ONCE]
            fields = {
                name: old._replace(column=_ReadAhead(old.column, block)) for name, old in self.table.fields.items()
            }
            row = Row(self.table.with_fields(fields), 0, self.position_of, probe_corpus=probe)
            for row.number in block.tolist():  # one Row object is reused, for speed
                results.append(self.function(row))
        return results

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the function by value, so that a lambda also works with the standard pickle module."""
        return _unpickled, (self.table, cloudpickle.dumps(self.function), self.position_of)


def _unpickled(table: Table, function: bytes, position_of: Callable[[int], int] | None) -> Computed:
    return Computed(table, pickle.loads(function), position_of)


class _ReadAhead(Column):
    """A column that loads the values of all rows in `numbers` when the first value is read."""

    def __init__(self, column: Column, numbers: Numbers) -> None:
        self._column = column
        self._numbers = numbers

    def at(self, number: int) -> Any:
        try:
            by_number = dict(zip(self._numbers.tolist(), self._column.each(self._numbers), strict=True))
            vars(self)["at"] = by_number.__getitem__
        except Exception:  # the bad value may be in a row for which the function never reads it
            vars(self)["at"] = self._column.at
        return self.at(number)
