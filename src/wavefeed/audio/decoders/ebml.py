"""EBML (RFC 8794), the syntax of Matroska: elements, each with a kind, a size and a body."""

from collections.abc import Container, Iterator

from wavefeed.audio.decoders.decoder import cut_short, damaged
from wavefeed.audio.decoders.seek_table import Chunks
from wavefeed.storage.blobs import Blob, MemoryBlob

Element = tuple[int, int, int | None, bytes]
"""Its kind, its offset, its end (None if it does not say), and its body. A plain tuple, as an hour has 180,000."""

_LONGEST_HEAD = 12
_LARGEST_BODY = 1 << 26  # anything larger is a picture or an attached file, and is cut to this
# A number's first byte has as many zero bits before its first one as there are bytes to follow.
_WIDTHS = [9 - byte.bit_length() for byte in range(256)]


def elements(blob: Blob, entered: Container[int] = ()) -> Iterator[Element]:
    """Each element in turn. One whose kind is in `entered` has no body, and is followed by its children.

    The last may end after the blob does.
    """
    chunks = Chunks(blob)
    data = b""
    origin = 0  # the offset of `data`
    offset = 0
    while offset < blob.size:
        place = offset - origin
        if place + _LONGEST_HEAD > len(data):
            data, place = chunks.at(offset, _LONGEST_HEAD)
            origin = offset - place
        try:
            size_place = place + _WIDTHS[data[place]]
            size, body_place = number_at(data, size_place)
        except IndexError:
            raise cut_short(blob, "it ends within an element") from None
        kind = int.from_bytes(data[place:size_place])
        start = origin + body_place
        if kind in entered:
            is_unknown = size == (1 << 7 * (body_place - size_place)) - 1
            yield kind, offset, None if is_unknown else start + size, b""
            offset = start
            continue
        if size_place - place > 4 or body_place - size_place > 8:
            raise damaged(blob, f"no element begins at byte {offset:,}")
        if body_place + size <= len(data):
            body = data[body_place : body_place + size]
        else:
            body = chunks.read(start, min(size, _LARGEST_BODY))
        yield kind, offset, start + size, body
        offset = start + size


def children(blob: Blob, body: bytes) -> list[tuple[int, bytes]]:
    """The kind and the body of each child of an element of `blob`."""
    found = []
    for kind, _, end, own in elements(MemoryBlob(blob.name, body)):
        if end and end > len(body):
            raise damaged(blob, "an element is larger than the one that holds it")
        found.append((kind, own))
    return found


def number_at(data: bytes, place: int) -> tuple[int, int]:
    """The number of variable width at `place`, and the place after it. It raises IndexError if `data` ends first."""
    first = data[place]
    if first >= 0x80:
        return first - 0x80, place + 1
    width = _WIDTHS[first]
    if place + width > len(data):
        raise IndexError(place + width)
    return int.from_bytes(data[place : place + width]) & ((1 << 7 * width) - 1), place + width
