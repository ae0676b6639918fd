"""The header of a file in Apple's Core Audio Format."""

import math
import struct

from wavefeed.audio.decoders.header import ChunkFormat, Header, chunks_in
from wavefeed.audio.decoders.pcm import Pcm, SampleEncoding, pcm_or_none
from wavefeed.storage.blobs import Blob

_CHUNK_FORMAT = ChunkFormat(struct.Struct(">4sq"), 1)
_DESCRIPTION = struct.Struct(">d4s5I")
_DESCRIPTION_START = 20
_EDIT_COUNT_BYTES = 4  # these come before the audio in its chunk
_IS_FLOAT = 1
_IS_LITTLE_ENDIAN = 2
_ENCODINGS: dict[bytes, SampleEncoding] = {b"lpcm": "signed", b"ulaw": "ulaw", b"alaw": "alaw"}


def caf_header(blob: Blob, head: bytes) -> Header | None:
    if head[:4] != b"caff" or head[8:12] != b"desc" or len(head) < _DESCRIPTION_START + _DESCRIPTION.size:
        return None
    for name, offset, size in chunks_in(blob, head, 8, _CHUNK_FORMAT):
        if name == b"data":
            declared = size - _EDIT_COUNT_BYTES if size >= _EDIT_COUNT_BYTES else None
            return Header(offset + _EDIT_COUNT_BYTES, declared, _pcm(head), _CHUNK_FORMAT)
    return None


def _pcm(head: bytes) -> Pcm | None:
    rate, coding, flags, block, _, channels, bits = _DESCRIPTION.unpack_from(head, _DESCRIPTION_START)
    width = (bits + 7) // 8
    if not math.isfinite(rate) or block != width * channels:
        return None
    encoding = _ENCODINGS.get(coding)
    if encoding == "signed" and flags & _IS_FLOAT:
        encoding = "float"
    return pcm_or_none(round(rate), channels, encoding, width, "<" if flags & _IS_LITTLE_ENDIAN else ">")
