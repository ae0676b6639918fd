"""The header of a format that stores all its audio in one byte range, such as WAV, AIFF or SPHERE."""

from collections.abc import Callable, Iterator
from struct import Struct
from typing import NamedTuple

from wavefeed.audio.decoders.pcm import Pcm
from wavefeed.storage.blobs import Blob

HEAD_BYTES = 512
_MAX_CHUNKS = 1000


class ChunkFormat(NamedTuple):
    """How a format lays out its chunks."""

    fields: Struct
    """The struct of the name and the size at the start of a chunk."""
    alignment: int
    size_counts_fields: bool = False

    def name_and_size(self, data: bytes) -> tuple[bytes, int]:
        """Return the first four letters of the name, and the body size, of the chunk at the start of `data`."""
        name, size = self.fields.unpack_from(data)
        return name[:4], size - self.fields.size if self.size_counts_fields else size


class Header(NamedTuple):
    """What a file's header says about its audio."""

    start: int
    """The offset of the audio."""
    size: int | None
    """The size of the audio in bytes, or None if the header does not give it."""
    pcm: Pcm | None
    """None if the audio is compressed."""
    chunk_format: ChunkFormat | None = None
    file_size: int = 0
    """The size of the whole file, or 0 if the header does not give it."""
    codec: bytes = b""
    """The chunk that describes compressed audio, where its decoder needs that."""


ReadHeader = Callable[[Blob, bytes], Header | None]
"""A function that parses a blob's header, given its first bytes. It returns None for another format."""


def chunks_in(blob: Blob, head: bytes, offset: int, chunk_format: ChunkFormat) -> Iterator[tuple[bytes, int, int]]:
    """Yield the name, the body's offset and the body's declared size of each chunk from `offset` on."""
    fields_size = chunk_format.fields.size
    for _ in range(_MAX_CHUNKS):
        fields = bytes_at(blob, head, offset, fields_size)
        if len(fields) < fields_size:
            return
        name, size = chunk_format.name_and_size(fields)
        offset += fields_size
        yield name, offset, size
        if size < 0:
            return
        offset += size
        padding = -size % chunk_format.alignment
        if padding and not _lacks_padding(blob, head, offset):
            offset += padding


def _lacks_padding(blob: Blob, head: bytes, offset: int) -> bool:
    """Return whether a known chunk starts at `offset`, where the writer should have put padding."""
    return bytes_at(blob, head, offset, 4) in (b"fmt ", b"fact", b"data", b"LIST", b"COMM", b"SSND")


def bytes_at(blob: Blob, head: bytes, offset: int, count: int) -> bytes:
    """Return `blob.read(offset, count)`, but take the bytes from `head` if it has them."""
    if offset + count <= len(head):
        return head[offset : offset + count]
    return blob.read(offset, count) if offset < blob.size else b""
