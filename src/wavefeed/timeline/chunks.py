"""`Corpus.chunks`: rows of one length, at fixed or at random starts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from wavefeed.errors import SettingError, real_number
from wavefeed.limits import CHUNKS_PER_ROW
from wavefeed.manifests.annotations.segment import SEGMENTS, UNANNOTATED, Segment, within
from wavefeed.tables.column import Numbers, Seconds
from wavefeed.tables.table import Table
from wavefeed.tables.view import View
from wavefeed.timeline import causes
from wavefeed.timeline.causes import DropCounts
from wavefeed.timeline.cut_table import cut_table
from wavefeed.timeline.piece import Piece
from wavefeed.timeline.random_starts import RandomStarts, grid_point
from wavefeed.timeline.segment_file import SegmentFile
from wavefeed.timeline.spans import CutSpans, SpanBlock, in_blocks, positions_in_runs
from wavefeed.timeline.timelines import Uncut
from wavefeed.timeline.unannotated import annotated_in

_DEFAULT_GRID_SECONDS = 0.02  # a whole number of samples at 8, 16, 22.05, 24, 32, 44.1 and 48 kHz
_MIN_SECONDS = 0.001
_ROUNDING = 1e-6
_ROUNDING_FRAMES = 0.01


@dataclass(frozen=True)
class ChunkSettings:
    """The settings of `Corpus.chunks`, checked."""

    seconds: float
    hop: float
    min_seconds: float
    random: bool
    min_lufs: float | None
    grid: float | None = None
    """The step in seconds that every start is a multiple of."""

    @classmethod
    def checked(
        cls, seconds: float, hop: float | None, min_seconds: float, random: bool, min_lufs: float | None
    ) -> "ChunkSettings":
        seconds = real_number("seconds", seconds, minimum=_MIN_SECONDS)
        if min_lufs is not None and not random:
            raise SettingError("min_lufs= chooses another start for a quiet chunk, so it needs random=True.")
        return cls(
            seconds,
            seconds if hop is None else real_number("hop", hop, minimum=_MIN_SECONDS),
            min(real_number("min_seconds", min_seconds, minimum=0), seconds),
            bool(random),
            None if min_lufs is None else real_number("min_lufs", min_lufs),
        )

    def aligned_to_frames(self, rates: list[float]) -> "ChunkSettings":
        """Return the settings with a grid on which every start is a frame boundary at each of these frame rates."""
        if not rates:
            return replace(self, grid=_DEFAULT_GRID_SECONDS if self.random else None)
        exact = [Fraction(rate).limit_denominator(10_000) for rate in rates]
        grid = math.lcm(*(rate.denominator for rate in exact)) / math.gcd(*(rate.numerator for rate in exact))
        on_grid = {}
        for name in ("seconds",) if self.random else ("seconds", "hop"):
            steps = getattr(self, name) / grid
            on_grid[name] = max(1, round(steps)) * grid
            if abs(steps - round(steps)) > _ROUNDING_FRAMES or not round(steps):
                raise SettingError(
                    f"{name}={getattr(self, name):g} is not a whole number of frames, so the labels would drift "
                    f"from the audio. Give {name}={on_grid[name]:.9g}."
                )
        seconds = on_grid["seconds"]
        hop = on_grid.get("hop", self.hop)
        return replace(self, seconds=seconds, hop=hop, min_seconds=min(self.min_seconds, seconds), grid=grid)

    def piece(
        self, rows: View, with_segments: View, segments: SegmentFile | None, frame_rate_columns: list[str]
    ) -> Piece:
        """Return the chunks of some rows of one table. `with_segments` are those of the rows that have `segments`."""
        parent = rows.table
        if (longest := rows.durations().max(initial=0)) > CHUNKS_PER_ROW * (self.seconds if self.random else self.hop):
            raise SettingError(
                f"{rows.name}: a row of {longest:g} s would give more than {CHUNKS_PER_ROW:,} chunks, the limit. "
                "Correct its duration, or make the chunks or their hop longer."
            )

        def find_spans(dropped: DropCounts) -> Iterator[SpanBlock]:
            bounds = np.full((2, parent.size if segments else 0), -1)
            if segments:
                edges = segments.bounds(with_segments.numbers())
                bounds[:, with_segments.numbers()] = edges[:-1], edges[1:]
            for chunks in self._find_spans(parent, rows.numbers(), dropped):
                if segments:
                    chunks.more["first"], chunks.more["stop"] = bounds[:, chunks.parents]
                yield chunks

        spans = CutSpans.cached(rows, [UNANNOTATED], [vars(self), segments and segments.identity], find_spans)
        starts = RandomStarts(spans, self.grid, self.min_lufs) if self.random and self.grid else None
        start = parent.new_field("start", starts, starts=starts) if starts else None
        table = cut_table(spans, frame_rate_columns, without=["text"], start=start)
        if segments:
            lists = _SegmentLists(
                SEGMENTS, segments, spans.of_parents("start"), table.durations, file=segments, spans=spans
            )
            column = lists.within(table.column("start"), table.durations)
            table = table.with_fields({SEGMENTS: table.new_field(SEGMENTS, column, timeline=lists)})
        return Piece.of(table, spans)

    def _find_spans(self, table: Table, numbers: Numbers, dropped: DropCounts) -> Iterator[SpanBlock]:
        durations = table.durations.known()[numbers]
        for block in in_blocks((durations / self.hop).astype(np.int64)):
            rows, starts, ends = _regions(table, numbers[block], durations[block])
            dropped[causes.NOT_ANNOTATED] += len(numbers[block]) - len(np.unique(rows))
            if self.grid:
                starts = np.minimum(np.ceil(starts / self.grid - _ROUNDING) * self.grid, ends)
            chunks = self._at_random(rows, starts, ends) if self.random else self._at_hops(rows, starts, ends)
            kept = chunks.durations > max(self.min_seconds - _ROUNDING, _ROUNDING)
            dropped[causes.TOO_SHORT] += int((~kept).sum())
            more = {name: values[kept] for name, values in chunks.more.items()}
            random_inputs = [more["positions"], *self._random_settings()] if self.random else []
            yield SpanBlock(chunks.parents[kept], chunks.offsets[kept], chunks.durations[kept], more, random_inputs)

    def _random_settings(self) -> list[int]:
        """Return the settings that affect the start of a random chunk, as integers."""
        return [round(setting * 1e6) for setting in (self.grid, self.min_lufs) if setting is not None]

    def _at_hops(self, rows: Numbers, starts: Seconds, ends: Seconds) -> SpanBlock:
        """Return a chunk at every hop, up to the first chunk that reaches the end of its region."""
        uncovered = ends - starts - self.seconds
        counts = 1 + np.ceil((uncovered - _ROUNDING) / self.hop).clip(min=0).astype(np.int64)
        counts = np.minimum(counts, np.ceil((ends - starts - _ROUNDING) / self.hop).clip(min=1).astype(np.int64))
        offsets = np.repeat(starts, counts) + positions_in_runs(counts) * self.hop
        return SpanBlock(
            np.repeat(rows, counts), offsets, np.minimum(self.seconds, np.repeat(ends, counts) - offsets), {}
        )

    def _at_random(self, rows: Numbers, starts: Seconds, ends: Seconds) -> SpanBlock:
        """Return one chunk for each hop that fits in a region. Each gets an equal part of the possible starts."""
        assert self.grid
        counts = np.rint((ends - starts) / self.hop).clip(min=1).astype(np.int64)
        counts[ends - starts < self.seconds] = 1
        positions = 1 + np.floor((ends - starts - self.seconds) / self.grid + _ROUNDING).clip(min=0).astype(np.int64)
        more: dict[str, np.ndarray] = {
            "lowest": np.repeat(np.rint(starts / self.grid).astype(np.int64), counts),
            "positions": np.repeat(positions, counts),
            "shares": np.repeat(counts.astype(np.int32), counts),
            "share": positions_in_runs(counts).astype(np.int32),
        }
        offsets = grid_point(more["lowest"], more["positions"], more["share"] / more["shares"]) * self.grid
        return SpanBlock(
            np.repeat(rows, counts), offsets, np.repeat(np.minimum(self.seconds, ends - starts), counts), more
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class _SegmentLists(Uncut):
    """The segments that overlap a time span. `spans` has the index range in `file` of each parent's segments."""

    file: SegmentFile
    spans: CutSpans

    def part(self, number: int, offset: float, seconds: float) -> list[Segment] | None:
        first, stop = (self.spans.columns[name].at(number) for name in ("first", "stop"))
        if first < 0:
            return None
        starts, ends = self.file.times(first, stop)
        near = first + np.flatnonzero((starts <= offset + seconds) & (ends >= offset))
        return within(self.file.each(near), offset, seconds)


def _regions(table: Table, numbers: Numbers, durations: Seconds) -> tuple[Numbers, Seconds, Seconds]:
    """Return the row, the start and the end of each time span that may contain chunks."""
    if UNANNOTATED not in table.fields:
        return numbers, np.zeros(len(numbers)), durations
    pairs = zip(numbers.tolist(), durations.tolist(), strict=True)
    regions = np.array([(row, *times) for row, seconds in pairs for times in annotated_in(table, row, seconds)])
    rows, starts, ends = regions.reshape(-1, 3).T
    return rows.astype(np.int64), starts, ends
