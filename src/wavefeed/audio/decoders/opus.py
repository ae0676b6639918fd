"""Opus packets (RFC 6716 and 7845), decoded by the libopus that comes with PyAV.

libopus is called directly, because FFmpeg always decodes at 48 kHz. FFmpeg's native decoder is a quarter faster for
CELT, so it gets mono CELT. In stereo it differs from libopus at transients.
"""

import ctypes
import struct
from functools import cache

import numpy as np

from wavefeed.audio.decoders import avcodec
from wavefeed.audio.decoders.channel_order import in_wav_order
from wavefeed.audio.decoders.decoder import Declined, damaged
from wavefeed.audio.decoders.packets import IntArray, PacketCodec, Packets
from wavefeed.audio.samples import Samples
from wavefeed.errors import SettingError
from wavefeed.kernels.kernel import Arguments, Unavailable, call
from wavefeed.storage.blobs import Blob

MAGIC = b"OpusHead"
CLOCK = 48_000
_RATES = (8000, 12_000, 16_000, 24_000, 48_000)
_HEADER = struct.Struct("<8sBBHIhB")
# The warm-up is the audio that is decoded before a segment, so that the decoder's state converges. On a held note,
# SILK's long-term prediction needs a second to come within 40 dB of a full decode. Half a second leaves it at only
# 10 to 22 dB. CELT is past 80 dB much sooner.
_WARM_UP_SECONDS = 1.0
_CELT_WARM_UP_SECONDS = 0.3
_CELT_ONLY = 0x80  # and above, in a packet's first byte
_STEREO = 4  # a flag in that byte
_MIN_CELT_BYTES = 3  # a shorter packet means a lost one, which each decoder conceals differently
_MAX_PACKET_SAMPLES = 5760
_ALLOW_PHASE_INVERSION = (4046, 0)  # without this request, libopus's mono is not the average of its stereo
_HALF_RATE = 24_000
_MAX_RATE_FROM_HALF = 16_000  # its band is well below the aliasing of CELT at half the rate
_COMPARED_PACKETS = 24  # one packet in this many is also decoded in stereo
_CANCEL_RATIO = 4  # if the difference has this many times the power of the sum, decode both channels
_SURROUND = 1  # the channel mapping family whose channels are loudspeakers
_SUPPORTED_FAMILIES = (0, _SURROUND, 2, 255)

