"""`Corpus.segments`: a row for each segment."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from wavefeed.corpus.columns import Column, Numbers
from wavefeed.corpus.table import Table
from wavefeed.corpus.timeline import causes
from wavefeed.corpus.timeline.cached import Notes, digest_of
from wavefeed.corpus.timeline.cut_columns import Either, Inherited, Numbered, Picked
from wavefeed.corpus.timeline.cut_table import InStep, cut_table, of_parents
from wavefeed.corpus.timeline.piece import Piece
from wavefeed.corpus.timeline.segment_file import SegmentFile
from wavefeed.corpus.timeline.stretches import Found, Stretches, in_blocks
from wavefeed.corpus.timeline.unannotated import unannotated_in
from wavefeed.index.schema import SCHEMA
from wavefeed.manifests.annotations.segment import SEGMENTS, UNANNOTATED
from wavefeed.manifests.roles import role_of

REGION = "wavefeed:region"
"""A hidden column. Two segments have the same number in it unless something that is left out may lie between them."""
_OWN_ID = "sid"  # GigaSpeech's and WenetSpeech's name. An `id` is often unique only within its recording.


def segments_of(table: Table, numbers: Numbers, segments: SegmentFile, in_step: InStep) -> Piece:
    """The segments of these rows of `table`, which all have some."""
    key = ["segments", segments.file.path.name, digest_of(table, [UNANNOTATED], numbers)]
    stretches = Stretches.cached(table, key, lambda left_out: _found(table, numbers, segments, left_out))
    own: dict[str, Column] = {REGION: stretches.columns["region"]}
    for name in filter(segments.has, segments.columns):
        column: Column = Picked(segments.columns[name], stretches.columns["segment"])
        if name == _OWN_ID:
            own["id"] = Either(
                column, Numbered(of_parents(stretches, table.values["id"]), stretches.columns["ordinal"])
            )
        elif name == "text":
            own[name] = column
        elif name not in ("start", "end"):
            if name != "channel" and (role_of(name) or name in SCHEMA.names):
                name = f"original_{name}"
            if name in table.listed:
                column = Either(column, of_parents(stretches, table.values[name]))
            own[name] = Inherited(stretches, column)
    return Piece.of(cut_table(stretches, in_step, own, without=[SEGMENTS, "text"]), stretches)


def _found(table: Table, numbers: Numbers, segments: SegmentFile, left_out: Notes) -> Iterator[Found]:
    bounds = segments.bounds(numbers)
    regions = 0
    for block in in_blocks(np.diff(bounds)):
        own_bounds = bounds[block.start : block.stop + 1]
        first, stop = own_bounds[[0, -1]].tolist()
        rows = np.repeat(numbers[block], np.diff(own_bounds))
        starts, ends = segments.times(first, stop)
        is_cut = segments.are_cut(first, stop)
        is_empty = ~is_cut & (ends <= starts)
        is_unannotated, stretches_before = _unannotated(table, numbers[block], own_bounds, segments)
        is_unannotated &= ~(is_cut | is_empty)
        left_out[causes.OUTSIDE] += int(is_cut.sum())
        left_out[causes.NO_LENGTH] += int(is_empty.sum())
        left_out[causes.UNANNOTATED] += int(is_unannotated.sum())

        is_new = np.diff(rows, prepend=-1).astype(bool) | np.diff(stretches_before, prepend=0).astype(bool)
        region = regions + np.cumsum(is_new | is_cut | is_unannotated)
        regions = int(region.max(initial=regions))
        kept = np.flatnonzero(~(is_cut | is_empty | is_unannotated))
        yield Found(rows[kept], starts[kept], (ends - starts)[kept], {"segment": first + kept, "region": region[kept]})


def _unannotated(
    table: Table, numbers: Numbers, bounds: Numbers, segments: SegmentFile
) -> tuple[NDArray[np.bool_], Numbers]:
    """For each segment of these rows: whether it overlaps an unannotated stretch, and how many start before it."""
    overlaps = np.zeros(bounds[-1] - bounds[0], bool)
    before = np.zeros(len(overlaps), np.int64)
    if UNANNOTATED not in table.values:
        return overlaps, before
    for number, first, stop in zip(numbers.tolist(), bounds.tolist(), bounds[1:].tolist(), strict=False):
        own = slice(first - bounds[0], stop - bounds[0])
        starts, ends = segments.times(first, stop)
        channels = segments.channels(first, stop)
        for start, end, channel in unannotated_in(table, number):
            applies = np.ones(len(starts), bool) if channel is None else (channels == channel) | (channels < 0)
            overlaps[own] |= applies & (starts < end) & (ends > start)
            before[own] += starts >= start
    return overlaps, before
