"""FLAC, Ogg Vorbis, Opus and whatever else libsndfile reads."""

from typing import BinaryIO

import numpy as np
import soundfile

from wavefeed.audio.decoder import Decoder, Samples

_UNKNOWN_LENGTH = 2**62  # libsndfile reports 2**63 - 1 for a stream that declares no length, as FLAC may
_INT16_STEP = np.float32(1 / 32768)
_BLOCK = 2**22  # so that a false header cannot ask for a vast allocation


class _Stream(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        # soundfile seeks after every read of a seekable file. That is slow, fails at the end of a FLAC of unknown
        # length, and makes the MP3 decoder forget its bit reservoir. An explicit seek() works all the same.
        return False


class SndfileDecoder(Decoder):
    def __init__(self, source: str | BinaryIO) -> None:
        self._stream = _Stream(source)
        self._whole: Samples | None = None
        self.rate, self.channels, self.length = self._stream.samplerate, self._stream.channels, self._stream.frames
        self.integers = self._stream.subtype == "PCM_16"  # NumPy converts these faster than libsndfile does
        if self.length >= _UNKNOWN_LENGTH:
            self._whole = self._decode(self.length)
            self.length = len(self._whole)

    def read(self, first: int, count: int) -> Samples:
        if self._whole is not None:
            return self._whole[first : first + count]
        point = first and self._seek_point(first)
        if point:
            self._stream.seek(point)
        return self._decode(first - point + count)[first - point :]

    def close(self) -> None:
        self._stream.close()

    def _seek_point(self, first: int) -> int:
        """Where to begin decoding so that the samples from `first` on are those of a whole decode."""
        return first

    def _decode(self, count: int) -> Samples:
        blocks, dtype = [], "int16" if self.integers else "float32"
        while True:
            blocks.append(self._stream.read(min(count, _BLOCK), dtype, always_2d=True))
            count -= _BLOCK
            if count <= 0 or len(blocks[-1]) < _BLOCK:
                break
        samples: Samples = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
        return samples * _INT16_STEP if self.integers else samples
