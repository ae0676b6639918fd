"""Bytes that are embedded in a Parquet file.

A cell cannot be read without its whole row group. So the first process to need one unpacks that group's column into
the cache, where all workers and ranks of the machine find it: a table of offsets, then the cells.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from wavefeed.errors import Error
from wavefeed.limits import SPOOL_BYTES
from wavefeed.storage.access import Location
from wavefeed.storage.addresses import shown
from wavefeed.storage.blobs import BlobFile, FileBlob
from wavefeed.storage.bounded import BoundedCache
from wavefeed.storage.cache import key_of
from wavefeed.storage.file_blobs import open_file
from wavefeed.storage.paths import path_of, version_of

_CELLS_AT_ONCE = 64
_BUFFER_BYTES = 1 << 24
_OFFSET_BYTES = 8


@contextmanager
def parquet_file(file: Location) -> Iterator[pq.ParquetFile]:
    """A Parquet file, open for the length of a block. A remote one's footer is fetched once in each process."""
    with open_file(file, ahead=False) as blob:
        key = ("footer", file, _version(file))
        try:
            parquet = pq.ParquetFile(
                BlobFile(blob), metadata=file.access.known.get(key), buffer_size=_BUFFER_BYTES, pre_buffer=False
            )
            if not blob.path:
                file.access.known[key] = parquet.metadata
            yield parquet
        except (pa.ArrowException, OSError) as error:
            raise Error(f"{shown(file)} cannot be read as Parquet: {str(error).rstrip('.')}. Copy it again.") from None


def cell_bytes(file: Location, group: int, row: int, column: str) -> bytes:
    """The bytes in one cell. `row` counts from the start of its row group. In a column of lists, it counts items."""
    key = key_of(os.path.abspath(file), _version(file), file.access.edition, group, column)
    with BoundedCache("parquet", SPOOL_BYTES).opened(key, partial(_unpack, file, group, column)) as spool:
        blob = FileBlob("", spool, 0, os.fstat(spool.fileno()).st_size)
        table_bytes = int.from_bytes(blob.read(0, _OFFSET_BYTES), "little")  # the first cell begins where it ends
        if _OFFSET_BYTES * (row + 2) > table_bytes:
            raise Error(f"{shown(file)} has no row {row} in its row group {group}. Open the corpus again.")
        start, stop = np.frombuffer(blob.read(_OFFSET_BYTES * row, 2 * _OFFSET_BYTES), "<i8").tolist()
        return blob.read(start, stop - start)


def _version(file: Location) -> str | None:
    path = path_of(file, file.access)
    if isinstance(path, os.PathLike):
        return version_of(path) if path.exists() else None
    key = ("version", file)
    if key not in file.access.known:
        file.access.known[key] = version_of(path)
    return str(file.access.known[key])


def _unpack(file: Location, group: int, column: str, out: BinaryIO) -> None:
    """Write one row group's column to `out`: the table of offsets, then the cells."""
    with parquet_file(file) as parquet:
        if group >= parquet.num_row_groups or column not in parquet.schema_arrow.names:
            raise Error(f"{shown(file)} has no column {column!r} in a row group {group}. Open the corpus again.")
        layout = parquet.metadata.row_group(group)
        leaves = map(layout.column, range(layout.num_columns))
        items = [leaf.num_values for leaf in leaves if leaf.path_in_schema.startswith(f"{column}.")]
        table_bytes = _OFFSET_BYTES * (max([layout.num_rows, *items]) + 1)
        out.seek(table_bytes)
        offsets = [table_bytes]
        for batch in parquet.iter_batches(_CELLS_AT_ONCE, [group], [column], use_threads=False):
            cells = batch[column]
            if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type):
                cells = cells.flatten()
            if pa.types.is_struct(cells.type):
                cells = cells.field("bytes")
            for cell in cells:
                size = out.write(cell.as_buffer()) if cell.is_valid else 0
                offsets.append(offsets[-1] + size)
    out.seek(0)
    out.write(np.array(offsets, "<i8").tobytes())
