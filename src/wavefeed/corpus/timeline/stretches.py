"""The file of a cut table: for each of its rows, which stretch of which parent it is."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from wavefeed.corpus.columns import ArrowFile, Numbers, Seconds, Stored
from wavefeed.corpus.predicates import floats_of
from wavefeed.corpus.row import Row, known_duration
from wavefeed.corpus.table import Table
from wavefeed.corpus.timeline.cached import Batch, Notes, cached_columns
from wavefeed.exact import microseconds
from wavefeed.index.column_file import notes_of
from wavefeed.index.role_values import number_array
from wavefeed.index.schema import KEY
from wavefeed.manifests.annotations.segment import DIGITS
from wavefeed.manifests.chunk import GROUP
from wavefeed.randomness import uniform

_BLOCK_SIZE = 250_000


class Found(NamedTuple):
    """Some stretches, by field. Those of one parent follow each other, and come together."""

    parents: Numbers
    offsets: Seconds
    """From each parent's start."""
    durations: Seconds
    more: dict[str, np.ndarray | pa.Array]
    """Other columns to keep for each."""
    drawn_by: Sequence[Numbers | int] = ()
    """Whatever else decides where each starts in a visit. A saved state is refused if it differs."""


@dataclass(frozen=True, eq=False)
class Stretches:
    """Stretches of the rows of `parent`, numbered as the rows of the table that is made of them."""

    parent: Table
    file: ArrowFile
    columns: dict[str, Stored] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", self.file.columns())

    @classmethod
    def cached(cls, parent: Table, key: object, find: Callable[[Notes], Iterable[Found]]) -> "Stretches":
        """Those that `find` gives. It counts what it leaves out in the notes that it is given, by the cause."""
        keys = parent.values[KEY].identity  # a row's id may have been replaced
        return cls(parent, cached_columns(parent, [key, keys], lambda notes: _batches(parent, find(notes))))

    def __len__(self) -> int:
        return int(self.file.contents.num_rows)

    @property
    def left_out(self) -> Notes:
        return Notes(notes_of(self.file.contents))

    def parent_of(self, number: int) -> int:
        return int(self.columns["parent"].at(number))

    def offset(self, number: int) -> float:
        return float(self.columns["offset"].at(number))

    def duration(self, number: int) -> float:
        return float(self.columns["duration"].at(number))

    def parent_duration(self, number: int) -> float:
        return known_duration(Row(self.parent, self.parent_of(number)))


def in_blocks(sizes: Numbers) -> Iterator[slice]:
    """Runs of things of these sizes, each of which is large enough to be worked on at once."""
    ends = np.cumsum(sizes + 1)
    first = 0
    while first < len(sizes):
        before = ends[first - 1] if first else 0
        stop = max(first + 1, int(np.searchsorted(ends, before + _BLOCK_SIZE, side="right")))
        yield slice(first, stop)
        first = stop


def places_in_runs(counts: Numbers) -> Numbers:
    """For runs of these sizes, each item's place in its own run."""
    places: Numbers = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return places


def _batches(parent: Table, found: Iterable[Found]) -> Iterator[Batch]:
    keys = parent.keys(np.arange(parent.size))
    groups = parent.groups(np.arange(parent.size)) if parent.summary.group_bytes else None
    for parents, offsets, durations, more, drawn_by in found:
        offsets = np.round(offsets, DIGITS)
        parent_starts = floats_of(parent, "start", parents)
        starts = np.round(np.nan_to_num(parent_starts) + offsets, DIGITS)
        # A row that is all of a whole file stays one, so that a file which outlasts its transcript is still refused.
        parent_seconds = parent.durations.known()[parents]
        is_all = (offsets == 0) & (abs(durations - parent_seconds) < 10.0**-DIGITS)
        starts[is_all & np.isnan(parent_starts)] = np.nan
        durations = np.where(is_all, parent_seconds, np.round(durations, DIGITS))
        run_starts = np.flatnonzero(np.diff(parents, prepend=-1))
        batch = {
            "parent": pa.array(parents),
            "offset": pa.array(offsets),
            "duration": pa.array(durations),
            "start": number_array(starts, "start"),
            "ordinal": pa.array(places_in_runs(np.diff(run_starts, append=len(parents))).astype(np.int32)),
            KEY: pa.array(_keys(keys[parents], microseconds(offsets), microseconds(durations), *drawn_by)),
        }
        if groups is not None:
            batch[GROUP] = pa.array(groups[parents])
        yield batch | {name: pa.array(values) for name, values in more.items()}


def _keys(of_parents: np.ndarray, *parts: Numbers | int) -> np.ndarray:
    """A checksum of each stretch, for saved states. It stands for its parent's id, its times and how it is drawn."""
    mixed = np.zeros(len(of_parents), np.int64)
    for part in (of_parents, *parts):
        mixed = (uniform(mixed + part, "stretch") * 2**53).astype(np.int64)
    return mixed.astype(np.uint32)
