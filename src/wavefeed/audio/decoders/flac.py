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
_MOST_ORDER = 32  # of a predictor
_MOST_BYTES = 1 << 28
_SAMPLES_BEFORE_KERNEL = 1 << 23  # so that reading a few files never waits for the compiler


def open_flac(blob: Blob, head: bytes) -> "FlacDecoder | None":
    """A decoder for `blob`, which begins with `head`, or None unless it is a FLAC that states its length."""
    if head[:4] != b"fLaC" or len(head) < 42 or blob.size > _MOST_BYTES:
        return None
    first_block_type = head[4] & 0x7F
    if first_block_type != 0:  # STREAMINFO
        return None
    facts = int.from_bytes(head[18:26])  # 20 bits of rate, 3 of channels, 5 of depth and 36 of length
    rate = facts >> 44
    channels = ((facts >> 41) & 7) + 1
    bits = ((facts >> 36) & 31) + 1
    length = facts & (2**36 - 1)
    if not rate or not length or bits not in _DEPTHS:
        return None
    return FlacDecoder(blob, rate, channels, bits, length)


class FlacDecoder(Decoder):
    """A FLAC file of known length, which is opened in libsndfile only if the kernel does not serve."""

    integers = True
    bits: int
    _asked = 0
    """The samples that this process has read."""

    def __init__(self, blob: Blob, rate: int, channels: int, bits: int, length: int) -> None:
        self._blob = blob
        self.rate = rate
        self.channels = channels
        self.bits = bits
        self.length = length

    def read(self, first: int, count: int) -> Samples:
        FlacDecoder._asked += count
        if count == self.length and FlacDecoder._asked > _SAMPLES_BEFORE_KERNEL:
            whole = self._whole()
            if whole is not None:
                return whole
        return self._general.read(first, count)

    def reaches(self, end: int) -> bool:
        return self._general.reaches(end)

    def close(self) -> None:
        if "_general" in vars(self):
            self._general.close()

    @cached_property
    def _general(self) -> SndfileDecoder:
        return SndfileDecoder(self._blob)

    def _whole(self) -> Samples | None:
        """All samples, by the kernel, or None if it gives up."""
        data = bytearray(self._blob.read(0, self._blob.size))
        offset = _end_of_metadata(data)
        if offset >= len(data):
            return None
        out = np.empty((self.channels, self.length), np.float32)
        longest_frame = int.from_bytes(data[10:12])
        data += bytes(8)
        frames = np.frombuffer(data, np.uint8, offset=offset)
        return out.T if decode_frames(frames, self.bits, longest_frame, out) else None


def _end_of_metadata(data: bytearray) -> int:
    """The offset of the first frame. A block of metadata begins with a bit that marks the last, a type and a size."""
    offset = 4
    while offset + 4 <= len(data):
        is_last = data[offset] >> 7
        size = int.from_bytes(data[offset + 1 : offset + 4])
        offset += 4 + size
        if is_last:
            break
    return offset


def decode_frames(data: NDArray[np.uint8], bits: int, longest: int, out: Samples) -> bool:
    """Fill `out`, shaped (channels, samples), from frames of up to `longest` samples, which eight zero bytes follow."""
    values = np.zeros((len(out), _MOST_ORDER + longest), np.int64)
    weights = np.empty(_MOST_ORDER, np.int64)
    return bool(call("flac.frames", Arguments(data, bits, values, weights, out)))
