"""The elements of a WebM or Matroska file (RFC 9559).

They show truncation, concatenated files, and damage that FFmpeg would silently skip.
"""

from collections.abc import Iterator

from wavefeed.audio.decoders import ebml
from wavefeed.audio.decoders.decoder import damaged, truncated
from wavefeed.audio.decoders.seek_table import SequentialReader
from wavefeed.storage.blobs import Blob, BlobPart

MAGIC = b"\x1a\x45\xdf\xa3"
INFO = 0x1549A966
TRACKS = 0x1654AE6B
TRACK_NUMBER = 0xD7
BLOCKS = (0xA3, 0xA1)
DISCARD_PADDING = 0x75A2
_HEADER = int.from_bytes(MAGIC)
_SEGMENT = 0x18538067
_TRACK = 0xAE
_CLUSTER = 0x1F43B675
_BLOCK_GROUP = 0xA0

ENTERED = frozenset({_SEGMENT, _CLUSTER, _BLOCK_GROUP})
_SEGMENT_METADATA = frozenset({0x114D9B74, 0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367})  # such as cues and tags
# Any other element counts as damage, because it may once have been a block.
_KNOWN = (
    ENTERED
    | _SEGMENT_METADATA
    | {_HEADER, INFO, TRACKS}
    | {0xEC, 0xBF}  # anywhere: padding and checksums
    | {0xE7, 0xA7, 0xAB, 0x5854}  # a cluster's time and position
    | {DISCARD_PADDING, 0x75A1, 0x9B, 0xFA, 0xFB, 0xFD, 0xA4, 0x8E}  # properties of a block
)


class ElementWalk:
    """An iterator over the elements of the first file in a blob. It checks each element before yielding it."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self.tracks: dict[int, dict[int, bytes]] = {}
        """The children of each track's entry, by the track's number."""
        self.segment_end: int | None = None
        """The end of the segment. None if the file does not give its size, as when it was written to a pipe."""
        self.end = blob.size
        """The offset of the next file, or else the end of the blob. It is known once iteration has finished."""
        self._cluster_end: int | None = None

    def __iter__(self) -> Iterator[ebml.Element]:
        blob = self._blob
        for element in ebml.elements(blob, ENTERED):
            kind, offset, end, body = element
            if kind == _HEADER and offset:
                if offset < (self.segment_end or 0):
                    raise truncated(blob, "another file begins before its end")
                self.end = offset
                return
            if end and end > blob.size and kind != _SEGMENT:
                if kind in _SEGMENT_METADATA and self._cluster_end and end == self.segment_end:
                    return  # only the index after the audio is truncated
                raise truncated(blob, "it ends within an element")
            if kind in BLOCKS:
                self._check_block(offset, end or 0, body)
            else:
                self._add_element(kind, offset, end, body)
            yield element
            if end and end == self.segment_end and kind not in ENTERED and not self._has_audio_at(end):
                self.end = SequentialReader(blob).find(MAGIC, end) or blob.size  # past tags or padding
                return
        if (self.segment_end or 0) > blob.size:
            raise truncated(blob, f"it declares {self.segment_end:,} bytes, but holds {blob.size:,}")

    def _add_element(self, kind: int, offset: int, end: int | None, body: bytes) -> None:
        if kind not in _KNOWN:
            raise damaged(self._blob, f"the data at byte {offset:,} is not a Matroska element")
        if kind == _SEGMENT:
            self.segment_end = end
        elif kind == _CLUSTER:
            self._cluster_end = end
        elif kind == TRACKS and not self.tracks:
            for child, entry in ebml.children(self._blob, body):
                if child == _TRACK:
                    fields = dict(ebml.children(self._blob, entry))
                    self.tracks[int.from_bytes(fields.get(TRACK_NUMBER, b"")[:8])] = fields

    def _check_block(self, offset: int, end: int, body: bytes) -> None:
        if self._cluster_end and offset < self._cluster_end < end:
            raise damaged(self._blob, f"the block at byte {offset:,} has a wrong size")
        try:
            track, _ = ebml.number_at(body, 0)
        except IndexError:
            track = None
        if self.tracks and track not in self.tracks:
            raise damaged(self._blob, f"the block at byte {offset:,} belongs to no track")

    def _has_audio_at(self, offset: int) -> bool:
        """Return whether more audio follows at `offset`, where the segment claims to end."""
        head = self._blob.read(offset, 4)
        return int.from_bytes(head) == _CLUSTER or int.from_bytes(head[:1]) in (_BLOCK_GROUP, *BLOCKS)


def matroska_files(blob: Blob) -> list[tuple[int, int]]:
    """Return the offset and the size of each of the one or more files in `blob`, for FFmpeg to read."""
    files = []
    start = 0
    while start < blob.size:
        walk = ElementWalk(BlobPart(blob, start))
        audio_end = max((end or 0 for kind, _, end, _ in walk if kind in BLOCKS), default=0)
        if walk.segment_end and walk.segment_end < audio_end:  # where FFmpeg would stop
            raise damaged(blob, "its header declares less audio than it holds")
        files.append((start, walk.end))
        start += walk.end
    return files
