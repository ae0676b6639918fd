"""A field: one column of a table together with its metadata."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from wavefeed.tables.column import Column
from wavefeed.tables.measure import Measure

ROOT = "wavefeed:root"
"""The hidden column of each row's root."""

PreparedFacts = dict[str, Any]
"""The metadata that `wavefeed.prepare` recorded about a column of arrays."""


class Visibility(Enum):
    LISTED = auto()
    CLEARED = auto()
    """The user set the column to None. Rows do not list it, but return None for it."""
    HIDDEN = auto()
    """The column is internal to wavefeed, or is a role that the manifest has no column for."""


class Starts(Protocol):
    """The rule that chooses the start of each random chunk in each visit."""

    @property
    def min_lufs(self) -> float | None:
        """The loudness below which another start is tried."""

    def offsets(self, number: int, draw: float) -> Iterator[float]:
        """Yield a row's start in its recording for a random `draw` in [0, 1), then others to try if it is too quiet."""


class Timeline(Protocol):
    """The uncut values of a column that runs along the audio, such as words or frame labels."""

    def picked(self, parents: Column) -> "Timeline":
        """Return the timeline of a table whose rows are cut from these `parents`."""

    def within(self, start: Column, seconds: Column) -> Column:
        """Return the column of the values in each row's time span. `start` counts from the start of the file."""


class Field(NamedTuple):
    """A column together with its metadata. A field is renamed, cut and stored as a whole."""

    column: Column
    visibility: Visibility = Visibility.LISTED
    aliases: tuple[str, ...] = ()
    """The column's other names, such as the manifest's name for a role."""
    roots: Column | None = None
    """The roots of the column's relative paths, if they differ from the row's root."""
    picks_root: bool = False
    names_source: bool = False
    """Whether `mix` wrote the column to name each row's source."""

    facts: PreparedFacts | None = None
    """The metadata of the prepared arrays, or None if the column holds none."""
    is_outdated: bool = False
    """Whether the column's prepared arrays were dropped, because the rows' audio has changed."""

    frame_rate: float | None = None
    """The frames per second, if the column holds frame labels."""
    is_whole: bool = False
    """Whether the user named the column in `whole=`, so that it is never cut."""
    timeline: Timeline | None = None

    measure: Measure | None = None
    """The durations from the manifest together with the probed ones. Only the field `duration` has this."""
    starts: Starts | None = None
    """The rule for the starts of random chunks. Only the field `start` has this."""
    former: Column | None = None
    """The values that release 0.2 gave, if they differ. Read only if a saved state or a folder does not match."""


def hidden(column: Column) -> Field:
    return Field(column, Visibility.HIDDEN)
