"""Uncompressed samples of a fixed width. Reading them directly is faster than libsndfile."""

import io
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from wavefeed.audio.decoders.decoder import Decoder
from wavefeed.audio.samples import Samples
from wavefeed.storage.blobs import Blob

SampleEncoding = Literal["signed", "unsigned", "float", "ulaw", "alaw"]
ByteOrder = Literal["<", ">"]

_WIDTHS = {"signed": (1, 2, 3, 4, 8), "unsigned": (1,), "float": (4, 8), "ulaw": (1,), "alaw": (1,)}


class Pcm(NamedTuple):
    """How a file stores its samples."""

    rate: int
    channels: int
    encoding: SampleEncoding
    width: int
    """The bytes of one sample in one channel."""
    order: ByteOrder

    @property
    def block_bytes(self) -> int:
        """The bytes of one sample in all channels."""
        return self.width * self.channels

    def to_float(self, raw: NDArray[np.uint8]) -> Samples:
        """Convert bytes to floats shaped (samples, channels). An incomplete sample at the end is dropped."""
        whole_blocks = raw[: len(raw) - len(raw) % self.block_bytes]
        return self._values(whole_blocks).reshape(-1, self.channels)

    def _values(self, raw: NDArray[np.uint8]) -> Samples:
        if self.encoding == "float":
            with np.errstate(all="ignore"):  # the caller raises an error for values that are not finite
                return raw.view(f"{self.order}f{self.width}").astype(np.float32, copy=False)
        if self.encoding in ("ulaw", "alaw"):
            return _companded_values(self.encoding).take(raw)
        if self.encoding == "unsigned":
            integers = (raw ^ 0x80).view(np.int8)
        elif self.width == 3:  # a zero byte below each sample makes it 32 bits wide
            below = (1, 0) if self.order == "<" else (0, 1)
            integers = np.pad(raw.reshape(-1, 3), ((0, 0), below)).view(f"{self.order}i4")
        else:
            integers = raw.view(f"{self.order}i{self.width}")
        return np.multiply(integers, 2.0 ** (1 - 8 * integers.itemsize), dtype=np.float32)


def pcm_or_none(rate: int, channels: int, encoding: SampleEncoding | None, width: int, order: ByteOrder) -> Pcm | None:
    """Return the sample format that a header describes, or None if it cannot be read directly."""
    if encoding is None or width not in _WIDTHS[encoding] or rate < 1 or channels < 1:
        return None
    return Pcm(rate, channels, encoding, width, order)


@cache
def _companded_values(law: str) -> Samples:
    """Return libsndfile's value for each byte in mu-law or A-law."""
    every_byte = io.BytesIO(bytes(range(256)))
    values, _ = soundfile.read(every_byte, dtype="float32", format="RAW", subtype=law, samplerate=8000, channels=1)
    return np.asarray(values)


class PcmDecoder(Decoder):
    """The samples in the `size` bytes of `blob` from `offset` on."""

    def __init__(self, blob: Blob, offset: int, size: int, pcm: Pcm) -> None:
        self._blob = blob
        self._offset = offset
        self._pcm = pcm
        self._block_bytes = pcm.block_bytes
        self.rate = pcm.rate
        self.channels = pcm.channels
        self.length = size // self._block_bytes
        self.integers = pcm.encoding != "float"
        self.bits = 8 * pcm.width if pcm.encoding in ("signed", "unsigned") else None

    def read(self, first: int, count: int) -> Samples:
        return self._pcm.to_float(self._blob.array(*self._byte_range(first, count)))

    def fetch(self, first: int, count: int) -> None:
        self._blob.read_range(*self._byte_range(first, count))

    def reaches(self, end: int) -> bool:
        return True  # the length was computed from the bytes that exist

    def _byte_range(self, first: int, count: int) -> tuple[int, int]:
        """Return the offset and the size of these samples' bytes. The range never extends past the last sample."""
        present = max(0, min(count, self.length - first))
        return self._offset + first * self._block_bytes, present * self._block_bytes
