"""Finding the true end of the audio after a `Header`.

The file may be truncated, may be longer than its header says, or may be several files concatenated.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from wavefeed.audio.decoders.byte_search import offsets_of
from wavefeed.audio.decoders.decoder import Decoder, damaged, truncated
from wavefeed.audio.decoders.header import HEAD_BYTES, Header, ReadHeader
from wavefeed.audio.decoders.joined import joined
from wavefeed.audio.decoders.pcm import PcmDecoder
from wavefeed.audio.decoders.samples_or_text import continues_sound, is_text
from wavefeed.audio.decoders.seek_table import SeekTable, SeekTableBuilder, seek_table
from wavefeed.audio.decoders.trailer import (
    AUDIO_FILE,
    before_end_tags,
    begins_with_metadata,
    end_of_audio,
    past_metadata,
)
from wavefeed.errors import Error
from wavefeed.storage.blobs import Blob, BlobPart

OpenCompressed = Callable[[Blob, Header, int], Decoder]
"""A function that opens compressed audio, given the file, its header, and the audio's size in bytes."""

_COPY_AGAIN = "Copy it again, or remove the row."
_WRAP = 1 << 32
_STRAY_BYTES = 64  # up to this many bytes after the audio are ignored, whatever they are
_FEW_STEPS = 16
_MANY_STEPS = 1 << 20
_MAX_FILES = 10_000


def open_whole(blob: Blob, header: Header, read_header: ReadHeader, open_compressed: OpenCompressed) -> Decoder:
    """Return a decoder for all the audio in `blob`, which starts with `header`."""
    size = _size_from_header(blob, header)
    if size is not None:
        return _decoder(blob, header, size, open_compressed)

    table = seek_table(blob, "joined files", partial(_files_in, read_header=read_header))
    parts = []
    for start, end, size in zip(table.offsets[:-1], table.offsets[1:], table.arrays["sizes"], strict=True):
        file = BlobPart(blob, int(start), int(end - start))
        if size:
            parts.append(_decoder(file, _header_of(file, read_header), int(size), open_compressed))
    return joined(blob, parts) if parts else _decoder(blob, header, 0, open_compressed)


def _decoder(blob: Blob, header: Header, size: int, open_compressed: OpenCompressed) -> Decoder:
    if header.pcm:
        return PcmDecoder(blob, header.start, size, header.pcm)
    return open_compressed(blob, header, size)


def _size_from_header(blob: Blob, header: Header, max_steps: int = _FEW_STEPS) -> int | None:
    """Return the audio's size if the header gives it and only metadata follows, or None if a search is needed."""
    present = max(0, blob.size - header.start)
    if not header.size:
        if blob.open_ended:
            raise Error(f"{blob.name}: this WAV gives no size, so its end is unknown. Write the ark again.")
        return None
    if header.size >= present:
        _check_not_truncated(blob, header, header.size, present)
        return present
    if blob.open_ended:
        return header.size

    wrapped = header.size + (present - header.size) // _WRAP * _WRAP  # a 32-bit size wraps around at 4 GB
    for size in (header.size, wrapped):
        rest, end = _unknown_range(blob, header, size, max_steps)
        if end - rest <= _STRAY_BYTES:
            return size
        if AUDIO_FILE.match(blob.read(rest, 8)):
            break
    return None


def _unknown_range(blob: Blob, header: Header, size: int, max_steps: int) -> tuple[int, int]:
    """Return the start and end of the bytes that follow `size` bytes of audio and are not metadata."""
    audio_end = header.start + size
    return past_metadata(blob, header, audio_end, max_steps), before_end_tags(blob, audio_end)


def _slack_bytes(header: Header) -> float:
    """Return by how many bytes the declared size may be wrong in an undamaged file."""
    if header.pcm is None:
        return 1
    return Decoder.slack_seconds * header.pcm.rate * header.pcm.block_bytes


def _check_not_truncated(blob: Blob, header: Header, declared: int, present: int) -> None:
    if declared == present or declared - present <= _slack_bytes(header):
        return
    cause = f"its header declares {_describe_size(header, declared)}, but it holds {_describe_size(header, present)}"
    raise truncated(blob, cause, _COPY_AGAIN)


def _describe_size(header: Header, size: int) -> str:
    if header.pcm is None:
        return f"{size:,} bytes of audio"
    return f"{size // header.pcm.block_bytes / header.pcm.rate:.2f} s"


def _files_in(blob: Blob, read_header: ReadHeader) -> SeekTable:
    """Return a table with a point at each of the one or more files in `blob`, and the size of each file's audio."""
    points = SeekTableBuilder()
    sizes: list[int] = []
    start = 0
    while start < blob.size:
        if len(sizes) == _MAX_FILES:
            raise damaged(blob, f"it is made of more than {_MAX_FILES:,} files")
        header = _header_of(BlobPart(blob, start), read_header)
        end = _next_file(blob, start, header, read_header)
        points.add(0, start)
        sizes.append(_size_by_search(BlobPart(blob, start, end - start), header))
        start = end
    points.add(0, blob.size)
    return points.table({}, sizes=np.array(sizes, np.int64))


def _header_of(file: Blob, read_header: ReadHeader) -> Header:
    header = read_header(file, file.read(0, HEAD_BYTES))
    if header is None:
        raise damaged(file, "it is made of several files, and the header of one cannot be read")
    return header


def _next_file(blob: Blob, start: int, header: Header, read_header: ReadHeader) -> int:
    """Return the offset of the file after the one at `start`, which has `header`, or else the end of `blob`."""

    def begins_file(offset: int) -> bool:
        return read_header(BlobPart(blob, offset), blob.read(offset, HEAD_BYTES)) is not None

    if header.size:
        expected = start + past_metadata(BlobPart(blob, start), header, header.start + header.size, _FEW_STEPS)
        if begins_file(expected):
            return expected
    candidates = offsets_of(blob, blob.read(start, 4), start + header.start)
    return next(filter(begins_file, candidates), blob.size)


def _size_by_search(file: Blob, header: Header) -> int:
    """Return the size of the audio in a single file."""
    if not header.size:
        return max(0, end_of_audio(file, header, header.start) - header.start)
    size = _size_from_header(file, header, _MANY_STEPS)
    if size is not None:
        return size

    declared_end = header.start + header.size
    rest, end = _unknown_range(file, header, header.size, _MANY_STEPS)
    if end - rest <= _slack_bytes(header):
        return header.size
    # The samples can continue past the declared end only if no metadata or other file starts there.
    interrupted = begins_with_metadata(file, declared_end) or AUDIO_FILE.match(file.read(rest, 8))
    if header.pcm and not interrupted:
        audio_end = end_of_audio(file, header, declared_end)
        if continues_sound(file, header.pcm, header.start, declared_end, audio_end):
            return audio_end - header.start
    if is_text(file, rest, end):
        return header.size
    raise damaged(
        file,
        f"its header declares {_describe_size(header, header.size)}, "
        f"but {end - rest:,} more bytes follow that are neither metadata nor clearly samples",
    )
