"""What may follow a file's audio without being audio: chunks, tags and padding."""

import re
from collections.abc import Iterator

import numpy as np

from wavefeed.audio.decoders import id3
from wavefeed.audio.decoders.header import Header
from wavefeed.audio.decoders.marks import offsets_of
from wavefeed.storage.blobs import Blob

AUDIO_FILE = re.compile(rb"RIF[FX]|riff|[RB][FW]64|FORM|\.snd|caff|NIST_1A|fLaC|OggS")
"""How the audio files begin that may have been joined to another."""

_USUAL_CHUNK = re.compile(
    rb"LIST|list|id3 |ID3 |cue |smpl|inst|bext|iXML|axml|_PMX|JUNK|junk|PAD |FLLR|PEAK|levl|fact|acid|cart|DISP|afsp"
    rb"|COMM|MARK|INST|COMT|NAME|AUTH|ANNO|APPL|CHAN|info|pakt|free"
)
_ANY_CHUNK = re.compile(rb"[ -~]{4}")
_APE_FOOTER_BYTES = 32
_LEAST_FILLING_BYTES = 16  # of padding that is not made of zeros
_PIECE_BYTES = 1 << 12
_TAIL_BYTES = 1 << 16


def before_end_tags(blob: Blob, least: int) -> int:
    """Where `blob` ends without the ID3v1 and APE tags that lie from `least` on."""
    end = blob.size
    if end - id3.V1_BYTES >= least and blob.read(end - id3.V1_BYTES, 3) == b"TAG":
        end -= id3.V1_BYTES
    if end - _APE_FOOTER_BYTES >= least:
        footer = blob.read(end - _APE_FOOTER_BYTES, _APE_FOOTER_BYTES)
        if footer.startswith(b"APETAGEX"):
            has_header = footer[23] >> 7
            size = int.from_bytes(footer[12:16], "little") + has_header * _APE_FOOTER_BYTES
            if end - size >= least:
                end -= size
    return end


def past_metadata(blob: Blob, header: Header, offset: int, most_steps: int) -> int:
    """The offset after the chunks, ID3v2 tags and padding that begin at `offset`."""
    for _ in range(most_steps):
        if offset >= blob.size:
            break
        piece = blob.read(offset, _PIECE_BYTES)
        size = _chunk_size(blob, header, offset, piece) or id3.tag_size(piece) or _padding_size(piece)
        if not size and offset % 2 and _USUAL_CHUNK.match(piece, 1):
            size = 1  # some writers pad with whatever byte is at hand
        if not size:
            break
        offset += size
    return min(offset, blob.size)


def begins_with_metadata(blob: Blob, offset: int) -> bool:
    """Whether a tag, or a chunk with a usual name, lies at `offset` or after a byte of padding there."""
    piece = blob.read(offset, 16).removeprefix(b"\0")
    return bool(_USUAL_CHUNK.match(piece) or id3.tag_size(piece))


def end_of_audio(blob: Blob, header: Header, least: int) -> int:
    """Where audio of unknown size ends: at the first metadata from `least` on after which there is nothing else."""
    end = before_end_tags(blob, least)
    for offset in sorted(_possible_metadata(blob, header, least, end)):
        if past_metadata(blob, header, offset, most_steps=64) >= end:
            return offset
    return end


def _possible_metadata(blob: Blob, header: Header, least: int, end: int) -> Iterator[int]:
    """The offsets of chunks' names near the end, and of ID3v2 tags anywhere, as a picture makes these long."""
    if header.chunking:
        tail_start = max(least, end - _TAIL_BYTES)
        tail = blob.read(tail_start, max(0, end - tail_start))
        yield from (tail_start + place for place in _words_in(tail) if _USUAL_CHUNK.match(tail, place))
        if _USUAL_CHUNK.match(blob.read(least, 4)):
            yield least
    for offset in offsets_of(blob, b"ID3", least):
        if id3.tag_size(blob.read(offset, id3.HEADER_BYTES)):
            in_chunk = offset - 8 >= least and blob.read(offset - 8, 4).lower() == b"id3 "
            yield offset - 8 if in_chunk else offset


def _words_in(data: bytes) -> list[int]:
    """The places at which three characters follow a letter. Few samples do, so this spares a slower search."""
    values = np.frombuffer(data, np.int8)
    printable = values >= ord(" ")
    places: list[int] = np.flatnonzero(
        (values[:-3] >= ord("A")) & printable[1:-2] & printable[2:-1] & printable[3:]
    ).tolist()
    return places


def _chunk_size(blob: Blob, header: Header, offset: int, piece: bytes) -> int:
    """The size of the chunk that lies at `offset` and begins with `piece`, or 0 if none does."""
    chunking = header.chunking
    if not chunking or len(piece) < chunking.fields.size or AUDIO_FILE.match(piece):
        return 0
    name, body_size = chunking.name_and_size(piece)
    if name in (b"data", b"SSND"):  # more audio
        return 0
    size = chunking.fields.size + body_size
    if _ANY_CHUNK.match(name) and body_size >= 0 and offset + size <= blob.size:
        return size
    if _USUAL_CHUNK.match(name) and header.file_size >= blob.size:  # only the metadata is cut, or has a wrong size
        return blob.size - offset
    return 0


def _padding_size(piece: bytes) -> int:
    run = len(piece) - len(piece.lstrip(piece[:1]))
    return run if piece.startswith(b"\0") or run >= _LEAST_FILLING_BYTES else 0
