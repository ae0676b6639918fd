"""`Corpus.segments`: a row for each segment."""

from collections.abc import Iterator

import numpy as np

from wavefeed.index.schema import LINE, SCHEMA
from wavefeed.index.values import JSON
from wavefeed.manifests.annotations.segment import SEGMENTS, UNANNOTATED
from wavefeed.manifests.roles import original_name, role_of
from wavefeed.randomness import uniform
from wavefeed.tables.column import Either, Flags, Numbers
from wavefeed.tables.field import hidden
from wavefeed.tables.table import Table
from wavefeed.tables.view import View
from wavefeed.timeline import causes
from wavefeed.timeline.causes import DropCounts
from wavefeed.timeline.cut_table import cut_table
from wavefeed.timeline.neighbours import REGION
from wavefeed.timeline.piece import Piece
from wavefeed.timeline.segment_file import SegmentFile
from wavefeed.timeline.spans import CutSpans, SpanBlock, in_blocks
from wavefeed.timeline.timelines import TimedLists
from wavefeed.timeline.unannotated import unannotated_in

_SEGMENT_ID = "sid"  # GigaSpeech's and WenetSpeech's name. An `id` is often unique only within its recording.


def segments_of(rows: View, segments: SegmentFile, frame_rate_columns: list[str]) -> Piece:
    """Return the segments of some rows of one table, which all have a list of them."""
    key = ["segments", segments.file.identity]
    spans = CutSpans.cached(rows, [UNANNOTATED, LINE], key, lambda dropped: _find_spans(rows, segments, dropped))
    table = cut_table(spans, frame_rate_columns, without=[SEGMENTS, *([] if segments.has("text") else ["text"])])
    fields = {REGION: hidden(spans.columns["region"])}
    for name in filter(segments.has, segments.columns):
        column = segments.columns[name].picked(spans.columns["segment"])
        if name == _SEGMENT_ID:
            ids = table.fields["id"]
            fields["id"] = ids._replace(
                column=Either(column, ids.column), former=ids.former and Either(column, ids.former)
            )
        elif name not in ("start", "end"):
            if segments.columns[name].array.type == JSON:
                lists = TimedLists(name, column, spans.of_parents("start"), spans.of_parents("duration"))
                column = lists.within(table.column("start"), table.durations)
            if name not in ("text", "channel") and (role_of(name) or name in SCHEMA.names):
                name = original_name(name, segments.columns)
            if name in table.listed and name != "text":
                column = Either(column, table.column(name))
            fields[name] = table.new_field(name, column, frame_rate=None)
    return Piece.of(table.with_fields(fields), spans)


def _find_spans(rows: View, segments: SegmentFile, dropped: DropCounts) -> Iterator[SpanBlock]:
    table, numbers = rows.table, rows.numbers()
    bounds = segments.bounds(numbers)
    for block in in_blocks(np.diff(bounds)):
        edges = bounds[block.start : block.stop + 1]
        first, stop = edges[[0, -1]].tolist()
        counts = np.diff(edges)
        starts, ends = segments.times(first, stop)
        is_cut = segments.are_cut(first, stop)
        is_empty = ~is_cut & (ends <= starts)
        is_unannotated, unannotated_before = _unannotated(table, numbers[block], edges, segments)
        is_unannotated &= ~(is_cut | is_empty)
        parents = np.repeat(numbers[block], counts)
        causes.count(dropped, causes.OUTSIDE, parents[is_cut])
        dropped[causes.NO_LENGTH] += int(is_empty.sum())
        dropped[causes.UNANNOTATED] += int(is_unannotated.sum())

        # A region's number depends on its recording alone, so it stays right where tables are stored together.
        names = (table.column(LINE).numbers(numbers[block], np.int64, 0) << 32) + table.keys(numbers[block])
        breaks = np.append(0, np.cumsum(is_cut | is_unannotated))
        regions = (uniform(names, "regions") * 2**52).astype(np.int64) - breaks[edges[:-1] - first]
        regions = np.repeat(regions, counts) + breaks[1:] + unannotated_before
        kept = np.flatnonzero(~(is_cut | is_empty | is_unannotated))
        more = {"segment": first + kept, "region": regions[kept]}
        yield SpanBlock(parents[kept], starts[kept], (ends - starts)[kept], more)


def _unannotated(table: Table, numbers: Numbers, bounds: Numbers, segments: SegmentFile) -> tuple[Flags, Numbers]:
    """Return, for each segment of these rows, whether it overlaps an unannotated span, and how many start before it."""
    overlaps = np.zeros(bounds[-1] - bounds[0], bool)
    before = np.zeros(len(overlaps), np.int64)
    for number, first, stop in zip(numbers, bounds, bounds[1:], strict=False) if UNANNOTATED in table.fields else ():
        of_row = slice(first - bounds[0], stop - bounds[0])
        starts, ends = segments.times(first, stop)
        channels = segments.channels(first, stop)
        for start, end, channel in unannotated_in(table, number):
            applies = np.ones(len(starts), bool) if channel is None else (channels == channel) | (channels < 0)
            overlaps[of_row] |= applies & (starts < end) & (ends > start)
            before[of_row] += starts >= start
    return overlaps, before
