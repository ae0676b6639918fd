"""The record of the other speech around each segment row, which ensures that no window holds speech without its text.

A table that still has all rows of its manifest needs no record, because its other rows are the neighbours. The record
is written to hidden columns whenever rows could get lost: when some are dropped at opening, get new times, or are
stored.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from wavefeed.exact import microseconds
from wavefeed.index.schema import LINE
from wavefeed.manifests.tracks import TRACKS
from wavefeed.tables.column import Constant, Either, Numbers, Seconds
from wavefeed.tables.field import hidden
from wavefeed.tables.table import Table
from wavefeed.tables.view import ColumnBatch, ColumnSpec, View
from wavefeed.timeline.spans import VERSION, in_blocks

LATEST_SECONDS = 10**7
"""A time that is later than the end of any recording."""
REGION = "wavefeed:region"
"""A hidden column. Rows that differ in it are never neighbours, because unknown speech may be between them."""
ADJOINING = Constant(-1)
"""The region of chunks and windows. Speech may begin right where each of them ends."""
NEIGHBOUR_COLUMNS = ("wavefeed:quiet_since", "wavefeed:quiet_until", "wavefeed:overlaps")
TRACK_COLUMNS = ("audio", TRACKS, "channel", "start", REGION, *NEIGHBOUR_COLUMNS)
"""All columns that the neighbours depend on, apart from the durations."""


class Neighbours(NamedTuple):
    """The speech around each of some rows, in the order of `NEIGHBOUR_COLUMNS`. Times are microseconds in the file."""

    quiet_since: Numbers
    """When the last speech before the row ends."""
    quiet_until: Numbers
    """When the first speech after the row begins."""
    overlaps: Numbers
    """How many other time spans with speech overlap the row."""


class TrackRows(NamedTuple):
    """The rows of some whole tracks, sorted by track and time. A track is one channel of a file, or a region of it."""

    numbers: Numbers
    tracks: Numbers
    starts: Seconds
    ends: Seconds

    def at(self, positions: np.ndarray) -> "TrackRows":
        return TrackRows._make(field[positions] for field in self)

    def on_one_axis(self) -> tuple[Numbers, Numbers, Numbers]:
        """Return the starts and ends in microseconds on one axis, with the tracks far apart, and each row's shift."""
        shifts = np.cumsum(np.diff(self.tracks, prepend=self.tracks[:1]) != 0) * (2 * LATEST_SECONDS * 10**6)
        return shifts + microseconds(self.starts), shifts + microseconds(self.ends), shifts

    def neighbours(self) -> Neighbours:
        """Return the neighbours of each row among only these rows."""
        starts, ends, shifts = self.on_one_axis()
        reached = np.maximum.accumulate(ends)
        since = np.append(0, reached)[np.searchsorted(starts, starts)].clip(shifts, starts)
        until = np.append(starts, 2**63 - 1)[np.searchsorted(reached, ends, side="right")]
        is_new = (np.diff(starts, prepend=-1) != 0) | (np.diff(ends, prepend=-1) != 0)
        overlapping = np.searchsorted(starts[is_new], ends) - np.searchsorted(
            np.sort(ends[is_new]), starts, side="right"
        )
        until = until.clip(ends, shifts + LATEST_SECONDS * 10**6)
        return Neighbours(since - shifts, until - shifts, (overlapping - 1).clip(min=0))


def track_blocks(tracks: Numbers, starts: Seconds, seconds: Seconds) -> Iterator[TrackRows]:
    """Yield the rows, numbered from 0, in blocks of whole tracks. A row without times covers its whole file."""
    order = np.argsort(tracks, kind="stable")
    bounds = np.append(0, np.cumsum(np.bincount(tracks)))
    for block in in_blocks(np.diff(bounds)):
        rows = order[bounds[block.start] : bounds[block.stop]]
        begins = np.nan_to_num(starts[rows]).clip(max=LATEST_SECONDS)
        ends = np.nan_to_num(begins + seconds[rows], nan=LATEST_SECONDS).clip(max=LATEST_SECONDS)
        yield TrackRows(rows, tracks[rows], begins, ends).at(np.lexsort((ends, begins, tracks[rows])))


def track_numbers(view: View) -> Numbers:
    """Return each row's track, numbered in the order in which the files appear."""
    tracks, _ = view.codes("audio")
    table = view.tables[0]
    roots: list[ColumnSpec] = [] if table.roots("audio").is_constant else [lambda table: table.roots("audio")]
    if TRACKS in view.columns:
        roots.append(lambda table: Either(table.column("audio"), table.column(TRACKS)))
    for spec in [*roots, *(name for name in ("channel", REGION) if view.has_values(name).any())]:
        codes, distinct = view.codes(spec)
        tracks = np.unique(tracks * len(distinct) + codes, return_inverse=True)[1]
    return tracks


def has_segments(rows: View) -> bool:
    return "start" in rows.columns and bool(rows.has_values("start").any())


