"""The elements of a Matroska or WebM file, which show a cut, a join, or damage that FFmpeg would skip in silence."""

from wavefeed.audio.decoders.decoder import cut_short, damaged
from wavefeed.audio.decoders.pyav.outline import Spans, spans_between
from wavefeed.audio.decoders.seek_table import Chunks
from wavefeed.storage.blobs import Blob

MATROSKA_MARK = b"\x1a\x45\xdf\xa3"

_SEGMENT = b"\x18\x53\x80\x67"
_CLUSTER = b"\x1f\x43\xb6\x75"
_TRACK_NUMBER = b"\xd7"
_BLOCKS = (b"\xa3", b"\xa1")
_TRACKS = b"\x16\x54\xae\x6b"
_ENTERED = {_SEGMENT, _CLUSTER, _TRACKS, b"\xae", b"\xa0"}  # the last two are a track's entry and a group of blocks
_AFTER_AUDIO = {bytes.fromhex(name) for name in ("1c53bb6b", "1254c367", "114d9b74", "1043a770", "1941a469", "ec")}
_OTHERS = ("1549a966", "bf", "e7", "a7", "ab", "5854", "af", "a2", "75a1", "9b", "fa", "fb", "fd", "a4", "75a2", "8e")
_KNOWN = {MATROSKA_MARK, *_BLOCKS, *_ENTERED, *_AFTER_AUDIO, *map(bytes.fromhex, _OTHERS)}
_LONGEST_FIELDS = 20  # an element's name and size, and a block's track


def matroska_files(blob: Blob) -> Spans:
    chunks = Chunks(blob)
    starts = []
    offset: int | None = 0
    while offset is not None:
        starts.append(offset)
        offset = chunks.find(MATROSKA_MARK, _end_of_file(blob, chunks, offset))
    return spans_between(starts, blob.size)


def _end_of_file(blob: Blob, chunks: Chunks, start: int) -> int:
    """Walk through the elements of the file at `start`, and return the offset after the last."""
    tracks = set()
    tracks_end = 0
    cluster_end = 0
    segment_end = None
    indexed = False
    """Whether the last element is one that follows the audio, such as the index of clusters."""
    offset = start
    while offset < blob.size:
        fields = chunks.read(offset, _LONGEST_FIELDS)
        name = fields[: _width(fields[0])]
        if name == MATROSKA_MARK and offset > start:
            break
        if segment_end is not None and offset >= segment_end:
            if name == _CLUSTER or offset < cluster_end:
                raise damaged(blob, "its header declares less audio than it holds")
            return offset
        size, size_width = _number(fields[len(name) :])
        body = offset + len(name) + size_width
        if body > blob.size:
            raise cut_short(blob, "it ends within an element")
        if name not in _KNOWN and offset >= tracks_end and (offset < cluster_end or len(name) != 4):
            raise damaged(blob, f"it has no valid element at byte {offset:,}")

        if name in _BLOCKS and _number(fields[body - offset :])[0] not in tracks:
            if body + (size or 0) <= blob.size:
                raise damaged(blob, f"the block at byte {offset:,} belongs to no track")
        elif name == _TRACK_NUMBER:
            tracks.add(int.from_bytes(chunks.read(body, min(size or 0, 8))))
        elif name == _TRACKS:
            tracks_end = body + (size or 0)
        elif name == _CLUSTER:
            cluster_end = body + (size or 0)
        elif name == _SEGMENT and size:
            segment_end = body + size
        indexed = name in _AFTER_AUDIO and 0 < cluster_end <= offset

        if name in _ENTERED:
            offset = body
        elif size is None or offset < cluster_end < body + size:
            raise damaged(blob, f"the element at byte {offset:,} has a wrong size")
        else:
            offset = body + size

    lacks_bytes = offset > blob.size or offset < max(cluster_end, segment_end or 0)
    if lacks_bytes and (not indexed or name == b"\xec"):
        raise cut_short(blob, "it ends before its last packet")
    return offset


def _width(first_byte: int) -> int:
    """The bytes of a name or a number, which are one more than the zero bits that it begins with."""
    return 9 - first_byte.bit_length()


def _number(data: bytes) -> tuple[int | None, int]:
    """The number that `data` begins with, or None if that stands for "unknown", and its bytes."""
    width = _width(data[0]) if data else 1
    all_ones = (1 << 7 * width) - 1
    value = int.from_bytes(data[:width]) & all_ones
    return None if value == all_ones else value, width
