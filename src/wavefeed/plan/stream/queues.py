"""One source's rows, sorted into queues: as they lie in memory, or in a file of the cache.

A **queue** holds the rows of one class. A source is also split into **zones**, by a hash of each row's name or by
shards, and a **cell** holds the rows of one queue in one zone. The bytes are a header, and then four arrays: each
cell's size and its start, and each row's place in the source and its key, cell after cell and zone after zone.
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
class Header:
    """What is known of a source without reading its rows. Each list has an entry for each queue, unless it says not."""

    units: list[str]
    """Those by which its rows are classed."""
    variants: int
    zones: int
    is_sharded: bool
    holds_bytes: bool
    """Whether groups of its rows are read whole."""
    classes: list[int]
    """With several variants, each class is split into as many queues, and these are class * variants + part."""
    sizes: list[int]
    longest: dict[str, list[list[float]]]
    """For each unit that was measured: the longest row's length at most, and then in each variant."""
    longest_rows: dict[str, list[int]]
    tokens: int
    """Those of all rows, if they were measured."""
    digests: dict[str, str]
    """Of the rows' names in their order, and of their lengths in each unit."""
    members: str
    """A digest of which rows lie in which cell, in any order."""
    sketch: list[int]
    """The smallest of the rows' hashes that `members` sums. A source that has only lost rows has no new ones."""
    sketch_of_rows: list[int]
    """The same for hashes of the rows and their classes alone, which do not depend on the shards."""

    def as_bytes(self) -> bytes:
        text = json.dumps(asdict(self)).encode()
        text += b" " * (-len(text) % _LENGTH_BYTES)
        return len(text).to_bytes(_LENGTH_BYTES, "little") + text


class Queues:
    """The bytes are not copied, so a process reads only the cells that it comes to."""

    def __init__(self, data: Any, file: Path | None = None) -> None:
        self._data = data
        self._file = file
        view = memoryview(data).cast("B")
        end = _LENGTH_BYTES + int.from_bytes(view[:_LENGTH_BYTES], "little")
        self.header = Header(**json.loads(bytes(view[_LENGTH_BYTES:end])))
        self.classes = np.array(self.header.classes, np.int64)
        self.sizes = np.array(self.header.sizes, np.int64)
        self.rows = int(self.sizes.sum())
        cells = self.header.zones * len(self)
        words = np.frombuffer(view[end:], WORD)
        sizes, starts, self._places, self._keys = np.split(words, [cells, 2 * cells, 2 * cells + self.rows])
        self.cell_sizes = sizes.reshape(self.header.zones, -1)
        self._starts = starts.reshape(self.header.zones, -1)

    @classmethod
    def of_file(cls, file: Path) -> "Queues":
        return cls(mapped(file), file)

    def __len__(self) -> int:
        return len(self.sizes)

    def cell(self, zone: int, queue: int) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
        """The places of its rows in the source, in rising order, and their keys."""
        start = int(self._starts[zone, queue])
        own = slice(start, start + int(self.cell_sizes[zone, queue]))
        return self._places[own], self._keys[own]

    def longest(self, variant: int | None = None) -> RowCosts:
        """The longest row of each queue in one variant, or in any."""
        which = 0 if variant is None or self.header.variants == 1 else 1 + variant
        known = self.header.longest
        return RowCosts._make(np.array(known[unit][which]) if unit in known else None for unit in UNITS)

    def __reduce__(self) -> tuple[Any, ...]:
        return (Queues.of_file, (self._file,)) if self._file else (Queues, (self._data,))
