"""Sorting a source's rows into queues, a stretch at a time, in memory that does not grow with the source."""

import hashlib
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.errors import Error, SettingError
from wavefeed.plan.budget import UNITS, Costs, RowCosts
from wavefeed.plan.stream.classes import BAD, Integers, classes_of
from wavefeed.plan.stream.queues import WORD, Header
from wavefeed.randomness import scrambled

SKETCH_HASHES = 256
_SKETCH_BITS = 40
_MOST_ZONES = 4096
_CELL_ROWS = 8192  # so many are shuffled in under a millisecond
_SHARDED_ZONE_ROWS = 1 << 15
_ROWS_AT_ONCE = 1 << 22
_RECORD = np.dtype([("place", WORD), ("key", WORD), ("class", WORD), ("zone", "<u2")])


class Stretch(NamedTuple):
    """Consecutive rows of a source."""

    keys: NDArray[np.uint32]
    homes: NDArray[np.uint32]
    """What decides each row's zone: the key of its group in a shard, or else its own."""
    most: RowCosts
    variants: Sequence[RowCosts]
    is_bad: NDArray[np.bool_]


class Shards(NamedTuple):
    """How a source that lies in shards is read."""

    held_zones: float
    """The bytes of its groups that are read whole, in multiples of what one zone may have."""


class _Longest(NamedTuple):
    lengths: Costs
    """At most, and then in each variant."""
    row: int


class _Kept(NamedTuple):
    """One stretch in the scratch file. Its records are in the order of their zones, as if there were the most."""

    classes: Integers
    """Those that the records' numbers stand for."""
    starts: Integers
    """The record at which each of those zones begins."""


