"""What libsndfile does not read, through PyAV: AAC in M4A and MP4, WebM and Matroska, and shorten-compressed SPHERE."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from wavefeed.audio.decoders.decoder import REPLACE, Decoder, Unsupported, check_size
from wavefeed.audio.samples import Samples
from wavefeed.errors import Error
from wavefeed.storage.blobs import Blob, GuardedFile

_WARM_UP_SECONDS = 1
_KEPT_SAMPLES = 1 << 24
_DECLARED_SLACK_SECONDS = 0.5


def open_container(blob: Blob, head: bytes) -> "ContainerDecoder | None":
    """A decoder for `blob`, which begins with `head`, or None unless it is one of these."""
    if head[4:8] in (b"ftyp", b"moov"):
        return ContainerDecoder(blob, "mp4", "M4A or MP4")
    if head.startswith(b"\x1a\x45\xdf\xa3"):
        return ContainerDecoder(blob, "matroska", "WebM or Matroska")
    if head.startswith(b"NIST_1A") and b"embedded-shorten" in blob.read(0, 1024):
        return ContainerDecoder(blob, "nistsphere", "shorten-compressed SPHERE")
    if head[:1] == b"\xff" and head[1:2] in (b"\xf1", b"\xf9"):
        return ContainerDecoder(blob, "aac", "AAC")
    return None


class ContainerDecoder(Decoder):
    """A container's first audio track, decoded by FFmpeg.

    Only MP4 gives exact times, so only there does it seek. Any other is decoded whole to find its length.
    """

    slack_seconds = 0.1

    def __init__(self, blob: Blob, kind: str, title: str) -> None:
        try:
            import av
        except ImportError:
            raise Unsupported(f"{blob.name} is {title}, which needs PyAV. Install wavefeed[av].") from None
        self._av = av
        self._blob = blob
        self._kind = kind
        self.rate = 0
        self.channels = 0
        self.length = 0
        self._declared_seconds = 0.0
        self._kept: list[Samples] = []
        """All its blocks, if they were decoded to find the length and are few enough to keep."""
        self._measure()

    def _measure(self) -> None:
        """Find the rate, channels and length, by decoding no more than that takes."""
        name = self._blob.name
        counted = 0
        for _, block in self._blocks(0):
            if self.length:  # an MP4 has stated it
                return
            counted += len(block)
            check_size(name, counted * self.channels)
            self._kept.append(block)
            if counted > _KEPT_SAMPLES:
                self._kept.clear()
        if not counted:
            raise Error(f"{name} holds no samples. {REPLACE}")
        if self._declared_seconds > counted / self.rate + _DECLARED_SLACK_SECONDS:
            raise Error(
                f"{name} is cut short: it declares {self._declared_seconds:.2f} s, "
                f"but holds {counted / self.rate:.2f} s. {REPLACE}",
                kind="cut_audio",
            )
        self.length = counted

    def read(self, first: int, count: int) -> Samples:
        stop = first + count
        if self._kept:
            return np.concatenate(self._kept)[first:stop]
        seek_point = max(0, first - _WARM_UP_SECONDS * self.rate) if self._kind == "mp4" else 0
        blocks = [np.zeros((0, self.channels), np.float32)]
        for start, block in self._blocks(seek_point):
            if start >= stop:
                break
            if start + len(block) > first:
                blocks.append(block[max(0, first - start) : stop - start])
        return np.concatenate(blocks)

    def _blocks(self, first: int) -> Iterator[tuple[int, Samples]]:
        """Each decoded block, from one that begins no later than `first`, with the number of its first sample."""
        file = GuardedFile(self._blob)
        name = self._blob.name
        try:
            # The format is named, because FFmpeg's guess could be a playlist, which would open other addresses.
            with self._av.open(file, "r", format=self._kind, metadata_errors="ignore") as container:
                if not container.streams.audio:
                    raise Error(f"{name} has no audio track. {REPLACE}")
                stream = container.streams.audio[0]
                origin = stream.start_time or 0
                if self._kind in ("matroska", "nistsphere") and len(container.streams) == 1:  # a video may last longer
                    end_seconds = (container.duration or 0) / self._av.time_base
                    self._declared_seconds = end_seconds - float(origin * stream.time_base)
                position: int | None = 0
                if first:
                    container.seek(origin + int(first / self.rate / stream.time_base), stream=stream)
                    position = None  # until a frame says where the seek has landed
                for frame in container.decode(stream):
                    block = _samples(frame)
                    self._note_format(stream, frame.sample_rate, block.shape[1])
                    if position is None:
                        position = round((frame.pts - origin) * stream.time_base * self.rate)
                    yield position, block
                    position += len(block)
        except self._av.FFmpegError as error:
            file.check()
            raise Unsupported(f"{name} cannot be decoded: {error.strerror}. {REPLACE}") from None
        file.check()

    def _note_format(self, stream: Any, rate: int, channels: int) -> None:
        """The first block sets the rate and channels, and every later one must agree."""
        if not self.rate:
            self.rate = rate
            self.channels = channels
            if self._kind == "mp4":
                self.length = round((stream.duration or 0) * stream.time_base * rate)
        if (rate, channels) != (self.rate, self.channels):
            raise Error(f"{self._blob.name} changes its rate or channels midway. Convert it.")


def _samples(frame: Any) -> Samples:
    """The samples of one of PyAV's frames, shaped (samples, channels), with full scale at 1.0."""
    values = frame.to_ndarray()
    values = values.T if frame.format.is_planar else values.reshape(frame.samples, -1)
    if values.dtype.kind == "u":
        values = (values ^ 0x80).view(np.int8)
    scale = 1 if values.dtype.kind == "f" else 2.0 ** (1 - 8 * values.itemsize)
    return np.asarray(np.multiply(values, scale, dtype=np.float32))
