"""The frames of MPEG Layer III: their headers, the tag in the first, and finding them among other bytes."""

import re
import struct
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from wavefeed.audio.decoders import id3
from wavefeed.audio.decoders.decoder import changes_midway
from wavefeed.audio.decoders.seek_table import Chunks
from wavefeed.storage.blobs import Blob

HEADER_BYTES = 4
LARGEST_FRAME = 1441
DECODER_DELAY = 529
"""The samples by which any decoder's output comes late."""

_KILOBITS = {
    True: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),  # MPEG 1
    False: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),  # MPEG 2 and 2.5
}
_RATES = (44_100, 48_000, 32_000)  # of MPEG 1
_RATE_DIVISORS = {3: 1, 2: 2, 0: 4}  # by a header's code for MPEG 1, 2 and 2.5
_MONO = 0xC0  # and above, in a header's last byte
_SURE_RUN = 3  # so many headers in a row are no chance
_TAG_FIELD_BYTES = (4, 4, 100, 4)  # frames, bytes, a table of contents and a quality, each if its flag is set
_OTHER_TAGS = (b"APETAGEX", b"LYRICSBEGIN")
_MAY_BE_HEADER = re.compile(rb"\xff(?=[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xef])")
_SEARCHED_BYTES = 1 << 16  # at a time


class Form(NamedTuple):
    """What all frames of a stream have in common."""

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
        """The most that a frame can draw from the audio data before it."""
        return 511 if self.is_mpeg1 else 255

    @property
    def side_bytes(self) -> int:
        """The side information, which lies between a frame's header and its share of the audio data."""
        mono, stereo = (17, 32) if self.is_mpeg1 else (9, 17)
        return mono if self.channels == 1 else stereo


def form_of(head: bytes) -> Form | None:
    """The form of the frame with which these bytes begin, or None if they begin with none."""
    if len(head) < HEADER_BYTES or head[0] != 0xFF or head[1] & 0xE6 != 0xE2:
        return None
    form = Form((head[1] >> 3) & 3, (head[2] >> 2) & 3, 1 if head[3] >= _MONO else 2)
    is_valid = form.version in _RATE_DIVISORS and form.rate_code < len(_RATES) and 0 < head[2] >> 4 < 15
    return form if is_valid else None


@cache
def sizes_of(form: Form) -> dict[bytes, int]:
    """The size of each frame of this form, by the first three bytes of its header."""
    sizes = {}
    for code, kilobits in enumerate(_KILOBITS[form.is_mpeg1][1:-1], start=1):
        size = form.frame_samples * kilobits * 125 // form.rate
        for second in (0xE2 | form.version << 3, 0xE3 | form.version << 3):  # with a checksum, and without
            for flags in range(4):  # padding, and a private bit
                start = bytes([0xFF, second, code << 4 | form.rate_code << 2 | flags])
                sizes[start] = size + (flags >> 1)
    return sizes


def size_of(head: bytes) -> int:
    """The size of the frame with which these bytes begin, or 0."""
    form = form_of(head)
    return sizes_of(form)[head[:3]] if form else 0


def silent_frame(form: Form, start: bytes = b"", end: bytes = b"") -> bytes:
    """The largest frame of silence, whose otherwise empty audio data begins and ends with these bytes."""
    header = bytes([0xFF, 0xE3 | form.version << 3, 0xE0 | form.rate_code << 2, _MONO if form.channels == 1 else 0])
    return (header + bytes(form.side_bytes) + start).ljust(size_of(header) - len(end), b"\0") + end


def reservoir_after(form: Form, data: bytes, bounds: list[int]) -> bytes:
    """Return the bit reservoir after the frames between `bounds`: the audio data on which later frames may draw."""
    reservoir = b""
    for number in reversed(range(len(bounds) - 1)):
        reservoir = data[_side_start(data, bounds[number]) + form.side_bytes : bounds[number + 1]] + reservoir
        if len(reservoir) >= form.reservoir_bytes:
            break
    return reservoir[-form.reservoir_bytes :]


def bytes_drawn(form: Form, data: bytes, frame: int) -> int:
    """Return how many bytes of the reservoir the frame at an offset needs: the first 9 or 8 bits after its header."""
    start = _side_start(data, frame)
    return int.from_bytes(data[start : start + 2]) >> (7 if form.is_mpeg1 else 8)


