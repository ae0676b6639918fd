"""Files that were joined end to end, as a chained Ogg is."""

from collections.abc import Iterator, Sequence

import numpy as np

from wavefeed.audio.decoders.decoder import Decoder, changes_midway
from wavefeed.audio.samples import Samples
from wavefeed.storage.blobs import Blob


def joined(blob: Blob, parts: Sequence[Decoder]) -> Decoder:
    """The decoder for `blob`, which holds these parts in turn."""
    if len(parts) == 1:
        return parts[0]
    if len({(part.rate, part.channels) for part in parts}) > 1:
        raise changes_midway(blob)
    return JoinedDecoder(parts)


class JoinedDecoder(Decoder):
    """The samples of several decoders in turn. They agree in rate and channels."""

    def __init__(self, parts: Sequence[Decoder]) -> None:
        self._parts = parts
        self.rate = parts[0].rate
        self.channels = parts[0].channels
        self.length = sum(part.length for part in parts)
        self.integers = all(part.integers for part in parts)

    def read(self, first: int, count: int) -> Samples:
        blocks = [np.zeros((0, self.channels), np.float32)]
        for part, own_first, own_count in self._shares(first, count):
            blocks.append(part.read(own_first, own_count))
            if len(blocks[-1]) < own_count:  # what follows would come too early
                break
        return np.concatenate(blocks)

    def fetch(self, first: int, count: int) -> None:
        for part, own_first, own_count in self._shares(first, count):
            part.fetch(own_first, own_count)

    def reaches(self, end: int) -> bool:
        return all(part.reaches(count) for part, _, count in self._shares(0, end))

    def first_gap(self) -> float | None:
        before = 0
        for part in self._parts:
            if (gap := part.first_gap()) is not None:
                return before / self.rate + gap
            before += part.length
        return None

    def close(self) -> None:
        for part in self._parts:
            part.close()

    def _shares(self, first: int, count: int) -> Iterator[tuple[Decoder, int, int]]:
        """Each part that has some of these samples, with the first and the count of its own."""
        stop = first + count
        for part in self._parts:
            own_first = max(first, 0)
            own_stop = min(stop, part.length)
            if own_first < own_stop:
                yield part, own_first, own_stop - own_first
            first -= part.length
            stop -= part.length
