"""Uncompressed WAV, read directly. This is faster than libsndfile, which also misreads a file with no sizes."""

import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.decoders.decoder import Decoder
from wavefeed.audio.samples import Samples
from wavefeed.errors import Error
from wavefeed.storage.blobs import Blob

_PCM = 1
_FLOAT = 3
_EXTENSIBLE = 0xFFFE
_ENCODINGS = {(_PCM, 1), (_PCM, 2), (_PCM, 3), (_PCM, 4), (_FLOAT, 4), (_FLOAT, 8)}  # tag, bytes a sample
_PLACEHOLDER_SIZES = (range(0x7FFF_0000, 0x8000_0001), range(0xFFFF_0000, 0x1_0000_0000))  # as writers to pipes leave
_METADATA_CHUNKS = (b"LIST", b"id3 ", b"ID3 ", b"cue ")
_MOST_CHUNKS = 1000


class _Format(NamedTuple):
    """What a WAV's "fmt " chunk says of its samples."""

    rate: int
    channels: int
    width: int
    """The bytes of one sample in one channel."""
    floating: bool


def open_wav(blob: Blob, head: bytes) -> "WavDecoder | None":
    """A decoder for `blob`, which begins with `head`, or None unless it is a WAV of plain samples."""
    if head[:4] != b"RIFF" or head[8:12] != b"WAVE":
        return None
    chunks = _format_and_data(blob, head)
    if chunks is None:
        return None
    format_chunk, offset, size = chunks
    form = _plain_format(format_chunk)
    if form is None:
        return None

    present = blob.size - offset
    left_at_zero = size == 0 and _bytes_at(blob, head, offset, 4) not in _METADATA_CHUNKS
    placeholder = size > present and any(size in sizes for sizes in _PLACEHOLDER_SIZES)
    if left_at_zero or placeholder:
        if blob.open_ended:
            raise Error(f"{blob.name}: this WAV gives no size, so its end is unknown. Write the ark again.")
        size = present
    block = form.width * form.channels
    decoder = WavDecoder(blob, offset, form, length=min(size, present) // block)
    missing_samples = (size - present) / block
    if missing_samples > decoder.slack_seconds * form.rate:
        raise Error(
            f"{blob.name} is cut short: its header declares {size / block / form.rate:.2f} s, "
            f"but it holds {decoder.length / form.rate:.2f} s. Copy it again, or remove the row.",
            kind="cut_audio",
        )
    return decoder


def _format_and_data(blob: Blob, head: bytes) -> tuple[bytes, int, int] | None:
    """The "fmt " chunk, and the offset and declared size of the samples. None if no "data" chunk is found."""
    format_chunk = b""
    offset = 12
    for _ in range(_MOST_CHUNKS):
        header = _bytes_at(blob, head, offset, 8)
        if len(header) < 8:
            return None
        name, size = struct.unpack("<4sI", header)
        offset += 8
        if name == b"data":
            return format_chunk, offset, size
        if name == b"fmt ":
            format_chunk = _bytes_at(blob, head, offset, min(size, 26))
        offset += size + size % 2
    return None


def _plain_format(chunk: bytes) -> _Format | None:
    """The format in a "fmt " chunk, or None unless it is one of plain integers or floats."""
    if len(chunk) < 16:
        return None
    tag, channels, rate, _, block, bits = struct.unpack_from("<HHIIHH", chunk)
    if tag == _EXTENSIBLE:
        tag = int.from_bytes(chunk[24:26], "little")
    width = (bits + 7) // 8
    if (tag, width) not in _ENCODINGS or not channels or not rate or block != width * channels:
        return None
    return _Format(rate, channels, width, tag == _FLOAT)


def _bytes_at(blob: Blob, head: bytes, offset: int, count: int) -> bytes:
    in_head = offset + count <= len(head)
    return head[offset : offset + count] if in_head else blob.read(offset, count)


class WavDecoder(Decoder):
    """The plain samples that lie in `blob` from `offset` on."""

    def __init__(self, blob: Blob, offset: int, form: _Format, length: int) -> None:
        self._blob = blob
        self._offset = offset
        self._width = form.width
        self.rate = form.rate
        self.channels = form.channels
        self.length = length
        self.integers = not form.floating
        self.bits = None if form.floating else 8 * form.width

    def read(self, first: int, count: int) -> Samples:
        block = self._width * self.channels
        raw = self._blob.array(self._offset + first * block, count * block)
        whole_blocks = raw[: len(raw) - len(raw) % block]
        return self._to_float(whole_blocks).reshape(-1, self.channels)

    def reaches(self, end: int) -> bool:
        return True  # its length is that of the bytes that are there

    def _to_float(self, raw: NDArray[np.uint8]) -> Samples:
        if not self.integers:
            return raw.view(f"<f{self._width}").astype(np.float32, copy=False)
        if self._width == 1:  # the one unsigned width
            integers = (raw ^ 0x80).view(np.int8)
        elif self._width == 3:  # a zero byte below each sample makes it 32 bits wide
            integers = np.pad(raw.reshape(-1, 3), ((0, 0), (1, 0))).view("<i4")
        else:
            integers = raw.view(f"<i{self._width}")
        return np.multiply(integers, 2.0 ** (1 - 8 * integers.itemsize), dtype=np.float32)