class Sorter:
    """It is shown all stretches in turn, and keeps them in `scratch`. It then gives a header, and writes all."""

    def __init__(self, units: Sequence[str], scratch: BinaryIO) -> None:
        self._units = list(units)
        self._scratch = scratch
        self._kept: list[_Kept] = []
        self._rows = 0
        self._variants = 1
        self._sizes: dict[int, int] = {}
        self._longest: dict[str, dict[int, _Longest]] = {}
        self._tokens = 0
        self._digests = {"rows": hashlib.sha256()}
        self._members = 0
        self._sketch = self._sketch_of_rows = np.empty(0, np.uint64)

    def add(self, stretch: Stretch) -> None:
        rows = len(stretch.keys)
        if self._rows + rows > np.iinfo(WORD).max:
            raise Error("a source of a stream holds at most 4 billion rows. Open its parts apart, and mix them.")
        if self._rows and set(self._longest) != {unit for unit in UNITS if getattr(stretch.most, unit) is not None}:
            raise SettingError(
                "the task gives costs in some unit for only a part of a source's rows. Give all or none."
            )
        self._variants = max(1, len(stretch.variants))
        classes = classes_of(stretch.most, self._units, rows) * self._variants + stretch.keys % self._variants
        classes[stretch.is_bad] = BAD
        zones = (scrambled(stretch.homes, ("zone",)) % np.uint64(_MOST_ZONES)).astype(np.uint16)
        counts = np.bincount(classes - BAD)
        distinct = np.flatnonzero(counts) + BAD
        sizes = counts[distinct - BAD]
        queue_of_row = (np.cumsum(counts > 0) - 1)[classes - BAD]
        for own, size in zip(distinct.tolist(), sizes.tolist(), strict=True):
            self._sizes[own] = self._sizes.get(own, 0) + size
        for unit in UNITS:
            if getattr(stretch.most, unit) is not None:
                lengths = [getattr(costs, unit) for costs in (stretch.most, *stretch.variants)]
                self._add_lengths(unit, np.where(stretch.is_bad, 0.0, lengths), distinct, queue_of_row)
        self._digests["rows"].update(stretch.keys.astype(WORD).data)
        self._add_members(stretch.keys, classes, zones)
        self._keep(distinct, queue_of_row, stretch.keys, zones)
        self._rows += rows

    def header(self, shards: Shards | None, zones: int | None) -> Header:
        """By default there are as many `zones` as keep the cells small, and the reads of shards local."""
        classes = sorted(self._sizes)
        sizes = [self._sizes[own] for own in classes]
        if zones is None:
            wanted = max(sizes) / _CELL_ROWS
            if shards:
                wanted = max(wanted, self._rows / _SHARDED_ZONE_ROWS, shards.held_zones)
            zones = 1
            while zones < min(wanted, _MOST_ZONES):
                zones *= 2
        longest = {unit: self._in_order(known, classes) for unit, known in self._longest.items()}
        return Header(
            units=self._units,
            variants=self._variants,
            zones=zones,
            is_sharded=shards is not None,
            holds_bytes=bool(shards and shards.held_zones),
            classes=classes,
            sizes=sizes,
            longest={unit: np.array([own.lengths for own in each]).T.tolist() for unit, each in longest.items()},
            longest_rows={unit: [own.row for own in each] for unit, each in longest.items()},
            tokens=self._tokens,
            digests={name: digest.hexdigest()[:16] for name, digest in self._digests.items()},
            members=f"{self._members % 2**64:016x}",
            sketch=self._sketch.tolist(),
            sketch_of_rows=self._sketch_of_rows.tolist(),
        )

    def write(self, header: Header, file: BinaryIO) -> None:
        """Write the bytes of `Queues`. Some zones at a time are gathered from all stretches, and sorted."""
        file.write(header.as_bytes())
        tables_at = file.tell()
        sizes = np.zeros((header.zones, len(header.classes)), np.int64)
        places_at = tables_at + 2 * sizes.size * WORD.itemsize
        keys_at = places_at + self._rows * WORD.itemsize
        zones_at_once = max(1, header.zones * _ROWS_AT_ONCE // self._rows)
        for first in range(0, header.zones, zones_at_once):
            own_sizes = sizes[first : first + zones_at_once]
            records, cells = self._in_zones(header, first, first + len(own_sizes))
            own_sizes[:] = np.bincount(cells, minlength=own_sizes.size).reshape(own_sizes.shape)
            order = np.argsort(cells << 32 | records["place"])
            for field, start in (("place", places_at), ("key", keys_at)):
                file.seek(start + int(sizes[:first].sum()) * WORD.itemsize)
                file.write(records[field][order].data)
        file.seek(tables_at)
        file.write(np.concatenate([sizes.ravel(), np.cumsum(sizes) - sizes.ravel()]).astype(WORD).data)

    def _keep(
        self, classes: Integers, class_of_row: Integers, keys: NDArray[np.uint32], zones: NDArray[np.uint16]
    ) -> None:
        order = np.argsort(zones, kind="stable")
        records = np.rec.fromarrays([self._rows + order, keys[order], class_of_row[order], zones[order]], dtype=_RECORD)
        starts = self._rows + np.searchsorted(records["zone"], np.arange(_MOST_ZONES + 1))
        self._scratch.write(records.tobytes())
        self._kept.append(_Kept(classes, starts))

    def _in_zones(self, header: Header, first: int, stop: int) -> tuple[NDArray[np.void], Integers]:
        """The records of these zones, and their cells, counted from the first zone's."""
        width = _MOST_ZONES // header.zones
        records = []
        cells = []
        for classes, starts in self._kept:
            start, end = starts[[first * width, stop * width]].tolist()
            self._scratch.seek(start * _RECORD.itemsize)
            own = np.frombuffer(self._scratch.read((end - start) * _RECORD.itemsize), _RECORD)
            queues = np.searchsorted(header.classes, classes)[own["class"]]
            records.append(own)
            cells.append((own["zone"].astype(np.int64) // width - first) * len(header.classes) + queues)
        return np.concatenate(records), np.concatenate(cells)

    def _add_lengths(self, unit: str, lengths: Costs, classes: Integers, queue_of_row: Integers) -> None:
        """`lengths` are those at most and in each variant, shaped (1 + variants, rows)."""
        self._digests.setdefault(unit, hashlib.sha256()).update(np.ascontiguousarray(lengths.T, "<f8").data)
        if unit == "tokens":
            self._tokens += int(np.rint(lengths[0]).astype(np.int64).sum())
        longest = np.zeros((len(lengths), len(classes)))
        for own, each in zip(longest, lengths, strict=True):
            np.maximum.at(own, queue_of_row, each)
        reaching = np.flatnonzero(lengths[0] == longest[0][queue_of_row])
        first_to_reach = reaching[np.unique(queue_of_row[reaching], return_index=True)[1]] + self._rows
        known = self._longest.setdefault(unit, {})
        for own_class, own, row in zip(classes.tolist(), longest.T, first_to_reach.tolist(), strict=True):
            before = known.get(own_class, _Longest(own, row))
            known[own_class] = _Longest(
                np.maximum(own, before.lengths), row if own[0] > before.lengths[0] else before.row
            )

    def _add_members(self, keys: NDArray[np.uint32], classes: Integers, zones: NDArray[np.uint16]) -> None:
        cells = scrambled(classes * _MOST_ZONES + zones, ("cell",))
        hashes = scrambled(cells + keys, ("member",))
        self._members += int(hashes.sum())
        self._sketch = _with_smallest(self._sketch, hashes)
        self._sketch_of_rows = _with_smallest(self._sketch_of_rows, scrambled((classes << 32) + keys, ("row",)))

    def _in_order(self, known: dict[int, _Longest], classes: list[int]) -> list[_Longest]:
        """Bad rows keep a place in the stream, so that they are counted. They stand in for rows of a middle class."""
        each = [known[own] for own in classes]
        if classes[0] == BAD and len(classes) > 1:
            rows_so_far = np.cumsum([self._sizes[own] for own in classes[1:]])
            each[0] = each[1 + int(np.searchsorted(rows_so_far, rows_so_far[-1] // 2))]
        return each


def _with_smallest(sketch: NDArray[np.uint64], hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    hashes = hashes >> np.uint64(64 - _SKETCH_BITS)
    if len(sketch) == SKETCH_HASHES:
        hashes = hashes[hashes < sketch[-1]]
    smallest = np.sort(np.concatenate([sketch, hashes]))
    distinct: NDArray[np.uint64] = smallest[np.append(True, smallest[1:] != smallest[:-1])]
    return distinct[:SKETCH_HASHES]
