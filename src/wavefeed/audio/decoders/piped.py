"""The output of a decoding pipe, read directly from the file that the command names."""

import numpy as np

from wavefeed.audio.decoders.decoder import Decoder, check_size
from wavefeed.audio.samples import Samples
from wavefeed.errors import Error
from wavefeed.storage.pipes import Pipe

_ROUNDING_SECONDS = 0.1


class PipedDecoder(Decoder):
    """The time span and the channel that a pipe takes from another decoder's audio."""

    def __init__(self, inner: Decoder, pipe: Pipe) -> None:
        if pipe.channel is not None and pipe.channel >= inner.channels:
            raise Error(f"the command takes channel {pipe.channel + 1} of {inner.name}, which has {inner.channels}.")
        self._inner = inner
        self._pipe = pipe
        self._first, self.length = _part_of(inner, pipe)
        self.blob = inner.blob
        self.name = inner.name
        self.rate = round(inner.rate * pipe.speed)  # the same samples at a higher rate play faster
        self.converted_rate = pipe.rate or (inner.rate if pipe.speed != 1 else None)
        self.integers = inner.integers
        self.slack_seconds = inner.slack_seconds
        self.channels = 1 if pipe.mono or pipe.channel is not None else inner.channels

    def fetch(self, first: int, count: int) -> None:
        self._inner.fetch(self._first + first, count)

    def reaches(self, end: int) -> bool:
        return self._inner.reaches(self._first + end)

    def read(self, first: int, count: int) -> Samples:
        check_size(self.name, count * self._inner.channels)
        samples = self._inner.read(self._first + first, count)
        if self._pipe.channel is not None:
            return samples[:, self._pipe.channel, None]
        return np.asarray(samples.mean(axis=1, keepdims=True)) if self._pipe.mono else samples


def _part_of(inner: Decoder, pipe: Pipe) -> tuple[int, int]:
    """Return the index of the first sample that a pipe takes, and the number of samples."""
    if pipe.samples:
        first, count = pipe.samples
        if first >= inner.length or first + count > inner.length + _ROUNDING_SECONDS * inner.rate:
            raise Error(
                f"the segment ends at sample {first + count:,}, but {inner.name} has {inner.length:,} samples. If it "
                "was resampled, correct the segment's numbers.",
                kind="segment_out_of_range",
            )
    else:
        first = min(round(pipe.start * inner.rate), inner.length)
        count = inner.length if pipe.seconds is None else round(pipe.seconds * inner.rate)
    return first, min(count, inner.length - first)
