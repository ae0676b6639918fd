"""A FLAC file. The header gives its length. A seek table or a search finds the frames of a segment."""

from collections.abc import Iterator
from functools import cached_property

import soundfile

from wavefeed.audio.decoders import flac_frames, flac_search, id3
from wavefeed.audio.decoders.decoder import Damaged, Decoder, damaged, truncated
from wavefeed.audio.decoders.flac_frames import MAGIC, MAX_HEADER_BYTES, FrameHeader, StreamInfo, frame_header
from wavefeed.audio.decoders.flac_search import FramePosition
from wavefeed.audio.decoders.seek_table import SeekTable, SeekTableBuilder, SequentialReader, seek_table
from wavefeed.audio.samples import Samples
from wavefeed.storage.blobs import Blob, BlobPart

_STREAM_INFO_OFFSET = 8  # after the magic bytes and the block's header
_MAX_BLOCKS = 100_000  # of metadata
_SMALL_BYTES = 1 << 28  # a file up to this size is first tried without a seek table
_MAX_SAMPLES_PER_BYTE = 64  # silence can exceed this, but so can a wrong header, which only the table shows
_MIN_SEARCHED_BYTES = 1 << 20
_POINT_BYTES = 1 << 11  # most frames get a point, so a segment decodes no unneeded frames
_USE_THE_PARTS = "Use the original files, or remove the row."  # converting would lose the frames at the join
_CONVERT = "Convert it to WAV with ffmpeg, or remove the row."


def open_flac(blob: Blob, head: bytes) -> "FlacDecoder | None":
    """Return a decoder for `blob`, which starts with `head`, or None if it is not FLAC."""
    if not head.startswith(MAGIC) or head[4:5] not in (b"\x00", b"\x80"):
        return None
    return FlacDecoder(blob, flac_frames.stream_info(blob, head[_STREAM_INFO_OFFSET:]))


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
        frames = self._blob.read_range(before.offset, after.offset - before.offset)
        samples = flac_frames.decoded(self._blob, self._info, frames, after.sample - before.sample)
        return samples[first - before.sample :][:count]

    def fetch(self, first: int, count: int) -> None:
        before, after = self._frames_around(first, first + count)
        self._blob.read_range(before.offset, after.offset - before.offset)

    def reaches(self, end: int) -> bool:
        """Return whether the last frame is complete. A library decodes it, so a check never waits for the compiler."""
        last = flac_search.last_frame(self._blob, self._info) or self._by_table(self.length - 1, self.length)[0]
        frames = self._blob.read_range(last.offset, self._blob.size)
        count = self.length - last.sample
        try:
            return len(flac_frames.by_library(self._blob.name, self._info, frames, count)) == count
        except soundfile.LibsndfileError:
            return False

    def _frames_around(self, first: int, stop: int) -> tuple[FramePosition, FramePosition]:
        """Return two frames that enclose these samples.

        Building a seek table reads the whole file. So a long remote file is searched instead, if the search works.
        """
        blob = self._blob
        if blob.is_remote and blob.size > _MIN_SEARCHED_BYTES:
            found = flac_search.frames_around(blob, self._info, _first_frame(blob), first, stop)
            if found:
                return found
        return self._by_table(first, stop)

    def _by_table(self, first: int, stop: int) -> tuple[FramePosition, FramePosition]:
        table = self._table
        before, after = (FramePosition(int(table.offsets[n]), int(table.samples[n])) for n in table.around(first, stop))
        return before, after

    @cached_property
    def _table(self) -> SeekTable:
        return seek_table(self._blob, "flac", _table_of)

    def _whole(self) -> Samples | None:
        """Decode the whole file without a seek table. Return None unless the kernel's frames end with the file."""
        size = self._blob.size
        if size > _SMALL_BYTES or self.length * self.channels > _MAX_SAMPLES_PER_BYTE * size:
            return None
        offset = _first_frame(self._blob)
        frames = self._blob.read(offset, size)
        result = flac_frames.by_kernel(self._info, frames, self.length)
        if result is None:
            return None
        samples, used = result
        rest = frames[used:]
        return samples if not rest or (rest.startswith(b"TAG") and len(rest) == id3.V1_BYTES) else None


def _first_frame(blob: Blob) -> int:
    """Return the offset of the first frame. A metadata block starts with a last-block bit, a type and a size."""
    offset = len(MAGIC)
    for _ in range(_MAX_BLOCKS):
        header = blob.read(offset, 4)
        offset += 4 + int.from_bytes(header[1:])
        if offset >= blob.size:
            raise truncated(blob, "it ends before its first frame")
        if header[0] >> 7:
            return offset
    raise damaged(blob, "its metadata does not end")


def _table_of(blob: Blob) -> SeekTable:
    info = flac_frames.stream_info(blob, blob.read(_STREAM_INFO_OFFSET, flac_frames.STREAM_INFO_BYTES))
    points = SeekTableBuilder(_POINT_BYTES)
    counted = 0
    for offset, header in _frames(blob):
        if offset >= points.next_offset:
            points.add(counted, offset)
        counted += header.samples
    points.add(counted, blob.size)
    comparison = f"its header declares {info.length / info.rate:.2f} s, but it holds {counted / info.rate:.2f} s"
    if counted < info.length:
        raise truncated(blob, comparison)
    if counted > info.length > 0:
        raise Damaged(f"{blob.name} is longer than declared: {comparison}. {_CONVERT}")
    return points.table({})


def _frames(blob: Blob) -> Iterator[tuple[int, FrameHeader]]:
    """Yield each frame's offset and header.

    A frame does not store its size. The next frame starts at a header that has the same format, a valid checksum, and
    the next number. Audio data can look like a header by chance, but almost never passes all three tests.
    """
    reader = SequentialReader(blob)
    offset = _first_frame(blob)
    first = reader.read(offset, MAX_HEADER_BYTES)
    header = frame_header(first)
    if header is None:
        raise damaged(blob, "no frame follows its metadata")
    yield offset, header
    stray: FrameHeader | None = None  # the last header out of sequence; two consecutive ones mean lost frames
    candidate: int | None = offset
    while candidate and (candidate := reader.find(first[:2], candidate + 2)):
        found = frame_header(reader.read(candidate, MAX_HEADER_BYTES))
        if found is None:
            continue
        if found.number == header.next_number and found.format_codes == header.format_codes:
            offset = candidate
            header = found
            stray = None
            yield offset, header
        elif found.number == 0 and SequentialReader(BlobPart(blob, offset, candidate - offset)).find(MAGIC, 0):
            raise Damaged(f"{blob.name} is several FLAC files that were joined end to end. {_USE_THE_PARTS}")
        elif stray and found.number == stray.next_number and found.format_codes == stray.format_codes:
            raise damaged(blob, f"frames are missing after byte {offset:,}")
        else:
            stray = found
