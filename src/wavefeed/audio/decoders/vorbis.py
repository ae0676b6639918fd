"""Vorbis packets, decoded by FFmpeg."""

import struct

import numpy as np

from wavefeed.audio.decoders import avcodec
from wavefeed.audio.decoders.channel_order import in_vorbis_order
from wavefeed.audio.decoders.decoder import damaged
from wavefeed.audio.decoders.packets import IntArray, PacketCodec, Packets
from wavefeed.audio.samples import Samples
from wavefeed.storage.blobs import Blob

MAGIC = b"\x01vorbis"
_SETUP_MAGIC = b"\x05vorbis"
_NO_COMMENTS = b"\x03vorbis" + bytes(8) + b"\x01"
_HEADER = struct.Struct("<7sIBI12xBB")
_BLOCK_SIZES = range(64, 8192 + 1)
_MAX_MODES = 64
_MODE_BITS = 41  # a flag for the long block, 32 zeros, and the number of a mapping


class Vorbis(PacketCodec):
    """The stream with this identification header and this setup header."""

    def __init__(self, blob: Blob, header: bytes, setup: bytes) -> None:
        self._blob = blob
        if len(header) != _HEADER.size or not setup.startswith(_SETUP_MAGIC):
            raise damaged(blob, "its Vorbis headers are incomplete")
        _, _, self.channels, self.clock, exponents, _ = _HEADER.unpack(header)
        short = 1 << (exponents & 15)
        long = 1 << (exponents >> 4)
        long_modes = _long_modes(setup)
        if not (self.channels and self.clock and long_modes and short in _BLOCK_SIZES and long in _BLOCK_SIZES):
            raise damaged(blob, "its Vorbis headers are invalid")
        self.max_packet_samples = max(short, long) // 2
        self.warm_up = self.max_packet_samples  # a block gives its samples only once the next overlaps it
        self._headers = bytes([2, len(header), len(_NO_COMMENTS)]) + header + _NO_COMMENTS + setup
        # A packet begins with a zero bit and the number of its mode.
        self._mode_mask = (2 << (len(long_modes) - 1).bit_length()) - 1
        self._quarters = np.zeros(2 * _MAX_MODES, np.int64)
        self._quarters[: 2 * len(long_modes) : 2] = [(long if is_long else short) // 4 for is_long in long_modes]

    def counts(self, packets: Packets, before: int | None = None) -> IntArray:
        """Return each packet's samples: a quarter of its block size plus a quarter of the previous block size."""
        quarters = self._quarters[packets.first_bytes & self._mode_mask]
        if not quarters.all():
            raise damaged(self._blob, "one of its Vorbis packets cannot be decoded")
        counts: IntArray = quarters.copy()
        counts[1:] += quarters[:-1]
        counts[:1] = 0 if before is None else counts[:1] + self._quarters[before & self._mode_mask]
        return counts

    def decode(self, packets: Packets, counts: IntArray, rate: int) -> Samples:
        samples = avcodec.decode("vorbis", self._headers, packets, self.channels, int(counts.sum()))
        if samples is None:
            raise damaged(self._blob, "its Vorbis packets cannot be decoded")
        return in_vorbis_order(samples)


def _long_modes(setup: bytes) -> list[bool]:
    """Return whether each of a stream's modes uses the long block.

    The setup header ends with a six-bit count of the modes, the modes, and a set bit. Parsing it from the front would
    need most of a decoder. So it is parsed from the back, and the longest list that matches its count is used.
    """
    bits = int.from_bytes(setup[-(_MAX_MODES + 1) * _MODE_BITS // 8 - 2 :], "little")
    position = bits.bit_length() - 1
    seen: list[bool] = []
    modes: list[bool] = []
    while len(seen) < _MAX_MODES and position >= _MODE_BITS + 6:
        position -= _MODE_BITS
        mode = bits >> position
        if (mode >> 1) & 0xFFFF_FFFF:
            break
        seen.insert(0, bool(mode & 1))
        if (bits >> (position - 6)) & 63 == len(seen) - 1:
            modes = list(seen)
    return modes
