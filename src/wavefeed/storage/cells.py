"""Reading bytes that are embedded in a Parquet file.

A cell cannot be read without its whole row group. So the first process that needs a cell unpacks that group's column
into a spool file in the cache, which all workers and ranks of the machine share. The spool holds a table of entries,
then the cells.
"""

import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from wavefeed.errors import Error, is_run_error
from wavefeed.limits import SPOOL_BYTES
from wavefeed.storage.access import Location
from wavefeed.storage.addresses import protocol_of, shown
from wavefeed.storage.blobs import BlobFile, FileBlob
from wavefeed.storage.bounded import BoundedCache
from wavefeed.storage.cache import key_of
from wavefeed.storage.file_blobs import open_file
from wavefeed.storage.paths import version_of
from wavefeed.storage.remote import Remote

_CELLS_AT_ONCE = 64
_BUFFER_BYTES = 1 << 24
_FORMAT = 2
_ENTRY = struct.Struct("<QQI")  # a cell's offset, size and checksum


@contextmanager
def parquet_file(file: Location) -> Iterator[pq.ParquetFile]:
    """Open a Parquet file for the duration of a block. Each process fetches a remote file's footer once."""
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
            if is_run_error(error):
                raise
            raise Error(f"{shown(file)} cannot be read as Parquet: {str(error).rstrip('.')}. Copy it again.") from None


def cell_bytes(file: Location, group: int, row: int, column: str) -> bytes:
    """Return the bytes in one cell. `row` counts from the start of the row group; in a list column, it counts items."""
    key = key_of(_FORMAT, os.path.abspath(file), _version(file), file.access.edition, group, column)
    cache = BoundedCache("parquet", SPOOL_BYTES)
    for _ in range(2):
        with cache.opened(key, partial(_unpack, file, group, column)) as spool:
            data = _cell_in(FileBlob("", spool, 0, os.fstat(spool.fileno()).st_size), row)
        if data is not None:
            return data
        cache.remove(key)
    raise Error(f"{shown(file)} has no row {row} in its row group {group}. Open the corpus again.")


def _cell_in(spool: FileBlob, row: int) -> bytes | None:
    """Return a cell's bytes, or None if the spool lacks the cell or is damaged there."""
    entry = spool.read(_ENTRY.size * row, _ENTRY.size)
    if len(entry) < _ENTRY.size:
        return None
    start, size, checksum = _ENTRY.unpack(entry)
    if not 0 < start <= start + size <= spool.size:
        return None
    data = spool.read(start, size)
    return data if zlib.crc32(data) == checksum else None


def _version(file: Location) -> object:
    """Return the file's indexed version, or else its current one. Opening a file that has changed raises an error."""
    if pinned := file.access.versions.get(file):
        return pinned
    if protocol_of(file):
        return Remote(file, file.access).version()
    return version_of(Path(file)) if os.path.exists(file) else None


def _unpack(file: Location, group: int, column: str, out: BinaryIO) -> None:
    """Write one row group's column to `out`: the table of entries, then the cells."""
    with parquet_file(file) as parquet:
        if group >= parquet.num_row_groups or column not in parquet.schema_arrow.names:
            raise Error(f"{shown(file)} has no column {column!r} in a row group {group}. Open the corpus again.")
        metadata = parquet.metadata.row_group(group)
        leaves = map(metadata.column, range(metadata.num_columns))
        items = [leaf.num_values for leaf in leaves if leaf.path_in_schema.startswith(f"{column}.")]
        out.seek(_ENTRY.size * max([metadata.num_rows, *items]))
        entries = []
        for batch in parquet.iter_batches(_CELLS_AT_ONCE, [group], [column], use_threads=False):
            cells = batch[column]
            if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type):
                cells = cells.flatten()
            if pa.types.is_struct(cells.type):
                cells = cells.field("bytes")
            for cell in cells:
                data = cell.as_buffer() if cell.is_valid else b""
                entries.append(_ENTRY.pack(out.tell(), len(data), zlib.crc32(data)))
                out.write(data)
    out.seek(0)
    out.write(b"".join(entries))
