"""An MPEG transport stream, which is a row of packets of one size."""

from wavefeed.audio.decoders.decoder import cut_short
from wavefeed.audio.decoders.pyav.outline import Spans
from wavefeed.storage.blobs import Blob

_PACKET_BYTES = 188
_SYNC = b"\x47"
_PACKETS_LOOKED_AT = 5


def is_mpegts(blob: Blob, head: bytes) -> bool:
    if head[::_PACKET_BYTES] != _SYNC * 3:
        return False
    return not blob.read(0, _PACKETS_LOOKED_AT * _PACKET_BYTES)[::_PACKET_BYTES].strip(_SYNC)


def mpegts_files(blob: Blob) -> Spans:
    """The whole blob, as streams that are joined are one stream."""
    if blob.size % _PACKET_BYTES:
        raise cut_short(blob, "it ends within a packet")
    return [(0, blob.size)]
