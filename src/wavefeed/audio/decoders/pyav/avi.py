"""AVI. Its RIFF chunks show truncation and concatenated files. A large file continues in chunks of type "AVIX"."""

from wavefeed.audio.decoders.byte_search import offsets_of
from wavefeed.audio.decoders.decoder import damaged, truncated
from wavefeed.audio.decoders.pyav.file_ranges import ByteRanges, ranges_between
from wavefeed.storage.blobs import Blob

_UNKNOWN_SIZES = (0, 0xFFFF_FFFF)


def avi_files(blob: Blob) -> ByteRanges:
    starts = []
    declared_end = 0
    for offset in offsets_of(blob, b"RIFF", 0):
        fields = blob.read(offset, 16)
        if fields[8:] in (b"AVI LIST", b"AVIXLIST") or not offset:
            if offset < declared_end:
                raise damaged(blob, "another file begins before the end that its header declares")
            if fields[8:12] == b"AVI ":
                starts.append(offset)
            size = int.from_bytes(fields[4:8], "little")
            declared_end = 0 if size in _UNKNOWN_SIZES else offset + 8 + size
    if declared_end > blob.size + 1:
        raise truncated(blob, f"its header declares {declared_end:,} bytes, but it has {blob.size:,}")
    return ranges_between(starts, blob.size)
