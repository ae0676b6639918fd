"""All segments of some rows in one file of columns, checked, and sorted by row and time."""

import reprlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from wavefeed.index import role_values
from wavefeed.index.column_file import notes_of
from wavefeed.index.role_values import BadValues
from wavefeed.index.values import JSON, as_python, flags_in, numbers_in, to_array
from wavefeed.manifests.annotations.segment import DIGITS, IS_CUT, KEYS, OPEN_END, SEGMENTS, Segment, with_standard_keys
from wavefeed.manifests.chunk import Column as Values
from wavefeed.manifests.chunk import columns_of, listed
from wavefeed.problems import Problem
from wavefeed.tables.column import ArrowFile, Column, Derived, Flags, Numbers, Seconds
from wavefeed.tables.table import Table
from wavefeed.tables.view import ColumnBatch, View
from wavefeed.timeline.spans import VERSION

ROW = "wavefeed:row"
"""The column of each segment's row, by its number in the table."""
OVERSHOOT_SECONDS = 0.5  # a segment may end this far after its row, as in Kaldi
_BATCH_SEGMENTS = 200_000
_FIRST_ROWS = 8
_ARROW_BLOCK_BYTES = 1 << 22


@dataclass(frozen=True, eq=False)
class SegmentLists(Derived, Column):
    """A column of lists of segments, in which each segment gets the four standard keys in addition to its others."""

    lists: Column

    def at(self, number: int) -> Any:
        return with_standard_keys(self.lists.at(number))

    def as_written(self) -> Column:
        return self.lists


class SegmentFile(Column):
    """The segments of a table's rows, as a column by segment index. Their times count from their rows' starts."""

    def __init__(self, file: ArrowFile) -> None:
        self.file = file
        self.columns = {name: column for name, column in file.columns().items() if name not in (ROW, IS_CUT)}

    @classmethod
    def of(cls, rows: View) -> "SegmentFile":
        """Return the file of one table's rows. All must have segments, and their durations must be known."""
        bad: list[int] = []
        return cls(rows.cached_columns([SEGMENTS], [VERSION, SEGMENTS], lambda: _batches(rows, bad), bad))

    @property
    def identity(self) -> str:
        return self.file.identity

    @property
    def bad_rows(self) -> Numbers:
        """The rows whose segments are bad, in a corpus that was opened with on_error="skip"."""
        return np.array(notes_of(self.file.contents), np.int64)

    def has(self, name: str) -> bool:
        """Return whether any segment has a value under this key."""
        return name in self.columns and self.columns[name].array.null_count < self.file.contents.num_rows

    def bounds(self, numbers: Numbers) -> Numbers:
        """Return the index of each of these rows' first segment, followed by the index after the last row's last."""
        return np.searchsorted(numbers_in(self.file.contents[ROW], np.int64), np.append(numbers, numbers[-1] + 1))

    def have_text(self, numbers: Numbers) -> Flags:
        """Return whether each of these rows has a segment with text."""
        before = np.append(0, np.cumsum(flags_in(self.file.contents["text"].is_valid())))
        return np.diff(before[self.bounds(numbers)]) > 0

    def slice(self, name: str, first: int, stop: int) -> pa.ChunkedArray:
        return self.file.contents[name][first:stop]

    def times(self, first: int, stop: int) -> tuple[Seconds, Seconds]:
        starts, ends = (numbers_in(self.slice(name, first, stop), np.float64) for name in ("start", "end"))
        return starts, ends

    def channels(self, first: int, stop: int) -> Numbers:
        """Return each segment's channel, or -1 if it has none."""
        if not self.has("channel"):
            return np.full(stop - first, -1)
        return numbers_in(self.slice("channel", first, stop), np.int32, -1).astype(np.int64)

    def are_cut(self, first: int, stop: int) -> Flags:
        """Return whether each segment reaches outside its row."""
        return flags_in(self.slice(IS_CUT, first, stop))

    def at(self, index: int) -> Segment:
        """Return one segment, with the four standard keys and any others that it has a value for."""
        values = {name: column.at(index) for name, column in self.columns.items()}
        if self.file.contents[IS_CUT][index].as_py():
            values[IS_CUT] = True
        return {name: value for name, value in values.items() if value is not None or name in KEYS}


