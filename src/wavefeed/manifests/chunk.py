"""Chunks: the blocks of some thousand rows, stored by column, that every format yields."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, count, islice
from typing import Any, TypeAlias, TypeVar

import pyarrow as pa

from wavefeed.errors import Error
from wavefeed.limits import SPARSE_COLUMNS

CHUNK_ROWS = 16_384
HIDDEN_PREFIX = "wavefeed:"
"""The prefix of wavefeed's internal columns. A row does not list these columns."""
GROUP = "wavefeed:group"
"""The column that numbers the groups of neighbouring rows in shards. A group's rows are best read together."""
NAME = "wavefeed:name"
"""The column from which a row without an id gets its id."""
_Row = TypeVar("_Row")

Column: TypeAlias = list[Any] | pa.Array
"""A list of Python values or, where that is faster, an Arrow array of text, int64, float64, booleans or nulls."""


def listed(column: Column) -> list[Any]:
    return column if isinstance(column, list) else column.to_pylist()


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows, stored by column under the names that the manifest uses. A missing value is None."""

    lines: Sequence[int]
    columns: dict[str, Column]
    as_typed: Callable[[int, str], str] | None = None
    """For formats that parse numbers: returns the number in a given row and column as the file spells it."""
    decimal_commas: bool = False
    """Whether a comma in a number is certain to be the decimal separator."""

    def with_columns(self, columns: dict[str, Column]) -> "Chunk":
        return replace(self, columns=self.columns | columns)

    def rows(self) -> Iterator[dict[str, Any]]:
        return (
            dict(zip(self.columns, values, strict=True))
            for values in zip(*map(listed, self.columns.values()), strict=True)
        )

    def only(self, rows: list[int]) -> "Chunk":
        """Return a chunk of the rows at these positions."""
        columns: dict[str, Column] = {}
        for name, column in self.columns.items():
            values = listed(column)
            columns[name] = [values[row] for row in rows]
        kept = replace(self, lines=[self.lines[row] for row in rows], columns=columns)
        as_typed = self.as_typed
        if as_typed is None:
            return kept
        return replace(kept, as_typed=lambda row, name: as_typed(rows[row], name))


def blocks_of(first: int, passage: str) -> Iterator[tuple[Sequence[int], list[str]]]:
    """Yield the line numbers and the texts of a passage's non-blank lines, one chunk at a time."""
    stripped = list(map(str.strip, passage.split("\n")))
    numbers = list(compress(count(first), stripped))
    lines = list(filter(None, stripped))
    for start in range(0, len(lines), CHUNK_ROWS):
        yield numbers[start : start + CHUNK_ROWS], lines[start : start + CHUNK_ROWS]


def in_chunks(rows: Iterator[tuple[int, _Row]]) -> Iterator[tuple[list[int], list[_Row]]]:
    """Group (line number, row) pairs into chunks. Yield each chunk as a list of numbers and a list of rows."""
    while chunk := list(islice(rows, CHUNK_ROWS)):
        yield [number for number, _ in chunk], [row for _, row in chunk]


def chunks_of_rows(rows: Iterator[tuple[int, dict[str, Any]]]) -> Iterator[Chunk]:
    """Yield chunks from (line number, row) pairs, for a format that reads one row at a time."""
    return (Chunk(numbers, columns_of(chunk)) for numbers, chunk in in_chunks(rows))


def columns_of(rows: Iterable[dict[str, Any]]) -> dict[str, Column]:
    """Return a column for every key that any row has, in order of first appearance."""
    rows = list(rows)
    names = dict.fromkeys(chain.from_iterable(rows))
    if len(names) > SPARSE_COLUMNS and len(names) * len(rows) > 10 * sum(map(len, rows)):
        raise Error(
            f"the rows have {len(names):,} different keys, such as {list(names)[-1]!r}, and each row has only a few. "
            f"The limit for such keys is {SPARSE_COLUMNS:,}. Put these values into one nested object in each row."
        )
    return {name: [row.get(name) for row in rows] for name in names}
