"""Sorting a source's rows into queues, a block of rows at a time, in memory that does not grow with the source."""

import hashlib
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.errors import Error, SettingError
from wavefeed.plan.budget import UNITS, Costs, RowCosts
from wavefeed.plan.stream.classes import BAD, Integers, classes_of
from wavefeed.plan.stream.queues import WORD, QueueHeader
from wavefeed.randomness import scrambled

SKETCH_HASHES = 256
_SKETCH_BITS = 40
_MAX_ZONES = 4096
_CELL_ROWS = 8192  # this many rows are shuffled in under a millisecond
_SHARDED_ZONE_ROWS = 1 << 15
_ROWS_AT_ONCE = 1 << 22
_RECORD = np.dtype([("index", WORD), ("key", WORD), ("class", WORD), ("zone", "<u2")])


class RowBlock(NamedTuple):
    """Consecutive rows of a source."""

    keys: NDArray[np.uint32]
    zone_keys: NDArray[np.uint32]
    """The key that decides each row's zone: its shard group's key, or the row's key if it is in no group."""
    max_costs: RowCosts
    variants: Sequence[RowCosts]
    is_bad: NDArray[np.bool_]


class ShardUse(NamedTuple):
    """How a source that is stored in shards is read."""

    spooled_zones: float
    """The size of the groups that are read whole, in multiples of the size that one zone may have."""


class _Longest(NamedTuple):
    lengths: Costs
    """The longest length in any variant, and then in each variant."""
    row: int


class _ScratchBlock(NamedTuple):
    """One block in the scratch file. Its records are sorted by zone, as if there were `_MAX_ZONES` zones."""

    classes: Integers
    """The classes that the records' "class" numbers stand for."""
    starts: Integers
    """The record at which each zone begins."""


