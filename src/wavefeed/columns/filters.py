"""Filtering rows by an expression, by the length of their text, and by their duration."""

from functools import partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.columns.expressions import Evaluated, read_by
from wavefeed.errors import warn
from wavefeed.index.values import flags_in, numbers_in
from wavefeed.problems import BadRows
from wavefeed.tables.column import BLOCK_ROWS, Numbers
from wavefeed.tables.selection import RowRun
from wavefeed.tables.view import View


def without_unreadable(view: View) -> View:
    """Drop the rows whose duration cannot be read, if their manifests were opened with on_error="skip"."""
    if not any(table.origin.summary.skips and not table.durations.all_stated for table in view.tables):
        return view
    may_skip = view.gathered(lambda table, numbers: table.origin.summary.skips, bool)
    problems = view.where(may_skip).probe(keep_problems=True)
    if not problems:
        return view
    warn(f"Skipped the rows whose duration cannot be read, such as {BadRows(problems)}")
    return view.where(~np.isin(view.numbers(), list(problems)))


def matching(view: View, expression: pc.Expression) -> View:
    """Return the rows for which `expression` is true, and not null."""
    if any("duration" in read_by(expression, table).values() for table in view.tables):
        view = without_unreadable(view)
        view.probe(keep_problems=False)
    return view.where(flags_in(view.values(partial(Evaluated, expression))))


def text_lengths(view: View) -> Numbers:
    """Return the number of characters in each row's text, or 0 for a row without text."""
    lengths = [pc.utf8_length(block.array("text").cast(pa.string())) for block in view.blocks(BLOCK_ROWS)]
    return numbers_in(pa.chunked_array(lengths, pa.int32()), np.int32).astype(np.int64)


def with_duration_between(view: View, min_seconds: float, max_seconds: float) -> View:
    """Return the rows whose duration is within the limits. For a large corpus, the result is cached."""
    if not view.is_large:
        seconds = view.durations()
        return view.where((min_seconds <= seconds) & (seconds <= max_seconds))

    def write(rows: View, file: BinaryIO) -> None:
        for block in rows.blocks():
            seconds = block.durations()
            kept = block.numbers()[(min_seconds <= seconds) & (seconds <= max_seconds)]
            file.write(kept.astype(RowRun.stored_type(rows.table_rows)).data)

    def filtered(run: RowRun) -> RowRun:
        rows = view.of_runs([run]).trimmed()
        return RowRun.of_file(
            run.start, run.stop, rows.cached(".rows", ["duration"], [min_seconds, max_seconds], partial(write, rows))
        )

    return view.of_runs([filtered(run) if len(run) else run for run in view.selection.runs])
