"""Opus's packets (RFC 6716 and 7845), decoded by the libopus that comes with PyAV.

It is called directly, because FFmpeg would decode at 48 kHz whatever rate is wanted.
"""

import ctypes
import struct
from functools import cache
from importlib import import_module

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.decoders.channel_order import in_wav_order
from wavefeed.audio.decoders.decoder import damaged
from wavefeed.audio.decoders.packets import Codec
from wavefeed.audio.samples import Samples
from wavefeed.errors import SettingError
from wavefeed.kernels.kernel import Arguments, Unavailable, call
from wavefeed.storage.blobs import Blob

MARK = b"OpusHead"
CLOCK = 48_000
_RATES = (8000, 12_000, 16_000, 24_000, 48_000)
_HEADER = struct.Struct("<8sBBHIhB")
# On a held note, SILK's long-term prediction takes a second to come within 40 dB. CELT is past 80 dB much sooner.
_WARM_UP_SECONDS = 1.0
_CELT_WARM_UP_SECONDS = 0.3
_CELT_ALONE = 0x80  # and above, in a packet's first byte
_LONGEST_PACKET = 5760
_SURROUND = 1  # the family of mappings whose channels are loudspeakers
_PLAIN_FAMILIES = (0, _SURROUND, 2, 255)

# The top five bits of a packet's first byte choose one of 32 configurations: 12 of SILK, 4 hybrid and 16 of CELT.
_FRAME_SAMPLES = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4
# SILK works at the rate that its band needs. Asked for less than 48 kHz, CELT drops samples without a filter, which
# aliases: so only SILK is decoded at a lower rate than the file's.
_LOWEST_RATES = (8000,) * 4 + (12_000,) * 4 + (16_000,) * 4 + (CLOCK,) * 20
# By the first byte, whose last two bits say one frame, two, two, or as many as the next byte counts.
_PACKET_SAMPLES = [samples * frames for samples in _FRAME_SAMPLES for frames in (1, 2, 2, 0) * 2]


class Opus(Codec):
    """The stream that begins with `header`. With `wav_order`, surround channels are put in WAV's order."""

    clock = CLOCK
    warm_up = int(_WARM_UP_SECONDS * CLOCK)
    longest_packet = _LONGEST_PACKET

    def __init__(self, blob: Blob, header: bytes, *, wav_order: bool = False) -> None:
        self._blob = blob
        if len(header) < _HEADER.size or not header.startswith(MARK):
            raise damaged(blob, "its Opus header is not whole")
        _, _, self.channels, self.pre_skip, source_rate, gain, family = _HEADER.unpack_from(header)
        self.source_rate = next((rate for rate in _RATES if rate >= source_rate), CLOCK) if source_rate else CLOCK
        """The nearest rate of Opus's that holds the audio which was encoded."""
        self._gain = np.float32(10 ** (gain / 256 / 20))
        self._reorder = wav_order and family == _SURROUND
        # The streams in a packet, those of them that are stereo, and each channel's place among theirs.
        self._layout = header[_HEADER.size :] if family else bytes([1, self.channels > 1, 0, 1])
        if family not in _PLAIN_FAMILIES or not 0 < self.channels <= len(self._layout) - 2:
            raise damaged(blob, "its Opus header does not say how its channels are coded")

    def counts(self, packets: list[bytes], before: bytes | None = None) -> list[int]:
        return [(_PACKET_SAMPLES[packet[0]] or self._counted(packet)) if packet else 0 for packet in packets]

    def warm_up_in(self, packets: list[bytes]) -> int:
        is_celt = self._layout[0] == 1 and all(packet[0] >= _CELT_ALONE for packet in packets if packet)
        return int(_CELT_WARM_UP_SECONDS * CLOCK) if is_celt else self.warm_up

    def lowest_rate(self, packets: list[bytes]) -> int:
        if self._layout[0] > 1:  # a packet's first byte speaks only of its first stream
            return CLOCK
        first_bytes = {packet[0] for packet in packets if packet}
        return max((_LOWEST_RATES[byte >> 3] for byte in first_bytes), default=_RATES[0])

    def can_give(self, rate: int) -> bool:
        return rate in _RATES

    def decode(self, packets: list[bytes], counts: list[int], rate: int) -> Samples:
        library = _libopus()
        step = CLOCK // rate
        samples = np.empty((sum(counts) // step, self.channels), np.float32)
        streams, stereo_streams = self._layout[:2]
        created = library.opus_multistream_decoder_create(
            rate, self.channels, streams, stereo_streams, self._layout[2:], None
        )
        if not created:
            raise damaged(self._blob, "its Opus header does not say how its channels are coded")
        own_counts = np.array(counts, np.int64) // step
        try:
            is_sound = _by_kernel(created, packets, own_counts, samples)
        except Unavailable:
            is_sound = _plainly(created, packets, own_counts, samples)
        finally:
            library.opus_multistream_decoder_destroy(ctypes.c_void_p(created))
        if not is_sound:
            raise damaged(self._blob, "one of its Opus packets cannot be decoded")
        if self._gain != 1:
            samples *= self._gain
        return in_wav_order(samples) if self._reorder else samples

    def _counted(self, packet: bytes) -> int:
        """The samples of a packet whose second byte counts its frames."""
        frames = packet[1] & 0x3F if len(packet) > 1 else 0
        samples = frames * _FRAME_SAMPLES[packet[0] >> 3]
        if not 0 < samples <= _LONGEST_PACKET:
            raise damaged(self._blob, "one of its Opus packets cannot be decoded")
        return samples


def _by_kernel(state: int, packets: list[bytes], counts: NDArray[np.int64], out: Samples) -> bool:
    """Fill `out` from the decoder at the address `state`, and say whether each packet gave its count of samples."""
    function = ctypes.cast(_libopus().opus_multistream_decode_float, ctypes.c_void_p).value
    data = np.frombuffer(b"".join(packets), np.uint8)
    sizes = np.fromiter(map(len, packets), np.int64, len(packets))
    return bool(call("opus.packets", Arguments(function, state, data, sizes, counts, out), wait=False))


def _plainly(state: int, packets: list[bytes], counts: NDArray[np.int64], out: Samples) -> bool:
    """The same without the kernel."""
    decode = _libopus().opus_multistream_decode_float
    target = out.ctypes.data
    for packet, count in zip(packets, counts.tolist(), strict=True):
        if count and decode(ctypes.c_void_p(state), packet, len(packet), ctypes.c_void_p(target), count, 0) != count:
            return False
        target += count * out.shape[1] * out.itemsize
    return True


@cache
def _libopus() -> ctypes.CDLL:
    """libopus's functions. Names are looked up in PyAV's own module, and so in all the libraries that it links."""
    library = ctypes.CDLL(import_module("av.codec.codec").__file__)
    if not hasattr(library, "opus_multistream_decoder_create"):
        raise SettingError("this PyAV was built without libopus. Install its wheel: pip install --only-binary av av")
    library.opus_multistream_decoder_create.restype = ctypes.c_void_p
    return library
