"""Vorbis's packets, decoded by FFmpeg."""

import struct

import numpy as np

from wavefeed.audio.decoders import avcodec
from wavefeed.audio.decoders.channel_order import in_vorbis_order
from wavefeed.audio.decoders.decoder import damaged
from wavefeed.audio.decoders.packets import Codec, Counts, Packets
from wavefeed.audio.samples import Samples
from wavefeed.storage.blobs import Blob

MARK = b"\x01vorbis"
_SETUP_MARK = b"\x05vorbis"
_NO_COMMENTS = b"\x03vorbis" + bytes(8) + b"\x01"
_HEADER = struct.Struct("<7sIBI12xBB")
_BLOCK_SIZES = range(64, 8192 + 1)
_MOST_MODES = 64
_MODE_BITS = 41  # a flag for the long block, 32 zeros, and the number of a mapping


class Vorbis(Codec):
    """The stream with this identification header and this setup header."""

    def __init__(self, blob: Blob, header: bytes, setup: bytes) -> None:
        self._blob = blob
        if len(header) != _HEADER.size or not setup.startswith(_SETUP_MARK):
            raise damaged(blob, "its Vorbis headers are not whole")
        _, _, self.channels, self.clock, exponents, _ = _HEADER.unpack(header)
        short = 1 << (exponents & 15)
        long = 1 << (exponents >> 4)
        long_modes = _long_modes(setup)
        if not (self.channels and self.clock and long_modes and short in _BLOCK_SIZES and long in _BLOCK_SIZES):
            raise damaged(blob, "its Vorbis headers make no sense")
        self.longest_packet = max(short, long) // 2
        self.warm_up = self.longest_packet  # a block gives its samples only once the next overlaps it
        self._headers = bytes([2, len(header), len(_NO_COMMENTS)]) + header + _NO_COMMENTS + setup
        # A packet begins with a zero bit and the number of its mode.
        self._mode_mask = (2 << (len(long_modes) - 1).bit_length()) - 1
        self._quarters = np.zeros(2 * _MOST_MODES, np.int64)
        self._quarters[: 2 * len(long_modes) : 2] = [(long if is_long else short) // 4 for is_long in long_modes]

    def counts(self, packets: Packets, before: int | None = None) -> Counts:
        """A packet gives a quarter of its block's size and a quarter of that of the block before."""
        quarters = self._quarters[packets.first_bytes & self._mode_mask]
        if not quarters.all():
            raise damaged(self._blob, "one of its Vorbis packets cannot be decoded")
        counts: Counts = quarters.copy()
        counts[1:] += quarters[:-1]
        counts[:1] = 0 if before is None else counts[:1] + self._quarters[before & self._mode_mask]
        return counts

    def decode(self, packets: Packets, counts: Counts, rate: int) -> Samples:
        samples = avcodec.decode("vorbis", self._headers, packets, self.channels, int(counts.sum()))
        if samples is None:
            raise damaged(self._blob, "its Vorbis packets cannot be decoded")
        return in_vorbis_order(samples)


def _long_modes(setup: bytes) -> list[bool]:
    """Whether each of a stream's modes has the long block.

    The setup header ends with six bits that count the modes, the modes, and a set bit. To read it from the front would
    take most of a decoder, so it is read from the back, and the longest list that its count bears out is taken.
    """
    bits = int.from_bytes(setup[-(_MOST_MODES + 1) * _MODE_BITS // 8 - 2 :], "little")
    place = bits.bit_length() - 1
    seen: list[bool] = []
    modes: list[bool] = []
    while len(seen) < _MOST_MODES and place >= _MODE_BITS + 6:
        place -= _MODE_BITS
        mode = bits >> place
        if (mode >> 1) & 0xFFFF_FFFF:
            break
        seen.insert(0, bool(mode & 1))
        if (bits >> (place - 6)) & 63 == len(seen) - 1:
            modes = list(seen)
    return modes