class Sorter:
    """An external sort of a source's rows, through the file `scratch`.

    Call `add` for each block of rows, then `header`, and then `write`.
    """

    def __init__(self, units: Sequence[str], scratch: BinaryIO) -> None:
        self._units = list(units)
        self._scratch = scratch
        self._scratch_blocks: list[_ScratchBlock] = []
        self._rows = 0
        self._variants = 1
        self._sizes: dict[int, int] = {}
        self._longest: dict[str, dict[int, _Longest]] = {}
        self._tokens = 0
        self._digests = {"rows": hashlib.sha256()}
        self._members = 0
        self._sketch = self._sketch_of_rows = np.empty(0, np.uint64)

    def add(self, block: RowBlock) -> None:
        rows = len(block.keys)
        if self._rows + rows > np.iinfo(WORD).max:
            raise Error(
                "a source of a stream holds at most 4 billion rows. "
                "Split the source into smaller corpora, and combine them with wavefeed.mix."
            )
        if self._rows and set(self._longest) != {unit for unit in UNITS if getattr(block.max_costs, unit) is not None}:
            raise SettingError(
                "the task's costs method returns seconds or tokens for only some of a source's rows. "
                "Return each unit for all rows or for none."
            )
        self._variants = max(1, len(block.variants))
        classes = classes_of(block.max_costs, self._units, rows) * self._variants + block.keys % self._variants
        classes[block.is_bad] = BAD
        zones = (scrambled(block.zone_keys, ("zone",)) % np.uint64(_MAX_ZONES)).astype(np.uint16)
        counts = np.bincount(classes - BAD)
        distinct = np.flatnonzero(counts) + BAD
        sizes = counts[distinct - BAD]
        queue_of_row = (np.cumsum(counts > 0) - 1)[classes - BAD]
        for row_class, size in zip(distinct.tolist(), sizes.tolist(), strict=True):
            self._sizes[row_class] = self._sizes.get(row_class, 0) + size
        for unit in UNITS:
            if getattr(block.max_costs, unit) is not None:
                lengths = [getattr(costs, unit) for costs in (block.max_costs, *block.variants)]
                self._add_lengths(unit, np.where(block.is_bad, 0.0, lengths), distinct, queue_of_row)
        self._digests["rows"].update(block.keys.astype(WORD).data)
        self._add_members(block.keys, classes, zones)
        self._write_scratch(distinct, queue_of_row, block.keys, zones)
        self._rows += rows

    def header(self, shards: ShardUse | None, zones: int | None) -> QueueHeader:
        """Return the header. By default there are enough `zones` to keep cells small and the reads of shards local."""
        classes = sorted(self._sizes)
        sizes = [self._sizes[row_class] for row_class in classes]
        if zones is None:
            wanted = max(sizes) / _CELL_ROWS
            if shards:
                wanted = max(wanted, self._rows / _SHARDED_ZONE_ROWS, shards.spooled_zones)
            zones = 1
            while zones < min(wanted, _MAX_ZONES):
                zones *= 2
        longest = {unit: self._in_order(known, classes) for unit, known in self._longest.items()}
        return QueueHeader(
            units=self._units,
            variants=self._variants,
            zones=zones,
            is_sharded=shards is not None,
            holds_bytes=bool(shards and shards.spooled_zones),
            classes=classes,
            sizes=sizes,
            longest={
                unit: np.array([queue.lengths for queue in queues]).T.tolist() for unit, queues in longest.items()
            },
            longest_rows={unit: [queue.row for queue in queues] for unit, queues in longest.items()},
            tokens=self._tokens,
            digests={name: digest.hexdigest()[:16] for name, digest in self._digests.items()},
            members=f"{self._members % 2**64:016x}",
            sketch=self._sketch.tolist(),
            sketch_of_rows=self._sketch_of_rows.tolist(),
        )

    def write(self, header: QueueHeader, file: BinaryIO) -> None:
        """Write the bytes of `Queues`. A few zones at a time are gathered from all blocks, and sorted."""
        file.write(header.as_bytes())
        tables_at = file.tell()
        sizes = np.zeros((header.zones, len(header.classes)), np.int64)
        indexes_at = tables_at + 2 * sizes.size * WORD.itemsize
        keys_at = indexes_at + self._rows * WORD.itemsize
        zones_at_once = max(1, header.zones * _ROWS_AT_ONCE // self._rows)
        for first in range(0, header.zones, zones_at_once):
            zone_sizes = sizes[first : first + zones_at_once]
            records, cells = self._in_zones(header, first, first + len(zone_sizes))
            zone_sizes[:] = np.bincount(cells, minlength=zone_sizes.size).reshape(zone_sizes.shape)
            order = np.argsort(cells << 32 | records["index"])
            for field, start in (("index", indexes_at), ("key", keys_at)):
                file.seek(start + int(sizes[:first].sum()) * WORD.itemsize)
                file.write(records[field][order].data)
        file.seek(tables_at)
        file.write(np.concatenate([sizes.ravel(), np.cumsum(sizes) - sizes.ravel()]).astype(WORD).data)

    def _write_scratch(
        self, classes: Integers, class_of_row: Integers, keys: NDArray[np.uint32], zones: NDArray[np.uint16]
    ) -> None:
        order = np.argsort(zones, kind="stable")
        records = np.rec.fromarrays([self._rows + order, keys[order], class_of_row[order], zones[order]], dtype=_RECORD)
        starts = self._rows + np.searchsorted(records["zone"], np.arange(_MAX_ZONES + 1))
        self._scratch.write(records.tobytes())
        self._scratch_blocks.append(_ScratchBlock(classes, starts))

    def _in_zones(self, header: QueueHeader, first: int, stop: int) -> tuple[NDArray[np.void], Integers]:
        """Return the records of these zones, and their cell numbers, counted from the start of zone `first`."""
        width = _MAX_ZONES // header.zones
        records = []
        cells = []
        for classes, starts in self._scratch_blocks:
            start, end = starts[[first * width, stop * width]].tolist()
            self._scratch.seek(start * _RECORD.itemsize)
            block_records = np.frombuffer(self._scratch.read((end - start) * _RECORD.itemsize), _RECORD)
            queues = np.searchsorted(header.classes, classes)[block_records["class"]]
            records.append(block_records)
            cells.append((block_records["zone"].astype(np.int64) // width - first) * len(header.classes) + queues)
        return np.concatenate(records), np.concatenate(cells)

    def _add_lengths(self, unit: str, lengths: Costs, classes: Integers, queue_of_row: Integers) -> None:
        """Record a block's `lengths`, shaped (1 + variants, rows): the maximum, and then each variant."""
        self._digests.setdefault(unit, hashlib.sha256()).update(np.ascontiguousarray(lengths.T, "<f8").data)
        if unit == "tokens":
            self._tokens += int(np.rint(lengths[0]).astype(np.int64).sum())
        longest = np.zeros((len(lengths), len(classes)))
        for maxima, row_lengths in zip(longest, lengths, strict=True):
            np.maximum.at(maxima, queue_of_row, row_lengths)
        reaching = np.flatnonzero(lengths[0] == longest[0][queue_of_row])
        first_to_reach = reaching[np.unique(queue_of_row[reaching], return_index=True)[1]] + self._rows
        known = self._longest.setdefault(unit, {})
        for row_class, class_lengths, row in zip(classes.tolist(), longest.T, first_to_reach.tolist(), strict=True):
            before = known.get(row_class, _Longest(class_lengths, row))
            known[row_class] = _Longest(
                np.maximum(class_lengths, before.lengths), row if class_lengths[0] > before.lengths[0] else before.row
            )

    def _add_members(self, keys: NDArray[np.uint32], classes: Integers, zones: NDArray[np.uint16]) -> None:
        cells = scrambled(classes * _MAX_ZONES + zones, ("cell",))
        hashes = scrambled(cells + keys, ("member",))
        self._members += int(hashes.sum())
        self._sketch = _with_smallest(self._sketch, hashes)
        self._sketch_of_rows = _with_smallest(self._sketch_of_rows, scrambled((classes << 32) + keys, ("row",)))

    def _in_order(self, known: dict[int, _Longest], classes: list[int]) -> list[_Longest]:
        """Return each class's longest row. Bad rows take the lengths of the median class.

        Bad rows stay in the stream, so that they are counted as skipped.
        """
        longest = [known[row_class] for row_class in classes]
        if classes[0] == BAD and len(classes) > 1:
            rows_so_far = np.cumsum([self._sizes[row_class] for row_class in classes[1:]])
            longest[0] = longest[1 + int(np.searchsorted(rows_so_far, rows_so_far[-1] // 2))]
        return longest


def _with_smallest(sketch: NDArray[np.uint64], hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    hashes = hashes >> np.uint64(64 - _SKETCH_BITS)
    if len(sketch) == SKETCH_HASHES:
        hashes = hashes[hashes < sketch[-1]]
    smallest = np.sort(np.concatenate([sketch, hashes]))
    distinct: NDArray[np.uint64] = smallest[np.append(True, smallest[1:] != smallest[:-1])]
    return distinct[:SKETCH_HASHES]
