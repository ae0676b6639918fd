"""MP3 through libsndfile, with its two silent faults mended: a guessed length, and wrong samples after a seek."""

import struct
from typing import NamedTuple

from wavefeed.audio.decoders.sndfile import SndfileDecoder
from wavefeed.storage.blobs import Blob, MemoryBlob

_KILOBITS = {
    True: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),  # MPEG 1
    False: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),  # MPEG 2 and 2.5
}
_RATES = (44_100, 48_000, 32_000)  # of MPEG 1
_RATE_DIVISORS = {3: 1, 2: 2, 0: 4}  # by a header's code for MPEG 1, 2 and 2.5
_ID3V1_BYTES = 128
# A frame may draw on the 255 bytes before it (511 in MPEG 1), and the leanest frames add 3 bytes each.
_WARM_UP_SAMPLES = 90 * 576


class _Tag(NamedTuple):
    """A Xing or Info tag. It takes the place of the first frame's audio, and may count the frames and bytes."""

    frames: int | None
    size: int | None


def open_mp3(blob: Blob, head: bytes) -> "Mp3Decoder | None":
    """A decoder for `blob`, which begins with `head`, or None unless it is MPEG Layer III."""
    offset = 0
    while head[:3] == b"ID3" and len(head) >= 10:
        offset += _id3_size(head)
        head = blob.read(offset, 64)
    first_size = _frame_size(head, 0)
    if not first_size:
        return None
    tag = _tag_in(head)
    present = blob.size - offset
    if tag and tag.size is not None and present <= tag.size + _ID3V1_BYTES:
        decoder = Mp3Decoder(blob)
        decoder.whole = present >= tag.size
        return decoder

    audio_start = offset + first_size if tag else offset
    data = blob.read(audio_start, blob.size)
    frames = _count_frames(data)
    if tag and tag.frames is not None and frames <= tag.frames + 1:  # there are more where files were joined end to end
        return Mp3Decoder(blob)

    # Without a count, libsndfile takes every frame to be as large as the first, and stops where its guess ends.
    # Zeros after the data raise the guess until it covers the true length; they are never decoded.
    padded_size = (frames + 2) * (_frame_size(data, 0) + 1)
    decoder = Mp3Decoder(MemoryBlob(blob.name, data.ljust(padded_size, b"\0")))
    samples_a_frame = 1152 if _is_mpeg1(head) else 576
    decoder.length = frames * samples_a_frame
    decoder.whole = True
    return decoder


class Mp3Decoder(SndfileDecoder):
    """An MP3 file, which is decoded from some frames before the first sample that is wanted."""

    slack_seconds = 0.15  # encoders differ by a frame or two in what they count
    whole = False
    """Whether all its frames are known to be there."""

    def reaches(self, end: int) -> bool:
        return self.whole or super().reaches(end)

    def _seek_point(self, first: int) -> int:
        return max(0, first - _WARM_UP_SAMPLES)


def _id3_size(head: bytes) -> int:
    """The size of an ID3v2 tag. Its header of 10 bytes ends with the size of the rest, in 7 bits a byte."""
    size = 0
    for byte in head[6:10]:
        size = (size << 7) | (byte & 0x7F)
    return 10 + size


def _is_mpeg1(frame: bytes) -> bool:
    return frame[1] & 0x18 == 0x18


def _tag_in(frame: bytes) -> _Tag | None:
    """The tag of a file's first frame, where it lies after the header and the side information."""
    mono = frame[3] >> 6 == 3
    mono_side_bytes, stereo_side_bytes = (17, 32) if _is_mpeg1(frame) else (9, 17)
    start = 4 + (mono_side_bytes if mono else stereo_side_bytes)
    name, flags, frames, size = struct.unpack(">4sIII", frame[start : start + 16].ljust(16, b"\0"))
    if name not in (b"Xing", b"Info"):
        return None
    if not flags & 1:
        return _Tag(frames=None, size=None)
    return _Tag(frames, size if flags & 2 else None)


def _frame_size(data: bytes, offset: int) -> int:
    """The size in bytes of the Layer III frame at `offset`, or 0 if none begins there."""
    if offset + 4 > len(data) or data[offset] != 0xFF or data[offset + 1] & 0xE6 != 0xE2:
        return 0
    version = (data[offset + 1] >> 3) & 3
    mpeg1 = version == 3
    flags = data[offset + 2]
    kilobits = _KILOBITS[mpeg1][flags >> 4]
    rate_index = (flags >> 2) & 3
    if version == 1 or rate_index == 3 or not kilobits:
        return 0
    rate = _RATES[rate_index] // _RATE_DIVISORS[version]
    padding = (flags >> 1) & 1
    return (144_000 if mpeg1 else 72_000) * kilobits // rate + padding


def _count_frames(data: bytes) -> int:
    frames = 0
    offset = 0
    in_step = True
    while 0 <= offset < len(data):
        size = _frame_size(data, offset)
        fits = 0 < size <= len(data) - offset
        # Past a tag or damage, chance bytes may look like a header: believe one only if another follows it.
        in_step = fits and (in_step or _frame_size(data, offset + size) > 0)
        if in_step:
            frames += 1
            offset += size
        else:
            offset = data.find(b"\xff", offset + 1)
    return frames
