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
from wavefeed.audio.decoders.ogg_pages import Packets, Page, pages
from wavefeed.audio.decoders.packets import Codec, PacketDecoder
from wavefeed.audio.decoders.seek_table import Points, SeekTable, seek_table
from wavefeed.storage.blobs import Blob, BlobPart, MemoryBlob

_FLAC_MARK = b"\x7fFLAC"
_FLAC_STREAM_INFO = 17  # where it lies in the first packet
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


def _packets_in(name: str, stream: int, data: bytes) -> list[bytes]:
    packets = Packets()
    own_pages = (page for page in pages(MemoryBlob(name, data)) if page.stream == stream)
    return [packet for page in own_pages for packet in packets.ending_on(page)]


def _table_of_link(blob: Blob) -> SeekTable:
    """The table of the first link's first stream in a codec that is known here. Its fact `end` is the link's size."""
    last_pages: dict[int, Page] = {}
    stream: _Stream | None = None
    begun = False  # the first pages of all streams come before any other
    end = blob.size
    for page in pages(blob):
        if page.begins_stream and (begun or page.stream in last_pages):
            end = page.offset
            break
        if page.begins_stream:
            if stream is None and page.body.startswith((opus.MARK, vorbis.MARK, _FLAC_MARK)):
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
        self._packets = Packets()
        self._headers: list[bytes] = []
        self._codec: Codec | None = None
        self._points = Points()
        self._last_packet: bytes | None = None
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
        packets = self._packets.ending_on(page)
        self._end = page.offset + page.size
        if self._codec and page.offset >= self._points.due:
            self._points.add(self._counted, page.offset)
        if not self._codec or self._last_packet is None:
            packets = self._without_headers(packets)
            if packets and not self._points.due:  # the audio begins on the page of the last header
                raise damaged(self._blob, "its audio does not begin on a page of its own")
        if packets and self._codec:
            count = sum(self._codec.counts(packets, self._last_packet))
            self._lowest_rate = max(self._lowest_rate, self._codec.lowest_rate(packets))
            self._last_packet = packets[-1]
            self._counted += count
            self._note_time(page, count)

    def table(self, end: int) -> SeekTable:
        if self._codec is None:
            raise damaged(self._blob, "its headers are not whole")
        self._points.add(self._counted, self._end)
        skip = self._codec.pre_skip if isinstance(self._codec, opus.Opus) else self._early
        keep = max(0, self._counted - skip - self._late)
        facts = {"end": end, "stream": self.serial, "skip": skip, "keep": keep, "lowest_rate": self._lowest_rate}
        header, setup = (np.frombuffer(packet, np.uint8) for packet in self._needed_headers())
        return self._points.table(facts | {"gap": self._gap}, header=header, setup=setup)

    def _without_headers(self, packets: list[bytes]) -> list[bytes]:
        """Keep the headers among these packets, and make the codec once they are all there."""
        while packets and self._codec is None:
            self._headers.append(packets.pop(0))
            if self._has_all_headers():
                self._codec = _codec(self._blob, *self._needed_headers())
        return packets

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

    def _note_time(self, page: Page, count: int) -> None:
        """Compare the time of a page, on which `count` samples end, with the samples so far."""
        ahead = page.granule - self._counted
        if (
            self._codec
            and self._ahead is not None
            and self._gap is None
            and ahead - self._ahead > GAP_SECONDS * self._codec.clock
        ):
            self._gap = (self._counted - count) / self._codec.clock
        self._late = 0
        if page.ends_stream:
            self._late = max(0, (self._ahead or 0) - ahead)
            if self._late > count:
                raise damaged(self._blob, "its last page gives a time before that of the page before")
        elif self._ahead is None:
            self._early = min(max(0, -ahead), count)
        self._ahead = ahead
