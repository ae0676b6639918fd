"""Samples of a fixed width that lie one after another, read directly. This is faster than libsndfile."""

import io
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from wavefeed.audio.decoders.decoder import Decoder
from wavefeed.audio.samples import Samples
from wavefeed.storage.blobs import Blob

Kind = Literal["signed", "unsigned", "float", "ulaw", "alaw"]
Order = Literal["<", ">"]

_WIDTHS = {"signed": (1, 2, 3, 4, 8), "unsigned": (1,), "float": (4, 8), "ulaw": (1,), "alaw": (1,)}


class Pcm(NamedTuple):
    """How a file stores its samples."""

    rate: int
    channels: int
    kind: Kind
    width: int
    """The bytes of one sample in one channel."""
    order: Order

    @property
    def block(self) -> int:
        """The bytes of one sample in all channels."""
        return self.width * self.channels

    def to_float(self, raw: NDArray[np.uint8]) -> Samples:
        """The samples in these bytes, shaped (samples, channels). An incomplete one at the end is left out."""
        whole_blocks = raw[: len(raw) - len(raw) % self.block]
        return self._values(whole_blocks).reshape(-1, self.channels)

    def _values(self, raw: NDArray[np.uint8]) -> Samples:
        if self.kind == "float":
            with np.errstate(all="ignore"):  # whoever reads them refuses what is not finite
                return raw.view(f"{self.order}f{self.width}").astype(np.float32, copy=False)
        if self.kind in ("ulaw", "alaw"):
            return _companded_values(self.kind).take(raw)
        if self.kind == "unsigned":
            integers = (raw ^ 0x80).view(np.int8)
        elif self.width == 3:  # a zero byte below each sample makes it 32 bits wide
            below = (1, 0) if self.order == "<" else (0, 1)
            integers = np.pad(raw.reshape(-1, 3), ((0, 0), below)).view(f"{self.order}i4")
        else:
            integers = raw.view(f"{self.order}i{self.width}")
        return np.multiply(integers, 2.0 ** (1 - 8 * integers.itemsize), dtype=np.float32)


def pcm_or_none(rate: int, channels: int, kind: Kind | None, width: int, order: Order) -> Pcm | None:
    """What a header says of its samples, or None unless they can be read directly."""
    if kind is None or width not in _WIDTHS[kind] or rate < 1 or channels < 1:
        return None
    return Pcm(rate, channels, kind, width, order)


@cache
def _companded_values(law: str) -> Samples:
    """The value of each byte in mu-law or A-law, as libsndfile has it."""
    every_byte = io.BytesIO(bytes(range(256)))
    values, _ = soundfile.read(every_byte, dtype="float32", format="RAW", subtype=law, samplerate=8000, channels=1)
    return np.asarray(values)


class PcmDecoder(Decoder):
    """The samples in the `size` bytes of `blob` from `offset` on."""

    def __init__(self, blob: Blob, offset: int, size: int, pcm: Pcm) -> None:
        self._blob = blob
        self._offset = offset
        self._pcm = pcm
        self._block = pcm.block
        self.rate = pcm.rate
        self.channels = pcm.channels
        self.length = size // self._block
        self.integers = pcm.kind != "float"
        self.bits = 8 * pcm.width if pcm.kind in ("signed", "unsigned") else None

    def read(self, first: int, count: int) -> Samples:
        return self._pcm.to_float(self._blob.array(*self._place_of(first, count)))

    def fetch(self, first: int, count: int) -> None:
        self._blob.stretch(*self._place_of(first, count))

    def reaches(self, end: int) -> bool:
        return True  # its length is that of the bytes that are there

    def _place_of(self, first: int, count: int) -> tuple[int, int]:
        """The offset and the size of these samples' bytes. What follows the last sample is never among them."""
        present = max(0, min(count, self.length - first))
        return self._offset + first * self._block, present * self._block
