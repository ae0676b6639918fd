"""The header of a format that keeps all its audio in one run of bytes, such as WAV, AIFF or SPHERE."""

from collections.abc import Callable, Iterator
from struct import Struct
from typing import NamedTuple

from wavefeed.audio.decoders.pcm import Pcm
from wavefeed.storage.blobs import Blob

HEAD_BYTES = 512
_MOST_CHUNKS = 1000


class Chunking(NamedTuple):
    """How a format lays out its chunks."""

    fields: Struct
    """The name and the size with which a chunk begins."""
    alignment: int
    size_counts_fields: bool = False

    def name_and_size(self, data: bytes) -> tuple[bytes, int]:
        """The first four letters of the name of the chunk that `data` begins with, and the size of its body."""
        name, size = self.fields.unpack_from(data)
        return name[:4], size - self.fields.size if self.size_counts_fields else size


class Header(NamedTuple):
    """What a file says of its audio."""

    start: int
    """The offset of the audio."""
    size: int | None
    """Its bytes, or None if the header does not give them."""
    pcm: Pcm | None
    """None if the audio is compressed."""
    chunking: Chunking | None = None
    file_size: int = 0
    """The size of the whole file, or 0 if the header does not give it."""
    codec: bytes = b""
    """The chunk that describes compressed audio, where its decoder needs that."""


ReadHeader = Callable[[Blob, bytes], Header | None]
"""A function that gives the header of a blob with these first bytes, or None unless it is of its format."""


def chunks_in(blob: Blob, head: bytes, offset: int, chunking: Chunking) -> Iterator[tuple[bytes, int, int]]:
    """The name of each chunk from `offset` on, with the offset and the declared size of its body."""
    fields_size = chunking.fields.size
    for _ in range(_MOST_CHUNKS):
        fields = bytes_at(blob, head, offset, fields_size)
        if len(fields) < fields_size:
            return
        name, size = chunking.name_and_size(fields)
        offset += fields_size
        yield name, offset, size
        if size < 0:
            return
        offset += size
        padding = -size % chunking.alignment
        if padding and not _lacks_padding(blob, head, offset):
            offset += padding


def _lacks_padding(blob: Blob, head: bytes, offset: int) -> bool:
    """Whether a chunk that matters lies at `offset`, where its writer should have padded the one before."""
    return bytes_at(blob, head, offset, 4) in (b"fmt ", b"fact", b"data", b"LIST", b"COMM", b"SSND")


def bytes_at(blob: Blob, head: bytes, offset: int, count: int) -> bytes:
    """As `blob.read`, but from `head` where that has them."""
    if offset + count <= len(head):
        return head[offset : offset + count]
    return blob.read(offset, count) if offset < blob.size else b""
