"""The files within a blob. FFmpeg would read the first of several, or as much as there is of one, and say nothing."""

from itertools import islice, pairwise

from wavefeed.audio.decoders.decoder import damaged
from wavefeed.audio.decoders.marks import offsets_of
from wavefeed.storage.blobs import Blob

Spans = list[tuple[int, int]]
"""The offset and the size of each of the files that were joined end to end, if only one."""

_MOST_FILES = 1000


def spans_between(starts: list[int], end: int) -> Spans:
    return [(start, stop - start) for start, stop in pairwise([*starts, end])]


def files_by_mark(blob: Blob, mark: bytes) -> Spans:
    """The files of a format that begins with `mark`, which is too long to occur by chance."""
    later_starts = islice(offsets_of(blob, mark, 1), _MOST_FILES)
    return spans_between([0, *later_starts], blob.size)


def check_count(blob: Blob, spans: Spans) -> None:
    if len(spans) > _MOST_FILES:
        raise damaged(blob, f"it is made of more than {_MOST_FILES:,} files")
