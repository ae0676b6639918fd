"""MPEG Layer III frames: their headers, the Xing tag in the first frame, and finding frames among other bytes."""

import re
import struct
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from wavefeed.audio.decoders import id3
from wavefeed.audio.decoders.decoder import changes_midway
from wavefeed.audio.decoders.seek_table import SequentialReader
from wavefeed.storage.blobs import Blob

HEADER_BYTES = 4
MAX_FRAME_BYTES = 1441
DECODER_DELAY = 529
"""The delay of every decoder's output, in samples."""

_KILOBITS = {
    True: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),  # MPEG 1
    False: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),  # MPEG 2 and 2.5
}
_RATES = (44_100, 48_000, 32_000)  # of MPEG 1
_RATE_DIVISORS = {3: 1, 2: 2, 0: 4}  # by a header's code for MPEG 1, 2 and 2.5
_MONO = 0xC0  # and above, in a header's last byte
_MIN_RUN_FRAMES = 3  # this many consecutive headers do not occur by chance
_TAG_FIELD_BYTES = (4, 4, 100, 4)  # frames, bytes, table of contents and quality; each only if its flag is set
_OTHER_TAGS = (b"APETAGEX", b"LYRICSBEGIN")
_MAY_BE_HEADER = re.compile(rb"\xff(?=[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xef])")
_SEARCHED_BYTES = 1 << 16  # at a time


class FrameFormat(NamedTuple):
    """The header fields that are the same in all frames of a stream."""

    version: int
    rate_code: int
    channels: int

    @property
    def is_mpeg1(self) -> bool:
        return self.version == 3

    @property
    def rate(self) -> int:
        return _RATES[self.rate_code] // _RATE_DIVISORS[self.version]

    @property
    def frame_samples(self) -> int:
        return 1152 if self.is_mpeg1 else 576

    @property
    def reservoir_bytes(self) -> int:
        """The maximum number of bytes that a frame can use from the audio data of earlier frames."""
        return 511 if self.is_mpeg1 else 255

    @property
    def side_bytes(self) -> int:
        """The size of the side information, which is between a frame's header and its audio data."""
        mono, stereo = (17, 32) if self.is_mpeg1 else (9, 17)
        return mono if self.channels == 1 else stereo


def frame_format_of(head: bytes) -> FrameFormat | None:
    """Return the format of the frame at the start of `head`, or None if no frame starts there."""
    if len(head) < HEADER_BYTES or head[0] != 0xFF or head[1] & 0xE6 != 0xE2:
        return None
    frame_format = FrameFormat((head[1] >> 3) & 3, (head[2] >> 2) & 3, 1 if head[3] >= _MONO else 2)
    is_valid = frame_format.version in _RATE_DIVISORS and frame_format.rate_code < len(_RATES) and 0 < head[2] >> 4 < 15
    return frame_format if is_valid else None


@cache
def sizes_of(frame_format: FrameFormat) -> dict[bytes, int]:
    """Return the size of each possible frame of this format, by the first three bytes of its header."""
    sizes = {}
    for code, kilobits in enumerate(_KILOBITS[frame_format.is_mpeg1][1:-1], start=1):
        size = frame_format.frame_samples * kilobits * 125 // frame_format.rate
        for second in (
            0xE2 | frame_format.version << 3,
            0xE3 | frame_format.version << 3,
        ):  # with a checksum, and without
            for flags in range(4):  # padding, and a private bit
                start = bytes([0xFF, second, code << 4 | frame_format.rate_code << 2 | flags])
                sizes[start] = size + (flags >> 1)
    return sizes


def size_of(head: bytes) -> int:
    """Return the size of the frame at the start of `head`, or 0."""
    frame_format = frame_format_of(head)
    return sizes_of(frame_format)[head[:3]] if frame_format else 0


def silent_frame(frame_format: FrameFormat, start: bytes = b"", end: bytes = b"") -> bytes:
    """Return a silent frame of the largest size. Its audio data is zeros between the bytes `start` and `end`."""
    header = bytes(
        [
            0xFF,
            0xE3 | frame_format.version << 3,
            0xE0 | frame_format.rate_code << 2,
            _MONO if frame_format.channels == 1 else 0,
        ]
    )
    return (header + bytes(frame_format.side_bytes) + start).ljust(size_of(header) - len(end), b"\0") + end


def reservoir_after(frame_format: FrameFormat, data: bytes, bounds: list[int]) -> bytes:
    """Return the bit reservoir after the frames between `bounds`: the audio data that later frames may use."""
    reservoir = b""
    for index in reversed(range(len(bounds) - 1)):
        reservoir = data[_side_start(data, bounds[index]) + frame_format.side_bytes : bounds[index + 1]] + reservoir
        if len(reservoir) >= frame_format.reservoir_bytes:
            break
    return reservoir[-frame_format.reservoir_bytes :]


