"""The header of an AIFF or AIFC file."""

import struct

from wavefeed.audio.decoders.header import Chunking, Header, bytes_at, chunks_in
from wavefeed.audio.decoders.pcm import Kind, Order, Pcm, pcm_or_none
from wavefeed.storage.blobs import Blob

_CHUNKING = Chunking(struct.Struct(">4sI"), 2)
_COMMON = struct.Struct(">HIHHQ4s")  # channels, length, bits, the rate's exponent and mantissa, and AIFC's coding
_SOUND_FIELDS_BYTES = 8  # an offset to the first sample, and a block size
_PLACEHOLDER_SIZES = (range(0x7EFF_0000, 0x7F01_0000), range(0x7FFF_0000, 0x8000_0001), range(0xFFFF_0000, 1 << 32))
_CODINGS: dict[bytes, tuple[Kind, int | None, Order]] = {  # a width of None is that of the bits in the header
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
    for name, offset, size in chunks_in(blob, head, 12, _CHUNKING):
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
    placeholder = size > blob.size - offset and any(size in sizes for sizes in _PLACEHOLDER_SIZES)
    if size <= skipped or placeholder:
        return Header(offset + skipped, None, pcm, _CHUNKING)
    size -= skipped
    if pcm and size - int.from_bytes(common[2:6]) * pcm.block == 1 and size % 2 == 0:
        size -= 1  # its writer has counted the byte of padding
    return Header(offset + skipped, size, pcm, _CHUNKING, file_size=8 + int.from_bytes(head[4:8]))


def _pcm(common: bytes) -> Pcm | None:
    if len(common) == 18:
        common += b"NONE"
    if len(common) < _COMMON.size:
        return None
    channels, _, bits, exponent, mantissa, coding = _COMMON.unpack(common)
    shift = 16383 + 63 - exponent  # the rate is a float of 80 bits
    if coding.lower() not in _CODINGS or shift < 0:
        return None
    kind, width, order = _CODINGS[coding.lower()]
    return pcm_or_none(mantissa >> shift, channels, kind, width or (bits + 7) // 8, order)
