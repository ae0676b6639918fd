"""The file behind a cut table, which has each row's parent and time span."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from wavefeed.exact import microseconds
from wavefeed.index.column_file import notes_of
from wavefeed.index.role_values import number_array
from wavefeed.index.schema import KEY
from wavefeed.manifests.annotations.segment import DIGITS
from wavefeed.randomness import uniform
from wavefeed.tables.column import ArrowFile, Column, Numbers, Seconds
from wavefeed.tables.table import Table
from wavefeed.tables.view import ColumnBatch, View
from wavefeed.timeline.causes import DropCounts

VERSION = 2  # part of each file's name: increase it whenever the same call would give a different file
_BLOCK_SIZE = 250_000


class SpanBlock(NamedTuple):
    """A block of spans, as one array for each field. The spans of one parent are consecutive, and in one block."""

    parents: Numbers
    offsets: Seconds
    """The seconds from each parent's start."""
    durations: Seconds
    more: dict[str, np.ndarray | pa.Array]
    """Other columns to keep."""
    random_inputs: Sequence[Numbers | int] = ()
    """All other values that decide the start of a random chunk. A saved state does not load if they differ."""


class CutSpans:
    """Time spans of the rows of `parent`, numbered as the rows of the table that is made of them."""

    def __init__(self, parent: Table, file: ArrowFile) -> None:
        self.parent = parent
        self.file = file
        self.identity = file.identity
        self.columns = file.columns()
        self.size: int = file.contents.num_rows

    @classmethod
    def cached(
        cls, rows: View, columns: list[str], key: object, find: Callable[[DropCounts], Iterable[SpanBlock]]
    ) -> "CutSpans":
        """Return the spans that `find` yields, cached under these rows' `columns`. `find` counts what it drops."""
        dropped = DropCounts()
        file = rows.cached_columns(
            [KEY, "start", *columns], [VERSION, key], lambda: _batches(rows.table, find(dropped)), dropped
        )
        return cls(rows.table, file)

    @property
    def dropped(self) -> DropCounts:
        return DropCounts(notes_of(self.file.contents))

    def of_parents(self, name: str) -> Column:
        """Return the column that has, for each span, its parent's value."""
        return self.parent.column(name).picked(self.columns["parent"])


def in_blocks(sizes: Numbers) -> Iterator[slice]:
    """Yield slices that divide items of these sizes into blocks of about `_BLOCK_SIZE`, to process at once."""
    ends = np.cumsum(sizes + 1)
    first = 0
    while first < len(sizes):
        before = ends[first - 1] if first else 0
        stop = max(first + 1, int(np.searchsorted(ends, before + _BLOCK_SIZE, side="right")))
        yield slice(first, stop)
        first = stop


def positions_in_runs(counts: Numbers) -> Numbers:
    """Return, for runs of these sizes, each item's position in its run."""
    positions: Numbers = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return positions


def _batches(parent: Table, found: Iterable[SpanBlock]) -> Iterator[ColumnBatch]:
    former_keys = parent.fields[KEY].former
    for parents, offsets, durations, more, random_inputs in found:
        offsets = np.round(offsets, DIGITS)
        parent_starts = parent.column("start").numbers(parents)
        starts = np.round(np.nan_to_num(parent_starts) + offsets, DIGITS)
        # A span that covers a whole file gets no start, so that a file longer than its stated duration is an error.
        parent_seconds = parent.durations.known()[parents]
        is_all = (offsets == 0) & (abs(durations - parent_seconds) < 10.0**-DIGITS)
        starts[is_all & np.isnan(parent_starts)] = np.nan
        durations = np.where(is_all, parent_seconds, np.round(durations, DIGITS))
        times = [microseconds(offsets), microseconds(durations)]
        run_starts = np.flatnonzero(np.diff(parents, prepend=-1))
        batch = {
            "parent": parents,
            "offset": offsets,
            "duration": durations,
            "ordinal": positions_in_runs(np.diff(run_starts, append=len(parents))).astype(np.int32),
            "repeat": _repeats(parents, *times),
            KEY: _keys(parent.keys(parents), *times, *random_inputs),
        }
        if former_keys:
            batch["former key"] = _keys(former_keys.numbers(parents, np.uint32, 0), *times, *random_inputs)
        yield {name: pa.array(values) for name, values in (batch | more).items()} | {
            "start": number_array(starts, "start")
        }


def _repeats(parents: Numbers, offsets: Numbers, durations: Numbers) -> np.ndarray:
    """Return, for each span, how many earlier spans have the same parent and times."""
    repeats = np.zeros(len(parents), np.int16)
    if ((parents[1:] == parents[:-1]) & (offsets[1:] <= offsets[:-1])).any():
        order = np.lexsort((durations, offsets, parents))
        firsts = np.flatnonzero(np.diff(np.stack([parents, offsets, durations])[:, order], prepend=-1).any(axis=0))
        repeats[order] = positions_in_runs(np.diff(firsts, append=len(order)))
    return repeats


def _keys(of_parents: np.ndarray, *parts: Numbers | int) -> np.ndarray:
    """Return a checksum of each span, for saved states. It covers the parent's id, the times and `random_inputs`."""
    mixed = np.zeros(len(of_parents), np.int64)
    for part in (of_parents, *parts):
        mixed = (uniform(mixed + part, "stretch") * 2**53).astype(np.int64)
    return mixed.astype(np.uint32)
