"""Files that were concatenated, as in a chained Ogg file."""

from collections.abc import Iterator, Sequence

import numpy as np

from wavefeed.audio.decoders.decoder import Decoder, changes_midway
from wavefeed.audio.samples import Samples
from wavefeed.storage.blobs import Blob


def joined(blob: Blob, parts: Sequence[Decoder]) -> Decoder:
    """Return the decoder for `blob`, which holds these parts in order."""
    if len(parts) == 1:
        return parts[0]
    if len({(part.rate, part.channels) for part in parts}) > 1:
        raise changes_midway(blob)
    return JoinedDecoder(parts)


class JoinedDecoder(Decoder):
    """The samples of several decoders in order. All have the same sample rate and number of channels."""

    def __init__(self, parts: Sequence[Decoder]) -> None:
        self._parts = parts
        self.rate = parts[0].rate
        self.channels = parts[0].channels
        self.length = sum(part.length for part in parts)
        self.integers = all(part.integers for part in parts)

    def read(self, first: int, count: int) -> Samples:
        blocks = [np.zeros((0, self.channels), np.float32)]
        for part, part_first, part_count in self._ranges_in_parts(first, count):
            blocks.append(part.read(part_first, part_count))
            if len(blocks[-1]) < part_count:  # later samples would get the wrong times
                break
        return np.concatenate(blocks)

    def fetch(self, first: int, count: int) -> None:
        for part, part_first, part_count in self._ranges_in_parts(first, count):
            part.fetch(part_first, part_count)

    def reaches(self, end: int) -> bool:
        return all(part.reaches(count) for part, _, count in self._ranges_in_parts(0, end))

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

    def _ranges_in_parts(self, first: int, count: int) -> Iterator[tuple[Decoder, int, int]]:
        """Yield each part that has some of these samples, with their first index and their count in that part."""
        stop = first + count
        for part in self._parts:
            part_first = max(first, 0)
            part_stop = min(stop, part.length)
            if part_first < part_stop:
                yield part, part_first, part_stop - part_first
            first -= part.length
            stop -= part.length
