"""A FLAC file. Its header gives its length. A segment's frames are found by a seek table."""

from collections.abc import Iterator
from functools import cached_property

import soundfile

from wavefeed.audio.decoders import flac_frames
from wavefeed.audio.decoders.decoder import Damaged, Decoder, cut_short, damaged
from wavefeed.audio.decoders.flac_frames import LONGEST_HEADER, MARK, FrameHeader, StreamInfo, frame_header
from wavefeed.audio.decoders.seek_table import Chunks, Points, SeekTable, seek_table
from wavefeed.audio.samples import Samples
from wavefeed.storage.blobs import Blob, BlobPart

_STREAM_INFO = 8  # where it lies, after the mark and its own header
_MOST_BLOCKS = 100_000  # of metadata
_SMALL_BYTES = 1 << 28  # such a file is first tried without a table
_FIXED_SIZE_SYNC = b"\xff\xf8"  # how a frame begins where all have one size
_MOST_FRAME_OVERHEAD = 256  # beyond its samples, with room for a tag after it
_ID3V1_BYTES = 128
_CONVERT = "Convert it with ffmpeg, or remove the row."


def open_flac(blob: Blob, head: bytes) -> "FlacDecoder | None":
    """A decoder for `blob`, which begins with `head`, or None unless it is a FLAC."""
    if not head.startswith(MARK) or head[4:5] not in (b"\x00", b"\x80"):
        return None
    return FlacDecoder(blob, flac_frames.stream_info(blob, head[_STREAM_INFO:]))


class FlacDecoder(Decoder):
    integers = True

    def __init__(self, blob: Blob, info: StreamInfo) -> None:
        self._blob = blob
        self._info = info
        self.rate = info.rate
        self.channels = info.channels
        self.bits = info.bits
        self.length = info.length or int(self._table.samples[-1])

    def read(self, first: int, count: int) -> Samples:
        whole = self._whole() if count == self.length and self._blob.size <= _SMALL_BYTES else None
        if whole is not None:
            return whole
        table = self._table
        before, after = table.around(first, first + count)
        origin = int(table.samples[before])
        frames = table.bytes_between(self._blob, before, after)
        samples = flac_frames.decoded(self._blob, self._info, frames, int(table.samples[after]) - origin)
        return samples[first - origin : first - origin + count]

    def fetch(self, first: int, count: int) -> None:
        self._table.bytes_between(self._blob, *self._table.around(first, first + count))

    def reaches(self, end: int) -> bool:
        """Whether its last frames are whole. libsndfile decodes them, so that a check never waits for the compiler."""
        frames, count = self._last_frame() or self._last_stretch()
        try:
            return len(flac_frames.by_libsndfile(self._blob.name, self._info, frames, count)) == count
        except soundfile.LibsndfileError:
            return False

    @cached_property
    def _table(self) -> SeekTable:
        return seek_table(self._blob, "flac", _table_of)

    def _whole(self) -> Samples | None:
        """All samples with no table, if the kernel finds that the frames give them and end with the file."""
        offset = _first_frame(self._blob)
        frames = self._blob.read(offset, self._blob.size)
        answer = flac_frames.by_kernel(self._info, frames, self.length)
        if answer is None:
            return None
        samples, used = answer
        rest = frames[used:]
        return samples if not rest or (rest.startswith(b"TAG") and len(rest) == _ID3V1_BYTES) else None

    def _last_frame(self) -> tuple[bytes, int] | None:
        """The bytes and the samples of the frame that ends at the declared length, if the file ends with it."""
        info = self._info
        tail_bytes = info.longest_frame * info.channels * (info.bits + 1) // 8 + _MOST_FRAME_OVERHEAD
        tail = self._blob.read(max(0, self._blob.size - tail_bytes), tail_bytes)
        place = len(tail)
        while (place := tail.rfind(_FIXED_SIZE_SYNC, 0, place)) >= 0:
            header = frame_header(tail[place : place + LONGEST_HEADER])
            if header:
                is_last = header.number * info.longest_frame + header.count == self.length
                return (tail[place:], header.count) if is_last else None
        return None

    def _last_stretch(self) -> tuple[bytes, int]:
        """The bytes and the samples between the last two points of the table."""
        table = self._table
        before, after = table.around(self.length - 1, self.length)
        return table.bytes_between(self._blob, before, after), self.length - int(table.samples[before])


def _first_frame(blob: Blob) -> int:
    """The offset of the first frame. A block of metadata begins with a bit that marks the last, a type and a size."""
    offset = len(MARK)
    for _ in range(_MOST_BLOCKS):
        header = blob.read(offset, 4)
        offset += 4 + int.from_bytes(header[1:])
        if offset >= blob.size:
            raise cut_short(blob, "it ends before its first frame")
        if header[0] >> 7:
            return offset
    raise damaged(blob, "its metadata does not end")


def _table_of(blob: Blob) -> SeekTable:
    info = flac_frames.stream_info(blob, blob.read(_STREAM_INFO, flac_frames.STREAM_INFO_BYTES))
    points = Points()
    counted = 0
    for offset, header in _frames(blob):
        if offset >= points.due:
            points.add(counted, offset)
        counted += header.count
    points.add(counted, blob.size)
    comparison = f"its header declares {info.length / info.rate:.2f} s, but it holds {counted / info.rate:.2f} s"
    if counted < info.length:
        raise cut_short(blob, comparison)
    if counted > info.length > 0:
        raise Damaged(f"{blob.name} is longer than it says: {comparison}. {_CONVERT}")
    return points.table({})


def _frames(blob: Blob) -> Iterator[tuple[int, FrameHeader]]:
    """Each frame's offset and header.

    A frame does not give its size. The next is where a header of the same form, with a right checksum, has the next
    number. Audio can look like a header by chance, but hardly like that one.
    """
    chunks = Chunks(blob)
    offset = _first_frame(blob)
    first = chunks.read(offset, LONGEST_HEADER)
    header = frame_header(first)
    if header is None:
        raise damaged(blob, "no frame follows its metadata")
    yield offset, header
    stray: FrameHeader | None = None  # the last that had another number: two in a row are no chance
    candidate: int | None = offset
    while candidate and (candidate := chunks.find(first[:2], candidate + 2)):
        found = frame_header(chunks.read(candidate, LONGEST_HEADER))
        if found is None:
            continue
        if found.number == header.next_number and found.form == header.form:
            offset = candidate
            header = found
            stray = None
            yield offset, header
        elif found.number == 0 and Chunks(BlobPart(blob, offset, candidate - offset)).find(MARK, 0):
            raise Damaged(f"{blob.name} is several FLAC files that were joined end to end. {_CONVERT}")
        elif stray and found.number == stray.next_number and found.form == stray.form:
            raise damaged(blob, f"frames are missing after byte {offset:,}")
        else:
            stray = found
