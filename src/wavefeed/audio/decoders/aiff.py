"""The header of an AIFF or AIFC file."""

import struct

from wavefeed.audio.decoders.header import ChunkFormat, Header, bytes_at, chunks_in
from wavefeed.audio.decoders.pcm import ByteOrder, Pcm, SampleEncoding, pcm_or_none
from wavefeed.storage.blobs import Blob

_CHUNK_FORMAT = ChunkFormat(struct.Struct(">4sI"), 2)
_COMMON = struct.Struct(">HIHHQ4s")  # channels, length, bits, the rate's exponent and mantissa, and AIFC's coding
_SOUND_FIELDS_BYTES = 8  # an offset to the first sample, and a block size
_PLACEHOLDER_SIZES = (range(0x7EFF_0000, 0x7F01_0000), range(0x7FFF_0000, 0x8000_0001), range(0xFFFF_0000, 1 << 32))
_CODINGS: dict[
    bytes, tuple[SampleEncoding, int | None, ByteOrder]
] = {  # with None, the header's bit depth gives the width
    b"none": ("signed", None, ">"),
    b"twos": ("signed", None, ">"),
    b"sowt": ("signed", None, "<"),
    b"in24": ("signed", 3, ">"),
    b"in32": ("signed", 4, ">"),
    b"raw ": ("unsigned", 1, ">"),
    b"fl32": ("float", 4, ">"),
    b"fl64": ("float", 8, ">"),
    b"ulaw": ("ulaw", 1, ">"),
    b"alaw": ("alaw", 1, ">"),
}


def aiff_header(blob: Blob, head: bytes) -> Header | None:
    if head[:4] != b"FORM" or head[8:12] not in (b"AIFF", b"AIFC"):
        return None
    common = b""
    sound = None
    for name, offset, size in chunks_in(blob, head, 12, _CHUNK_FORMAT):
        if name == b"COMM":
            common = bytes_at(blob, head, offset, min(size, _COMMON.size))
        elif name == b"SSND":
            sound = (offset, size)
        if common and sound:
            break
    if sound is None:
        return None

    offset, size = sound
    skipped = _SOUND_FIELDS_BYTES + int.from_bytes(bytes_at(blob, head, offset, 4))
    pcm = _pcm(common if head[8:12] == b"AIFC" else common[:18])
    is_placeholder = size > blob.size - offset and any(size in sizes for sizes in _PLACEHOLDER_SIZES)
    if size <= skipped or is_placeholder:
        return Header(offset + skipped, None, pcm, _CHUNK_FORMAT)
    size -= skipped
    if pcm and size - int.from_bytes(common[2:6]) * pcm.block_bytes == 1 and size % 2 == 0:
        size -= 1  # the writer counted the padding byte
    return Header(offset + skipped, size, pcm, _CHUNK_FORMAT, file_size=8 + int.from_bytes(head[4:8]))


def _pcm(common: bytes) -> Pcm | None:
    if len(common) == 18:
        common += b"NONE"
    if len(common) < _COMMON.size:
        return None
    channels, _, bits, exponent, mantissa, coding = _COMMON.unpack(common)
    shift = 16383 + 63 - exponent  # the sample rate is an 80-bit float
    if coding.lower() not in _CODINGS or shift < 0:
        return None
    encoding, width, order = _CODINGS[coding.lower()]
    return pcm_or_none(mantissa >> shift, channels, encoding, width or (bits + 7) // 8, order)
