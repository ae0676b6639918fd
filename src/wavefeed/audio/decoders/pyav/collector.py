"""Collecting PyAV's frames into one array of samples."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from wavefeed.audio.decoders.decoder import changes_midway
from wavefeed.audio.samples import Samples
from wavefeed.storage.blobs import Blob

_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
_QUEUED_SAMPLES = 1 << 14  # few enough to stay in the processor's cache


class Collector:
    """Takes frames in order, skips their first `skip` samples, and keeps the next `count`.

    Frames are gathered in FFmpeg's queue, because converting each to an array would cost as much as decoding it.
    """

    def __init__(self, blob: Blob, rate: int, channels: int, skip: int, count: int) -> None:
        import av

        self._blob = blob
        self._rate = rate
        self._new_queue = av.AudioFifo
        self._queue = av.AudioFifo()
        self._out = np.empty((channels, count), np.float32)
        self._position = -skip
        """The output index of the queue's first sample."""
        self._queued = 0

    @property
    def is_full(self) -> bool:
        return self._position + self._queued >= self._out.shape[1]

    def add(self, frame: Any) -> None:
        frame.pts = None  # samples are placed by counting, and the queue would reject a gap in time
        try:
            self._queue.write(frame)
        except ValueError:  # the frame differs from earlier ones, maybe only in sample type or channel names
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
        """Return the kept samples, shaped (samples, channels), with full scale at 1.0."""
        self._drain()
        return self._out[:, : max(0, self._position)].T

    def _drain(self) -> None:
        if self._queued:
            self._store(self._queue.read(), 0, self._queued)
            self._queued = 0

    def _store(self, frame: Any, start: int, stop: int) -> None:
        """Append the frame's samples from `start` to `stop` to the output, as far as they fit."""
        channels, count = self._out.shape
        if (frame.sample_rate, frame.layout.nb_channels) != (self._rate, channels):
            raise changes_midway(self._blob)
        shift = start - self._position
        first = max(0, self._position)
        self._position += max(0, stop - start)
        last = min(count, self._position)
        if first >= last:
            return
        for row, values in zip(self._out, _channels_of(frame), strict=True):
            wanted = values[first + shift : last + shift]
            if wanted.dtype.kind == "u":
                wanted = (wanted ^ 0x80).view(np.int8)
            if wanted.dtype.kind == "f":
                with np.errstate(all="ignore"):  # the caller raises an error for values that are not finite
                    row[first:last] = wanted
            else:
                np.multiply(wanted, 2.0 ** (1 - 8 * wanted.itemsize), out=row[first:last], dtype=np.float32)


def _channels_of(frame: Any) -> Any:
    """Return a view of each channel's values."""
    dtype = _TYPES[frame.format.name.removesuffix("p")]
    if frame.format.is_planar:
        return [np.frombuffer(plane, dtype, frame.samples) for plane in frame.planes]
    channels = frame.layout.nb_channels
    return np.frombuffer(frame.planes[0], dtype, frame.samples * channels).reshape(-1, channels).T
