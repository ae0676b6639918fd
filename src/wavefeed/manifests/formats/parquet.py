"""Parquet files whose rows name their audio or embed it. Indexing reads embedded audio only if it is in lists."""

import json
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from wavefeed.errors import Error
from wavefeed.manifests.chunk import CHUNK_ROWS, GROUP, Chunk, listed
from wavefeed.manifests.format import Format
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.readers.arrow import chunks_of, is_binary, is_embedded, lists_embedded, lists_located, located
from wavefeed.manifests.roles import role_of
from wavefeed.storage.access import Location
from wavefeed.storage.addresses import cell_in, shown
from wavefeed.storage.cells import parquet_file
from wavefeed.storage.paths import AnyPath, location_of
from wavefeed.workers.threads import in_threads

_FILES_AT_ONCE = 4
_NOTES = b"wavefeed:saved"
_VERSION = 2


class _RowGroup(NamedTuple):
    """One of a file's row groups, with a location in place of each embedded value."""

    table: pa.Table
    embedded_bytes: int
    json_columns: list[str]
    is_saved: bool


def _sources(manifest: Manifest) -> list[AnyPath]:
    return manifest.parts or [manifest.path]


def _read(manifest: Manifest) -> Iterator[Chunk]:
    files = [location_of(path, manifest.access) for path in _sources(manifest)]
    json_columns: list[str] = []
    for chunk in chunks_of(manifest, _batches(manifest, files, json_columns)):
        try:
            parsed = {
                name: [text and json.loads(text) for text in listed(chunk.columns[name])] for name in json_columns
            }
        except (KeyError, TypeError, ValueError):
            raise Error(
                f"{manifest.name}: its columns of JSON were changed after it was saved. Save it again."
            ) from None
        yield chunk.with_columns(parsed) if parsed else chunk


def saved_notes(json_columns: list[str]) -> dict[bytes, str]:
    """Return the metadata for a file from `Corpus.save`.

    Such a file stores nested values as JSON text, because Parquet's nested types would change them.
    """
    return {_NOTES: json.dumps({"version": _VERSION, "json": json_columns})}


def _json_columns(file: Location, schema: pa.Schema) -> list[str]:
    notes = json.loads((schema.metadata or {}).get(_NOTES, "{}"))
    if notes.get("version", _VERSION) not in (1, _VERSION):
        raise Error(
            f"{shown(file)} has format version {notes['version']!r}, which is not {_VERSION}. Upgrade wavefeed."
        )
    return [name for name in notes.get("json", ()) if name in schema.names]


def _batches(manifest: Manifest, files: list[Location], json_columns: list[str]) -> Iterator[pa.RecordBatch]:
    """Yield the files' rows in batches. `json_columns` is updated in place for the file of the latest batch."""
    for groups in in_threads(_row_groups, files, _FILES_AT_ONCE):
        if groups:
            json_columns[:] = groups[0].json_columns
            manifest.is_stored = groups[0].is_saved
            table = _with_group_numbers(manifest, groups)
            yield from table.combine_chunks().to_batches(CHUNK_ROWS)


def _with_group_numbers(manifest: Manifest, groups: list[_RowGroup]) -> pa.Table:
    """Return a file's rows as one table. Each row group that embeds files gets a new number in `GROUP`."""
    tables = []
    for table, embedded_bytes, *_ in groups:
        if embedded_bytes:
            number = len(manifest.group_bytes)
            manifest.group_bytes.append(embedded_bytes)
            table = table.append_column(GROUP, pa.repeat(number, len(table)))
        tables.append(table)
    return pa.concat_tables(tables, promote_options="default")


def _row_groups(file: Location) -> list[_RowGroup]:
    with parquet_file(file) as parquet:
        for field in parquet.schema_arrow:
            if role_of(field.name) == "audio" and pa.types.is_nested(field.type) and not is_embedded(field.type):
                raise Error(
                    f"{shown(file)}: {field.name!r} holds decoded samples. Cast it to datasets.Audio, and save again."
                )
        return [_row_group(file, parquet, group) for group in range(parquet.num_row_groups)]


def _row_group(file: Location, parquet: pq.ParquetFile, group: int) -> _RowGroup:
    """Read one row group. Parquet stores each field of a struct separately, as a leaf such as audio.path."""
    layout = parquet.metadata.row_group(group)
    schema = parquet.schema_arrow
    leaves = {leaf.path_in_schema: leaf for leaf in map(layout.column, range(layout.num_columns))}
    embedded = _embedded_leaves(schema)
    other_names = [name for name in schema.names if name not in embedded]
    path_leaves = [f"{name}.path" for name in embedded if f"{name}.path" in leaves]
    table = parquet.read_row_group(group, other_names + path_leaves, use_threads=False)
    columns = dict(zip(table.column_names, table.columns, strict=True))
    embedded_bytes = 0
    for name in (field.name for field in schema if lists_embedded(field.type)):
        embedded_bytes += columns[name].nbytes
        columns[name] = lists_located(name, columns[name].combine_chunks(), partial(_cells, file, group))
    for name, leaf_name in embedded.items():
        leaf = leaves[leaf_name]
        has_bytes = _rows_with_bytes(parquet, group, name, leaf, layout.num_rows)
        cells = [cell_in(file, group, row, name) if present else None for row, present in enumerate(has_bytes)]
        paths = columns.get(name, pa.nulls(layout.num_rows))
        columns |= located(name, paths, cells)
        if any(has_bytes):
            embedded_bytes += leaf.total_uncompressed_size
    return _RowGroup(pa.table(columns), embedded_bytes, _json_columns(file, schema), _NOTES in (schema.metadata or {}))


def _cells(file: Location, group: int, name: str, data: pa.Array) -> list[str | None]:
    return [cell_in(file, group, index, name) if value.is_valid else None for index, value in enumerate(data)]


def _embedded_leaves(schema: pa.Schema) -> dict[str, str]:
    """Return the name of the leaf that holds the bytes, for each column that embeds files."""
    leaf_names = {}
    for field in schema:
        if is_embedded(field.type):
            leaf_names[field.name] = field.name if is_binary(field.type) else f"{field.name}.bytes"
    return leaf_names


def _rows_with_bytes(
    parquet: pq.ParquetFile, group: int, name: str, leaf: pq.ColumnChunkMetaData, rows: int
) -> list[bool]:
    """Return whether each row embeds a file in column `name`. Read the bytes only if the statistics do not tell."""
    statistics = leaf.statistics
    if statistics and statistics.has_null_count:
        if statistics.null_count == 0:
            return [True] * rows
        if statistics.null_count == rows:
            return [False] * rows
    data = parquet.read_row_group(group, [leaf.path_in_schema], use_threads=False)[name]
    if leaf.path_in_schema != name:
        data = pc.struct_field(data, "bytes")
    has_bytes: list[bool] = pc.is_valid(data).to_pylist()
    return has_bytes


FORMAT = Format(_read, sources=_sources, names_in_folder=("metadata.parquet",), suffixes=(".parquet",))