def borrowed_bytes(frame_format: FrameFormat, data: bytes, frame: int) -> int:
    """Return how many bytes of the reservoir the frame at an offset needs: the first 9 or 8 bits after its header."""
    start = _side_start(data, frame)
    return int.from_bytes(data[start : start + 2]) >> (7 if frame_format.is_mpeg1 else 8)


def _side_start(data: bytes, frame: int) -> int:
    has_checksum = not data[frame + 1] & 1
    return frame + HEADER_BYTES + 2 * has_checksum


class XingTag(NamedTuple):
    """A Xing or Info tag, which replaces the audio of the first frame."""

    frames: int | None
    size: int | None
    """The total size of all frames in bytes, including the tag's frame."""
    delay: int
    """The samples that the encoder put before the audio."""
    padding: int
    """The samples that the encoder put after the audio."""


def tag_in(frame_format: FrameFormat, frame: bytes) -> XingTag | None:
    position = HEADER_BYTES + frame_format.side_bytes
    if frame[position : position + 4] not in (b"Xing", b"Info"):
        return None
    flags = int.from_bytes(frame[position + 4 : position + 8])
    position += 8
    fields = []
    for index, width in enumerate(_TAG_FIELD_BYTES):
        is_present = flags >> index & 1
        fields.append(int.from_bytes(frame[position : position + width]) if is_present else 0)
        position += width * is_present
    extension = frame[position : position + 24]  # LAME's: the encoder's name, and at its end two numbers of 12 bits
    trims = int.from_bytes(extension[21:]) if len(extension) == 24 and extension[0] else 0
    return XingTag(fields[0] or None, fields[1] or None, trims >> 12, trims & 0xFFF)


def tag_frame(frame_format: FrameFormat, frames: int) -> bytes:
    """Return a frame with a tag that has only the count `frames`."""
    return silent_frame(frame_format, start=struct.pack(">4sII", b"Xing", 1, frames))


def next_run(reader: SequentialReader, offset: int, stop: int) -> int | None:
    """Return the first offset from `offset` to `stop` at which several consecutive frames start, or None."""
    while offset < stop:
        data, position = reader.buffer_at(offset, _SEARCHED_BYTES + _MIN_RUN_FRAMES * MAX_FRAME_BYTES)
        searched = min(_SEARCHED_BYTES, stop - offset)
        for header in _MAY_BE_HEADER.finditer(data, position, position + searched + 2):
            if _begins_run(data, header.start()):
                return offset + header.start() - position
        offset += searched
    return None


def _begins_run(data: bytes, position: int) -> bool:
    forms = set()
    for _ in range(_MIN_RUN_FRAMES):
        head = data[position : position + HEADER_BYTES]
        forms.add(frame_format_of(head))
        position += size_of(head)
    return len(forms) == 1 and None not in forms


class FrameRun(NamedTuple):
    """Consecutive complete frames, with nothing between them."""

    bounds: list[int]
    """The offset of each frame, and then the end of the last frame."""
    stray_bytes: int
    """The number of bytes just before the run that are neither frames nor tags."""


def bounds_in(data: bytes, frame_format: FrameFormat, start: int, origin: int = 0) -> list[int]:
    """Return the offsets of the consecutive complete frames from `start` on, and their end, each plus `origin`."""
    sizes = sizes_of(frame_format)
    is_mono = frame_format.channels == 1
    end = len(data)
    bounds = [origin + start]
    while (
        (size := sizes.get(data[start : start + 3])) and start + size <= end and (data[start + 3] >= _MONO) == is_mono
    ):
        start += size
        bounds.append(origin + start)
    return bounds


def runs(blob: Blob, frame_format: FrameFormat, offset: int) -> Iterator[FrameRun]:
    """Yield all frames from `offset` on, as runs. A long run comes in several parts."""
    reader = SequentialReader(blob)
    stray_bytes = 0
    while offset < blob.size:
        data, position = reader.buffer_at(offset, MAX_FRAME_BYTES)
        bounds = bounds_in(data, frame_format, position, offset - position)
        if len(bounds) > 1:
            yield FrameRun(bounds, stray_bytes)
            offset = bounds[-1]
            stray_bytes = 0
            continue

        head = reader.read(offset, 16)
        tag_bytes = id3.V1_BYTES if head.startswith(b"TAG") else id3.tag_size(head)
        if tag_bytes:
            offset += tag_bytes
            continue
        resumed = next_run(reader, offset, blob.size)
        if resumed is None:
            return
        if frame_format_of(reader.read(resumed, HEADER_BYTES)) != frame_format:
            raise changes_midway(blob)
        if not head.startswith(_OTHER_TAGS):
            stray_bytes = resumed - offset
        offset = resumed
