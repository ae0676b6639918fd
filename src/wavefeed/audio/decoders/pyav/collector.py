"""From PyAV's frames to one array of samples."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from wavefeed.audio.decoders.decoder import changes_midway
from wavefeed.audio.samples import Samples
from wavefeed.storage.blobs import Blob

_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
_QUEUED_SAMPLES = 1 << 14  # few enough to stay in the processor's cache


class Collector:
    """Takes frames in turn, passes over their first `skip` samples, and keeps the next `count`.

    Frames are gathered in FFmpeg's queue, because making an array of each would cost as much as decoding it.
    """

    def __init__(self, blob: Blob, rate: int, channels: int, skip: int, count: int) -> None:
        import av

        self._blob = blob
        self._rate = rate
        self._new_queue = av.AudioFifo
        self._queue = av.AudioFifo()
        self._out = np.empty((channels, count), np.float32)
        self._place = -skip
        """Where in the output the queue's first sample belongs."""
        self._queued = 0

    @property
    def is_full(self) -> bool:
        return self._place + self._queued >= self._out.shape[1]

    def add(self, frame: Any) -> None:
        frame.pts = None  # samples are placed by counting, and the queue would refuse a gap in time
        try:
            self._queue.write(frame)
        except ValueError:  # it is unlike those before, if only in its type of sample or in its channels' names
            self._drain()
            self._queue = self._new_queue()
            self._queue.write(frame)
        self._queued += frame.samples
        if self._queued >= _QUEUED_SAMPLES:
            self._drain()

    def add_part(self, frames: Iterable[Any], start: int, stop: int) -> None:
        """Take only the samples from `start` to `stop` of these frames."""
        self._drain()
        for frame in frames:
            self._store(frame, max(0, start), max(0, min(stop, frame.samples)))
            start -= frame.samples
            stop -= frame.samples

    def samples(self) -> Samples:
        """What it has kept, shaped (samples, channels), with full scale at 1.0."""
        self._drain()
        return self._out[:, : max(0, self._place)].T

    def _drain(self) -> None:
        if self._queued:
            self._store(self._queue.read(), 0, self._queued)
            self._queued = 0

    def _store(self, frame: Any, start: int, stop: int) -> None:
        """Put the frame's samples from `start` to `stop` next in the output, as far as they lie within it."""
        channels, count = self._out.shape
        if (frame.sample_rate, frame.layout.nb_channels) != (self._rate, channels):
            raise changes_midway(self._blob)
        shift = start - self._place
        first = max(0, self._place)
        self._place += max(0, stop - start)
        last = min(count, self._place)
        if first >= last:
            return
        for row, values in zip(self._out, _channels_of(frame), strict=True):
            wanted = values[first + shift : last + shift]
            if wanted.dtype.kind == "u":
                wanted = (wanted ^ 0x80).view(np.int8)
            if wanted.dtype.kind == "f":
                with np.errstate(all="ignore"):  # whoever reads them refuses what is not finite
                    row[first:last] = wanted
            else:
                np.multiply(wanted, 2.0 ** (1 - 8 * wanted.itemsize), out=row[first:last], dtype=np.float32)


def _channels_of(frame: Any) -> Any:
    """A view of each channel's values."""
    dtype = _TYPES[frame.format.name.removesuffix("p")]
    if frame.format.is_planar:
        return [np.frombuffer(plane, dtype, frame.samples) for plane in frame.planes]
    channels = frame.layout.nb_channels
    return np.frombuffer(frame.planes[0], dtype, frame.samples * channels).reshape(-1, channels).T
