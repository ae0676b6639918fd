"""The header of a file in Apple's Core Audio Format."""

import math
import struct

from wavefeed.audio.decoders.header import Chunking, Header, chunks_in
from wavefeed.audio.decoders.pcm import Kind, Pcm, pcm_or_none
from wavefeed.storage.blobs import Blob

_CHUNKING = Chunking(struct.Struct(">4sq"), 1)
_DESCRIPTION = struct.Struct(">d4s5I")
_DESCRIPTION_START = 20
_EDIT_COUNT_BYTES = 4  # which come before the audio in its chunk
_IS_FLOAT = 1
_IS_LITTLE_ENDIAN = 2
_KINDS: dict[bytes, Kind] = {b"lpcm": "signed", b"ulaw": "ulaw", b"alaw": "alaw"}


def caf_header(blob: Blob, head: bytes) -> Header | None:
    if head[:4] != b"caff" or head[8:12] != b"desc" or len(head) < _DESCRIPTION_START + _DESCRIPTION.size:
        return None
    for name, offset, size in chunks_in(blob, head, 8, _CHUNKING):
        if name == b"data":
            declared = size - _EDIT_COUNT_BYTES if size >= _EDIT_COUNT_BYTES else None
            return Header(offset + _EDIT_COUNT_BYTES, declared, _pcm(head), _CHUNKING)
    return None


def _pcm(head: bytes) -> Pcm | None:
    rate, coding, flags, block, _, channels, bits = _DESCRIPTION.unpack_from(head, _DESCRIPTION_START)
    width = (bits + 7) // 8
    if not math.isfinite(rate) or block != width * channels:
        return None
    kind = _KINDS.get(coding)
    if kind == "signed" and flags & _IS_FLOAT:
        kind = "float"
    return pcm_or_none(round(rate), channels, kind, width, "<" if flags & _IS_LITTLE_ENDIAN else ">")
