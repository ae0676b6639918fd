"""Seek tables, with which the cost of a segment of a compressed file depends on its length, not on its position.

Building a table reads the whole file, so it also shows whether the file is complete. For a long file, the table or the
error is cached in memory and on disk, under a key that changes when the file changes.
"""

import json
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed import limits
from wavefeed.audio.decoders.decoder import Damaged
from wavefeed.storage.blobs import Blob
from wavefeed.storage.bounded import BoundedCache
from wavefeed.storage.cache import Unwritable, key_of

POINT_BYTES = 1 << 13
"""The usual distance between two points. On average, half of it is read needlessly at each end of a segment."""

_FORMAT_VERSION = 4  # increase this whenever the table of an unchanged file would differ
_MIN_BYTES_FOR_MEMORY = 1 << 16
_MIN_BYTES_FOR_DISK = 1 << 19
_OVERHEAD_BYTES = 1024  # the memory of a table without its arrays
_FIRST_CHUNK_BYTES = 1 << 18
_MAX_CHUNK_BYTES = 1 << 22


@dataclass(frozen=True)
class SeekTable:
    """The points of a file at which reading can begin. One more point marks the end of the audio."""

    samples: NDArray[np.int64]
    """The number of samples before each point."""
    offsets: NDArray[np.int64]
    """The byte offset of each point."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """Other values that the file's format needs. JSON must be able to store them."""
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Long values that the format needs, such as a codec's headers."""

    def around(self, first: int, stop: int) -> tuple[int, int]:
        """Return the indices of the two nearest points that enclose these samples, as far as the file has them."""
        last = len(self.samples) - 1
        before = int(self.samples.searchsorted(first, "right")) - 1 if first > 0 else 0
        after = int(self.samples.searchsorted(stop))
        before = max(0, min(before, last - 1))
        return before, min(max(after, before + 1), last)

    def bytes_between(self, blob: Blob, before: int, after: int) -> bytes:
        start = int(self.offsets[before])
        return blob.read_range(start, int(self.offsets[after]) - start)


class SeekTableBuilder:
    """Collects the points of a seek table."""

    def __init__(self, distance: int = POINT_BYTES) -> None:
        self._distance = distance
        self._samples: list[int] = []
        self._offsets: list[int] = []
        self.next_offset = 0
        """The offset at or after which the next point should be added."""

    def add(self, sample: int, offset: int) -> None:
        self._samples.append(sample)
        self._offsets.append(offset)
        self.next_offset = offset + self._distance

    def table(self, metadata: dict[str, Any], **arrays: NDArray[Any]) -> SeekTable:
        return SeekTable(np.array(self._samples, np.int64), np.array(self._offsets, np.int64), metadata, arrays)


class SequentialReader:
    """A reader that goes through a blob from start to end in large pieces, to build a table."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._chunk_bytes = _FIRST_CHUNK_BYTES
        self._start = 0
        self._data = b""

    def buffer_at(self, offset: int, min_bytes: int) -> tuple[bytes, int]:
        """Return a buffer and the position of `offset` in it. At least `min_bytes` follow, unless the blob ends."""
        end = self._start + len(self._data)
        if offset < self._start or min(offset + min_bytes, self._blob.size) > end:
            kept = self._data[offset - self._start :] if self._start <= offset < end else b""
            self._data = kept + self._blob.read_range(offset + len(kept), max(min_bytes, self._chunk_bytes))
            self._start = offset
            self._chunk_bytes = min(4 * self._chunk_bytes, _MAX_CHUNK_BYTES)
        return self._data, offset - self._start

    def read(self, offset: int, count: int) -> bytes:
        data, position = self.buffer_at(offset, count)
        return data[position : position + count]

    def find(self, pattern: bytes, offset: int) -> int | None:
        """Return the first offset of `pattern` from `offset` on, or None."""
        while offset + len(pattern) <= self._blob.size:
            data, position = self.buffer_at(offset, len(pattern))
            found = data.find(pattern, position)
            if found >= 0:
                return offset + found - position
            offset += max(1, len(data) - position - len(pattern) + 1)
        return None


def seek_table(blob: Blob, kind: str, make: Callable[[Blob], SeekTable]) -> SeekTable:
    """Return `make(blob)`, cached under the format name `kind`. If `make` raises `Damaged`, that is cached too."""
    identity = blob.identity() if blob.size >= _MIN_BYTES_FOR_MEMORY else None
    if identity is None:
        return make(blob)
    key = (kind, blob.name, identity)
    table = _in_memory.get(key)
    if table is None:
        if blob.size >= _MIN_BYTES_FOR_DISK:
            table = _from_disk(key_of(_FORMAT_VERSION, kind, identity), lambda: _table_or_error(blob, make))
        else:
            table = _table_or_error(blob, make)
        _in_memory.put(key, table)
    if "fault" in table.metadata:
        raise Damaged(blob.name + table.metadata["fault"], kind=table.metadata["kind"])
    return table


def _table_or_error(blob: Blob, make: Callable[[Blob], SeekTable]) -> SeekTable:
    """Return `make(blob)`, or for a damaged file an empty table with the message under the stored key "fault"."""
    try:
        return make(blob)
    except Damaged as error:
        return SeekTableBuilder().table({"fault": str(error).removeprefix(blob.name), "kind": error.kind})


def _from_disk(key: str, make: Callable[[], SeekTable]) -> SeekTable:
    """Return the table from the disk cache. One process builds it while the others wait."""
    cache = BoundedCache("seek", limits.SEEK_TABLE_BYTES, private=False)
    with suppress(Unwritable):  # reading audio must work without a cache
        return _decoded(cache.checked(key, lambda: _encoded(make())))
    return make()


def _encoded(table: SeekTable) -> bytes:
    """Serialise a table: one JSON line with the metadata and the arrays' types and sizes, and then the arrays."""
    arrays = {"samples": table.samples, "offsets": table.offsets} | table.arrays
    layout = {name: (array.dtype.str, len(array)) for name, array in arrays.items()}
    line = json.dumps([table.metadata, layout]).encode() + b"\n"
    return line + b"".join(array.tobytes() for array in arrays.values())


def _decoded(data: bytes) -> SeekTable:
    offset = data.index(b"\n") + 1
    metadata, layout = json.loads(data[:offset])
    arrays = {}
    for name, (dtype, count) in layout.items():
        arrays[name] = np.frombuffer(data, dtype, count, offset).copy()  # a copy is aligned
        offset += arrays[name].nbytes
    return SeekTable(arrays.pop("samples"), arrays.pop("offsets"), metadata, arrays)


class _RecentTables:
    """The tables that this process used most recently, up to a limit in bytes."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._tables = OrderedDict[object, SeekTable]()
        self._bytes = 0

    def get(self, key: object) -> SeekTable | None:
        with self._lock:
            if key in self._tables:
                self._tables.move_to_end(key)
            return self._tables.get(key)

    def put(self, key: object, table: SeekTable) -> None:
        with self._lock:
            if key not in self._tables:
                self._tables[key] = table
                self._bytes += _bytes_of(table)
            while self._bytes > limits.SEEK_TABLE_MEMORY_BYTES:
                _, oldest = self._tables.popitem(last=False)
                self._bytes -= _bytes_of(oldest)


def _bytes_of(table: SeekTable) -> int:
    return _OVERHEAD_BYTES + sum(array.nbytes for array in (table.samples, table.offsets, *table.arrays.values()))


_in_memory = _RecentTables()
os.register_at_fork(after_in_child=_in_memory.clear)  # another thread may have held its lock
