"""ASF, the container of WMA. Its sizes show truncation, and its magic bytes show concatenated files."""

from wavefeed.audio.decoders.decoder import truncated
from wavefeed.audio.decoders.pyav.file_ranges import ByteRanges, files_by_magic
from wavefeed.storage.blobs import Blob, BlobPart

ASF_MAGIC = bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")

_OBJECT_FIELDS_BYTES = 24  # a name of 16 bytes, and a size


def asf_files(blob: Blob) -> ByteRanges:
    ranges = files_by_magic(blob, ASF_MAGIC)
    for start, size in ranges:
        file = BlobPart(blob, start, size)
        header_size = _object_size(file, 0)
        if header_size + _OBJECT_FIELDS_BYTES > size or header_size + _object_size(file, header_size) > size:
            raise truncated(blob, "it ends before its last packet")
    return ranges


def _object_size(file: Blob, offset: int) -> int:
    return int.from_bytes(file.read(offset, _OBJECT_FIELDS_BYTES)[16:], "little")
