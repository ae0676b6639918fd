"""The seek table of a track: where each packet's bytes lie, and how many samples it gives.

A point stands at every 128th packet. The packets from one point to the next are a group, which is kept compressed.
"""

import zlib
from typing import NamedTuple

import numpy as np

from wavefeed.audio.decoders.pyav.codecs import Codec
from wavefeed.audio.decoders.seek_table import Points, SeekTable

GROUP_PACKETS = 128
WHOLE = -1

Packet = tuple[int, int, int, int]
"""Its offset, its size, the samples that it gives, and those that the container trims off its end.

The last is `WHOLE` if the container trims nothing. Otherwise any further surplus is trimmed off its start.
"""


class Summary(NamedTuple):
    """What a track holds."""

    rate: int
    channels: int
    length: int
    codec: Codec

    @staticmethod
    def from_json(values: list[object]) -> "Summary":
        summary = Summary._make(values)
        return summary._replace(codec=Codec._make(summary.codec))


class PacketList:
    """The packets of a table that is being made."""

    def __init__(self) -> None:
        self._points = Points()
        self._group: list[Packet] = []
        self._packed: list[bytes] = []
        self._end = 0
        self.samples = 0

    def add(self, offset: int, size: int, samples: int, trimmed: int) -> None:
        if not self._group:
            self._points.add(self.samples, offset)
        self._group.append((offset - self._end if self._group else 0, size, samples, trimmed))
        self._end = offset + size
        self.samples += samples
        if len(self._group) == GROUP_PACKETS:
            self._pack()

    def table(self, summary: Summary, extradata: bytes) -> SeekTable:
        if self._group:
            self._pack()
        self._points.add(self.samples, self._end)
        return self._points.table(
            {"summary": summary},
            extradata=np.frombuffer(extradata, np.uint8),
            groups=np.frombuffer(b"".join(self._packed), np.uint8),
            bounds=np.cumsum([0, *map(len, self._packed)]),
        )

    def _pack(self) -> None:
        """Each offset is kept as the gap after the packet before, which is mostly 0 and so compresses well."""
        columns = np.array(self._group, np.int64).T
        self._packed.append(zlib.compress(columns.tobytes(), level=1))
        self._group = []


class Packets:
    """The packets from one point of a table to another, as an array for each of their fields."""

    def __init__(self, table: SeekTable, before: int, after: int) -> None:
        bounds = table.arrays["bounds"]
        groups = []
        for point in range(before, after):
            packed = table.arrays["groups"][bounds[point] : bounds[point + 1]]
            gaps, sizes, samples, trimmed = np.frombuffer(zlib.decompress(packed.data), np.int64).reshape(4, -1)
            offsets = table.offsets[point] + np.cumsum(gaps + sizes) - sizes
            groups.append(np.stack([offsets, sizes, samples, trimmed]))
        self._fields = np.concatenate(groups, axis=1)
        self._starts = table.samples[before] + np.concatenate([[0], np.cumsum(self._fields[2])])

    def number_at(self, sample: int) -> int:
        """The number among these of the packet that gives `sample`, or else of the nearest."""
        number = int(self._starts.searchsorted(sample, "right")) - 1
        return max(0, min(number, len(self._starts) - 2))

    def first_sample(self, number: int) -> int:
        return int(self._starts[number])

    def between(self, first: int, stop: int) -> list[Packet]:
        return list(zip(*self._fields[:, first:stop].tolist(), strict=True))
