"""A cached number for each row that is costly to compute: a duration, a token count, the length of a side file."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from wavefeed.index.values import numbers_in
from wavefeed.problems import Problem
from wavefeed.storage.cache import locked, replacing
from wavefeed.storage.checksums import checksum_matches, write_checksum
from wavefeed.tables.column import Column, Numbers, Stored

Measurements = NDArray[np.float64]


class Measure(Column):
    """A column of `size` numbers. Each is computed at most once, and is then stored in `file` for all processes.

    NaN means that the number has not been requested yet, or that its row is bad. The numbers in `stated` come from the
    manifest, and are never computed.
    """

    def __init__(self, file: Path, size: int, stated: Stored | None = None) -> None:
        self.file = file
        self.stated = stated
        self.all_stated = stated is not None and not stated.array.null_count
        self._size = size
        self._known: Measurements | None = None

    @property
    def identity(self) -> str:
        return f"{self.file.parent.name}/{self.file.name}"

    def at(self, number: int) -> float | None:
        value = self.stated.at(number) if self.stated and self.all_stated else float(self.known()[number])
        return None if np.isnan(value) else value

    def values(self, numbers: Numbers) -> pa.Array:
        return pa.array(self.numbers(numbers), from_pandas=True)

    def numbers(self, numbers: Numbers, dtype: DTypeLike = np.float64, missing: float = np.nan) -> Measurements:
        """Return these rows' numbers, with NaN where unknown. If all are stated, the whole column is not copied."""
        if self.stated and self.all_stated and self._known is None:
            return self.stated.numbers(numbers)
        return self.known()[numbers]

    def release_pages(self) -> None:
        if self.stated:
            self.stated.release_pages()

    def known(self) -> Measurements:
        """Return the numbers of all rows as a read-only array, with NaN where unknown."""
        if self._known is None:
            if not self.all_stated and checksum_matches(self.file):
                self._known = np.load(self.file, mmap_mode="r")
            elif self.stated is None:
                self._known = np.full(self._size, np.nan)
            else:
                self._known = numbers_in(self.stated.array, np.float64, np.nan)
            self._known.setflags(write=False)
        return self._known

    def fill(self, numbers: Numbers, find: Callable[[Numbers], Iterable[float | Problem]]) -> dict[int, Problem]:
        """Call `find` for the rows whose numbers are unknown, and return the problems of bad rows by row number.

        One process does this while any others wait. The results so far are stored even after an error or Ctrl-C.
        """
        problems: dict[int, Problem] = {}
        if self.all_stated or not np.isnan(self.known()[numbers]).any():
            return problems
        with locked(self.file.with_suffix(".lock")):
            self._known = None  # another process may have done the work meanwhile
            values = np.array(self.known())
            missing = numbers[np.isnan(values[numbers])]
            try:
                for position, result in enumerate(find(missing)):
                    if isinstance(result, Problem):
                        problems[int(missing[position])] = result
                    else:
                        values[missing[position]] = result
            finally:
                if not np.isnan(values[missing]).all():
                    with replacing(self.file) as file:
                        np.save(file, values)
                    write_checksum(self.file)
                    self._known = None
        return problems

    def __reduce__(self) -> tuple[Any, ...]:
        return Measure, (self.file, self._size, self.stated)