# The top five bits of a packet's first byte choose one of 32 configurations: 12 of SILK, 4 hybrid and 16 of CELT.
_FRAME_SAMPLES = np.array((480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4)
# SILK works at the sample rate that its band needs. Below 48 kHz, CELT drops samples without a filter, which causes
# aliasing. So only SILK is decoded at a lower rate than the file's.
_LOWEST_RATES = (8000,) * 4 + (12_000,) * 4 + (16_000,) * 4 + (CLOCK,) * 20
# Indexed by the first byte. Its last two bits mean one frame, two, two, or the count in the next byte.
_PACKET_SAMPLES = np.outer(_FRAME_SAMPLES, (1, 2, 2, 0) * 2).ravel()


class Opus(PacketCodec):
    """The stream that begins with `header`. With `wav_order`, surround channels are put in WAV's order."""

    clock = CLOCK
    warm_up = int(_WARM_UP_SECONDS * CLOCK)
    max_packet_samples = _MAX_PACKET_SAMPLES

    def __init__(self, blob: Blob, header: bytes, *, wav_order: bool = False) -> None:
        self._blob = blob
        if len(header) < _HEADER.size or not header.startswith(MAGIC):
            raise damaged(blob, "its Opus header is incomplete")
        _, _, self.channels, self.pre_skip, source_rate, gain, family = _HEADER.unpack_from(header)
        self.source_rate = next((rate for rate in _RATES if rate >= source_rate), CLOCK) if source_rate else CLOCK
        """The lowest Opus sample rate that is at least the rate of the encoder's input."""
        self._gain = np.float32(10 ** (gain / 256 / 20))
        self._header = header
        self._is_mono_or_stereo = not family
        self._reorder = wav_order and family == _SURROUND
        # The streams in a packet, how many of them are stereo, and each channel's index among their channels.
        self._layout = header[_HEADER.size :] if family else bytes([1, self.channels > 1, 0, 1])
        if family not in _SUPPORTED_FAMILIES or not 0 < self.channels <= len(self._layout) - 2:
            raise damaged(blob, "its Opus header does not say how its channels are coded")

    def counts(self, packets: Packets, before: int | None = None) -> IntArray:
        first_bytes = packets.first_bytes
        counts: IntArray = _PACKET_SAMPLES[first_bytes]
        if not counts.all():  # some packets have their frame count in the second byte
            frames = packets.data[packets.starts + (packets.sizes > 1)] & 0x3F
            counts = np.where(counts, counts, frames * (packets.sizes > 1) * _FRAME_SAMPLES[first_bytes >> 3])
            if not counts.all() or counts.max() > _MAX_PACKET_SAMPLES:
                raise damaged(self._blob, "one of its Opus packets cannot be decoded")
        return counts

    def warm_up_in(self, packets: Packets) -> int:
        is_celt = self._layout[0] == 1 and packets.first_bytes.min(initial=255) >= _CELT_ONLY
        return int(_CELT_WARM_UP_SECONDS * CLOCK) if is_celt else self.warm_up

    def lowest_rate(self, packets: Packets) -> int:
        if self._layout[0] > 1:  # a packet's first byte describes only its first stream
            return CLOCK
        return _LOWEST_RATES[packets.first_bytes.max(initial=0) >> 3]

    def can_give(self, rate: int) -> bool:
        return rate in _RATES

    def mono_for(self, rate: int) -> tuple[PacketCodec, int] | None:
        if self.channels != 2 or not self._is_mono_or_stereo:
            return None
        return _Average(self._blob, self._header, self), _HALF_RATE if rate <= _MAX_RATE_FROM_HALF else CLOCK

    def decode(self, packets: Packets, counts: IntArray, rate: int) -> Samples:
        samples = self._by_ffmpeg(packets, int(counts.sum())) if rate == CLOCK and self._is_mono_or_stereo else None
        if samples is None:
            samples = self._by_libopus(packets, counts, rate)
        if self._gain != 1:
            samples *= self._gain
        return in_wav_order(samples) if self._reorder else samples

    def _by_ffmpeg(self, packets: Packets, count: int) -> Samples | None:
        """Return the samples, or None unless these are packets of CELT that FFmpeg decodes as libopus does."""
        first_bytes = packets.first_bytes
        if not count or first_bytes.min() < _CELT_ONLY or packets.sizes.min() < _MIN_CELT_BYTES:
            return None
        if self.channels > 1 or (first_bytes & _STEREO).any():
            return None
        header = _HEADER.pack(MAGIC, 1, self.channels, 0, CLOCK, 0, 0)
        return avcodec.decode("opus", header, packets, self.channels, count)

    def _by_libopus(self, packets: Packets, counts: IntArray, rate: int) -> Samples:
        library = _libopus()
        step = CLOCK // rate
        samples = np.empty((counts.sum() // step, self.channels), np.float32)
        streams, stereo_streams = self._layout[:2]
        created = library.opus_multistream_decoder_create(
            rate, self.channels, streams, stereo_streams, self._layout[2:], None
        )
        if not created:
            raise damaged(self._blob, "its Opus header does not say how its channels are coded")
        try:
            self._configure(ctypes.c_void_p(created))
            is_valid = _by_kernel(created, packets, counts // step, samples)
        except Unavailable:
            is_valid = _by_ctypes(created, packets, counts // step, samples)
        finally:
            library.opus_multistream_decoder_destroy(ctypes.c_void_p(created))
        if not is_valid:
            raise damaged(self._blob, "one of its Opus packets cannot be decoded")
        return samples

    def _configure(self, state: ctypes.c_void_p) -> None:
        """Set options of a new decoder."""


class _Average(Opus):
    """The average of a stereo stream's channels, which libopus mixes before its transform. It decodes only CELT."""

    def __init__(self, blob: Blob, header: bytes, stereo: Opus) -> None:
        super().__init__(blob, header[:9] + b"\x01" + header[10:])
        self._stereo = stereo

    def decode(self, packets: Packets, counts: IntArray, rate: int) -> Samples:
        if packets.first_bytes.min() < _CELT_ONLY or self._may_cancel(packets, counts):
            raise Declined
        return super().decode(packets, counts, rate)

    def _configure(self, state: ctypes.c_void_p) -> None:
        if _libopus().opus_multistream_decoder_ctl(state, *_ALLOW_PHASE_INVERSION):
            raise Declined

    def _may_cancel(self, packets: Packets, counts: IntArray) -> bool:
        """Return whether one channel may have its polarity reversed, judging by a few packets and the largest one."""
        chosen = np.append(np.arange(0, len(counts), _COMPARED_PACKETS), packets.sizes.argmax())
        sampled = Packets(packets.data, packets.starts[chosen], packets.sizes[chosen])
        left, right = self._stereo.decode(sampled, counts[chosen], _HALF_RATE).T
        starts = (counts[chosen].cumsum() - counts[chosen]) // (CLOCK // _HALF_RATE)
        excess = np.square(left - right) - _CANCEL_RATIO * np.square(left + right)
        return bool((np.add.reduceat(excess, starts) > 0).any())


def _by_kernel(state: int, packets: Packets, counts: IntArray, out: Samples) -> bool:
    """Fill `out` from the decoder at the address `state`. Return whether each packet gave its count of samples."""
    function = ctypes.cast(_libopus().opus_multistream_decode_float, ctypes.c_void_p).value
    return bool(call("opus.packets", Arguments(function, state, *packets, counts, out), wait=False))


def _by_ctypes(state: int, packets: Packets, counts: IntArray, out: Samples) -> bool:
    """Do the same as `_by_kernel` in a Python loop."""
    decode = _libopus().opus_multistream_decode_float
    target = out.ctypes.data
    for packet, count in zip(packets.as_bytes(), counts.tolist(), strict=True):
        if decode(ctypes.c_void_p(state), packet, len(packet), ctypes.c_void_p(target), count, 0) != count:
            return False
        target += count * out.shape[1] * out.itemsize
    return True


@cache
def _libopus() -> ctypes.CDLL:
    library = avcodec.libraries()
    if not hasattr(library, "opus_multistream_decoder_create"):
        raise SettingError("this PyAV was built without libopus. Install its wheel: pip install --only-binary av av")
    library.opus_multistream_decoder_create.restype = ctypes.c_void_p
    library.opus_multistream_decoder_ctl.argtypes = (ctypes.c_void_p, ctypes.c_int)  # before its variable arguments
    return library
