"""AAC frames in ADTS. FFmpeg would silently skip a damaged frame, and all later audio would come too early."""

from wavefeed.audio.decoders import id3
from wavefeed.audio.decoders.decoder import changes_midway, damaged, truncated
from wavefeed.audio.decoders.pyav.file_ranges import ByteRanges
from wavefeed.audio.decoders.seek_table import SequentialReader
from wavefeed.audio.decoders.trailer import before_end_tags
from wavefeed.storage.blobs import Blob

_HEADER_BYTES = 7
_APE_HEADER_BYTES = 32
_PIECE_BYTES = 1 << 12


def is_adts(blob: Blob, head: bytes) -> bool:
    """Return whether `blob` starts with a frame and continues as ADTS does. A single header may be chance."""
    size = _frame_size(head)
    if not size:
        return False
    following = blob.read(size, _HEADER_BYTES)
    return len(following) < _HEADER_BYTES or following.startswith((b"ID3", b"TAG")) or _frame_size(following) > 0


def adts_files(blob: Blob) -> ByteRanges:
    """Return the runs of frames. An ID3v2 tag does not end a run, because broadcasts put tags between frames."""
    reader = SequentialReader(blob)
    end = before_end_tags(blob, 0)
    settings = _settings(blob.read(0, _HEADER_BYTES))
    ranges = []
    start = 0
    frames_end = 0
    offset = 0
    while offset < end:
        header = reader.read(offset, 10)
        size = _frame_size(header)
        if size:
            if _settings(header) != settings:
                raise changes_midway(blob)
            frames_end = offset + size
        elif header.startswith(b"\xff") and len(header) < _HEADER_BYTES:
            frames_end = offset + _HEADER_BYTES
            break
        else:
            size = id3.tag_size(header)
        if not size:
            size = _filler_size(reader.read(offset, _PIECE_BYTES))
            if not size or (header[0] == 0 and _frame_size(reader.read(offset + size, _HEADER_BYTES))):
                raise damaged(blob, f"it has no valid frame at byte {offset:,}")
            if frames_end > start:
                ranges.append((start, frames_end - start))
            start = offset + size
        offset += size
    if frames_end > end:
        raise truncated(blob, "it ends within a frame")
    if frames_end > start:
        ranges.append((start, frames_end - start))
    return ranges


def _frame_size(header: bytes) -> int:
    """Return the size of the frame that begins with `header`, or 0 if none does."""
    if len(header) < _HEADER_BYTES or header[0] != 0xFF or header[1] & 0xF6 != 0xF0:
        return 0
    size = int.from_bytes(header[3:6]) >> 5 & 0x1FFF
    return size if size > _HEADER_BYTES else 0


def _settings(header: bytes) -> tuple[int, int, int]:
    """Return the bits of a header that give the rate, the channels and the number of blocks."""
    return header[2] & 0x3D, header[3] & 0xC0, header[6] & 0x03


def _filler_size(piece: bytes) -> int:
    """Return the size of the ID3v1 tag, the APE tag or the zeros at the start of `piece`."""
    if piece.startswith(b"TAG"):
        return id3.V1_BYTES
    if piece.startswith(b"APETAGEX"):
        return _APE_HEADER_BYTES + int.from_bytes(piece[12:16], "little")
    return len(piece) - len(piece.lstrip(b"\0"))
