"""Parquet files, whose rows name their audio or embed it. Indexing reads none of what is embedded."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from wavefeed.errors import Error
from wavefeed.manifests.chunk import CHUNK_ROWS, GROUP, Chunk
from wavefeed.manifests.format import Format
from wavefeed.manifests.manifest import Manifest
from wavefeed.manifests.readers.arrow import chunks_of, is_binary, is_embedded, located
from wavefeed.manifests.roles import role_of
from wavefeed.storage.access import Location
from wavefeed.storage.addresses import cell_in, shown
from wavefeed.storage.cells import parquet_file
from wavefeed.storage.paths import location_of
from wavefeed.workers.threads import in_threads

_FILES_AT_ONCE = 4


def _read(manifest: Manifest) -> Iterator[Chunk]:
    files = [location_of(path, manifest.access) for path in manifest.parts or [manifest.path]]
    tables = (_numbered(manifest, groups) for groups in in_threads(_row_groups, files, _FILES_AT_ONCE) if groups)
    return chunks_of(manifest, (batch for table in tables for batch in table.combine_chunks().to_batches(CHUNK_ROWS)))


def _numbered(manifest: Manifest, groups: list[tuple[pa.Table, int]]) -> pa.Table:
    tables = []
    for table, size in groups:
        if size:
            table = table.append_column(GROUP, pa.repeat(len(manifest.group_bytes), len(table)))
            manifest.group_bytes.append(size)
        tables.append(table)
    return pa.concat_tables(tables, promote_options="default")


def _row_groups(file: Location) -> list[tuple[pa.Table, int]]:
    """Each one's rows, and the bytes that are embedded in it."""
    with parquet_file(file) as parquet:
        for field in parquet.schema_arrow:
            if role_of(field.name) == "audio" and pa.types.is_nested(field.type) and not is_embedded(field.type):
                raise Error(
                    f"{shown(file)}: {field.name!r} holds decoded samples. Cast it to datasets.Audio, and save again."
                )
        return list(map(partial(_row_group, file, parquet), range(parquet.num_row_groups)))


def _row_group(file: Location, parquet: pq.ParquetFile, group: int) -> tuple[pa.Table, int]:
    layout, schema = parquet.metadata.row_group(group), parquet.schema_arrow
    leaves = {(leaf := layout.column(place)).path_in_schema: leaf for place in range(layout.num_columns)}
    embedded = {f.name: f.name if is_binary(f.type) else f"{f.name}.bytes" for f in schema if is_embedded(f.type)}
    light = [name for name in schema.names if name not in embedded] + [
        f"{n}.path" for n in embedded if f"{n}.path" in leaves
    ]
    table, rows = parquet.read_row_group(group, light, use_threads=False), layout.num_rows
    columns, size = dict(zip(table.column_names, table.columns, strict=True)), 0
    for name, path in embedded.items():
        nulls = statistics.null_count if (statistics := leaves[path].statistics) and statistics.has_null_count else None
        present = [nulls == 0] * rows
        if nulls not in (0, rows):
            data = parquet.read_row_group(group, [path], use_threads=False)[name]
            present = pc.is_valid(data if name == path else pc.struct_field(data, "bytes")).to_pylist()
        cells = [cell_in(file, group, row, name) if there else None for row, there in enumerate(present)]
        columns |= located(name, columns.get(name, pa.nulls(rows)), cells)
        size += leaves[path].total_uncompressed_size * any(present)
    return pa.table(columns), size


FORMAT = Format(
    _read,
    sources=lambda manifest: manifest.parts or [manifest.path],
    names_in_folder=("metadata.parquet",),
    suffixes=(".parquet",),
)