def _side_start(data: bytes, frame: int) -> int:
    has_checksum = not data[frame + 1] & 1
    return frame + HEADER_BYTES + 2 * has_checksum


class Tag(NamedTuple):
    """A Xing or Info tag. It takes the place of the first frame's audio."""

    frames: int | None
    size: int | None
    """The bytes of all frames, its own among them."""
    delay: int
    """The samples that the encoder put before the audio."""
    padding: int
    """Those that it put after it."""


def tag_in(form: Form, frame: bytes) -> Tag | None:
    place = HEADER_BYTES + form.side_bytes
    if frame[place : place + 4] not in (b"Xing", b"Info"):
        return None
    flags = int.from_bytes(frame[place + 4 : place + 8])
    place += 8
    fields = []
    for number, width in enumerate(_TAG_FIELD_BYTES):
        is_there = flags >> number & 1
        fields.append(int.from_bytes(frame[place : place + width]) if is_there else 0)
        place += width * is_there
    extension = frame[place : place + 24]  # LAME's: the encoder's name, and at its end two numbers of 12 bits
    trims = int.from_bytes(extension[21:]) if len(extension) == 24 and extension[0] else 0
    return Tag(fields[0] or None, fields[1] or None, trims >> 12, trims & 0xFFF)


def tag_frame(form: Form, frames: int) -> bytes:
    """A tag that counts `frames`, and says nothing else."""
    return silent_frame(form, start=struct.pack(">4sII", b"Xing", 1, frames))


def next_run(chunks: Chunks, offset: int, stop: int) -> int | None:
    """The first offset from `offset` on, and before `stop`, at which frames begin beyond chance."""
    while offset < stop:
        data, place = chunks.at(offset, _SEARCHED_BYTES + _SURE_RUN * LARGEST_FRAME)
        searched = min(_SEARCHED_BYTES, stop - offset)
        for header in _MAY_BE_HEADER.finditer(data, place, place + searched + 2):
            if _begins_run(data, header.start()):
                return offset + header.start() - place
        offset += searched
    return None


def _begins_run(data: bytes, place: int) -> bool:
    forms = set()
    for _ in range(_SURE_RUN):
        head = data[place : place + HEADER_BYTES]
        forms.add(form_of(head))
        place += size_of(head)
    return len(forms) == 1 and None not in forms


class Run(NamedTuple):
    """Whole frames with nothing between them."""

    bounds: list[int]
    """Each one's offset, and then the end of the last."""
    stray_bytes: int
    """The bytes just before it that are neither frames nor tags."""


def bounds_in(data: bytes, form: Form, start: int, origin: int = 0) -> list[int]:
    """Return the offset of each whole frame in a row from `start` on, and then their end, each plus `origin`."""
    sizes = sizes_of(form)
    is_mono = form.channels == 1
    end = len(data)
    bounds = [origin + start]
    while (
        (size := sizes.get(data[start : start + 3])) and start + size <= end and (data[start + 3] >= _MONO) == is_mono
    ):
        start += size
        bounds.append(origin + start)
    return bounds


def runs(blob: Blob, form: Form, offset: int) -> Iterator[Run]:
    """All frames from `offset` on. A long run comes in several parts."""
    chunks = Chunks(blob)
    stray_bytes = 0
    while offset < blob.size:
        data, place = chunks.at(offset, LARGEST_FRAME)
        bounds = bounds_in(data, form, place, offset - place)
        if len(bounds) > 1:
            yield Run(bounds, stray_bytes)
            offset = bounds[-1]
            stray_bytes = 0
            continue

        head = chunks.read(offset, 16)
        tag_bytes = id3.V1_BYTES if head.startswith(b"TAG") else id3.tag_size(head)
        if tag_bytes:
            offset += tag_bytes
            continue
        resumed = next_run(chunks, offset, blob.size)
        if resumed is None:
            return
        if form_of(chunks.read(resumed, HEADER_BYTES)) != form:
            raise changes_midway(blob)
        if not head.startswith(_OTHER_TAGS):
            stray_bytes = resumed - offset
        offset = resumed
