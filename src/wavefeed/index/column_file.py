"""Writing batches of columns as one Arrow file, where a column may appear or change its type in any batch."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from wavefeed.index import urls
from wavefeed.index.values import CommonType, converted
from wavefeed.storage.cache import make_readable

_NOTES = b"wavefeed:notes"


class Scratch:
    """A temporary file, next to the output file, where batches wait until the type of every column is known."""

    def __init__(self, out: BinaryIO) -> None:
        self._file = tempfile.TemporaryFile(dir=Path(out.name).parent)  # noqa: SIM115  # `close` closes it
        self._ends = [0]

    def add(self, batch: pa.RecordBatch) -> None:
        with pa.ipc.new_stream(self._file, batch.schema) as writer:
            writer.write_batch(batch)
        self._ends.append(self._file.tell())

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        self._file.seek(0)
        for start, end in pairwise(self._ends):
            yield pa.ipc.open_stream(self._file.read(end - start)).read_next_batch()

    def close(self) -> None:
        self._file.close()
        pa.default_memory_pool().release_unused()


def widened(batch: pa.RecordBatch, schema: pa.Schema, **replaced: pa.Array) -> pa.RecordBatch:
    """Return `batch` with all columns of `schema` in their final types. The `replaced` columns override its own."""
    have = dict(zip(batch.schema.names, batch.columns, strict=True)) | replaced
    arrays = [
        converted(have[field.name], field.type) if field.name in have else pa.nulls(len(batch), field.type)
        for field in schema
    ]
    return pa.record_batch(arrays, schema)


def write_columns(out: BinaryIO, batches: Iterable[dict[str, pa.Array]], notes: object = None) -> None:
    """Write the batches to the private file `out`. Other users get access unless a URL has a login or a query.

    `notes` are stored as JSON. They are serialised after the last batch, so the code that yields the batches may still
    add to them.
    """
    types = defaultdict[str, CommonType](CommonType)
    has_secrets = False
    with closing(Scratch(out)) as scratch:
        for columns in batches:
            for name, array in columns.items():
                types[name].include(array)
                has_secrets = has_secrets or urls.has_secrets(array)
            scratch.add(pa.record_batch(columns))
        schema = pa.schema({name: kind.type for name, kind in types.items()}, {_NOTES: json.dumps(notes)})
        with pa.ipc.new_file(out, schema) as writer:
            for batch in scratch:
                writer.write_batch(widened(batch, schema))
    if not has_secrets:
        make_readable(out)


def notes_of(columns: pa.Table) -> Any:
    """Return the notes that `write_columns` stored."""
    return json.loads(columns.schema.metadata[_NOTES])
