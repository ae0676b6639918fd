"""The one cache of numbers that are costly to find for each row: durations, token counts, lengths of side files."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.columns import Numbers, Stored
from wavefeed.faults import Fault
from wavefeed.index.values import numbers_at, numbers_in
from wavefeed.storage.cache import locked, replacing
from wavefeed.storage.seals import is_sound, seal

Floats = NDArray[np.float64]


class Measure:
    """A number for each of `size` rows. Each is found at most once, and is then kept in `file` for all processes.

    NaN stands for a number that is not known: nobody has asked for it, or its row is at fault. Those in `stated` are
    known from the start.
    """

    def __init__(self, file: Path, size: int, stated: Stored | None = None) -> None:
        self.file = file
        self._size = size
        self.stated_column = stated
        self._known: Floats | None = None

    @property
    def all_stated(self) -> bool:
        return self.stated_column is not None and not self.stated_column.array.null_count

    def stated_at(self, numbers: Numbers) -> Floats:
        """Those of these rows that never had to be found."""
        if self.stated_column is None:
            return np.full(len(numbers), np.nan)
        return numbers_at(self.stated_column.array, numbers, np.float64, np.nan)

    def at(self, numbers: Numbers) -> Floats:
        """What is known of these rows. A column that states all is not copied whole for that."""
        return self.stated_at(numbers) if self.all_stated and self._known is None else self.known()[numbers]

    def known(self) -> Floats:
        """All that is known so far, read-only."""
        if self._known is None:
            if not self.all_stated and is_sound(self.file):
                self._known = np.load(self.file, mmap_mode="r")
            elif self.stated_column is None:
                self._known = np.full(self._size, np.nan)
            else:
                self._known = numbers_in(self.stated_column.array, np.float64, np.nan)
            self._known.setflags(write=False)
        return self._known

    def fill(self, numbers: Numbers, find: Callable[[Numbers], Iterable[float | Fault]]) -> dict[int, Fault]:
        """Have `find` give the unknown ones among these rows, and return its faults by their rows' numbers.

        One process does that while any others wait. Whatever it has found is kept, also after an error or Ctrl-C.
        """
        faults: dict[int, Fault] = {}
        if self.all_stated or not np.isnan(self.known()[numbers]).any():
            return faults
        with locked(self.file.with_suffix(".lock")):
            self._known = None  # another process may have done the work meanwhile
            values = np.array(self.known())
            missing = numbers[np.isnan(values[numbers])]
            try:
                for place, found in enumerate(find(missing)):
                    if isinstance(found, Fault):
                        faults[int(missing[place])] = found
                    else:
                        values[missing[place]] = found
            finally:
                if not np.isnan(values[missing]).all():
                    with replacing(self.file) as file:
                        np.save(file, values)
                    seal(self.file)
                    self._known = None
        return faults

    def __reduce__(self) -> tuple[Any, ...]:
        return Measure, (self.file, self._size, self.stated_column)
