"""The header of a Sun AU file."""

import struct

from wavefeed.audio.decoders.header import Header
from wavefeed.audio.decoders.pcm import ByteOrder, SampleEncoding, pcm_or_none
from wavefeed.storage.blobs import Blob

_ORDERS: dict[bytes, ByteOrder] = {b".snd": ">", b"dns.": "<"}
_FIELDS_BYTES = 24
_PLACEHOLDER_SIZES = (0xFFFF_FFFE, 0xFFFF_FFFF)
_LAST_CODING = 27
_CODINGS: dict[int, tuple[SampleEncoding, int]] = {
    1: ("ulaw", 1),
    2: ("signed", 1),
    3: ("signed", 2),
    4: ("signed", 3),
    5: ("signed", 4),
    6: ("float", 4),
    7: ("float", 8),
    27: ("alaw", 1),
}


def au_header(blob: Blob, head: bytes) -> Header | None:
    order = _ORDERS.get(head[:4])
    if order is None or len(head) < _FIELDS_BYTES:
        return None
    start, size, coding, rate, channels = struct.unpack_from(f"{order}5I", head, 4)
    if start < _FIELDS_BYTES or not 1 <= coding <= _LAST_CODING:
        return None
    encoding, width = _CODINGS.get(coding, (None, 0))
    pcm = pcm_or_none(rate, channels, encoding, width, order)
    return Header(start, None if size in _PLACEHOLDER_SIZES else size, pcm)
