"""The files within a blob. FFmpeg would silently read only the first of several files, or a part of a truncated one."""

from itertools import islice, pairwise

from wavefeed.audio.decoders.byte_search import offsets_of
from wavefeed.audio.decoders.decoder import damaged
from wavefeed.storage.blobs import Blob

ByteRanges = list[tuple[int, int]]
"""The offset and the size of each of the one or more files in a blob."""

_MAX_FILES = 1000


def ranges_between(starts: list[int], end: int) -> ByteRanges:
    return [(start, stop - start) for start, stop in pairwise([*starts, end])]


def files_by_magic(blob: Blob, magic: bytes) -> ByteRanges:
    """Return the files of a format that starts with `magic`, which must be too long to occur by chance."""
    later_starts = islice(offsets_of(blob, magic, 1), _MAX_FILES)
    return ranges_between([0, *later_starts], blob.size)


def check_count(blob: Blob, ranges: ByteRanges) -> None:
    if len(ranges) > _MAX_FILES:
        raise damaged(blob, f"it is made of more than {_MAX_FILES:,} files")
