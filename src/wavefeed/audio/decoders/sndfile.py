"""FLAC, Ogg Vorbis, Opus and whatever else libsndfile reads."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import soundfile

from wavefeed.audio.decoders.decoder import Decoder, check_size
from wavefeed.audio.samples import Samples
from wavefeed.storage.blobs import Blob, FileBlob, GuardedFile, MemoryBlob

_UNKNOWN_LENGTH = 2**62  # libsndfile reports 2**63 - 1 for a stream that declares no length, as FLAC may
_INT16_STEP = np.float32(1 / 32768)
_SMALL_BYTES = 1 << 22  # such a part of a file is read at once, rather than by a call into Python for each buffer
_BLOCK = 2**22  # so that a false header cannot ask for a vast allocation


class _Stream(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        # soundfile seeks after every read of a seekable file. That is slow, fails at the end of a FLAC of unknown
        # length, and makes the MP3 decoder forget its bit reservoir. An explicit seek() works all the same.
        return False


class SndfileDecoder(Decoder):
    """A file that libsndfile decodes. One that declares no length is decoded once to find it, and never seeks."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._open()
        self.rate = self._stream.samplerate
        self.channels = self._stream.channels
        self.length = self._stream.frames
        self.integers = self._stream.subtype == "PCM_16"  # NumPy converts these faster than libsndfile does
        self.bits = 16 if self.integers else None
        self._seeks = self.length < _UNKNOWN_LENGTH
        if not self._seeks:
            self.length = self._skip(self.length)
            self.close()
            self._open()

    def read(self, first: int, count: int) -> Samples:
        point = self._seek_point(first) if first and self._seeks else 0
        with self._checked():
            if point:
                self._stream.seek(point)
            self._skip(first - point)
            return self._decode(count)

    def reaches(self, end: int) -> bool:
        try:
            return not self._seeks or super().reaches(end)
        except soundfile.LibsndfileError:
            return False

    def close(self) -> None:
        self._stream.close()

    def _seek_point(self, first: int) -> int:
        """Where to begin decoding so that the samples from `first` on are those of a whole decode."""
        return first

    def _open(self) -> None:
        self._file = GuardedFile(self._blob)
        with self._checked():
            self._stream = _Stream(self._source())

    def _source(self) -> str | io.BytesIO | GuardedFile:
        """The fastest form in which libsndfile can be given the bytes."""
        blob = self._blob
        if blob.path:
            return blob.path
        at_hand = isinstance(blob, MemoryBlob) or (isinstance(blob, FileBlob) and blob.size <= _SMALL_BYTES)
        return io.BytesIO(blob.read(0, blob.size)) if at_hand else self._file

    @contextmanager
    def _checked(self) -> Iterator[None]:
        """A fault in fetching the bytes comes before whatever libsndfile made of their absence."""
        try:
            yield
        finally:
            self._file.check()

    def _skip(self, count: int) -> int:
        """Decode up to `count` samples without keeping them, and say how many there were."""
        most = _BLOCK // self.channels
        done = 0
        with self._checked():
            while done < count:
                got = len(self._stream.read(min(count - done, most), "int16"))
                if not got:
                    break
                done += got
                check_size(self._blob.name, done * self.channels)
        return done

    def _decode(self, count: int) -> Samples:
        dtype = "int16" if self.integers else "float32"
        blocks = []
        while True:
            blocks.append(self._stream.read(min(count, _BLOCK), dtype, always_2d=True))
            count -= _BLOCK
            if count <= 0 or len(blocks[-1]) < _BLOCK:
                break
        samples: Samples = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
        return samples * _INT16_STEP if self.integers else samples
