"""The ID3v2 tag, which may stand before a file of any format, and between MP3 files that were joined."""

HEADER_BYTES = 10
_HAS_FOOTER = 0x10


def tag_size(head: bytes) -> int:
    """The size of the tag with which these bytes begin, or 0. Its header ends with that of the rest, 7 bits a byte."""
    if not head.startswith(b"ID3") or len(head) < HEADER_BYTES:
        return 0
    size = 0
    for byte in head[6:HEADER_BYTES]:
        size = (size << 7) | (byte & 0x7F)
    footer = HEADER_BYTES if head[3] == 4 and head[5] & _HAS_FOOTER else 0
    return HEADER_BYTES + size + footer
