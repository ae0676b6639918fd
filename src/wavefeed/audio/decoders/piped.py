"""What a decoding pipe would give, taken from the file that it names."""

import numpy as np

from wavefeed.audio.decoders.decoder import Decoder, check_size
from wavefeed.audio.samples import Samples
from wavefeed.errors import Error
from wavefeed.storage.pipes import Pipe


class PipedDecoder(Decoder):
    """The part and the channel of another decoder's audio that a pipe takes."""

    def __init__(self, inner: Decoder, pipe: Pipe) -> None:
        if pipe.channel is not None and pipe.channel >= inner.channels:
            raise Error(f"the command takes channel {pipe.channel + 1} of {inner.name}, which has {inner.channels}.")
        self._inner = inner
        self._pipe = pipe
        self._first = min(round(pipe.start * inner.rate), inner.length)
        self.blob = inner.blob
        self.name = inner.name
        self.rate = inner.rate
        self.converted_rate = pipe.rate
        self.integers = inner.integers
        self.slack_seconds = inner.slack_seconds
        self.channels = 1 if pipe.mono or pipe.channel is not None else inner.channels
        self.length = inner.length - self._first
        if pipe.seconds is not None:
            self.length = min(self.length, round(pipe.seconds * inner.rate))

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