def _batches(rows: View, bad: list[int]) -> Iterator[ColumnBatch]:
    """Yield the rows' segments in batches, and add the numbers of bad rows to `bad`.

    Python's JSON parser defines the result. Arrow's parser is far faster, and takes the batches whose type is already
    known.
    """
    column = rows.table.column(SEGMENTS).as_written()
    known_type = None
    done = 0
    size = _FIRST_ROWS
    while done < len(rows):
        block = rows.at(np.arange(done, min(done + size, len(rows))))
        lists = block.array(column)
        parsed = _parsed_by_arrow(lists, known_type) if known_type and lists.type == JSON else None
        if parsed is None:
            parsed = _parsed_by_python(block, as_python(lists))
            known_type = _arrow_type(parsed[1])
        column.release_pages()
        counts, columns = parsed
        yield _checked(rows.table, np.repeat(block.numbers(), counts), columns, bad)
        done += len(block)
        size = max(1, min(4 * size, _BATCH_SEGMENTS * len(block) // max(1, int(counts.sum()))))


def _parsed_by_python(rows: View, lists: list[Any]) -> tuple[Numbers, dict[str, Values]]:
    """Return the number of segments in each row, and the values of all segments by key."""
    for position, value in enumerate(lists):
        if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
            cause = f"its segments must be a list of dicts with a start and an end, not {reprlib.repr(value)}."
            raise Problem(rows.place(position), cause).as_error()
    columns = {name: _as_array(listed(values)) for name, values in columns_of(chain.from_iterable(lists)).items()}
    return np.array(list(map(len, lists)), np.int64), columns


def _as_array(values: list[Any]) -> Values:
    """Convert scalars, or lists of texts, to an Arrow array. Return any other values unchanged."""
    if set(map(type, values)) - {NoneType} == {list} and set(map(type, chain(*filter(None, values)))) <= {str}:
        return pa.array(values, pa.list_(pa.string()))
    array = to_array(values)
    return values if array.type == JSON else array


def _arrow_type(columns: dict[str, Values]) -> pa.DataType | None:
    """Return the Arrow type of a list of such segments, or None if Arrow cannot hold all their values unchanged."""
    types = {name: values.type for name, values in columns.items() if isinstance(values, pa.Array)}
    return pa.list_(pa.struct(types)) if types and len(types) == len(columns) else None


def _parsed_by_arrow(lists: pa.Array, of_type: pa.DataType) -> tuple[Numbers, dict[str, Values]] | None:
    """Parse the rows' JSON like `_parsed_by_python`. Return None if it has a key or type that `of_type` lacks."""
    lines = pc.binary_join_element_wise(pa.scalar('{"s":', JSON), lists, pa.scalar("}\n", JSON), pa.scalar("", JSON))
    sizes = pc.binary_length(lines)
    try:
        parsed = pyarrow.json.read_json(
            pa.BufferReader(lines.buffers()[2][: pc.sum(sizes).as_py()]),
            pyarrow.json.ReadOptions(block_size=max(_ARROW_BLOCK_BYTES, pc.max(sizes).as_py() + 1)),
            pyarrow.json.ParseOptions(explicit_schema=pa.schema({"s": of_type}), unexpected_field_behavior="error"),
        )["s"].combine_chunks()
    except pa.ArrowException:
        return None
    segments = parsed.flatten()
    if parsed.null_count or segments.null_count:
        return None
    counts = numbers_in(parsed.value_lengths(), np.int32).astype(np.int64)
    return counts, {field.name: segments.field(field.name) for field in segments.type}


def _checked(table: Table, rows: Numbers, columns: dict[str, Values], bad: list[int]) -> ColumnBatch:
    """Return the batch of these segments. A bad one raises an error or, when skipping, drops all of its row's."""
    while True:
        try:
            return _batch(rows, table.durations.known()[rows], columns)
        except BadValues as error:
            if not table.origin.summary.skips:
                number = int(rows[error.rows[0]])
                ordinal = error.rows[0] - int(np.searchsorted(rows, number)) + 1
                cause = f"the {error.role} of its segment {ordinal} {error.rule}. Correct it, or pass on_error='skip'."
                raise Problem(table.place(number), cause).as_error() from None
            bad += np.unique(rows[error.rows]).tolist()
            kept = np.flatnonzero(~np.isin(rows, rows[error.rows]))
            rows = rows[kept]
            columns = {name: _taken(values, kept) for name, values in columns.items()}


def _taken(values: Values, positions: Numbers) -> Values:
    return [values[position] for position in positions] if isinstance(values, list) else values.take(positions)


def _batch(rows: Numbers, row_seconds: Seconds, columns: dict[str, Values]) -> ColumnBatch:
    others = dict(columns)
    start = _numbers(others, KEYS["start"], "start", len(rows))
    end = _numbers(others, KEYS["end"], "end", len(rows))
    end = np.where(np.isnan(end), np.round(start + _numbers(others, ["duration"], "duration", len(rows)), DIGITS), end)
    role_values.raise_for_rows(np.isnan(start), "start", "is missing")
    role_values.raise_for_rows(end < start, "end", "comes before its start")
    is_last = np.append(rows[1:] != rows[:-1], True)[: len(rows)]
    role_values.raise_for_rows(
        np.isnan(end) & ~is_last, "end", "is missing, but only a row's last segment may have no end"
    )
    end = np.where(np.isnan(end), np.maximum(start, row_seconds), end)

    if OPEN_END in others:
        end = np.where([value is True for value in listed(others.pop(OPEN_END))], np.minimum(end, row_seconds), end)
    is_cut = (end > row_seconds + OVERSHOOT_SECONDS) | (start >= row_seconds)
    if IS_CUT in others:
        is_cut |= np.array([value is True for value in listed(others.pop(IS_CUT))], bool)
    start = np.minimum(start, row_seconds)
    end = np.minimum(end, row_seconds)
    texts = [role_values.checked_texts(others.pop(name), "text") for name in KEYS["text"] if name in others]
    speaker = next((name for name in KEYS["speaker"] if name in others), None)
    batch = {
        "start": pa.array(start),
        "end": pa.array(end),
        "text": pc.utf8_trim_whitespace(pc.coalesce(*texts)) if texts else pa.nulls(len(rows), pa.string()),
        "speaker": to_array(others.pop(speaker)) if speaker else pa.nulls(len(rows)),
        ROW: pa.array(rows),
        IS_CUT: pa.array(is_cut),
    }
    if "channel" in others:
        batch["channel"] = role_values.number_array(_numbers(others, ["channel"], "channel", len(rows)), "channel")
    batch |= {name: to_array(values) for name, values in others.items()}
    if ((rows[1:] > rows[:-1]) | (start[1:] > start[:-1])).all():
        return batch
    order = np.lexsort((end, start, rows))
    return {name: values.take(order) for name, values in batch.items()}


def _numbers(columns: dict[str, Values], names: Iterable[str], role: str, count: int) -> Seconds:
    """Return each segment's number under the first of `names` that it has, or NaN. Remove `names` from `columns`."""
    found = np.full(count, np.nan)
    for name in names:
        if name in columns:
            found = np.where(np.isnan(found), role_values.checked_numbers(columns.pop(name), role), found)
    return found
