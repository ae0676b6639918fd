"""The elements of a WebM or Matroska file (RFC 9559). They show a cut, a join, or damage that FFmpeg would skip."""

from collections.abc import Iterator

from wavefeed.audio.decoders import ebml
from wavefeed.audio.decoders.decoder import cut_short, damaged
from wavefeed.audio.decoders.seek_table import Chunks
from wavefeed.storage.blobs import Blob, BlobPart

MARK = b"\x1a\x45\xdf\xa3"
INFO = 0x1549A966
TRACKS = 0x1654AE6B
TRACK_NUMBER = 0xD7
BLOCKS = (0xA3, 0xA1)
DISCARD_PADDING = 0x75A2
_HEADER = int.from_bytes(MARK)
_SEGMENT = 0x18538067
_TRACK = 0xAE
_CLUSTER = 0x1F43B675
_BLOCK_GROUP = 0xA0

ENTERED = frozenset({_SEGMENT, _CLUSTER, _BLOCK_GROUP})
_ABOUT_THE_SEGMENT = frozenset({0x114D9B74, 0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367})  # such as cues and tags
# Anything else is taken for damage, as it may have been a block.
_KNOWN = (
    ENTERED
    | _ABOUT_THE_SEGMENT
    | {_HEADER, INFO, TRACKS}
    | {0xEC, 0xBF}  # anywhere: filling and checksums
    | {0xE7, 0xA7, 0xAB, 0x5854}  # a cluster's time and place
    | {DISCARD_PADDING, 0x75A1, 0x9B, 0xFA, 0xFB, 0xFD, 0xA4, 0x8E}  # about a block
)


class Walk:
    """A walk through the first file in a blob, which gives each element once it has been checked."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self.tracks: dict[int, dict[int, bytes]] = {}
        """The children of each track's entry, by the track's number."""
        self.segment_end: int | None = None
        """None if the file does not give its size, as when it was written to a pipe."""
        self.end = blob.size
        """Where the next file begins, or else where the blob ends. It is known once the walk is over."""
        self._cluster_end: int | None = None

    def __iter__(self) -> Iterator[ebml.Element]:
        blob = self._blob
        for element in ebml.elements(blob, ENTERED):
            kind, offset, end, body = element
            if kind == _HEADER and offset:
                if offset < (self.segment_end or 0):
                    raise cut_short(blob, "another file begins before its end")
                self.end = offset
                return
            if end and end > blob.size and kind != _SEGMENT:
                if kind in _ABOUT_THE_SEGMENT and self._cluster_end and end == self.segment_end:
                    return  # only the index after the sound is cut
                raise cut_short(blob, "it ends within an element")
            if kind in BLOCKS:
                self._check_block(offset, end or 0, body)
            else:
                self._note(kind, offset, end, body)
            yield element
            if end and end == self.segment_end and kind not in ENTERED and not self._goes_on_at(end):
                self.end = Chunks(blob).find(MARK, end) or blob.size  # past tags or filling
                return
        if (self.segment_end or 0) > blob.size:
            raise cut_short(blob, f"it declares {self.segment_end:,} bytes, but holds {blob.size:,}")

    def _note(self, kind: int, offset: int, end: int | None, body: bytes) -> None:
        if kind not in _KNOWN:
            raise damaged(self._blob, f"what lies at byte {offset:,} is no part of Matroska")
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

    def _goes_on_at(self, offset: int) -> bool:
        """Whether more sound follows where the segment says that it ends."""
        head = self._blob.read(offset, 4)
        return int.from_bytes(head) == _CLUSTER or int.from_bytes(head[:1]) in (_BLOCK_GROUP, *BLOCKS)


def matroska_files(blob: Blob) -> list[tuple[int, int]]:
    """The offset and the size of each of the files that were joined to make `blob`, if only one, for FFmpeg to read."""
    spans = []
    start = 0
    while start < blob.size:
        walk = Walk(BlobPart(blob, start))
        sound_end = max((end or 0 for kind, _, end, _ in walk if kind in BLOCKS), default=0)
        if walk.segment_end and walk.segment_end < sound_end:  # where FFmpeg would stop
            raise damaged(blob, "its header declares less audio than it holds")
        spans.append((start, walk.end))
        start += walk.end
    return spans
