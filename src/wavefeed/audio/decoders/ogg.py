"""Opus, Vorbis and FLAC in Ogg.

Samples are counted packet by packet. The times in the pages only decide what to trim at both ends, and show gaps.
"""

from functools import partial

import numpy as np

from wavefeed.audio.decoders import ogg_pages, opus, vorbis
from wavefeed.audio.decoders.containers import ContainerDecoder
from wavefeed.audio.decoders.decoder import GAP_SECONDS, Decoder, damaged, truncated
from wavefeed.audio.decoders.flac_frames import FlacPackets
from wavefeed.audio.decoders.joined import joined
from wavefeed.audio.decoders.ogg_pages import (
    BEGINS_STREAM,
    ENDS_STREAM,
    PacketStream,
    Page,
    PageRun,
    pages,
    run_by_kernel,
)
from wavefeed.audio.decoders.packets import PacketCodec, PacketDecoder, Packets
from wavefeed.audio.decoders.seek_table import SeekTable, SeekTableBuilder, seek_table
from wavefeed.storage.blobs import Blob, BlobPart, MemoryBlob

_FLAC_MAGIC = b"\x7fFLAC"
_FLAC_STREAM_INFO_OFFSET = 17  # in the first packet
_CODEC_MAGICS = (opus.MAGIC, vorbis.MAGIC, _FLAC_MAGIC)
_PAGES_AT_ONCE = 256
_SMALL_BYTES = 1 << 20
_MISSING_END_FIX = (
    "Copy it again. If only the end mark is missing, add it with `ffmpeg -i FILE -c copy NEW.ogg`. Or remove the row."
)


def open_ogg(blob: Blob, head: bytes) -> Decoder | None:
    """Return a decoder for `blob`, which starts with `head`, or None if it is not Ogg."""
    if not head.startswith(ogg_pages.MAGIC):
        return None
    links: list[Decoder] = []  # a chained file is several complete files, called links, in a row
    rest = blob
    while rest.size:
        table = seek_table(rest, "ogg", _table_of_link)
        end = table.metadata["end"]
        if "stream" in table.metadata:
            links.append(_decoder(rest, table))
        else:
            links.append(ContainerDecoder(BlobPart(rest, 0, end), "ogg", "Ogg"))
        rest = BlobPart(blob, blob.size - rest.size + end)
    return joined(blob, links)


def _decoder(blob: Blob, table: SeekTable) -> PacketDecoder:
    codec = _codec(blob, table.arrays["header"].tobytes(), table.arrays["setup"].tobytes())
    rate = codec.source_rate if isinstance(codec, opus.Opus) else codec.clock
    return PacketDecoder(blob, table, partial(_packets_in, blob.name, table.metadata["stream"]), codec, rate)


def _codec(blob: Blob, header: bytes, setup: bytes) -> PacketCodec:
    if header.startswith(opus.MAGIC):
        return opus.Opus(blob, header)
    if header.startswith(vorbis.MAGIC):
        return vorbis.Vorbis(blob, header, setup)
    return FlacPackets(blob, header[_FLAC_STREAM_INFO_OFFSET:])


def _packets_in(name: str, stream: int, data: bytes) -> Packets:
    run = run_by_kernel(data)
    if run is None or run.streams[0] != stream:
        run = PacketStream().ending_on([page for page in pages(MemoryBlob(name, data)) if page.stream == stream])
    return run.packets


def _table_of_small_file(blob: Blob) -> SeekTable | None:
    """Quickly build the table of a small file with one complete stream. Return None if it must be read page by page."""
    run = run_by_kernel(blob.read(0, blob.size)) if blob.size <= _SMALL_BYTES else None
    if run is None or not run.ended[0] or not run.packets.part(0, 1).as_bytes()[0].startswith(_CODEC_MAGICS):
        return None
    if run.flags[0] != BEGINS_STREAM or any(flags & BEGINS_STREAM for flags in run.flags[1:]):
        return None
    return _StreamScan(blob, run.streams[0]).table_of_whole(run) if run.flags[-1] & ENDS_STREAM else None


def _table_of_link(blob: Blob) -> SeekTable:
    """Return the table of the first link's first stream in a codec that we know, with the link's size as `end`."""
    if table := _table_of_small_file(blob):
        return table
    last_pages: dict[int, Page] = {}
    stream: _StreamScan | None = None
    begun = False  # the first pages of all streams come before any other
    end = blob.size
    for page in pages(blob):
        if page.begins_stream and (begun or page.stream in last_pages):
            end = page.offset
            break
        if page.begins_stream:
            if stream is None and page.body.startswith(_CODEC_MAGICS):
                stream = _StreamScan(blob, page.stream)
        else:
            _check_follows(blob, page, last_pages.get(page.stream))
            begun = True
        last_pages[page.stream] = page
        if stream and page.stream == stream.serial:
            stream.add(page)
    needed = [last_pages[stream.serial]] if stream else last_pages.values()
    if not all(page.ends_stream for page in needed):
        raise truncated(blob, "its last page does not mark the end", _MISSING_END_FIX)
    return stream.table(end) if stream else SeekTableBuilder().table({"end": end})


