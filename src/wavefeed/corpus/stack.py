"""The tables behind a corpus, end to end. Most corpora have one."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from wavefeed.corpus.durations import Rows
from wavefeed.corpus.row import Row
from wavefeed.corpus.table import Table


class Stack:
    """Rows are numbered through all the tables, which have the same columns."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self.tables = tuple(tables)
        self.starts = list(accumulate((table.size for table in tables), initial=0))
        self.size, self.columns = self.starts[-1], tables[0].columns

    @property
    def name(self) -> str:
        names = list(dict.fromkeys(table.name for table in self.tables))
        return " + ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1:,} more"

    def row(self, number: int, index: int) -> Row:
        """`index` is the row's place in its corpus."""
        which = bisect_right(self.starts, number) - 1
        return Row(self.tables[which], number - self.starts[which], index)

    def parts(self, numbers: Rows) -> Iterator[tuple[Table, Rows | slice, Rows]]:
        """Each table, where in `numbers` its rows are, and its own numbers for them."""
        if len(self.tables) == 1:
            yield self.tables[0], slice(None), numbers
            return
        which = np.searchsorted(self.starts, numbers, side="right") - 1
        order = np.argsort(which, kind="stable")
        bounds = np.searchsorted(which[order], np.arange(len(self.starts)))
        for table, start, first, last in zip(self.tables, self.starts, bounds, bounds[1:], strict=False):
            yield table, order[first:last], numbers[order[first:last]] - start

    def gathered(self, numbers: Rows, values_of: Callable[[Table, Rows], Any], dtype: DTypeLike) -> NDArray[Any]:
        """One value for each of `numbers`, found a table at a time."""
        values = np.empty(len(numbers), dtype)
        for table, where, own in self.parts(numbers):
            if len(own):
                values[where] = values_of(table, own)
        return values

    def cache_file(self, suffix: str, *key: object) -> Path:
        """As `Table.cache_file`."""
        return self.tables[0].cache_file(suffix, *(str(table.durations.store) for table in self.tables[1:]), *key)
