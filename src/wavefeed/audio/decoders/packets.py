"""Audio that a container holds as a codec's packets, of which only those around the wanted samples are decoded."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.decoders.decoder import Decoder, damaged
from wavefeed.audio.decoders.seek_table import SeekTable
from wavefeed.audio.samples import Samples
from wavefeed.storage.blobs import Blob

Counts = NDArray[np.int64]


class Packets(NamedTuple):
    """Some packets that lie within one array of bytes. None is empty."""

    data: NDArray[np.uint8]
    starts: Counts
    sizes: Counts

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


class Codec(ABC):
    """One stream's way from packets to samples. No call depends on an earlier one."""

    clock: int
    """The rate at which it counts samples."""
    channels: int
    warm_up = 0
    """The samples to decode before the first that is wanted, so that it comes out as in a decode from the top."""
    longest_packet: int
    """In samples."""

    @abstractmethod
    def counts(self, packets: Packets, before: int | None = None) -> Counts:
        """The samples that each packet gives. `before` is the first byte of the packet that was decoded last."""

    @abstractmethod
    def decode(self, packets: Packets, counts: Counts, rate: int) -> Samples:
        """All that a new decoder gives for the packets, shaped (samples, channels). `rate` divides `clock`."""

    def warm_up_in(self, packets: Packets) -> int:
        """`warm_up`, or less if that does for these packets."""
        return self.warm_up

    def lowest_rate(self, packets: Packets) -> int:
        """The lowest rate at which these packets can be decoded with nothing lost."""
        return self.clock

    def can_give(self, rate: int) -> bool:
        return rate == self.clock

    def mono_for(self, rate: int) -> "tuple[Codec, int] | None":
        """As `Decoder.mono_for`: a codec of one channel, and the rate to decode at."""
        return None


class PacketDecoder(Decoder):
    """A stream of packets, decoded at `rate`.

    `packets_in` gives the whole packets in the bytes between two of the table's points. The table's facts say how many
    samples to `skip` at the start and to `keep` after those, at the codec's clock, and the stream's `lowest_rate` and
    first `gap`.
    """

    def __init__(
        self, blob: Blob, table: SeekTable, packets_in: Callable[[bytes], Packets], codec: Codec, rate: int
    ) -> None:
        self._blob = blob
        self._table = table
        self._packets_in = packets_in
        self._codec = codec
        self._step = codec.clock // rate
        self.rate = rate
        self.channels = codec.channels
        self.length = table.facts["keep"] // self._step

    def first_gap(self) -> float | None:
        gap: float | None = self._table.facts["gap"]
        return gap

    def at_rate(self, rate: int) -> Decoder:
        facts = self._table.facts
        if not (facts["lowest_rate"] <= rate < self.rate and self._codec.can_give(rate)):
            return self
        if facts["skip"] % (self._codec.clock // rate):  # its samples would lie between the right times
            return self
        return PacketDecoder(self._blob, self._table, self._packets_in, self._codec, rate)

    def mono_for(self, rate: int) -> Decoder | None:
        if self.at_rate(rate) is not self or not (found := self._codec.mono_for(rate)):
            return None
        codec, lower = found
        if lower > self.rate or self._table.facts["skip"] % (codec.clock // lower):
            lower = self.rate
        return PacketDecoder(self._blob, self._table, self._packets_in, codec, lower)

    def read(self, first: int, count: int) -> Samples:
        begin, end = self._on_clock(first, count)
        if begin >= end:
            return np.zeros((0, self.channels), np.float32)
        before, after = self._points(begin, end)
        packets = self._packets_in(self._table.bytes_between(self._blob, before, after))
        counts = self._codec.counts(packets)

        # Places are counted from the back, as the first packet may have begun before the point, or give nothing.
        origin = int(self._table.samples[after]) - int(counts.sum())
        if not 0 <= origin - self._table.samples[before] <= 2 * self._codec.longest_packet:
            raise damaged(self._blob, "it has changed while it was read")
        ends = origin + counts.cumsum()
        warm_from = begin - self._codec.warm_up_in(packets)
        low = int(ends.searchsorted(warm_from, "right")) if warm_from > origin else 0
        high = int(ends.searchsorted(end)) + 1
        chosen = packets.part(low, high)
        samples = self._codec.decode(chosen, self._codec.counts(chosen) if low else counts[:high], self.rate)

        lead = len(samples) - (int(ends[high - 1]) - begin) // self._step
        if lead < 0:
            raise damaged(self._blob, "some of its packets give too few samples")
        return samples[lead : lead + (end - begin) // self._step]

    def fetch(self, first: int, count: int) -> None:
        self._table.bytes_between(self._blob, *self._points(*self._on_clock(first, count)))

    def reaches(self, end: int) -> bool:
        return True  # making its table has read it all

    def _on_clock(self, first: int, count: int) -> tuple[int, int]:
        """Where these samples begin and end among all that the packets give, at the codec's clock."""
        skip = self._table.facts["skip"] // self._step
        stop = min(first + count, self.length)
        return (skip + first) * self._step, (skip + stop) * self._step

    def _points(self, begin: int, end: int) -> tuple[int, int]:
        return self._table.around(begin - self._codec.warm_up - self._codec.longest_packet, end)
