"""Opus, Vorbis and FLAC in Ogg.

Samples are counted packet by packet. The times that pages give are trusted only for what to trim at the two ends.
"""

from functools import partial

import numpy as np

from wavefeed.audio.decoders import ogg_pages, opus, vorbis
from wavefeed.audio.decoders.containers import ContainerDecoder
from wavefeed.audio.decoders.decoder import GAP_SECONDS, Decoder, cut_short, damaged
from wavefeed.audio.decoders.flac_frames import FlacPackets
from wavefeed.audio.decoders.joined import joined
from wavefeed.audio.decoders.ogg_pages import BEGINS_STREAM, ENDS_STREAM, PacketStream, Page, Run, ordinary_run, pages
from wavefeed.audio.decoders.packets import Codec, PacketDecoder, Packets
from wavefeed.audio.decoders.seek_table import Points, SeekTable, seek_table
from wavefeed.storage.blobs import Blob, BlobPart, MemoryBlob

_FLAC_MARK = b"\x7fFLAC"
_FLAC_STREAM_INFO = 17  # where it lies in the first packet
_CODEC_MARKS = (opus.MARK, vorbis.MARK, _FLAC_MARK)
_PAGES_AT_ONCE = 256
_SMALL_BYTES = 1 << 20
_UNENDED = (
    "Copy it again. If its writer merely left the mark out, `ffmpeg -i FILE -c copy NEW.ogg` adds it. "
    "Or remove the row."
)


def open_ogg(blob: Blob, head: bytes) -> Decoder | None:
    """A decoder for `blob`, which begins with `head`, or None unless it is an Ogg."""
    if not head.startswith(ogg_pages.MARK):
        return None
    links: list[Decoder] = []  # a chained file is several whole ones in a row
    rest = blob
    while rest.size:
        table = seek_table(rest, "ogg", _table_of_link)
        end = table.facts["end"]
        if "stream" in table.facts:
            links.append(_decoder(rest, table))
        else:
            links.append(ContainerDecoder(BlobPart(rest, 0, end), "ogg", "Ogg"))
        rest = BlobPart(blob, blob.size - rest.size + end)
    return joined(blob, links)


def _decoder(blob: Blob, table: SeekTable) -> PacketDecoder:
    codec = _codec(blob, table.arrays["header"].tobytes(), table.arrays["setup"].tobytes())
    rate = codec.source_rate if isinstance(codec, opus.Opus) else codec.clock
    return PacketDecoder(blob, table, partial(_packets_in, blob.name, table.facts["stream"]), codec, rate)


def _codec(blob: Blob, header: bytes, setup: bytes) -> Codec:
    if header.startswith(opus.MARK):
        return opus.Opus(blob, header)
    if header.startswith(vorbis.MARK):
        return vorbis.Vorbis(blob, header, setup)
    return FlacPackets(blob, header[_FLAC_STREAM_INFO:])


def _packets_in(name: str, stream: int, data: bytes) -> Packets:
    run = ordinary_run(data)
    if run is None or run.streams[0] != stream:
        run = PacketStream().ending_on([page for page in pages(MemoryBlob(name, data)) if page.stream == stream])
    return run.packets


def _table_of_clip(blob: Blob) -> SeekTable | None:
    """The table of a small file of one whole stream, in a few steps. None means that it must be read page by page."""
    run = ordinary_run(blob.read(0, blob.size)) if blob.size <= _SMALL_BYTES else None
    if run is None or not run.ended[0] or not run.packets.part(0, 1).as_bytes()[0].startswith(_CODEC_MARKS):
        return None
    if run.flags[0] != BEGINS_STREAM or any(flags & BEGINS_STREAM for flags in run.flags[1:]):
        return None
    return _Stream(blob, run.streams[0]).table_of_whole(run) if run.flags[-1] & ENDS_STREAM else None


def _table_of_link(blob: Blob) -> SeekTable:
    """The table of the first link's first stream in a codec that is known here. Its fact `end` is the link's size."""
    if table := _table_of_clip(blob):
        return table
    last_pages: dict[int, Page] = {}
    stream: _Stream | None = None
    begun = False  # the first pages of all streams come before any other
    end = blob.size
    for page in pages(blob):
        if page.begins_stream and (begun or page.stream in last_pages):
            end = page.offset
            break
        if page.begins_stream:
            if stream is None and page.body.startswith(_CODEC_MARKS):
                stream = _Stream(blob, page.stream)
        else:
            _check_follows(blob, page, last_pages.get(page.stream))
            begun = True
        last_pages[page.stream] = page
        if stream and page.stream == stream.serial:
            stream.add(page)
    needed = [last_pages[stream.serial]] if stream else last_pages.values()
    if not all(page.ends_stream for page in needed):
        raise cut_short(blob, "its last page does not mark the end", _UNENDED)
    return stream.table(end) if stream else Points().table({"end": end})


