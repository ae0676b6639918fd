"""A field: everything that is known about one column of a table."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from wavefeed.tables.column import Column
from wavefeed.tables.measure import Measure

ROOT = "wavefeed:root"
"""The hidden column of each row's root."""

Facts = dict[str, Any]
"""What `wavefeed.prepare` recorded about a column of arrays."""


class Visibility(Enum):
    LISTED = auto()
    CLEARED = auto()
    """It was set to None. Rows do not list it, but give None for it."""
    HIDDEN = auto()
    """It is wavefeed's, or is a role that the manifest has no column for."""


class Starts(Protocol):
    """Where each random chunk starts in each visit."""

    @property
    def min_lufs(self) -> float | None:
        """The loudness under which another start is tried."""

    def offsets(self, number: int, draw: float) -> Iterator[float]:
        """Yield a row's start in its recording for a draw from [0, 1), and then others to try if it is too quiet."""


class Timeline(Protocol):
    """The uncut values of a column that runs along the audio, such as words or frame labels."""

    def picked(self, parents: Column) -> "Timeline":
        """Return the timeline of a table whose rows are cut from these `parents`."""

    def within(self, start: Column, seconds: Column) -> Column:
        """Return the column of the values in each row's time span. `start` counts from the start of the file."""


class Field(NamedTuple):
    """A column with all that goes with it. A field is renamed, cut and stored as a whole."""

    column: Column
    visibility: Visibility = Visibility.LISTED
    aliases: tuple[str, ...] = ()
    """Its other names, such as the manifest's name for a role."""
    roots: Column | None = None
    """Where its relative paths start from, if that is not the row's root."""
    picks_root: bool = False
    names_source: bool = False
    """Whether `mix` wrote it."""

    facts: Facts | None = None
    """None unless it holds prepared arrays."""
    is_outdated: bool = False
    """Whether its prepared arrays were dropped, because the rows' audio has changed."""

    frame_rate: float | None = None
    """The frames a second, if it holds frame labels."""
    is_whole: bool = False
    """Whether the user has asked that it is never cut."""
    timeline: Timeline | None = None

    measure: Measure | None = None
    """For the duration: the stated values together with the probed ones."""
    starts: Starts | None = None
    """For the start of random chunks."""
    former: Column | None = None
    """The values that release 0.2 gave, if they differ. Only a state or a folder that does not match reads them."""


def hidden(column: Column) -> Field:
    return Field(column, Visibility.HIDDEN)
