"""The seek table of a track: the byte range of each packet, and the number of samples that it gives.

There is a point at every 128th packet. The packets between two points are a group, which is stored compressed.
"""

import zlib
from typing import NamedTuple

import numpy as np

from wavefeed.audio.decoders.pyav.codecs import CodecParameters
from wavefeed.audio.decoders.seek_table import SeekTable, SeekTableBuilder

GROUP_PACKETS = 128
UNTRIMMED = -1

PacketEntry = tuple[int, int, int, int]
"""A packet's offset, its size, the samples that it gives, and the samples that the container trims off its end.

The last value is `UNTRIMMED` if the container trims nothing. Otherwise any further surplus is trimmed off the start.
"""


class TrackSummary(NamedTuple):
    """The sample rate, channels, length in samples and codec of a track."""

    rate: int
    channels: int
    length: int
    codec: CodecParameters

    @staticmethod
    def from_json(values: list[object]) -> "TrackSummary":
        summary = TrackSummary._make(values)
        return summary._replace(codec=CodecParameters._make(summary.codec))


class PacketTableBuilder:
    """Collects the packets of a track, and builds its seek table."""

    def __init__(self) -> None:
        self._points = SeekTableBuilder()
        self._group: list[PacketEntry] = []
        self._compressed: list[bytes] = []
        self._end = 0
        self.samples = 0

    def add(self, offset: int, size: int, samples: int, trimmed: int) -> None:
        if not self._group:
            self._points.add(self.samples, offset)
        self._group.append((offset - self._end if self._group else 0, size, samples, trimmed))
        self._end = offset + size
        self.samples += samples
        if len(self._group) == GROUP_PACKETS:
            self._compress_group()

    def table(self, summary: TrackSummary, extradata: bytes) -> SeekTable:
        if self._group:
            self._compress_group()
        self._points.add(self.samples, self._end)
        return self._points.table(
            {"summary": summary},
            extradata=np.frombuffer(extradata, np.uint8),
            groups=np.frombuffer(b"".join(self._compressed), np.uint8),
            bounds=np.cumsum([0, *map(len, self._compressed)]),
        )

    def _compress_group(self) -> None:
        """Compress the group. An offset is stored as the gap after the previous packet, which is mostly 0."""
        columns = np.array(self._group, np.int64).T
        self._compressed.append(zlib.compress(columns.tobytes(), level=1))
        self._group = []


class PacketRange:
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

    def index_at(self, sample: int) -> int:
        """Return the index in this range of the packet that gives `sample`, or else of the nearest packet."""
        index = int(self._starts.searchsorted(sample, "right")) - 1
        return max(0, min(index, len(self._starts) - 2))

    def first_sample(self, index: int) -> int:
        return int(self._starts[index])

    def between(self, first: int, stop: int) -> list[PacketEntry]:
        return list(zip(*self._fields[:, first:stop].tolist(), strict=True))
