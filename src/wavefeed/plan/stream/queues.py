"""One source's rows, sorted into queues, and the bytes that store them in memory or in a file of the cache.

A **queue** holds the rows of one class. A source is also split into **zones**, by a hash of each row's key or by
shards. A **cell** holds the rows of one queue in one zone. The bytes are a header and four arrays: the cells' sizes,
the cells' starts, the rows' indexes in the source, and the rows' keys. Rows are stored cell by cell, and cells zone by
zone.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavefeed.plan.budget import UNITS, RowCosts
from wavefeed.storage.cache import mapped

WORD = np.dtype("<u4")
_LENGTH_BYTES = 8


@dataclass(frozen=True)
class QueueHeader:
    """What is known of a source without reading its rows. Lists have one entry for each queue, unless noted.

    The field names are stored in the cache, and some of them in saved states.
    """

    units: list[str]
    """The units that decide the rows' classes."""
    variants: int
    zones: int
    is_sharded: bool
    holds_bytes: bool
    """Whether the source has shard groups that are read whole."""
    classes: list[int]
    """With several variants, each class is split into as many queues, and these are class * variants + part."""
    sizes: list[int]
    longest: dict[str, list[list[float]]]
    """For each measured unit, each queue's longest row: first in any variant, and then in each variant."""
    longest_rows: dict[str, list[int]]
    tokens: int
    """The total number of tokens, if they were measured."""
    digests: dict[str, str]
    """Hashes of the rows' keys in their order, and of their lengths in each unit."""
    members: str
    """A hash of which rows are in which cell, in any order."""
    sketch: list[int]
    """The smallest of the row hashes that `members` sums. A source that has only lost rows has no new hash here."""
    sketch_of_rows: list[int]
    """Like `sketch`, but from hashes of the rows and their classes alone, which do not depend on the shards."""

    def as_bytes(self) -> bytes:
        text = json.dumps(asdict(self)).encode()
        text += b" " * (-len(text) % _LENGTH_BYTES)
        return len(text).to_bytes(_LENGTH_BYTES, "little") + text


class Queues:
    """One source's queues, read from their bytes without a copy. So a process reads only the cells that it uses."""

    def __init__(self, data: Any, file: Path | None = None) -> None:
        self._data = data
        self._file = file
        view = memoryview(data).cast("B")
        end = _LENGTH_BYTES + int.from_bytes(view[:_LENGTH_BYTES], "little")
        self.header = QueueHeader(**json.loads(bytes(view[_LENGTH_BYTES:end])))
        self.classes = np.array(self.header.classes, np.int64)
        self.sizes = np.array(self.header.sizes, np.int64)
        self.rows = int(self.sizes.sum())
        cells = self.header.zones * len(self)
        words = np.frombuffer(view[end:], WORD)
        sizes, starts, self._indexes, self._keys = np.split(words, [cells, 2 * cells, 2 * cells + self.rows])
        self.cell_sizes = sizes.reshape(self.header.zones, -1)
        self._starts = starts.reshape(self.header.zones, -1)

    @classmethod
    def of_file(cls, file: Path) -> "Queues":
        return cls(mapped(file), file)

    def __len__(self) -> int:
        return len(self.sizes)

    def cell(self, zone: int, queue: int) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
        """Return the indexes in the source of a cell's rows, in rising order, and their keys."""
        start = int(self._starts[zone, queue])
        rows = slice(start, start + int(self.cell_sizes[zone, queue]))
        return self._indexes[rows], self._keys[rows]

    def longest(self, variant: int | None = None) -> RowCosts:
        """Return the longest row of each queue in one variant, or with None in any variant."""
        which = 0 if variant is None or self.header.variants == 1 else 1 + variant
        known = self.header.longest
        return RowCosts._make(np.array(known[unit][which]) if unit in known else None for unit in UNITS)

    def __reduce__(self) -> tuple[Any, ...]:
        return (Queues.of_file, (self._file,)) if self._file else (Queues, (self._data,))
