"""A container's first audio track, open in FFmpeg's demuxer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from wavefeed.audio.decoders.decoder import REPLACE_FIX, Unsupported, damaged, truncated
from wavefeed.errors import Error
from wavefeed.storage.blobs import Blob, GuardedFile


class ContainerFormat(NamedTuple):
    """A container format."""

    kind: str
    """FFmpeg's name for it. We never let FFmpeg guess, because it might guess a playlist and open other addresses."""
    title: str
    """Its name in messages."""


@contextmanager
def open_track(blob: Blob, file_format: ContainerFormat) -> Iterator["OpenTrack"]:
    """Open the track, as a context manager. FFmpeg's errors inside the block are converted to ours."""
    import av

    file = GuardedFile(blob)
    try:
        with av.open(file, "r", format=file_format.kind, metadata_errors="ignore") as container:
            yield OpenTrack(blob, container)
    except av.FFmpegError as error:
        raise Unsupported(
            f"{blob.name} cannot be decoded as {file_format.title}: {error.strerror}. {REPLACE_FIX}"
        ) from None
    finally:
        file.check()  # report a failed read, not the decoding error that the missing bytes caused


class OpenTrack:
    """The packets of one audio track, and their decoder."""

    def __init__(self, blob: Blob, container: Any) -> None:
        import av

        if not container.streams.audio:
            raise Error(f"{blob.name} has no audio track. {REPLACE_FIX}")
        self.container = container
        self.stream = container.streams.audio[0]
        self.codec = self.stream.codec_context
        if self.codec is None:
            raise Unsupported(
                f"{blob.name} cannot be decoded: PyAV has no decoder for its codec. Convert it to FLAC or WAV."
            )
        self.codec.thread_count = 1  # threads would hold frames back, and every core already has a worker
        for other in container.streams:
            if other.index != self.stream.index:
                other.discard = av.stream.Discard.all
        self._blob = blob
        self._ffmpeg_error = av.FFmpegError
        self._has_decoded = False
        self._packets = container.demux(self.stream)

    def packets(self) -> Iterator[Any]:
        """Yield each packet that is not empty."""
        try:
            for packet in self._packets:
                if packet.is_corrupt:
                    raise self._packet_error("a packet is incomplete")
                if packet.size:
                    yield packet
        except self._ffmpeg_error as error:
            if not self._has_decoded:
                raise
            raise damaged(self._blob, f"a packet cannot be read ({error.strerror})") from None

    def decode(self, packet: Any) -> list[Any]:
        """Return a packet's frames, without what the container trims. For None, flush the decoder."""
        try:
            frames: list[Any] = self.codec.decode(packet)
        except self._ffmpeg_error as error:
            if not self._has_decoded:  # the file may be valid, in a variant of the codec that FFmpeg lacks
                raise
            raise self._packet_error(f"a packet cannot be decoded ({error.strerror})") from None
        if frames:
            self._has_decoded = True
        return frames

    def frames(self) -> Iterator[Any]:
        """Yield each decoded frame."""
        for packet in self.packets():
            yield from self.decode(packet)
        yield from self.decode(None)

    def _packet_error(self, cause: str) -> Error:
        """Return the error for a bad packet. If it is the last packet, the file is truncated there."""
        try:
            is_last = not any(packet.size for packet in self._packets)
        except self._ffmpeg_error:
            is_last = False
        return truncated(self._blob, cause) if is_last else damaged(self._blob, cause)
