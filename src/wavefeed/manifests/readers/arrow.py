"""Rows that come as Arrow's record batches, in which audio may be embedded."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from wavefeed.manifests.chunk import GROUP, NAME, Chunk, Column
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.roles import role_of

_LOCATIONS = pa.list_(pa.string())
Locator = Callable[[str, pa.Array], list[str | None]]
"""A function that takes a column's name and its binary values, and returns the location of each value."""


def is_embedded(kind: pa.DataType) -> bool:
    """Return whether a column of this type embeds files: as bytes, or as Hugging Face's struct of bytes and a path."""
    return is_binary(kind) or (pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0)


def lists_embedded(kind: pa.DataType) -> bool:
    """Return whether a column of this type has a list of embedded files in each row, as `audios` may."""
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind)) and is_embedded(kind.value_type)


def is_binary(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def with_locations(batch: pa.RecordBatch, locate: Locator) -> pa.RecordBatch:
    """Return `batch` with a location in place of each embedded value. A value without bytes keeps its path."""
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    for name, column in list(columns.items()):
        if is_embedded(column.type):
            columns |= located(name, column, locate(name, _bytes_of(column)))
        elif lists_embedded(column.type):
            columns[name] = lists_located(name, column, locate)
    return pa.record_batch(columns)


def lists_located(name: str, column: pa.Array, locate: Locator) -> pa.Array:
    """Return the lists with a location in place of each file. `locate` gets the files of all rows, flattened."""
    files = column.flatten()
    locations = iter(located(name, files, locate(name, _bytes_of(files)))[name].to_pylist())
    counts = pc.list_value_length(column).to_pylist()
    return pa.array([None if count is None else list(islice(locations, count)) for count in counts], _LOCATIONS)


def _bytes_of(column: pa.Array) -> pa.Array:
    return column if is_binary(column.type) else pc.struct_field(column, "bytes")


def located(name: str, column: pa.Array, locations: list[str | None]) -> dict[str, pa.Array]:
    """Return the columns that replace an embedded column: its locations and, for audio, its paths as `NAME`."""
    embedded_at = pa.array(locations, pa.string())
    has_paths = pa.types.is_struct(column.type) and column.type.get_field_index("path") >= 0
    if not has_paths:
        return {name: embedded_at}
    paths = pc.struct_field(column, "path").cast(pa.string())
    columns = {name: pc.coalesce(embedded_at, paths)}
    if role_of(name) == "audio":
        columns[NAME] = paths
    return columns


def chunks_of(manifest: Manifest, batches: Iterable[pa.RecordBatch], *, in_shards: bool = False) -> Iterator[Chunk]:
    """Yield a chunk for each batch that has rows. Rows are numbered from 1, as lines are."""
    rows_read = 0
    groups = manifest.shard_groups()
    for batch in batches:
        if not len(batch):
            continue
        columns = {name: as_column(values) for name, values in zip(batch.schema.names, batch.columns, strict=True)}
        lines = range(rows_read + 1, rows_read + len(batch) + 1)
        if in_shards and _points_into_a_file(columns):
            columns[GROUP] = [next(groups) for _ in lines]
        yield Chunk(lines, columns)
        rows_read += len(batch)


def _points_into_a_file(columns: dict[str, Column]) -> bool:
    """Return whether the first row has a location that is a byte range of a file."""
    return any("#bytes=" in str(values[0]) for values in columns.values())


def as_column(values: pa.Array) -> Column:
    """Return `values` in one of the Arrow types that a chunk may hold, or else as Python values."""
    kind = values.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return pa.concat_arrays([values.cast(pa.string())])  # a slice would bring its whole buffer along
    if pa.types.is_signed_integer(kind):
        return values.cast(pa.int64())
    if kind in (pa.float32(), pa.float64()):
        return values.cast(pa.float64())
    python_values: list[Any] = values.to_pylist()
    return python_values
