"""An open index: cells by row number, read from the memory map."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from wavefeed.audio.load import probe_seconds
from wavefeed.corpus.durations import Durations
from wavefeed.corpus.fields import KEY, LINE
from wavefeed.corpus.index import Summary, read_index
from wavefeed.corpus.values import value_at
from wavefeed.errors import Error
from wavefeed.storage.files import is_relative


class Table:
    """It pickles as its paths, so every process that is sent one shares the same pages."""

    def __init__(self, name: str, index: Path, durations: Path, root: str) -> None:
        self._arguments = (name, index, durations, root)
        table = read_index(index)
        summary = Summary.of(table)
        self.name, self.root, self.size, self.columns = name, root, table.num_rows, tuple(summary.columns)
        self._arrays = dict(zip(table.column_names, table.columns, strict=True))
        self.stored_names = summary.aliases | {column: column for column in summary.columns}
        self.durations = Durations(self._arrays["duration"], durations)

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, self._arguments

    def cell(self, row: int, stored_name: str) -> Any:
        return value_at(self._arrays[stored_name], row)

    def place(self, row: int) -> str:
        """The start of a message about a row."""
        return f"{self.name}:{self.cell(row, LINE)}: row {self.cell(row, 'id')!r}"

    def keys(self) -> NDArray[np.uint32]:
        """A checksum of each row's id."""
        return np.asarray(self._arrays[KEY].to_numpy())

    def blank(self, stored_name: str) -> NDArray[np.bool_]:
        """Which rows of a text column are missing or empty."""
        return np.asarray(pc.fill_null(pc.equal(self._arrays[stored_name], ""), True).to_numpy())

    def location(self, row: int) -> str:
        """Where a row's audio is."""
        location: str | None = self.cell(row, "audio")
        if location is None:
            remedy = "Give it a path, or remove it."
            if "audio" not in self.columns:
                remedy = (
                    f"Name its column, one of {', '.join(map(repr, self.columns))}, with columns={{'audio': NAME}}."
                )
            raise Error(f"it has no audio. {remedy}")
        return os.path.join(self.root, location) if is_relative(location) else location

    def probe(self, row: int) -> float:
        """A row's duration, from its audio file."""
        return probe_seconds(self.location(row), self.cell(row, "start"))
