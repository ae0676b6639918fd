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
from wavefeed.storage.files import open_blob
from wavefeed.storage.paths import path_of, version_of

_CELLS_AT_ONCE = 64
_BUFFER_BYTES = 1 << 24


@contextmanager
def parquet_file(file: Location) -> Iterator[pq.ParquetFile]:
    with open_blob(file, ahead=False) as blob:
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
    key = key_of(os.path.abspath(file), _version(file), file.access.edition, group, column)
    with BoundedCache("parquet", SPOOL_BYTES).opened(key, partial(_unpack, file, group, column)) as spool:
        blob = FileBlob("", spool, 0, os.fstat(spool.fileno()).st_size)
        if 8 * (row + 2) > int.from_bytes(blob.read(0, 8), "little"):
            raise Error(f"{shown(file)} has no row {row} in its row group {group}. Open the corpus again.")
        start, stop = np.frombuffer(blob.read(8 * row, 16), "<i8").tolist()
        return blob.read(start, stop - start)


def _version(file: Location) -> str | None:
    path = path_of(file, file.access)
    if isinstance(path, os.PathLike):
        return version_of(path) if path.exists() else None
    if ("version", file) not in file.access.known:
        file.access.known["version", file] = version_of(path)
    return str(file.access.known["version", file])


def _unpack(file: Location, group: int, column: str, out: BinaryIO) -> None:
    with parquet_file(file) as parquet:
        if group >= parquet.num_row_groups or column not in parquet.schema_arrow.names:
            raise Error(f"{shown(file)} has no column {column!r} in a row group {group}. Open the corpus again.")
        offsets = [out.seek(8 * (parquet.metadata.row_group(group).num_rows + 1))]
        for batch in parquet.iter_batches(_CELLS_AT_ONCE, [group], [column], use_threads=False):
            cells = batch[column].field("bytes") if pa.types.is_struct(batch[column].type) else batch[column]
            for cell in cells:
                offsets.append(offsets[-1] + (out.write(cell.as_buffer()) if cell.is_valid else 0))
    out.seek(0)
    out.write(np.array(offsets, "<i8").tobytes())
