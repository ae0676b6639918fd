"""FLAC. A whole file goes through our own kernel, which is faster. libsndfile takes segments, and names any fault."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.decoders.decoder import Decoder
from wavefeed.audio.decoders.sndfile import SndfileDecoder
from wavefeed.audio.samples import Samples
from wavefeed.kernels.kernel import Arguments, call
from wavefeed.storage.blobs import Blob

_DEPTHS = (8, 16, 24)
_MOST_ORDER, _MOST_BYTES = 32, 1 << 28
_SAMPLES_BEFORE_KERNEL = 1 << 23  # so that reading a few files never waits for the compiler


def open_flac(blob: Blob, head: bytes) -> "FlacDecoder | None":
    """A decoder for `blob`, which begins with `head`, or None unless it is a FLAC that states its length."""
    if head[:4] != b"fLaC" or len(head) < 42 or head[4] & 0x7F or blob.size > _MOST_BYTES:
        return None
    facts = int.from_bytes(head[18:26])
    rate, channels, bits, length = facts >> 44, (facts >> 41 & 7) + 1, (facts >> 36 & 31) + 1, facts & (2**36 - 1)
    return FlacDecoder(blob, rate, channels, bits, length) if rate and length and bits in _DEPTHS else None


class FlacDecoder(Decoder):
    integers = True
    bits: int
    _asked = 0
    """The samples that this process has read."""

    def __init__(self, blob: Blob, rate: int, channels: int, bits: int, length: int) -> None:
        self._blob, self.rate, self.channels, self.bits, self.length = blob, rate, channels, bits, length

    def read(self, first: int, count: int) -> Samples:
        FlacDecoder._asked += count
        whole = self._whole() if count == self.length and FlacDecoder._asked > _SAMPLES_BEFORE_KERNEL else None
        return self._general.read(first, count) if whole is None else whole

    def reaches(self, end: int) -> bool:
        return self._general.reaches(end)

    def close(self) -> None:
        if "_general" in vars(self):
            self._general.close()

    @cached_property
    def _general(self) -> SndfileDecoder:
        return SndfileDecoder(self._blob)

    def _whole(self) -> Samples | None:
        data, offset, last = bytearray(self._blob.read(0, self._blob.size)), 4, 0
        while not last and offset + 4 <= len(data):  # the blocks of metadata
            last, offset = data[offset] >> 7, offset + 4 + int.from_bytes(data[offset + 1 : offset + 4])
        if offset >= len(data):
            return None
        out = np.empty((self.channels, self.length), np.float32)
        longest = int.from_bytes(data[10:12])
        data += bytes(8)
        return out.T if decode_frames(np.frombuffer(data, np.uint8, offset=offset), self.bits, longest, out) else None


def decode_frames(data: NDArray[np.uint8], bits: int, longest: int, out: Samples) -> bool:
    """Fill `out`, shaped (channels, samples), from frames of up to `longest` samples, which eight zero bytes follow."""
    values, weights = np.zeros((len(out), _MOST_ORDER + longest), np.int64), np.empty(_MOST_ORDER, np.int64)
    return bool(call("flac.frames", Arguments(data, bits, values, weights, out)))
