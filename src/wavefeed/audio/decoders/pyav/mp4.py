"""MP4 and M4A: the boxes that show a cut or a join, and the length that the header states."""

import struct
from collections.abc import Iterator
from itertools import islice, takewhile

from wavefeed.audio.decoders.decoder import cut_short
from wavefeed.audio.decoders.marks import offsets_of
from wavefeed.audio.decoders.pyav.codecs import codec_of
from wavefeed.audio.decoders.pyav.outline import Spans, spans_between
from wavefeed.audio.decoders.pyav.packet_table import Summary
from wavefeed.audio.decoders.pyav.track import Format, Track, open_track
from wavefeed.storage.blobs import Blob

_BOX = struct.Struct(">I4sQ")  # its size, its name, and a longer size if the first is 1
_SLACK_SECONDS = 0.1
_LARGEST_FILE_TYPE_BYTES = 256


def mp4_files(blob: Blob) -> Spans:
    """The files that were joined to make `blob`, if only one."""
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
            raise cut_short(blob, f"it ends within its {name.decode()!r} box")
        if overshoots and name == b"mdat" and b"moov" not in seen:
            raise cut_short(blob, "it ends before its 'moov' box, without which no packet can be found")
        if size >= 8 and (not overshoots or name == b"mdat") and name.isascii():
            seen.add(name)
            offset += size
        else:  # a tag or junk, which another file may follow
            offset = _next_file(blob, offset + 1)
    return spans_between(starts, blob.size)


def _box_at(blob: Blob, offset: int) -> tuple[int, bytes]:
    size, name, long_size = _BOX.unpack(blob.read(offset, _BOX.size).ljust(_BOX.size, b"\0"))
    if size == 0 and name == b"mdat":
        return blob.size - offset, name
    return long_size if size == 1 else size, name


def _next_file(blob: Blob, offset: int) -> int:
    """The offset of the first "ftyp" box from `offset` on, or else the end of `blob`."""
    for name in offsets_of(blob, b"ftyp", offset + 4):
        if 16 <= _number_at(blob, name - 4) <= _LARGEST_FILE_TYPE_BYTES:
            return name - 4
    return blob.size


def _number_at(blob: Blob, offset: int) -> int:
    return int.from_bytes(blob.read(offset, 4))


def _boxes_named(blob: Blob, wanted: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The start and the end of the body of each such box among those from `start` to `end`."""
    while start + 8 <= end:
        size, name = _box_at(blob, start)
        if size < 8:
            return
        if name == wanted:
            yield start + 8, min(start + size, end)
        start += size


def _packets_in_fragments(blob: Blob, track_id: int) -> int:
    """A track's part of a fragment ("traf") has a header ("tfhd") that names it, and runs ("trun") of packets."""
    packets = 0
    for fragment in _boxes_named(blob, b"moof", 0, blob.size):
        for part in _boxes_named(blob, b"traf", *fragment):
            if any(_number_at(blob, header + 4) == track_id for header, _ in _boxes_named(blob, b"tfhd", *part)):
                packets += sum(_number_at(blob, run + 4) for run, _ in _boxes_named(blob, b"trun", *part))
    return packets


def stated_summary(blob: Blob, form: Format) -> Summary | None:
    """What the header says, or None if the number of its packets does not bear out its duration."""
    with open_track(blob, form) as track:
        index = track.stream.index_entries
        packets = len(index)
        if packets and index[packets - 1].pos + index[packets - 1].size > blob.size:
            raise cut_short(blob, "its last packets are missing")
        backwards = (index[number] for number in reversed(range(packets)))
        for entries in (index, backwards):  # an edit list leaves out packets at either end
            packets -= sum(1 for _ in takewhile(lambda entry: entry.is_discard, entries))

        frames = list(islice(track.frames(), 2))  # the first may be trimmed
        if not frames:
            return None
        rate = frames[0].sample_rate
        each = max(frame.samples for frame in frames)
        length = stated_length(track, rate)
        if not agrees(length, packets * each, rate, each):
            packets = _packets_in_fragments(blob, track.stream.id)  # FFmpeg has not read those that a "sidx" lists
        if not agrees(length, packets * each, rate, each):
            return None
        return Summary(rate, frames[0].layout.nb_channels, length, codec_of(track.codec))


def stated_length(track: Track, rate: int) -> int:
    length: int = round((track.stream.duration or 0) * track.stream.time_base * rate)
    return length


def agrees(stated: int, counted: int, rate: int, packet_samples: int) -> bool:
    """Whether a stated length is that of the packets, but for rounding and for the padding in the last."""
    slack = _SLACK_SECONDS * rate
    return stated > 0 and -slack <= counted - stated <= slack + packet_samples
