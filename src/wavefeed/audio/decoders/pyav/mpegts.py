"""An MPEG transport stream, which is a sequence of packets of one size."""

from wavefeed.audio.decoders.decoder import truncated
from wavefeed.audio.decoders.pyav.file_ranges import ByteRanges
from wavefeed.storage.blobs import Blob

_PACKET_BYTES = 188
_SYNC = b"\x47"
_PACKETS_LOOKED_AT = 5


def is_mpegts(blob: Blob, head: bytes) -> bool:
    if head[::_PACKET_BYTES] != _SYNC * 3:
        return False
    return not blob.read(0, _PACKETS_LOOKED_AT * _PACKET_BYTES)[::_PACKET_BYTES].strip(_SYNC)


def mpegts_files(blob: Blob) -> ByteRanges:
    """Return the whole blob as one file, because concatenated transport streams are one valid stream."""
    if blob.size % _PACKET_BYTES:
        raise truncated(blob, "it ends within a packet")
    return [(0, blob.size)]
