"""EBML (RFC 8794), the syntax of Matroska. Each element has a kind (its ID), a size and a body."""

from collections.abc import Container, Iterator

from wavefeed.audio.decoders.decoder import damaged, truncated
from wavefeed.audio.decoders.seek_table import SequentialReader
from wavefeed.storage.blobs import Blob, MemoryBlob

Element = tuple[int, int, int | None, bytes]
"""The kind, offset, end (None if unknown) and body. It is a bare tuple for speed, as an hour has 180,000."""

_MAX_HEAD_BYTES = 12
_MAX_BODY_BYTES = 1 << 26  # anything larger is a picture or an attachment, and only this much is read
# The number of leading zero bits in a number's first byte is the number of bytes that follow.
_WIDTHS = [9 - byte.bit_length() for byte in range(256)]


def elements(blob: Blob, entered: Container[int] = ()) -> Iterator[Element]:
    """Yield each element in order. One whose kind is in `entered` has an empty body, and its children follow.

    The last element may end past the end of the blob.
    """
    reader = SequentialReader(blob)
    data = b""
    origin = 0  # the offset of `data`
    offset = 0
    while offset < blob.size:
        position = offset - origin
        if position + _MAX_HEAD_BYTES > len(data):
            data, position = reader.buffer_at(offset, _MAX_HEAD_BYTES)
            origin = offset - position
        try:
            size_position = position + _WIDTHS[data[position]]
            size, body_position = number_at(data, size_position)
        except IndexError:
            raise truncated(blob, "it ends within an element") from None
        kind = int.from_bytes(data[position:size_position])
        start = origin + body_position
        if kind in entered:
            is_unknown = size == (1 << 7 * (body_position - size_position)) - 1
            yield kind, offset, None if is_unknown else start + size, b""
            offset = start
            continue
        if size_position - position > 4 or body_position - size_position > 8:
            raise damaged(blob, f"no element begins at byte {offset:,}")
        if body_position + size <= len(data):
            body = data[body_position : body_position + size]
        else:
            body = reader.read(start, min(size, _MAX_BODY_BYTES))
        yield kind, offset, start + size, body
        offset = start + size


def children(blob: Blob, body: bytes) -> list[tuple[int, bytes]]:
    """Return the kind and the body of each child of an element of `blob`."""
    found = []
    for kind, _, end, child_body in elements(MemoryBlob(blob.name, body)):
        if end and end > len(body):
            raise damaged(blob, "an element is larger than the one that holds it")
        found.append((kind, child_body))
    return found


def number_at(data: bytes, position: int) -> tuple[int, int]:
    """Return the variable-width number at `position`, and the position after it. Raise IndexError if `data` ends."""
    first = data[position]
    if first >= 0x80:
        return first - 0x80, position + 1
    width = _WIDTHS[first]
    if position + width > len(data):
        raise IndexError(position + width)
    return int.from_bytes(data[position : position + width]) & ((1 << 7 * width) - 1), position + width
