"""MP3 through libsndfile, with its two silent faults mended: a guessed length, and wrong samples after a seek."""

import struct

from wavefeed.audio.decoders.sndfile import SndfileDecoder
from wavefeed.storage.blobs import Blob, MemoryBlob

_KILOBITS = {
    True: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),  # MPEG 1
    False: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),  # MPEG 2 and 2.5
}
_RATE_DIVISORS = {3: 1, 2: 2, 0: 4}
_ID3V1_BYTES = 128
# A frame may draw on the 255 bytes before it (511 in MPEG 1), and the leanest frames add 3 bytes each.
_WARM_UP_SAMPLES = 90 * 576


def open_mp3(blob: Blob, head: bytes) -> "Mp3Decoder | None":
    """A decoder for `blob`, which begins with `head`, or None unless it is MPEG Layer III."""
    offset = 0
    while head[:3] == b"ID3" and len(head) >= 10:
        offset += 10 + sum((byte & 0x7F) << 7 * (3 - place) for place, byte in enumerate(head[6:10]))
        head = blob.read(offset, 64)
    first_size = _frame_size(head, 0)
    if not first_size:
        return None
    mpeg1, mono = head[1] & 0x18 == 0x18, head[3] >> 6 == 3
    tag = head[4 + ((17 if mono else 32) if mpeg1 else (9 if mono else 17)) :][:16].ljust(16, b"\0")
    name, flags, declared_frames, declared_bytes = struct.unpack(">4sIII", tag)
    tagged = name in (b"Xing", b"Info")  # then the first frame holds no audio, and may count the frames and bytes
    counted = tagged and flags & 1
    if counted and flags & 2 and blob.size - offset <= declared_bytes + _ID3V1_BYTES:
        decoder = Mp3Decoder(blob)
        decoder.whole = blob.size - offset >= declared_bytes
        return decoder

    data = blob.read(offset + tagged * first_size, blob.size)
    frames = _count_frames(data)
    if counted and frames <= declared_frames + 1:  # there are more where files were joined end to end
        return Mp3Decoder(blob)

    # Without a count, libsndfile takes every frame to be as large as the first, and stops where its guess ends.
    # Zeros after the data raise the guess until it covers the true length; they are never decoded.
    decoder = Mp3Decoder(MemoryBlob(blob.name, data.ljust((frames + 2) * (_frame_size(data, 0) + 1), b"\0")))
    decoder.length, decoder.whole = frames * (1152 if mpeg1 else 576), True
    return decoder


class Mp3Decoder(SndfileDecoder):
    slack_seconds = 0.15  # encoders differ by a frame or two in what they count
    whole = False
    """Whether all its frames are known to be there."""

    def reaches(self, end: int) -> bool:
        return self.whole or super().reaches(end)

    def _seek_point(self, first: int) -> int:
        return max(0, first - _WARM_UP_SAMPLES)


def _frame_size(data: bytes, offset: int) -> int:
    """The size in bytes of the Layer III frame at `offset`, or 0 if none begins there."""
    if offset + 4 > len(data) or data[offset] != 0xFF or data[offset + 1] & 0xE6 != 0xE2:
        return 0
    version, flags = data[offset + 1] >> 3 & 3, data[offset + 2]
    kilobits, rate_index = _KILOBITS[version == 3][flags >> 4], flags >> 2 & 3
    if version == 1 or rate_index == 3 or not kilobits:
        return 0
    rate = (44_100, 48_000, 32_000)[rate_index] // _RATE_DIVISORS[version]
    return (144_000 if version == 3 else 72_000) * kilobits // rate + (flags >> 1 & 1)


def _count_frames(data: bytes) -> int:
    frames, offset, in_step = 0, 0, True
    while 0 <= offset < len(data):
        size = _frame_size(data, offset)
        # Past a tag or damage, chance bytes may look like a header: believe one only if another follows it.
        in_step = 0 < size <= len(data) - offset and (in_step or _frame_size(data, offset + size) > 0)
        frames += in_step
        offset = offset + size if in_step else data.find(b"\xff", offset + 1)
    return frames
