"""Seek tables, which let a segment of a compressed file cost its own length wherever it lies.

Making one reads the whole file, and so also shows whether the file is whole. A long file's table, or its fault, is
kept in memory and in the cache under a key that changes with the file.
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
"""The usual distance between two points. Half of it is read in vain at either end of a segment."""

_FORMAT = 4  # raise it whenever a table of the same file would differ
_LEAST_BYTES_FOR_MEMORY = 1 << 16
_LEAST_BYTES_FOR_DISK = 1 << 19
_OVERHEAD_BYTES = 1024  # of a table in memory, beside its arrays
_FIRST_CHUNK_BYTES = 1 << 18
_LARGEST_CHUNK_BYTES = 1 << 22


@dataclass(frozen=True)
class SeekTable:
    """The points of a file at which reading can begin. One more point marks the end of the audio."""

    samples: NDArray[np.int64]
    """The samples that come before each point."""
    offsets: NDArray[np.int64]
    """The byte at which each point lies."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Whatever else its format needs, as JSON can hold it."""
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    """The same for what is long, such as a codec's headers."""

    def around(self, first: int, stop: int) -> tuple[int, int]:
        """The numbers of the nearest two points that enclose these samples, or as many of them as there are."""
        last = len(self.samples) - 1
        before = int(self.samples.searchsorted(first, "right")) - 1 if first > 0 else 0
        after = int(self.samples.searchsorted(stop))
        before = max(0, min(before, last - 1))
        return before, min(max(after, before + 1), last)

    def bytes_between(self, blob: Blob, before: int, after: int) -> bytes:
        start = int(self.offsets[before])
        return blob.stretch(start, int(self.offsets[after]) - start)


class Points:
    """The points of a table that is being made."""

    def __init__(self, distance: int = POINT_BYTES) -> None:
        self._distance = distance
        self._samples: list[int] = []
        self._offsets: list[int] = []
        self.due = 0
        """The offset from which the next point is wanted."""

    def add(self, sample: int, offset: int) -> None:
        self._samples.append(sample)
        self._offsets.append(offset)
        self.due = offset + self._distance

    def table(self, facts: dict[str, Any], **arrays: NDArray[Any]) -> SeekTable:
        return SeekTable(np.array(self._samples, np.int64), np.array(self._offsets, np.int64), facts, arrays)


class Chunks:
    """A blob that is read from front to back in large pieces, as a table is made."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._chunk_bytes = _FIRST_CHUNK_BYTES
        self._start = 0
        self._data = b""

    def at(self, offset: int, least: int) -> tuple[bytes, int]:
        """Some bytes, and the place of `offset` in them. At least `least` follow it, unless the blob ends sooner."""
        end = self._start + len(self._data)
        if offset < self._start or min(offset + least, self._blob.size) > end:
            kept = self._data[offset - self._start :] if self._start <= offset < end else b""
            self._data = kept + self._blob.stretch(offset + len(kept), max(least, self._chunk_bytes))
            self._start = offset
            self._chunk_bytes = min(4 * self._chunk_bytes, _LARGEST_CHUNK_BYTES)
        return self._data, offset - self._start

    def read(self, offset: int, count: int) -> bytes:
        data, place = self.at(offset, count)
        return data[place : place + count]

    def find(self, mark: bytes, offset: int) -> int | None:
        """The first offset of `mark` from `offset` on."""
        while offset + len(mark) <= self._blob.size:
            data, place = self.at(offset, len(mark))
            found = data.find(mark, place)
            if found >= 0:
                return offset + found - place
            offset += max(1, len(data) - place - len(mark) + 1)
        return None


def seek_table(blob: Blob, kind: str, make: Callable[[Blob], SeekTable]) -> SeekTable:
    """The table that `make` gives for `blob`, whose format is `kind`. A `Damaged` that it raises is kept too."""
    identity = blob.identity() if blob.size >= _LEAST_BYTES_FOR_MEMORY else None
    if identity is None:
        return make(blob)
    key = (kind, blob.name, identity)
    table = _in_memory.get(key)
    if table is None:
        if blob.size >= _LEAST_BYTES_FOR_DISK:
            table = _from_disk(key_of(_FORMAT, kind, identity), lambda: _table_or_fault(blob, make))
        else:
            table = _table_or_fault(blob, make)
        _in_memory.put(key, table)
    if "fault" in table.facts:
        raise Damaged(blob.name + table.facts["fault"], kind=table.facts["kind"])
    return table


def _table_or_fault(blob: Blob, make: Callable[[Blob], SeekTable]) -> SeekTable:
    try:
        return make(blob)
    except Damaged as error:
        return Points().table({"fault": str(error).removeprefix(blob.name), "kind": error.kind})


def _from_disk(key: str, make: Callable[[], SeekTable]) -> SeekTable:
    """The table in the cache, which one process makes while the others wait."""
    cache = BoundedCache("seek", limits.SEEK_TABLE_BYTES, private=False)
    with suppress(Unwritable):  # reading audio needs no cache
        return _decoded(cache.checked(key, lambda: _encoded(make())))
    return make()


def _encoded(table: SeekTable) -> bytes:
    """A line of JSON with the facts and the arrays' types and sizes, and then the arrays."""
    arrays = {"samples": table.samples, "offsets": table.offsets} | table.arrays
    layout = {name: (array.dtype.str, len(array)) for name, array in arrays.items()}
    line = json.dumps([table.facts, layout]).encode() + b"\n"
    return line + b"".join(array.tobytes() for array in arrays.values())


def _decoded(data: bytes) -> SeekTable:
    offset = data.index(b"\n") + 1
    facts, layout = json.loads(data[:offset])
    arrays = {}
    for name, (dtype, count) in layout.items():
        arrays[name] = np.frombuffer(data, dtype, count, offset).copy()  # a copy is aligned
        offset += arrays[name].nbytes
    return SeekTable(arrays.pop("samples"), arrays.pop("offsets"), facts, arrays)


class _RecentTables:
    """The tables that this process has used last, up to a limit in bytes."""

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
