"""One row of a corpus."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from wavefeed.audio.load import TOLERANCE_SECONDS, Excerpt, load_clip
from wavefeed.audio.samples import Samples
from wavefeed.corpus.table import Table
from wavefeed.errors import ColumnError, Error, RowError, redacted
from wavefeed.storage.addresses import shown


class Row(Mapping[str, Any]):
    """A read-only mapping from column names to one row's values. A value that this row lacks is None."""

    __slots__ = ("_index", "_number", "_table", "_variant")

    def __init__(self, table: Table, number: int, index: int | None = None) -> None:
        """`number` is the row's place in `table`, and `index` its place in the corpus that it came from."""
        self._table, self._number, self._index = table, number, number if index is None else index
        self._variant: int | None = None
        """Which of the task's variants, such as speeds, the plan chose for this visit."""

    @property
    def id(self) -> str:
        """The manifest's id, or else the audio path as written."""
        return str(self._cell("id"))

    @property
    def duration(self) -> float:
        """Seconds. If the manifest does not say, the corpus's missing durations are probed first."""
        seconds: float | None = self._cell("duration")
        if seconds is None:
            seconds = float(self._table.durations.probe_all(self._table.probe)[self._number])
        if math.isnan(seconds):
            with blame(self):
                return self._table.probe(self._number)
        return seconds

    def audio(self, rate: int | None = None, *, channel: int | None = None) -> Samples:
        """One-dimensional float32 samples at `rate` (None keeps the file's), with full scale at 1.0.

        Channels are averaged, unless the caller or the row picks one.
        """
        return self._read(rate, channel, None)

    def path(self, column: str) -> str:
        """Where the file that `column` names is. A relative path starts from the corpus's root, as the audio's does."""
        with blame(self):
            if not isinstance(path := self[column], str | os.PathLike):
                raise Error(f"{column!r} must be a path, not {path!r}.")
            return self._table.resolve(self._number, os.fspath(path), column)

    def get(self, column: str, default: Any = None) -> Any:
        """The value, or `default` if the corpus lacks the column or this row lacks a value."""
        return default if column not in self or (value := self[column]) is None else value

    def __getitem__(self, column: str) -> Any:
        name = self._table.stored_names.get(column)
        if name is None:
            raise ColumnError(
                f"{self._place}: there is no column {column!r}. The columns are {', '.join(map(repr, self))}."
            )
        return self.duration if name == "duration" else self._cell(name)

    def __contains__(self, column: object) -> bool:
        return column in self._table.stored_names

    def __iter__(self) -> Iterator[str]:
        return iter(self._table.columns)

    def __len__(self) -> int:
        return len(self._table.columns)

    def __repr__(self) -> str:
        return f"<Row {self._place}>"

    @property
    def _place(self) -> str:
        """The start of a message about it."""
        return self._table.place(self._number)

    def _read(self, rate: int | None, channel: int | None, excerpt: Excerpt | None) -> Samples:
        with blame(self):
            stated, location = self._cell("duration"), self._table.location(self._number)
            channel = self._cell("channel") if channel is None else channel
            samples, rate = load_clip(location, rate, self._cell("start"), stated, channel, excerpt)
            if stated is None and not excerpt:
                probed, seconds = self._table.durations.known()[self._number], len(samples) / rate
                if abs(seconds - probed) > 2 * TOLERANCE_SECONDS:
                    raise Error(
                        f"{shown(location)} lasts {seconds:.2f} s, but lasted {probed:.2f} s when it was probed. "
                        "If the audio was meant to change, touch the manifest and open it again."
                    )
        return samples

    def _known_duration(self) -> float:
        """0 if it would have to be probed."""
        seconds = self._cell("duration") or float(self._table.durations.known()[self._number])
        return 0.0 if math.isnan(seconds) else seconds

    def _cell(self, stored_name: str) -> Any:
        return self._table.cell(self._number, stored_name)


def cause_of(row: Row, error: Exception) -> str:
    """The message for a row that is skipped."""
    if isinstance(error, RowError):
        return str(error)
    kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
    return redacted(f"{row._place}: {kind}{error}")


@contextmanager
def blame(row: Row) -> Iterator[None]:
    """Make any error from the block name `row`. Ours get its place as a prefix, and others as a note."""
    try:
        yield
    except RowError:
        raise
    except Error as error:
        raise RowError(f"{row._place}: {error}") from error.__cause__
    except Exception as error:
        note = f"Raised for {row._place}."
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)
        raise
