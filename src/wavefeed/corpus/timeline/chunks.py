"""`Corpus.chunks`: rows of one length, at fixed or at random starts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from wavefeed.corpus.columns import Column, Numbers, Seconds
from wavefeed.corpus.table import Table
from wavefeed.corpus.timeline import causes
from wavefeed.corpus.timeline.cached import Notes, digest_of
from wavefeed.corpus.timeline.cut_columns import SegmentsWithin, Start
from wavefeed.corpus.timeline.cut_table import InStep, cut_table
from wavefeed.corpus.timeline.piece import Piece
from wavefeed.corpus.timeline.random_starts import RandomStarts, grid_point
from wavefeed.corpus.timeline.segment_file import SegmentFile
from wavefeed.corpus.timeline.stretches import Found, Stretches, in_blocks, places_in_runs
from wavefeed.corpus.timeline.unannotated import annotated_in
from wavefeed.errors import SettingError, real_number
from wavefeed.manifests.annotations.segment import SEGMENTS, UNANNOTATED

_USUAL_GRID_SECONDS = 0.02  # a whole number of samples at 8, 16, 22.05, 24, 32, 44.1 and 48 kHz
_SHORTEST_SECONDS = 0.001
_ROUNDING = 1e-6
_ROUNDING_FRAMES = 0.01


@dataclass(frozen=True)
class Chunking:
    """The settings of `Corpus.chunks`, checked."""

    seconds: float
    hop: float
    min_seconds: float
    random: bool
    min_lufs: float | None
    grid: float | None = None
    """Every start is a multiple of these seconds."""

    @classmethod
    def checked(
        cls, seconds: float, hop: float | None, min_seconds: float, random: bool, min_lufs: float | None
    ) -> "Chunking":
        seconds = real_number("seconds", seconds, least=_SHORTEST_SECONDS)
        if min_lufs is not None and not random:
            raise SettingError("min_lufs= draws another start for a quiet chunk, so it needs random=True.")
        return cls(
            seconds,
            seconds if hop is None else real_number("hop", hop, least=_SHORTEST_SECONDS),
            min(real_number("min_seconds", min_seconds, least=0), seconds),
            bool(random),
            None if min_lufs is None else real_number("min_lufs", min_lufs),
        )

    def on_frames(self, rates: list[float]) -> "Chunking":
        """The same, with starts at which a frame of each of these rates begins."""
        if not rates:
            return replace(self, grid=_USUAL_GRID_SECONDS if self.random else None)
        exact = [Fraction(rate).limit_denominator(10_000) for rate in rates]
        grid = math.lcm(*(rate.denominator for rate in exact)) / math.gcd(*(rate.numerator for rate in exact))
        on_grid = {}
        for name in ("seconds",) if self.random else ("seconds", "hop"):
            steps = getattr(self, name) / grid
            on_grid[name] = max(1, round(steps)) * grid
            if abs(steps - round(steps)) > _ROUNDING_FRAMES or not round(steps):
                raise SettingError(
                    f"{name}={getattr(self, name):g} is no whole number of frames, so the labels would drift from "
                    f"the audio. Give {name}={on_grid[name]:.9g}."
                )
        seconds = on_grid["seconds"]
        hop = on_grid.get("hop", self.hop)
        return replace(self, seconds=seconds, hop=hop, min_seconds=min(self.min_seconds, seconds), grid=grid)

    def piece(
        self, table: Table, numbers: Numbers, listed: Numbers, segments: SegmentFile | None, in_step: InStep
    ) -> Piece:
        """The chunks of these rows. Those that are `listed` have `segments`."""
        key = [
            "chunks",
            [self.seconds, self.hop, self.min_seconds, self.random, self.grid, self.min_lufs],
            digest_of(table, [UNANNOTATED], numbers),
            segments and segments.file.path.name,
        ]

        def found(left_out: Notes) -> Iterator[Found]:
            firsts = np.full(table.size if segments else 0, -1)
            stops = firsts.copy()
            if segments:
                bounds = segments.bounds(listed)
                firsts[listed] = bounds[:-1]
                stops[listed] = bounds[1:]
            for chunks in self._found(table, numbers, left_out):
                if segments:
                    chunks.more.update(first=firsts[chunks.parents], stop=stops[chunks.parents])
                yield chunks

        stretches = Stretches.cached(table, key, found)
        own: dict[str, Column] = {SEGMENTS: SegmentsWithin(stretches, segments)} if segments else {}
        if not self.random:
            return Piece.of(cut_table(stretches, in_step, own, without=["text"]), stretches)
        assert self.grid
        chunks = cut_table(stretches, in_step, own | {"start": Start(stretches)}, without=["text"])
        return Piece.of(replace(chunks, starts=RandomStarts(stretches, self.grid, self.min_lufs)), stretches)

    def _found(self, table: Table, numbers: Numbers, left_out: Notes) -> Iterator[Found]:
        durations = table.durations.known()[numbers]
        for block in in_blocks((durations / self.hop).astype(np.int64)):
            rows, starts, ends = _regions(table, numbers[block], durations[block])
            left_out[causes.NOT_ANNOTATED] += len(numbers[block]) - len(np.unique(rows))
            if self.grid:
                starts = np.minimum(np.ceil(starts / self.grid - _ROUNDING) * self.grid, ends)
            chunks = self._at_random(rows, starts, ends) if self.random else self._in_turn(rows, starts, ends)
            kept = chunks.durations > max(self.min_seconds - _ROUNDING, _ROUNDING)
            left_out[causes.TOO_SHORT] += int((~kept).sum())
            more = {name: values[kept] for name, values in chunks.more.items()}
            drawn_by = [more["positions"], *self._drawing()] if self.random else []
            yield Found(chunks.parents[kept], chunks.offsets[kept], chunks.durations[kept], more, drawn_by)

    def _drawing(self) -> list[int]:
        """The settings that move a random chunk, as whole numbers."""
        return [round(setting * 1e6) for setting in (self.grid, self.min_lufs) if setting is not None]

    def _in_turn(self, rows: Numbers, starts: Seconds, ends: Seconds) -> Found:
        """A chunk at every hop, up to the first that reaches its region's end."""
        uncovered = ends - starts - self.seconds
        counts = 1 + np.ceil((uncovered - _ROUNDING) / self.hop).clip(min=0).astype(np.int64)
        counts = np.minimum(counts, np.ceil((ends - starts - _ROUNDING) / self.hop).clip(min=1).astype(np.int64))
        offsets = np.repeat(starts, counts) + places_in_runs(counts) * self.hop
        return Found(np.repeat(rows, counts), offsets, np.minimum(self.seconds, np.repeat(ends, counts) - offsets), {})

    def _at_random(self, rows: Numbers, starts: Seconds, ends: Seconds) -> Found:
        """A chunk for every hop of a region's length. Each has its own share of the possible starts to draw from."""
        assert self.grid
        counts = np.rint((ends - starts) / self.hop).clip(min=1).astype(np.int64)
        counts[ends - starts < self.seconds] = 1
        positions = 1 + np.floor((ends - starts - self.seconds) / self.grid + _ROUNDING).clip(min=0).astype(np.int64)
        more: dict[str, np.ndarray] = {
            "lowest": np.repeat(np.rint(starts / self.grid).astype(np.int64), counts),
            "positions": np.repeat(positions, counts),
            "shares": np.repeat(counts.astype(np.int32), counts),
            "share": places_in_runs(counts).astype(np.int32),
        }
        offsets = grid_point(more["lowest"], more["positions"], more["share"] / more["shares"]) * self.grid
        return Found(np.repeat(rows, counts), offsets, np.repeat(np.minimum(self.seconds, ends - starts), counts), more)


def _regions(table: Table, numbers: Numbers, durations: Seconds) -> tuple[Numbers, Seconds, Seconds]:
    """The row, the start and the end of each stretch that chunks may lie in."""
    if UNANNOTATED not in table.values:
        return numbers, np.zeros(len(numbers)), durations
    pairs = zip(numbers.tolist(), durations.tolist(), strict=True)
    regions = np.array([(row, *times) for row, seconds in pairs for times in annotated_in(table, row, seconds)])
    rows, starts, ends = regions.reshape(-1, 3).T
    return rows.astype(np.int64), starts, ends