def with_all_neighbours(
    rows: View, dropped: Table | None = None, *, always: bool = False
) -> Iterator[tuple[TrackRows, Neighbours | None]]:
    """Yield blocks of one table's rows with all their known neighbours, or with None if no neighbour can be missing.

    `dropped` has more rows that count as neighbours.
    """
    table = rows.table
    has_record = NEIGHBOUR_COLUMNS[0] in table.fields
    is_wanted = np.zeros(table.size + (dropped.size if dropped else 0), bool)
    is_wanted[rows.numbers()] = True
    known = View([table, *filter(None, [dropped])])
    if has_record or not has_segments(rows):  # the table's other rows may have lost their times
        known = known.where(is_wanted | known.has_values(NEIGHBOUR_COLUMNS[0]))
    may_miss_neighbours = always or has_record or len(known) > len(rows) or REGION in table.fields
    for track in track_blocks(track_numbers(known), known.floats("start"), known.floats("duration")):
        track = track._replace(numbers=known.numbers(track.numbers))
        if not may_miss_neighbours:
            yield track, None
            continue
        kept = is_wanted[track.numbers]
        since, until, overlaps = (field[kept] for field in track.neighbours())
        track = track.at(kept)
        stored = [table.column(name).numbers(track.numbers) for name in NEIGHBOUR_COLUMNS]
        is_adjoining = table.column(REGION).numbers(track.numbers) == ADJOINING.value
        since = np.maximum(since, microseconds(np.where(is_adjoining, track.starts, np.nan_to_num(stored[0]))))
        stored[1] = np.where(is_adjoining, track.ends, np.nan_to_num(stored[1], nan=LATEST_SECONDS))
        until = np.minimum(until, microseconds(stored[1]))
        yield track, Neighbours(since, until, np.maximum(overlaps, np.nan_to_num(stored[2]).astype(np.int64)))


def with_neighbour_record(rows: View, dropped: Table | None = None, bad_lines: Sequence[int] = ()) -> Table:
    """Return the rows' table with a record of their neighbours, if they have any.

    The times on the manifest's `bad_lines` are unknown, so their speech is assumed to touch the rows of the adjacent
    lines.
    """
    table = rows.table
    if table.column(REGION) == ADJOINING or not has_segments(rows):
        return table

    def found() -> Iterator[tuple[TrackRows, Neighbours]]:
        following = np.searchsorted(View([table]).floats(LINE), bad_lines) if bad_lines else np.zeros(0, int)
        for track, neighbours in with_all_neighbours(rows, dropped, always=True):
            assert neighbours
            yield (
                track,
                _without_quiet(track, neighbours, *(np.isin(track.numbers, following - step) for step in (0, 1))),
            )

    key = ["neighbours", dropped and View([dropped]).digest(TRACK_COLUMNS), list(bad_lines)]
    return _with_record(rows, key, found())


def with_updated_neighbours(rows: View, table: Table) -> Table:
    """Return `table`, which has new audio or times for these rows, with a record that still shows missing speech."""
    after = rows.over([table])
    before = rows.table
    is_whole = len(rows) == before.size and NEIGHBOUR_COLUMNS[0] not in before.fields
    if is_whole or not has_segments(after):
        return table.with_fields(dict.fromkeys(NEIGHBOUR_COLUMNS))

    def found() -> Iterator[tuple[TrackRows, Neighbours]]:
        is_missing = np.zeros((3, table.size), bool)
        if has_segments(rows):
            for track, neighbours in with_all_neighbours(rows, always=True):
                assert neighbours
                is_missing[:, track.numbers] = np.not_equal(neighbours, track.neighbours())
        else:  # a row of the same file that never got its times may be anywhere in it
            files, _ = View([before]).codes("audio")
            is_missing[:2] = np.isin(files, np.delete(files, rows.numbers()))
        for track in track_blocks(track_numbers(after), after.floats("start"), after.floats("duration")):
            track = track._replace(numbers=after.numbers(track.numbers))
            neighbours = _without_quiet(track, track.neighbours(), *is_missing[:2, track.numbers])
            yield track, neighbours._replace(overlaps=neighbours.overlaps + is_missing[2, track.numbers])

    return _with_record(after, ["carried over", rows.digest(TRACK_COLUMNS)], found())


def _without_quiet(track: TrackRows, neighbours: Neighbours, before: np.ndarray, after: np.ndarray) -> Neighbours:
    """Return the neighbours with no quiet time before or after the flagged rows."""
    since = np.where(before, microseconds(track.starts), neighbours.quiet_since)
    return Neighbours(since, np.where(after, microseconds(track.ends), neighbours.quiet_until), neighbours.overlaps)


def _with_record(rows: View, key: Sequence[object], found: Iterator[tuple[TrackRows, Neighbours]]) -> Table:
    def batches() -> Iterator[ColumnBatch]:
        record = np.full((3, rows.table.size), np.nan)
        for track, neighbours in found:
            record[:, track.numbers] = neighbours
        since, until, overlaps = record[0] / 1e6, record[1] / 1e6, np.where(record[2] > 0, record[2], np.nan)
        if (since > 0).any() or (until < LATEST_SECONDS).any() or (overlaps > 0).any():
            arrays = (pa.array(values, from_pandas=True) for values in (since, until, overlaps))
            yield dict(zip(NEIGHBOUR_COLUMNS, arrays, strict=True))

    record = rows.cached_columns(TRACK_COLUMNS, [VERSION, *key], batches).columns()
    return rows.table.with_fields(dict.fromkeys(NEIGHBOUR_COLUMNS) | {name: hidden(record[name]) for name in record})