def _check_follows(blob: Blob, page: Page, before: Page | None) -> None:
    if before is None:
        raise damaged(blob, "the first page of a stream is missing")
    # A recording of a live broadcast has the headers, directly followed by the page that was then on the air.
    joined_broadcast = before.granule == 0 and page.offset == before.offset + before.size
    if page.number != before.number + 1 and not joined_broadcast:
        raise damaged(blob, f"page {before.number + 1:,} is missing")


class _StreamScan:
    """One pass over the pages of an audio stream, which builds its seek table."""

    def __init__(self, blob: Blob, serial: int) -> None:
        self.serial = serial
        self._blob = blob
        self._packets = PacketStream()
        self._pending: list[Page] = []
        self._headers: list[bytes] = []
        self._codec: PacketCodec | None = None
        self._points = SeekTableBuilder()
        self._last_packet_byte: int | None = None
        """The first byte of the last packet that was counted."""
        self._lowest_rate = 0
        self._counted = 0
        self._ahead: int | None = None
        """The last page's time minus the samples counted. It is positive in an excerpt of a longer stream."""
        self._trim_start = 0
        """The number of samples before time 0."""
        self._trim_end = 0
        """The number of samples after the stream's end time."""
        self._gap: float | None = None
        self._end = 0

    def add(self, page: Page) -> None:
        self._end = page.offset + page.size
        if self._codec is None:
            self._add_headers(self._packets.ending_on([page]).packets)
            return
        self._pending.append(page)
        if len(self._pending) == _PAGES_AT_ONCE:
            self._count_pending(self._codec)

    def table_of_whole(self, run: PageRun) -> SeekTable:
        """Return the table of a stream whose pages are all in `run`."""
        self._end = self._blob.size
        for page, ended in enumerate(run.ended, 1):
            self._add_headers(run.packets.part(len(self._headers), ended))
            if self._codec:
                self._count(self._codec, run.after(page))
                break
        return self.table(self._end)

    def _count_pending(self, codec: PacketCodec) -> None:
        if self._pending:
            self._count(codec, self._packets.ending_on(self._pending))
            self._pending = []

    def _count(self, codec: PacketCodec, run: PageRun) -> None:
        totals = codec.counts(run.packets, self._last_packet_byte).cumsum()
        counted_before = self._counted
        ended_before = 0
        for offset, flags, granule, ended in zip(run.offsets, run.flags, run.granules, run.ended, strict=True):
            if offset >= self._points.next_offset:
                self._points.add(self._counted, offset)
            if ended > ended_before:
                count = counted_before + int(totals[ended - 1]) - self._counted
                self._counted += count
                self._check_time(granule, bool(flags & ENDS_STREAM), count)
            ended_before = ended
        if ended_before:
            self._lowest_rate = max(self._lowest_rate, codec.lowest_rate(run.packets))
            self._last_packet_byte = int(run.packets.data[run.packets.starts[-1]])

    def table(self, end: int) -> SeekTable:
        if self._codec is None:
            raise damaged(self._blob, "its headers are incomplete")
        self._count_pending(self._codec)
        self._points.add(self._counted, self._end)
        skip = self._codec.pre_skip if isinstance(self._codec, opus.Opus) else self._trim_start
        keep = max(0, self._counted - skip - self._trim_end)
        metadata = {"end": end, "stream": self.serial, "skip": skip, "keep": keep, "lowest_rate": self._lowest_rate}
        header, setup = (np.frombuffer(packet, np.uint8) for packet in self._needed_headers())
        return self._points.table(metadata | {"gap": self._gap}, header=header, setup=setup)

    def _add_headers(self, packets: Packets) -> None:
        """Store the header packets that end on one page, and create the codec once all have arrived."""
        for packet in packets.as_bytes():
            if self._codec:
                raise damaged(self._blob, "its audio does not begin on a new page")
            self._headers.append(packet)
            if self._has_all_headers():
                self._codec = _codec(self._blob, *self._needed_headers())

    def _has_all_headers(self) -> bool:
        first = self._headers[0]
        if first.startswith(opus.MAGIC):
            return len(self._headers) == 2
        if first.startswith(vorbis.MAGIC):
            return len(self._headers) == 3
        return len(self._headers) > 1 and self._headers[-1][0] >= 0x80  # FLAC marks its last block of metadata

    def _needed_headers(self) -> tuple[bytes, bytes]:
        first = self._headers[0]
        return first, self._headers[-1] if first.startswith(vorbis.MAGIC) else b""

    def _check_time(self, granule: int, is_last: bool, count: int) -> None:
        """Compare the time of a page, on which `count` samples end, with the samples counted so far."""
        ahead = granule - self._counted
        if (
            self._codec
            and self._ahead is not None
            and self._gap is None
            and ahead - self._ahead > GAP_SECONDS * self._codec.clock
        ):
            self._gap = (self._counted - count) / self._codec.clock
        self._trim_end = 0
        if is_last:
            self._trim_end = max(0, (self._ahead or 0) - ahead)
            if self._trim_end > count:
                raise damaged(self._blob, "its last page has an earlier time than the previous page")
        elif self._ahead is None:
            self._trim_start = min(max(0, -ahead), count)
        self._ahead = ahead
