"""Audio that a container stores as codec packets. Only the packets around the wanted samples are decoded."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.decoders.decoder import Decoder, damaged
from wavefeed.audio.decoders.seek_table import SeekTable
from wavefeed.audio.samples import Samples
from wavefeed.storage.blobs import Blob

IntArray = NDArray[np.int64]


class Packets(NamedTuple):
    """Packets that are stored in one array of bytes. No packet is empty."""

    data: NDArray[np.uint8]
    starts: IntArray
    sizes: IntArray

    @classmethod
    def of(cls, packets: list[bytes]) -> "Packets":
        sizes = np.array([len(packet) for packet in packets if packet], np.int64)
        return cls(np.frombuffer(b"".join(packets), np.uint8), sizes.cumsum() - sizes, sizes)

    @property
    def first_bytes(self) -> NDArray[np.uint8]:
        return self.data[self.starts]

    def part(self, first: int, stop: int | None = None) -> "Packets":
        return Packets(self.data, self.starts[first:stop], self.sizes[first:stop])

    def as_bytes(self) -> list[bytes]:
        spans = zip(self.starts.tolist(), self.sizes.tolist(), strict=True)
        return [self.data[start : start + size].tobytes() for start, size in spans]


class PacketCodec(ABC):
    """The decoder for one stream's packets. No call depends on an earlier call."""

    clock: int
    """The sample rate in which the codec counts samples."""
    channels: int
    warm_up = 0
    """The number of samples to decode before the first wanted one, so that it matches a decode from the start."""
    max_packet_samples: int
    """In samples."""

    @abstractmethod
    def counts(self, packets: Packets, before: int | None = None) -> IntArray:
        """Return the number of samples that each packet gives. `before` is the first byte of the previous packet."""

    @abstractmethod
    def decode(self, packets: Packets, counts: IntArray, rate: int) -> Samples:
        """Return all samples from a new decoder, shaped (samples, channels). `rate` must divide `clock`."""

    def warm_up_in(self, packets: Packets) -> int:
        """Return `warm_up`, or less if that is enough for these packets."""
        return self.warm_up

    def lowest_rate(self, packets: Packets) -> int:
        """Return the lowest sample rate at which these packets can be decoded without loss."""
        return self.clock

    def can_give(self, rate: int) -> bool:
        return rate == self.clock

    def mono_for(self, rate: int) -> "tuple[PacketCodec, int] | None":
        """Return a mono codec and the sample rate to decode at, for `Decoder.mono_for`, or None."""
        return None


class PacketDecoder(Decoder):
    """A stream of packets, decoded at `rate`.

    `packets_in` returns the complete packets in the bytes between two points of the table. The table's metadata has the
    samples to `skip` at the start and to `keep` after those, both at the codec's clock. It also has the stream's
    `lowest_rate` and its first `gap`.
    """

    def __init__(
        self, blob: Blob, table: SeekTable, packets_in: Callable[[bytes], Packets], codec: PacketCodec, rate: int
    ) -> None:
        self._blob = blob
        self._table = table
        self._packets_in = packets_in
        self._codec = codec
        self._step = codec.clock // rate
        self.rate = rate
        self.channels = codec.channels
        self.length = table.metadata["keep"] // self._step

    def first_gap(self) -> float | None:
        gap: float | None = self._table.metadata["gap"]
        return gap

    def at_rate(self, rate: int) -> Decoder:
        metadata = self._table.metadata
        if not (metadata["lowest_rate"] <= rate < self.rate and self._codec.can_give(rate)):
            return self
        if metadata["skip"] % (self._codec.clock // rate):  # the samples would fall between the correct times
            return self
        return PacketDecoder(self._blob, self._table, self._packets_in, self._codec, rate)

    def mono_for(self, rate: int) -> Decoder | None:
        if self.at_rate(rate) is not self or not (found := self._codec.mono_for(rate)):
            return None
        codec, lower = found
        if lower > self.rate or self._table.metadata["skip"] % (codec.clock // lower):
            lower = self.rate
        return PacketDecoder(self._blob, self._table, self._packets_in, codec, lower)

    def read(self, first: int, count: int) -> Samples:
        begin, end = self._on_clock(first, count)
        if begin >= end:
            return np.zeros((0, self.channels), np.float32)
        before, after = self._points(begin, end)
        packets = self._packets_in(self._table.bytes_between(self._blob, before, after))
        counts = self._codec.counts(packets)

        # Count from the end, because the first packet may have started before the point, or may give no samples.
        origin = int(self._table.samples[after]) - int(counts.sum())
        if not 0 <= origin - self._table.samples[before] <= 2 * self._codec.max_packet_samples:
            raise damaged(self._blob, "it has changed while it was read")
        ends = origin + counts.cumsum()
        warm_from = begin - self._codec.warm_up_in(packets)
        low = int(ends.searchsorted(warm_from, "right")) if warm_from > origin else 0
        high = int(ends.searchsorted(end)) + 1
        chosen = packets.part(low, high)
        samples = self._codec.decode(chosen, self._codec.counts(chosen) if low else counts[:high], self.rate)

        leading = len(samples) - (int(ends[high - 1]) - begin) // self._step
        if leading < 0:
            raise damaged(self._blob, "some of its packets give too few samples")
        return samples[leading : leading + (end - begin) // self._step]

    def fetch(self, first: int, count: int) -> None:
        self._table.bytes_between(self._blob, *self._points(*self._on_clock(first, count)))

    def reaches(self, end: int) -> bool:
        return True  # building the table has read the whole file

    def _on_clock(self, first: int, count: int) -> tuple[int, int]:
        """Return the start and stop of these samples in the untrimmed output of the packets, at the codec's clock."""
        skip = self._table.metadata["skip"] // self._step
        stop = min(first + count, self.length)
        return (skip + first) * self._step, (skip + stop) * self._step

    def _points(self, begin: int, end: int) -> tuple[int, int]:
        return self._table.around(begin - self._codec.warm_up - self._codec.max_packet_samples, end)
