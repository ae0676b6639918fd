"""Uncompressed WAV, read directly. This is faster than libsndfile, which also misreads a file with no sizes."""

import struct

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.decoders.decoder import Decoder
from wavefeed.audio.samples import Samples
from wavefeed.errors import Error
from wavefeed.storage.blobs import Blob

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_ENCODINGS = {(_PCM, 1), (_PCM, 2), (_PCM, 3), (_PCM, 4), (_FLOAT, 4), (_FLOAT, 8)}  # tag, bytes a sample
_PLACEHOLDER_SIZES = (range(0x7FFF_0000, 0x8000_0001), range(0xFFFF_0000, 0x1_0000_0000))  # as writers to pipes leave
_METADATA_CHUNKS = (b"LIST", b"id3 ", b"ID3 ", b"cue ")
_MOST_CHUNKS = 1000


def open_wav(blob: Blob, head: bytes) -> "WavDecoder | None":
    """A decoder for `blob`, which begins with `head`, or None unless it is a WAV of plain samples."""
    if head[:4] != b"RIFF" or head[8:12] != b"WAVE":
        return None

    def bytes_at(offset: int, count: int) -> bytes:
        in_head = offset + count <= len(head)
        return head[offset : offset + count] if in_head else blob.read(offset, count)

    offset, layout = 12, b""
    for _ in range(_MOST_CHUNKS):
        header = bytes_at(offset, 8)
        if len(header) < 8:
            return None
        name, size = struct.unpack("<4sI", header)
        offset += 8
        if name == b"data":
            break
        if name == b"fmt ":
            layout = bytes_at(offset, min(size, 26))
        offset += size + size % 2
    if name != b"data" or len(layout) < 16:
        return None

    tag, channels, rate, _, block, bits = struct.unpack_from("<HHIIHH", layout)
    if tag == _EXTENSIBLE:
        tag = int.from_bytes(layout[24:26], "little")
    width = (bits + 7) // 8
    if (tag, width) not in _ENCODINGS or not channels or not rate or block != width * channels:
        return None

    present = blob.size - offset
    unsized = size == 0 and bytes_at(offset, 4) not in _METADATA_CHUNKS
    if unsized or (size > present and any(size in sizes for sizes in _PLACEHOLDER_SIZES)):
        if blob.open_ended:
            raise Error(f"{blob.name}: this WAV gives no size, so its end is unknown. Write the ark again.")
        size = present
    decoder = WavDecoder(blob, offset, rate, channels, width, tag == _FLOAT, min(size, present) // block)
    if (size - present) / block > decoder.slack_seconds * rate:
        raise Error(
            f"{blob.name} is cut short: its header declares {size / block / rate:.2f} s, "
            f"but it holds {decoder.length / rate:.2f} s. Copy it again, or remove the row.",
            kind="cut_audio",
        )
    return decoder


class WavDecoder(Decoder):
    def __init__(
        self, blob: Blob, offset: int, rate: int, channels: int, width: int, floating: bool, length: int
    ) -> None:
        self.rate, self.channels, self.length = rate, channels, length
        self._blob, self._offset, self._width, self.integers = blob, offset, width, not floating
        self.bits = None if floating else 8 * width

    def read(self, first: int, count: int) -> Samples:
        block = self._width * self.channels
        raw = self._blob.array(self._offset + first * block, count * block)
        return self._to_float(raw[: len(raw) - len(raw) % block]).reshape(-1, self.channels)

    def reaches(self, end: int) -> bool:
        return True  # its length is that of the bytes that are there

    def _to_float(self, raw: NDArray[np.uint8]) -> Samples:
        if not self.integers:
            return raw.view(f"<f{self._width}").astype(np.float32, copy=False)
        if self._width == 1:  # the one unsigned width
            integers = (raw ^ 0x80).view(np.int8)
        elif self._width == 3:
            integers = np.pad(raw.reshape(-1, 3), ((0, 0), (1, 0))).view("<i4")
        else:
            integers = raw.view(f"<i{self._width}")
        return np.multiply(integers, 2.0 ** (1 - 8 * integers.itemsize), dtype=np.float32)
