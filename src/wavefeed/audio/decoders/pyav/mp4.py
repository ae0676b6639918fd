"""MP4 and M4A. The boxes show truncation and concatenated files, and the header states the length."""

import struct
from collections.abc import Iterator
from itertools import islice, takewhile

from wavefeed.audio.decoders.byte_search import offsets_of
from wavefeed.audio.decoders.decoder import truncated
from wavefeed.audio.decoders.pyav.codecs import codec_of
from wavefeed.audio.decoders.pyav.file_ranges import ByteRanges, ranges_between
from wavefeed.audio.decoders.pyav.packet_table import TrackSummary
from wavefeed.audio.decoders.pyav.track import ContainerFormat, OpenTrack, open_track
from wavefeed.storage.blobs import Blob

_BOX = struct.Struct(">I4sQ")  # its size, its name, and a longer size if the first is 1
_SLACK_SECONDS = 0.1
_MAX_FILE_TYPE_BYTES = 256


def mp4_files(blob: Blob) -> ByteRanges:
    """Return the one or more files in `blob`."""
    starts = [0]
    seen: set[bytes] = set()
    offset = 0
    while offset + 8 <= blob.size:
        size, name = _box_at(blob, offset)
        if name in (b"ftyp", b"moov") and b"moov" in seen:
            starts.append(offset)
            seen = set()
        overshoots = offset + size > blob.size
        if overshoots and (name in (b"moov", b"moof") or (name == b"mdat" and b"moof" in seen)):
            raise truncated(blob, f"it ends within its {name.decode()!r} box")
        if overshoots and name == b"mdat" and b"moov" not in seen:
            raise truncated(blob, "it ends before its 'moov' box, without which no packet can be found")
        if size >= 8 and (not overshoots or name == b"mdat") and name.isascii():
            seen.add(name)
            offset += size
        else:  # a tag or junk, which another file may follow
            offset = _next_file(blob, offset + 1)
    return ranges_between(starts, blob.size)


def _box_at(blob: Blob, offset: int) -> tuple[int, bytes]:
    size, name, long_size = _BOX.unpack(blob.read(offset, _BOX.size).ljust(_BOX.size, b"\0"))
    if size == 0 and name == b"mdat":
        return blob.size - offset, name
    return long_size if size == 1 else size, name


def _next_file(blob: Blob, offset: int) -> int:
    """Return the offset of the first "ftyp" box from `offset` on, or else the end of `blob`."""
    for name in offsets_of(blob, b"ftyp", offset + 4):
        if 16 <= _number_at(blob, name - 4) <= _MAX_FILE_TYPE_BYTES:
            return name - 4
    return blob.size


def _number_at(blob: Blob, offset: int) -> int:
    return int.from_bytes(blob.read(offset, 4))


def _boxes_named(blob: Blob, wanted: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield the start and end of the body of each box named `wanted` between `start` and `end`."""
    while start + 8 <= end:
        size, name = _box_at(blob, start)
        if size < 8:
            return
        if name == wanted:
            yield start + 8, min(start + size, end)
        start += size


def _packets_in_fragments(blob: Blob, track_id: int) -> int:
    """Count a track's packets in all fragments.

    A track's part of a fragment ("traf") has a header ("tfhd") that names the track, and runs ("trun") of packets.
    """
    packets = 0
    for fragment in _boxes_named(blob, b"moof", 0, blob.size):
        for part in _boxes_named(blob, b"traf", *fragment):
            if any(_number_at(blob, header + 4) == track_id for header, _ in _boxes_named(blob, b"tfhd", *part)):
                packets += sum(_number_at(blob, run + 4) for run, _ in _boxes_named(blob, b"trun", *part))
    return packets


def stated_summary(blob: Blob, file_format: ContainerFormat) -> TrackSummary | None:
    """Return what the header says, or None if its packet count does not match its duration."""
    with open_track(blob, file_format) as track:
        index = track.stream.index_entries
        packets = len(index)
        if packets and index[packets - 1].pos + index[packets - 1].size > blob.size:
            raise truncated(blob, "its last packets are missing")
        backwards = (index[position] for position in reversed(range(packets)))
        for entries in (index, backwards):  # an edit list drops packets at either end
            packets -= sum(1 for _ in takewhile(lambda entry: entry.is_discard, entries))

        frames = list(islice(track.frames(), 2))  # the first may be trimmed
        if not frames:
            return None
        rate = frames[0].sample_rate
        packet_samples = max(frame.samples for frame in frames)
        length = stated_length(track, rate)
        if not agrees(length, packets * packet_samples, rate, packet_samples):
            packets = _packets_in_fragments(blob, track.stream.id)  # FFmpeg has not read the fragments in a "sidx"
        if not agrees(length, packets * packet_samples, rate, packet_samples):
            return None
        return TrackSummary(rate, frames[0].layout.nb_channels, length, codec_of(track.codec))


def stated_length(track: OpenTrack, rate: int) -> int:
    length: int = round((track.stream.duration or 0) * track.stream.time_base * rate)
    return length


def agrees(stated: int, counted: int, rate: int, packet_samples: int) -> bool:
    """Return whether a stated length matches the packets, apart from rounding and the padding in the last packet."""
    slack = _SLACK_SECONDS * rate
    return stated > 0 and -slack <= counted - stated <= slack + packet_samples
