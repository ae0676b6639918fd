"""The formats that FFmpeg demuxes: M4A, MP4, AAC, Matroska, WebM, shorten-compressed SPHERE, and some rarer ones."""

import re
from collections.abc import Callable
from functools import partial

from wavefeed.audio.decoders import matroska_walk
from wavefeed.audio.decoders.decoder import Decoder
from wavefeed.audio.decoders.joined import joined
from wavefeed.audio.decoders.pyav.adts import adts_files, is_adts
from wavefeed.audio.decoders.pyav.asf import ASF_MAGIC, asf_files
from wavefeed.audio.decoders.pyav.avi import avi_files
from wavefeed.audio.decoders.pyav.file_ranges import ByteRanges, check_count, files_by_magic
from wavefeed.audio.decoders.pyav.mp4 import mp4_files, stated_summary
from wavefeed.audio.decoders.pyav.mpegts import is_mpegts, mpegts_files
from wavefeed.audio.decoders.pyav.packet_table import TrackSummary
from wavefeed.audio.decoders.pyav.track import ContainerFormat
from wavefeed.audio.decoders.pyav.track_decoder import TrackDecoder
from wavefeed.audio.decoders.seek_table import SeekTable, SeekTableBuilder, seek_table
from wavefeed.audio.decoders.sphere import SPHERE_MAGIC
from wavefeed.audio.samples import Samples
from wavefeed.storage.blobs import Blob, BlobPart

_AMR_MAGIC = b"#!AMR"


def _matches(pattern: bytes) -> Callable[[Blob, bytes], bool]:
    return lambda _, head: re.match(pattern, head, re.DOTALL) is not None


def _is_shorten(blob: Blob, head: bytes) -> bool:
    return head.startswith(SPHERE_MAGIC) and b"embedded-shorten" in blob.read(0, 1024)


_RECOGNISED = (
    (_matches(rb"....(ftyp|moov)|\0\0\0\x08(wide|free)....mdat"), ContainerFormat("mp4", "M4A or MP4")),
    (_matches(re.escape(matroska_walk.MAGIC)), ContainerFormat("matroska", "WebM or Matroska")),
    (_is_shorten, ContainerFormat("nistsphere", "shorten-compressed SPHERE")),
    (is_adts, ContainerFormat("aac", "AAC")),
    (_matches(_AMR_MAGIC + rb"(-WB)?\n"), ContainerFormat("amr", "AMR")),
    (_matches(re.escape(ASF_MAGIC)), ContainerFormat("asf", "WMA")),
    (_matches(rb"\x0b\x77...[\x00-\x57]"), ContainerFormat("ac3", "AC-3")),  # the sixth byte begins with a version
    (_matches(rb"\x0b\x77...[\x58-\x87]"), ContainerFormat("eac3", "E-AC-3")),
    (_matches(rb"wvpk"), ContainerFormat("wv", "WavPack")),
    (_matches(rb"RIFF....AVI "), ContainerFormat("avi", "AVI")),
    (_matches(rb"\xff[\xf4-\xf7\xfc-\xff][\x10-\xef]"), ContainerFormat("mp3", "MPEG audio")),  # layers I and II
    (is_mpegts, ContainerFormat("mpegts", "MPEG-TS")),
)
_FILES_IN: dict[str, Callable[[Blob], ByteRanges]] = {
    "mp4": mp4_files,
    "matroska": matroska_walk.matroska_files,
    "nistsphere": partial(files_by_magic, magic=SPHERE_MAGIC),
    "aac": adts_files,
    "amr": partial(files_by_magic, magic=_AMR_MAGIC),
    "asf": asf_files,
    "avi": avi_files,
    "mpegts": mpegts_files,
}


def open_container(blob: Blob, head: bytes) -> "ContainerDecoder | None":
    """Return a decoder for `blob`, which starts with `head`, or None if it has none of these formats."""
    for recognises, file_format in _RECOGNISED:
        if recognises(blob, head):
            return ContainerDecoder(blob, file_format.kind, file_format.title)
    return None


class ContainerDecoder(Decoder):
    """The first audio track of a container that FFmpeg calls `kind`, or of each of several concatenated ones."""

    slack_seconds = TrackDecoder.slack_seconds

    def __init__(self, blob: Blob, kind: str, title: str) -> None:
        self._tracks = joined(blob, _tracks_in(blob, ContainerFormat(kind, title)))
        self.rate = self._tracks.rate
        self.channels = self._tracks.channels
        self.length = self._tracks.length

    def read(self, first: int, count: int) -> Samples:
        return self._tracks.read(first, count)

    def fetch(self, first: int, count: int) -> None:
        self._tracks.fetch(first, count)

    def reaches(self, end: int) -> bool:
        return self._tracks.reaches(end)

    def first_gap(self) -> float | None:
        return self._tracks.first_gap()


def _tracks_in(blob: Blob, file_format: ContainerFormat) -> list[TrackDecoder]:
    if file_format.kind not in _FILES_IN:
        return [TrackDecoder(blob, file_format)]
    outline = seek_table(blob, f"{file_format.kind} outline", partial(_find_files, file_format=file_format)).metadata
    if outline["summary"]:
        return [TrackDecoder(blob, file_format, TrackSummary.from_json(outline["summary"]))]
    tracks = [TrackDecoder(BlobPart(blob, start, size), file_format) for start, size in outline["files"]]
    for track in tracks[:-1]:
        track.drop_slack()
    return tracks


def _find_files(blob: Blob, file_format: ContainerFormat) -> SeekTable:
    """Return a table of the files in `blob`. For a single MP4 it has the header's summary too, so probing is cheap."""
    files = _FILES_IN[file_format.kind](blob) or [(0, blob.size)]
    check_count(blob, files)
    summary = stated_summary(blob, file_format) if file_format.kind == "mp4" and len(files) == 1 else None
    return SeekTableBuilder().table({"files": files, "summary": summary})
