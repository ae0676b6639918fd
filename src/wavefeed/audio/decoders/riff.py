"""The header of a WAV file, in all its types: RIFF, big-endian RIFX, RF64 and Wave64."""

import struct
from functools import lru_cache
from typing import NamedTuple

from wavefeed.audio.decoders.header import ChunkFormat, Header, bytes_at, chunks_in
from wavefeed.audio.decoders.pcm import ByteOrder, Pcm, SampleEncoding, pcm_or_none
from wavefeed.storage.blobs import Blob

_EXTENSIBLE = 0xFFFE
_ENCODINGS: dict[int, SampleEncoding] = {1: "signed", 3: "float", 6: "alaw", 7: "ulaw"}
_MAX_FORMAT_BYTES = 1 << 16
# The sizes that programs write when their output is a pipe. Some round the largest size down to whole blocks.
_PLACEHOLDER_SIZES = (range(0x7FFF_0000, 0x8000_0001), range(0xFFFF_0000, 0x1_0000_0000), range(1 << 62, 1 << 64))


class _RiffType(NamedTuple):
    order: ByteOrder
    chunk_format: ChunkFormat
    first_chunk: int
    wave: slice
    """The position of the word "wave"."""


_RIFF = _RiffType("<", ChunkFormat(struct.Struct("<4sI"), 2), 12, slice(8, 12))
_RIFF_TYPES = {
    b"RIFF": _RIFF,
    b"RF64": _RIFF,
    b"BW64": _RIFF,
    b"RIFX": _RiffType(">", ChunkFormat(struct.Struct(">4sI"), 2), 12, slice(8, 12)),
    b"riff": _RiffType("<", ChunkFormat(struct.Struct("<16sQ"), 8, size_counts_fields=True), 40, slice(24, 28)),
}


def wav_header(blob: Blob, head: bytes) -> Header | None:
    riff_type = _RIFF_TYPES.get(head[:4])
    if riff_type is None or head[riff_type.wave] not in (b"WAVE", b"wave") or len(head) < riff_type.first_chunk:
        return None
    _, size_of_rest = riff_type.chunk_format.name_and_size(head)
    format_chunk = b""
    long_size = None
    start = 0
    size = 0
    for name, offset, chunk_size in chunks_in(blob, head, riff_type.first_chunk, riff_type.chunk_format):
        if name == b"fmt ":
            format_chunk = bytes_at(blob, head, offset, max(0, min(chunk_size, _MAX_FORMAT_BYTES)))
        elif name == b"data":
            start = offset
            size = chunk_size
        elif name == b"ds64" and head[:4] != b"RIFF":
            size_of_rest, long_size = struct.unpack("<QQ", bytes_at(blob, head, offset, 16).ljust(16, b"\0"))
        if start and format_chunk:
            break
    if not start or len(format_chunk) < 16:
        return None

    if long_size or (long_size == 0 and size == 0xFFFF_FFFF):
        size = long_size
    file_size = riff_type.chunk_format.fields.size + size_of_rest
    pcm = _pcm(format_chunk[:26], riff_type.order)
    if size < 0 or (size > blob.size - start and _is_placeholder(size)):
        return Header(start, None, pcm, riff_type.chunk_format, 0, format_chunk)
    return Header(start, size, pcm, riff_type.chunk_format, file_size, format_chunk)


def codec_tag(format_chunk: bytes, order: ByteOrder) -> int:
    """Return the number of the codec that a "fmt " chunk names."""
    (tag,) = struct.unpack_from(f"{order}H", format_chunk)
    if tag == _EXTENSIBLE and len(format_chunk) >= 26:
        (tag,) = struct.unpack_from(f"{order}H", format_chunk, 24)
    return int(tag)


def _is_placeholder(size: int) -> bool:
    return any(size in sizes for sizes in _PLACEHOLDER_SIZES)


@lru_cache(maxsize=64)
def _pcm(format_chunk: bytes, order: ByteOrder) -> Pcm | None:
    channels, rate, _, block, bits = struct.unpack_from(f"{order}HIIHH", format_chunk, 2)
    width = (bits + 7) // 8
    if block != width * channels:
        return None
    encoding = _ENCODINGS.get(codec_tag(format_chunk, order))
    if encoding == "signed" and width == 1:
        encoding = "unsigned"
    return pcm_or_none(rate, channels, encoding, width, order)
