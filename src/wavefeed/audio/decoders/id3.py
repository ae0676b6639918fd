"""ID3 tags. Version 2 may come before a file of any format, or between concatenated files. Version 1 comes last."""

import re

HEADER_BYTES = 10
V1_BYTES = 128
_HEADER = re.compile(rb"ID3[\2-\4]\0.[\0-\x7f]{4}", re.DOTALL)
_HAS_FOOTER = 0x10


def tag_size(head: bytes) -> int:
    """Return the size of the tag at the start of `head`, or 0. The header stores its body's size, 7 bits per byte."""
    if not _HEADER.match(head):
        return 0
    size = 0
    for byte in head[6:HEADER_BYTES]:
        size = (size << 7) | byte
    footer = HEADER_BYTES if head[3] == 4 and head[5] & _HAS_FOOTER else 0
    return HEADER_BYTES + size + footer
