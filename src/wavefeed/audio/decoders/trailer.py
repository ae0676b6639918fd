"""The data that may follow a file's audio: chunks, tags and padding."""

import re
from collections.abc import Iterator

import numpy as np

from wavefeed.audio.decoders import id3
from wavefeed.audio.decoders.byte_search import offsets_of
from wavefeed.audio.decoders.header import Header
from wavefeed.storage.blobs import Blob

AUDIO_FILE = re.compile(rb"RIF[FX]|riff|[RB][FW]64|FORM|\.snd|caff|NIST_1A|fLaC|OggS")
"""The magic bytes of the audio files that may have been appended to another."""

_USUAL_CHUNK = re.compile(
    rb"LIST|list|id3 |ID3 |cue |smpl|inst|bext|iXML|axml|_PMX|JUNK|junk|PAD |FLLR|PEAK|levl|fact|acid|cart|DISP|afsp"
    rb"|COMM|MARK|INST|COMT|NAME|AUTH|ANNO|APPL|CHAN|info|pakt|free"
)
_ANY_CHUNK = re.compile(rb"[ -~]{4}")
_APE_FOOTER_BYTES = 32
_MIN_NONZERO_PADDING_BYTES = 16  # a shorter run of one byte is not padding
_PIECE_BYTES = 1 << 12
_TAIL_BYTES = 1 << 16


def before_end_tags(blob: Blob, start: int) -> int:
    """Return the end of `blob` without the final ID3v1 and APE tags, if those begin at or after `start`."""
    end = blob.size
    if end - id3.V1_BYTES >= start and blob.read(end - id3.V1_BYTES, 3) == b"TAG":
        end -= id3.V1_BYTES
    if end - _APE_FOOTER_BYTES >= start:
        footer = blob.read(end - _APE_FOOTER_BYTES, _APE_FOOTER_BYTES)
        if footer.startswith(b"APETAGEX"):
            has_header = footer[23] >> 7
            size = int.from_bytes(footer[12:16], "little") + has_header * _APE_FOOTER_BYTES
            if end - size >= start:
                end -= size
    return end


def past_metadata(blob: Blob, header: Header, offset: int, max_steps: int) -> int:
    """Return the offset after the chunks, ID3v2 tags and padding that begin at `offset`."""
    for _ in range(max_steps):
        if offset >= blob.size:
            break
        piece = blob.read(offset, _PIECE_BYTES)
        size = _chunk_size(blob, header, offset, piece) or id3.tag_size(piece) or _padding_size(piece)
        if not size and offset % 2 and _USUAL_CHUNK.match(piece, 1):
            size = 1  # some writers pad with an arbitrary byte
        if not size:
            break
        offset += size
    return min(offset, blob.size)


def begins_with_metadata(blob: Blob, offset: int) -> bool:
    """Return whether a tag or a commonly named chunk starts at `offset`, or after one padding byte."""
    piece = blob.read(offset, 16).removeprefix(b"\0")
    return bool(_USUAL_CHUNK.match(piece) or id3.tag_size(piece))


def end_of_audio(blob: Blob, header: Header, start: int) -> int:
    """Return the end of audio of unknown size: the first offset from `start` on after which there is only metadata."""
    end = before_end_tags(blob, start)
    for offset in sorted(_possible_metadata(blob, header, start, end)):
        if past_metadata(blob, header, offset, max_steps=64) >= end:
            return offset
    return end


def _possible_metadata(blob: Blob, header: Header, start: int, end: int) -> Iterator[int]:
    """Yield the offsets of chunk names near the end, and of ID3v2 tags anywhere, as pictures make tags long."""
    if header.chunk_format:
        tail_start = max(start, end - _TAIL_BYTES)
        tail = blob.read(tail_start, max(0, end - tail_start))
        yield from (tail_start + position for position in _words_in(tail) if _USUAL_CHUNK.match(tail, position))
        if _USUAL_CHUNK.match(blob.read(start, 4)):
            yield start
    for offset in offsets_of(blob, b"ID3", start):
        if id3.tag_size(blob.read(offset, id3.HEADER_BYTES)):
            in_chunk = offset - 8 >= start and blob.read(offset - 8, 4).lower() == b"id3 "
            yield offset - 8 if in_chunk else offset


def _words_in(data: bytes) -> list[int]:
    """Return the positions of a letter followed by three characters. Few samples match, so this is a fast filter."""
    values = np.frombuffer(data, np.int8)
    printable = values >= ord(" ")
    positions: list[int] = np.flatnonzero(
        (values[:-3] >= ord("A")) & printable[1:-2] & printable[2:-1] & printable[3:]
    ).tolist()
    return positions


def _chunk_size(blob: Blob, header: Header, offset: int, piece: bytes) -> int:
    """Return the size of the chunk at `offset`, whose first bytes are `piece`, or 0 if there is no chunk."""
    chunk_format = header.chunk_format
    if not chunk_format or len(piece) < chunk_format.fields.size or AUDIO_FILE.match(piece):
        return 0
    name, body_size = chunk_format.name_and_size(piece)
    if name in (b"data", b"SSND"):  # more audio
        return 0
    size = chunk_format.fields.size + body_size
    if _ANY_CHUNK.match(name) and body_size >= 0 and offset + size <= blob.size:
        return size
    if _USUAL_CHUNK.match(name) and header.file_size >= blob.size:  # only the metadata is truncated or has a wrong size
        return blob.size - offset
    return 0


def _padding_size(piece: bytes) -> int:
    run = len(piece) - len(piece.lstrip(piece[:1]))
    return run if piece.startswith(b"\0") or run >= _MIN_NONZERO_PADDING_BYTES else 0
