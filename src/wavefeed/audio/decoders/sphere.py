"""The header of a NIST SPHERE file, which is text: a name, a type and a value on each line."""

import re

from wavefeed.audio.decoders.header import Header
from wavefeed.audio.decoders.pcm import SampleEncoding, pcm_or_none
from wavefeed.storage.blobs import Blob

SPHERE_MAGIC = b"NIST_1A"

_OPENING = re.compile(SPHERE_MAGIC + rb"\s+(\d{1,7})\s")  # with the size of the header
_FIELD = re.compile(rb"^(\w+) +-\w+ +(\S+)", re.MULTILINE)
_ENCODINGS: dict[bytes, SampleEncoding] = {b"pcm": "signed", b"ulaw": "ulaw", b"mu-law": "ulaw", b"alaw": "alaw"}


def sphere_header(blob: Blob, head: bytes) -> Header | None:
    opening = _OPENING.match(head)
    if opening is None:
        return None
    start = int(opening[1])
    text, _, _ = blob.read(0, start).partition(b"end_head")
    fields = dict(_FIELD.findall(text))
    if not fields:
        return None
    encoding = _ENCODINGS.get(fields.get(b"sample_coding", b"pcm"))
    byte_format = fields.get(b"sample_byte_format", b"01")
    width = _number(fields, b"sample_n_bytes") or (len(byte_format) if encoding == "signed" else 1)
    if not byte_format.isdigit() and width > 1:  # such as "shortpack-v0", which is a compression
        encoding = None
    little_endian = byte_format.startswith(b"0")
    rate = _number(fields, b"sample_rate")
    pcm = pcm_or_none(rate, _number(fields, b"channel_count"), encoding, width, "<" if little_endian else ">")
    size = _number(fields, b"sample_count") * pcm.block_bytes if pcm else None
    return Header(start, size, pcm)


def _number(fields: dict[bytes, bytes], name: bytes) -> int:
    """Return the integer part of a field's value, or 0 if it has none."""
    digits, _, _ = fields.get(name, b"").partition(b".")
    return int(digits) if digits.isdigit() and len(digits) < 19 else 0
