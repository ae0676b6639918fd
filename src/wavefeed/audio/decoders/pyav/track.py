"""A container's first audio track, open in FFmpeg's demuxer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from wavefeed.audio.decoders.decoder import REPLACE, Unsupported, cut_short, damaged
from wavefeed.errors import Error
from wavefeed.storage.blobs import Blob, GuardedFile


class Format(NamedTuple):
    """A kind of container."""

    kind: str
    """FFmpeg's name for it. FFmpeg never guesses, as it might guess a playlist, which would open other addresses."""
    title: str
    """What messages call it."""


@contextmanager
def open_track(blob: Blob, form: Format) -> Iterator["Track"]:
    """The track, open for the length of a block. FFmpeg's errors in that block become ours."""
    import av

    file = GuardedFile(blob)
    try:
        with av.open(file, "r", format=form.kind, metadata_errors="ignore") as container:
            yield Track(blob, container)
    except av.FFmpegError as error:
        raise Unsupported(f"{blob.name} cannot be decoded as {form.title}: {error.strerror}. {REPLACE}") from None
    finally:
        file.check()  # a fault in fetching the bytes comes before whatever was made of their absence


class Track:
    """The packets of one audio track, and their decoder."""

    def __init__(self, blob: Blob, container: Any) -> None:
        import av

        if not container.streams.audio:
            raise Error(f"{blob.name} has no audio track. {REPLACE}")
        self.container = container
        self.stream = container.streams.audio[0]
        self.codec = self.stream.codec_context
        if self.codec is None:
            raise Unsupported(f"{blob.name} cannot be decoded: PyAV has no decoder for its codec. Convert it.")
        self.codec.thread_count = 1  # threads would hold frames back, and every core has a worker already
        for other in container.streams:
            if other.index != self.stream.index:
                other.discard = av.stream.Discard.all
        self._blob = blob
        self._failure = av.FFmpegError
        self._has_decoded = False
        self._packets = container.demux(self.stream)

    def packets(self) -> Iterator[Any]:
        """Each packet that has any bytes."""
        try:
            for packet in self._packets:
                if packet.is_corrupt:
                    raise self._fault("a packet is incomplete")
                if packet.size:
                    yield packet
        except self._failure as error:
            if not self._has_decoded:
                raise
            raise damaged(self._blob, f"a packet cannot be read ({error.strerror})") from None

    def decode(self, packet: Any) -> list[Any]:
        """The frames of a packet, less what the container trims. For None, those that the decoder still holds."""
        try:
            frames: list[Any] = self.codec.decode(packet)
        except self._failure as error:
            if not self._has_decoded:  # the file may be sound, in a variant of the codec that FFmpeg lacks
                raise
            raise self._fault(f"a packet cannot be decoded ({error.strerror})") from None
        if frames:
            self._has_decoded = True
        return frames

    def frames(self) -> Iterator[Any]:
        """Each decoded frame."""
        for packet in self.packets():
            yield from self.decode(packet)
        yield from self.decode(None)

    def _fault(self, cause: str) -> Error:
        """The error for a bad packet. If no other follows it, the file has been cut there."""
        try:
            is_last = not any(packet.size for packet in self._packets)
        except self._failure:
            is_last = False
        return cut_short(self._blob, cause) if is_last else damaged(self._blob, cause)
