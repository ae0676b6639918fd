"""A FLAC file. Its header gives its length. A segment's frames are found by a seek table, or by a search."""

from collections.abc import Iterator
from functools import cached_property

import soundfile

from wavefeed.audio.decoders import flac_frames, flac_search, id3
from wavefeed.audio.decoders.decoder import Damaged, Decoder, cut_short, damaged
from wavefeed.audio.decoders.flac_frames import LONGEST_HEADER, MARK, FrameHeader, StreamInfo, frame_header
from wavefeed.audio.decoders.flac_search import Frame
from wavefeed.audio.decoders.seek_table import Chunks, Points, SeekTable, seek_table
from wavefeed.audio.samples import Samples
from wavefeed.storage.blobs import Blob, BlobPart

_STREAM_INFO = 8  # where it lies, after the mark and its own header
_MOST_BLOCKS = 100_000  # of metadata
_SMALL_BYTES = 1 << 28  # such a file is first tried without a table
_MOST_SAMPLES_A_BYTE = 64  # silence can give more, but so can a false header, which only the table shows
_LEAST_SEARCHED_BYTES = 1 << 20
_POINT_BYTES = 1 << 11  # most frames get a point, so a segment decodes none in vain
_USE_THE_PARTS = "Use those files, or remove the row."  # converting it would lose the frames at the join
_CONVERT = "Convert it to WAV with ffmpeg, or remove the row."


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
        whole = self._whole() if count == self.length else None
        if whole is not None:
            return whole
        before, after = self._frames_around(first, first + count)
        frames = self._blob.stretch(before.offset, after.offset - before.offset)
        samples = flac_frames.decoded(self._blob, self._info, frames, after.sample - before.sample)
        return samples[first - before.sample :][:count]

    def fetch(self, first: int, count: int) -> None:
        before, after = self._frames_around(first, first + count)
        self._blob.stretch(before.offset, after.offset - before.offset)

    def reaches(self, end: int) -> bool:
        """Whether its last frame is whole. A library decodes it, so that a check never waits for the compiler."""
        last = flac_search.last_frame(self._blob, self._info) or self._by_table(self.length - 1, self.length)[0]
        frames = self._blob.stretch(last.offset, self._blob.size)
        count = self.length - last.sample
        try:
            return len(flac_frames.by_library(self._blob.name, self._info, frames, count)) == count
        except soundfile.LibsndfileError:
            return False

    def _frames_around(self, first: int, stop: int) -> tuple[Frame, Frame]:
        """A table takes the whole file to make, so a long remote file is searched instead, unless it is odd."""
        blob = self._blob
        if blob.is_remote and blob.size > _LEAST_SEARCHED_BYTES:
            found = flac_search.frames_around(blob, self._info, _first_frame(blob), first, stop)
            if found:
                return found
        return self._by_table(first, stop)

    def _by_table(self, first: int, stop: int) -> tuple[Frame, Frame]:
        table = self._table
        before, after = (Frame(int(table.offsets[n]), int(table.samples[n])) for n in table.around(first, stop))
        return before, after

    @cached_property
    def _table(self) -> SeekTable:
        return seek_table(self._blob, "flac", _table_of)

    def _whole(self) -> Samples | None:
        """All samples with no table, if the kernel finds that the frames give them and end with the file."""
        size = self._blob.size
        if size > _SMALL_BYTES or self.length * self.channels > _MOST_SAMPLES_A_BYTE * size:
            return None
        offset = _first_frame(self._blob)
        frames = self._blob.read(offset, size)
        answer = flac_frames.by_kernel(self._info, frames, self.length)
        if answer is None:
            return None
        samples, used = answer
        rest = frames[used:]
        return samples if not rest or (rest.startswith(b"TAG") and len(rest) == id3.V1_BYTES) else None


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
    points = Points(_POINT_BYTES)
    counted = 0
    for offset, header in _frames(blob):
        if offset >= points.due:
            points.add(counted, offset)
        counted += header.samples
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
            raise Damaged(f"{blob.name} is several FLAC files that were joined end to end. {_USE_THE_PARTS}")
        elif stray and found.number == stray.next_number and found.form == stray.form:
            raise damaged(blob, f"frames are missing after byte {offset:,}")
        else:
            stray = found
