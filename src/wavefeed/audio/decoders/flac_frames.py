"""FLAC frames (RFC 9639), in a FLAC or Ogg file: parsing their headers, and decoding consecutive frames."""

import io
from contextlib import closing, suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.decoders.decoder import check_size, damaged
from wavefeed.audio.decoders.packets import IntArray, PacketCodec, Packets
from wavefeed.audio.decoders.sndfile import SndfileDecoder
from wavefeed.audio.samples import Samples
from wavefeed.kernels.kernel import Arguments, Unavailable, call
from wavefeed.storage.blobs import Blob, MemoryBlob

MAGIC = b"fLaC"
STREAM_INFO_BYTES = 34
MAX_HEADER_BYTES = 16
_MAX_FRAME_SAMPLES = 65_535  # in samples
_LENGTH_BITS = 36
_USUAL_DEPTHS = (8, 16, 24)
_MAX_ORDER = 32  # of a predictor
_ONLY_BLOCK = b"\x80\0\0\x22"  # the header of a STREAMINFO block that is the last metadata block


class StreamInfo(NamedTuple):
    """The contents of STREAMINFO, a stream's first metadata block."""

    rate: int
    channels: int
    bits: int
    length: int
    """0 if it is not known."""
    max_frame_samples: int
    """In samples."""


def stream_info(blob: Blob, block: bytes) -> StreamInfo:
    """Parse `block`, which starts with a STREAMINFO."""
    packed = int.from_bytes(block[10:18])  # 20 bits of rate, 3 of channels, 5 of depth and 36 of length
    info = StreamInfo(
        rate=packed >> 44,
        channels=((packed >> 41) & 7) + 1,
        bits=((packed >> 36) & 31) + 1,
        length=packed & (2**_LENGTH_BITS - 1),
        max_frame_samples=int.from_bytes(block[2:4]),
    )
    if len(block) < STREAM_INFO_BYTES or not info.rate:
        raise damaged(blob, "its header gives no sample rate")
    return info


class FrameHeader(NamedTuple):
    number: int
    """The frame's number or, if `by_samples`, the index of its first sample."""
    by_samples: bool
    samples: int
    format_codes: tuple[int, int]
    """The codes of the sample rate and the bit depth, which are the same in all frames of a stream."""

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
    """Parse the frame header at the start of `head`. Return None if there is none with a valid checksum."""
    if len(head) < 6 or head[0] != 0xFF or head[1] & 0xFE != 0xF8:
        return None
    size_code = head[2] >> 4
    rate_code = head[2] & 15
    ones = 8 - (head[4] ^ 0xFF).bit_length()  # the number is coded as in UTF-8
    if not size_code or ones in (1, 8):
        return None
    number = head[4] & (0x7F >> ones)
    position = 4 + max(1, ones)
    for byte in head[5:position]:
        number = (number << 6) | (byte & 0x3F)

    if size_code in (6, 7):
        count = int.from_bytes(head[position : position + size_code - 5]) + 1
        position += size_code - 5
    else:
        count = 192 if size_code == 1 else 144 << size_code if size_code < 6 else 1 << size_code
    if rate_code >= 12:
        position += 1 if rate_code == 12 else 2
    crc = 0
    for byte in head[: position + 1]:
        crc = _CRC8[crc ^ byte]
    if crc or position >= len(head):
        return None
    return FrameHeader(number, bool(head[1] & 1), count, (rate_code, head[3] & 15))


def by_kernel(info: StreamInfo, frames: bytes, count: int) -> tuple[Samples, int] | None:
    """Return the first `count` samples of `frames` and the bytes used, or None if the kernel cannot decode them."""
    if info.bits not in _USUAL_DEPTHS:
        return None
    out = np.empty((info.channels, count), np.float32)
    with suppress(Unavailable):
        used = run_kernel(np.frombuffer(frames + bytes(8), np.uint8), info.bits, info.max_frame_samples, out)
        if used:
            return out.T, used
    return None


def run_kernel(data: NDArray[np.uint8], bits: int, max_frame_samples: int, out: Samples) -> int:
    """Fill `out`, shaped (channels, samples), from the frames in `data`, which must end with eight zero bytes."""
    values = np.zeros((len(out), _MAX_ORDER + max_frame_samples), np.int64)
    weights = np.empty(_MAX_ORDER, np.int64)
    return call("flac.frames", Arguments(data, bits, values, weights, out), wait=False)


def by_library(name: str, info: StreamInfo, frames: bytes, count: int) -> Samples:
    """Decode with libFLAC, which reports what is damaged, or with FFmpeg for a bit depth that libsndfile lacks.

    The library gets a header that we build, so that it judges only the frames, as the kernel does.
    """
    packed = info.rate << 44 | (info.channels - 1) << 41 | (info.bits - 1) << 36 | (2**_LENGTH_BITS - 1)
    header = MAGIC + _ONLY_BLOCK + 2 * info.max_frame_samples.to_bytes(2) + bytes(6) + packed.to_bytes(8) + bytes(16)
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
    """Decode these frames of `blob` to `count` samples, shaped (samples, channels)."""
    check_size(blob.name, count * info.channels)
    result = by_kernel(info, frames, count)
    samples = result[0] if result else by_library(blob.name, info, frames, count)
    if len(samples) < count:
        raise damaged(blob, "some of its frames cannot be decoded")
    return samples


class FlacPackets(PacketCodec):
    """A stream with one frame in each packet."""

    def __init__(self, blob: Blob, block: bytes) -> None:
        self._blob = blob
        self._info = stream_info(blob, block)
        self.clock = self._info.rate
        self.channels = self._info.channels
        self.max_packet_samples = self._info.max_frame_samples or _MAX_FRAME_SAMPLES

    def counts(self, packets: Packets, before: int | None = None) -> IntArray:
        headers = [frame_header(packet[:MAX_HEADER_BYTES]) for packet in packets.as_bytes()]
        if None in headers:
            raise damaged(self._blob, "one of its packets is not a FLAC frame")
        return np.array([header.samples for header in headers if header], np.int64)

    def decode(self, packets: Packets, counts: IntArray, rate: int) -> Samples:
        return decoded(self._blob, self._info, b"".join(packets.as_bytes()), int(counts.sum()))
