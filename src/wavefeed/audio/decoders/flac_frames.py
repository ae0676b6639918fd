"""FLAC's frames (RFC 9639), in a file of their own or in an Ogg: their headers, and decoding a run of them."""

import io
from contextlib import closing, suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.decoders.decoder import check_size, damaged
from wavefeed.audio.decoders.packets import Codec, Counts, Packets
from wavefeed.audio.decoders.sndfile import SndfileDecoder
from wavefeed.audio.samples import Samples
from wavefeed.kernels.kernel import Arguments, Unavailable, call
from wavefeed.storage.blobs import Blob, MemoryBlob

MARK = b"fLaC"
STREAM_INFO_BYTES = 34
LONGEST_HEADER = 16
_LONGEST_FRAME = 65_535  # in samples
_LENGTH_BITS = 36
_USUAL_DEPTHS = (8, 16, 24)
_MOST_ORDER = 32  # of a predictor
_ONLY_BLOCK = b"\x80\0\0\x22"  # the header of a STREAMINFO that no other metadata follows


class StreamInfo(NamedTuple):
    """What a stream's first block of metadata says."""

    rate: int
    channels: int
    bits: int
    length: int
    """0 if it is not known."""
    longest_frame: int
    """In samples."""


def stream_info(blob: Blob, block: bytes) -> StreamInfo:
    """The facts in `block`, which begins with a STREAMINFO."""
    facts = int.from_bytes(block[10:18])  # 20 bits of rate, 3 of channels, 5 of depth and 36 of length
    info = StreamInfo(
        rate=facts >> 44,
        channels=((facts >> 41) & 7) + 1,
        bits=((facts >> 36) & 31) + 1,
        length=facts & (2**_LENGTH_BITS - 1),
        longest_frame=int.from_bytes(block[2:4]),
    )
    if len(block) < STREAM_INFO_BYTES or not info.rate:
        raise damaged(blob, "its header gives no rate")
    return info


class FrameHeader(NamedTuple):
    number: int
    """That of the frame or, if `by_samples`, that of its first sample."""
    by_samples: bool
    samples: int
    form: tuple[int, int]
    """The codes of its rate and its depth, which all frames of a stream share."""

    @property
    def next_number(self) -> int:
        return self.number + (self.samples if self.by_samples else 1)


def _crc8_table() -> list[int]:
    table = []
    for crc in range(256):
        for _ in range(8):
            crc = ((crc << 1) ^ (7 if crc & 0x80 else 0)) & 0xFF
        table.append(crc)
    return table


_CRC8 = _crc8_table()


def frame_header(head: bytes) -> FrameHeader | None:
    """The header with which these bytes begin, or None unless it is one and its checksum is right."""
    if len(head) < 6 or head[0] != 0xFF or head[1] & 0xFE != 0xF8:
        return None
    size_code = head[2] >> 4
    rate_code = head[2] & 15
    ones = 8 - (head[4] ^ 0xFF).bit_length()  # the number is coded as in UTF-8
    if not size_code or ones in (1, 8):
        return None
    number = head[4] & (0x7F >> ones)
    place = 4 + max(1, ones)
    for byte in head[5:place]:
        number = (number << 6) | (byte & 0x3F)

    if size_code in (6, 7):
        count = int.from_bytes(head[place : place + size_code - 5]) + 1
        place += size_code - 5
    else:
        count = 192 if size_code == 1 else 144 << size_code if size_code < 6 else 1 << size_code
    if rate_code >= 12:
        place += 1 if rate_code == 12 else 2
    crc = 0
    for byte in head[: place + 1]:
        crc = _CRC8[crc ^ byte]
    if crc or place >= len(head):
        return None
    return FrameHeader(number, bool(head[1] & 1), count, (rate_code, head[3] & 15))


def by_kernel(info: StreamInfo, frames: bytes, count: int) -> tuple[Samples, int] | None:
    """The first `count` samples of `frames`, and the bytes that they took. None if the kernel does not serve."""
    if info.bits not in _USUAL_DEPTHS:
        return None
    out = np.empty((info.channels, count), np.float32)
    with suppress(Unavailable):
        used = run_kernel(np.frombuffer(frames + bytes(8), np.uint8), info.bits, info.longest_frame, out)
        if used:
            return out.T, used
    return None


def run_kernel(data: NDArray[np.uint8], bits: int, longest: int, out: Samples) -> int:
    """Fill `out`, shaped (channels, samples), from frames of up to `longest` samples, which eight zero bytes follow."""
    values = np.zeros((len(out), _MOST_ORDER + longest), np.int64)
    weights = np.empty(_MOST_ORDER, np.int64)
    return call("flac.frames", Arguments(data, bits, values, weights, out), wait=False)


def by_library(name: str, info: StreamInfo, frames: bytes, count: int) -> Samples:
    """The same samples from libFLAC, which names any fault, or from FFmpeg for a depth that libsndfile lacks.

    It is given a header of our own, so that it judges the frames alone, as the kernel does.
    """
    facts = info.rate << 44 | (info.channels - 1) << 41 | (info.bits - 1) << 36 | (2**_LENGTH_BITS - 1)
    header = MARK + _ONLY_BLOCK + 2 * info.longest_frame.to_bytes(2) + bytes(6) + facts.to_bytes(8) + bytes(16)
    if info.bits not in _USUAL_DEPTHS:
        return _by_ffmpeg(header + frames, info.channels)[:count]
    with closing(SndfileDecoder(MemoryBlob(name, header + frames))) as decoder:
        return decoder.read(0, count)


def _by_ffmpeg(file: bytes, channels: int) -> Samples:
    """Return the samples up to the first damaged frame. FFmpeg scales them to 16 or 32 bits."""
    import av

    blocks = [np.zeros((0, channels), np.float32)]
    with suppress(av.FFmpegError), av.open(io.BytesIO(file), format="flac") as container:
        stream = container.streams.audio[0]
        stream.codec_context.options = {"err_detect": "crccheck+explode"}
        for frame in container.decode(stream):
            integers = np.frombuffer(frame.planes[0], f"i{frame.format.bytes}", frame.samples * channels)
            blocks.append((integers / 2.0 ** (frame.format.bits - 1)).astype(np.float32).reshape(-1, channels))
    return np.concatenate(blocks)


def decoded(blob: Blob, info: StreamInfo, frames: bytes, count: int) -> Samples:
    """The `count` samples of these frames of `blob`, shaped (samples, channels)."""
    check_size(blob.name, count * info.channels)
    answer = by_kernel(info, frames, count)
    samples = answer[0] if answer else by_library(blob.name, info, frames, count)
    if len(samples) < count:
        raise damaged(blob, "some of its frames cannot be decoded")
    return samples


class FlacPackets(Codec):
    """A stream with one frame in each packet."""

    def __init__(self, blob: Blob, block: bytes) -> None:
        self._blob = blob
        self._info = stream_info(blob, block)
        self.clock = self._info.rate
        self.channels = self._info.channels
        self.longest_packet = self._info.longest_frame or _LONGEST_FRAME

    def counts(self, packets: Packets, before: int | None = None) -> Counts:
        headers = [frame_header(packet[:LONGEST_HEADER]) for packet in packets.as_bytes()]
        if None in headers:
            raise damaged(self._blob, "one of its packets is no frame of FLAC")
        return np.array([header.samples for header in headers if header], np.int64)

    def decode(self, packets: Packets, counts: Counts, rate: int) -> Samples:
        return decoded(self._blob, self._info, b"".join(packets.as_bytes()), int(counts.sum()))