def _check_follows(blob: Blob, page: Page, before: Page | None) -> None:
    if before is None:
        raise damaged(blob, "the first page of a stream is missing")
    # A recording of a broadcast has the headers, and then at once the page that was on the air.
    tuned_in = before.granule == 0 and page.offset == before.offset + before.size
    if page.number != before.number + 1 and not tuned_in:
        raise damaged(blob, f"page {before.number + 1:,} is missing")


class _Stream:
    """One stream of audio, whose table is made from its pages in turn."""

    def __init__(self, blob: Blob, serial: int) -> None:
        self.serial = serial
        self._blob = blob
        self._packets = PacketStream()
        self._waiting: list[Page] = []
        self._headers: list[bytes] = []
        self._codec: Codec | None = None
        self._points = Points()
        self._last_packet: int | None = None
        """Its first byte."""
        self._lowest_rate = 0
        self._counted = 0
        self._ahead: int | None = None
        """By how much the last page's time was ahead of the count, as in a part of a longer stream."""
        self._early = 0
        """The samples that lie before the time 0."""
        self._late = 0
        """The samples that lie after the time at which the stream ends."""
        self._gap: float | None = None
        self._end = 0

    def add(self, page: Page) -> None:
        self._end = page.offset + page.size
        if self._codec is None:
            self._add_headers(self._packets.ending_on([page]).packets)
            return
        self._waiting.append(page)
        if len(self._waiting) == _PAGES_AT_ONCE:
            self._count_waiting(self._codec)

    def table_of_whole(self, run: Run) -> SeekTable:
        """The table of a stream that has all of its pages in one run."""
        self._end = self._blob.size
        for page, ended in enumerate(run.ended, 1):
            self._add_headers(run.packets.part(len(self._headers), ended))
            if self._codec:
                self._count(self._codec, run.after(page))
                break
        return self.table(self._end)

    def _count_waiting(self, codec: Codec) -> None:
        if self._waiting:
            self._count(codec, self._packets.ending_on(self._waiting))
            self._waiting = []

    def _count(self, codec: Codec, run: Run) -> None:
        totals = codec.counts(run.packets, self._last_packet).cumsum()
        counted_before = self._counted
        ended_before = 0
        for offset, flags, granule, ended in zip(run.offsets, run.flags, run.granules, run.ended, strict=True):
            if offset >= self._points.due:
                self._points.add(self._counted, offset)
            if ended > ended_before:
                count = counted_before + int(totals[ended - 1]) - self._counted
                self._counted += count
                self._note_time(granule, bool(flags & ENDS_STREAM), count)
            ended_before = ended
        if ended_before:
            self._lowest_rate = max(self._lowest_rate, codec.lowest_rate(run.packets))
            self._last_packet = int(run.packets.data[run.packets.starts[-1]])

    def table(self, end: int) -> SeekTable:
        if self._codec is None:
            raise damaged(self._blob, "its headers are not whole")
        self._count_waiting(self._codec)
        self._points.add(self._counted, self._end)
        skip = self._codec.pre_skip if isinstance(self._codec, opus.Opus) else self._early
        keep = max(0, self._counted - skip - self._late)
        facts = {"end": end, "stream": self.serial, "skip": skip, "keep": keep, "lowest_rate": self._lowest_rate}
        header, setup = (np.frombuffer(packet, np.uint8) for packet in self._needed_headers())
        return self._points.table(facts | {"gap": self._gap}, header=header, setup=setup)

    def _add_headers(self, packets: Packets) -> None:
        """Keep the headers that end on one page, and make the codec once they are all there."""
        for packet in packets.as_bytes():
            if self._codec:
                raise damaged(self._blob, "its audio does not begin on a page of its own")
            self._headers.append(packet)
            if self._has_all_headers():
                self._codec = _codec(self._blob, *self._needed_headers())

    def _has_all_headers(self) -> bool:
        first = self._headers[0]
        if first.startswith(opus.MARK):
            return len(self._headers) == 2
        if first.startswith(vorbis.MARK):
            return len(self._headers) == 3
        return len(self._headers) > 1 and self._headers[-1][0] >= 0x80  # FLAC marks its last block of metadata

    def _needed_headers(self) -> tuple[bytes, bytes]:
        first = self._headers[0]
        return first, self._headers[-1] if first.startswith(vorbis.MARK) else b""

    def _note_time(self, granule: int, is_last: bool, count: int) -> None:
        """Compare the time of a page, on which `count` samples end, with the samples so far."""
        ahead = granule - self._counted
        if (
            self._codec
            and self._ahead is not None
            and self._gap is None
            and ahead - self._ahead > GAP_SECONDS * self._codec.clock
        ):
            self._gap = (self._counted - count) / self._codec.clock
        self._late = 0
        if is_last:
            self._late = max(0, (self._ahead or 0) - ahead)
            if self._late > count:
                raise damaged(self._blob, "its last page gives a time before that of the page before")
        elif self._ahead is None:
            self._early = min(max(0, -ahead), count)
        self._ahead = ahead
