"""What FFmpeg reads for us: M4A and MP4, AAC, Matroska and WebM, shorten-compressed SPHERE, and some rarer formats."""

import re
from collections.abc import Callable
from functools import partial

from wavefeed.audio.decoders import matroska_walk
from wavefeed.audio.decoders.decoder import Decoder
from wavefeed.audio.decoders.joined import joined
from wavefeed.audio.decoders.pyav.adts import adts_files, is_adts
from wavefeed.audio.decoders.pyav.asf import ASF_MARK, asf_files
from wavefeed.audio.decoders.pyav.avi import avi_files
from wavefeed.audio.decoders.pyav.mp4 import mp4_files, stated_summary
from wavefeed.audio.decoders.pyav.mpegts import is_mpegts, mpegts_files
from wavefeed.audio.decoders.pyav.outline import Spans, check_count, files_by_mark
from wavefeed.audio.decoders.pyav.packet_table import Summary
from wavefeed.audio.decoders.pyav.track import Format
from wavefeed.audio.decoders.pyav.track_decoder import TrackDecoder
from wavefeed.audio.decoders.seek_table import Points, SeekTable, seek_table
from wavefeed.audio.decoders.sphere import SPHERE_MARK
from wavefeed.audio.samples import Samples
from wavefeed.storage.blobs import Blob, BlobPart

_AMR_MARK = b"#!AMR"


def _begins(pattern: bytes) -> Callable[[Blob, bytes], bool]:
    return lambda _, head: re.match(pattern, head, re.DOTALL) is not None


def _is_shorten(blob: Blob, head: bytes) -> bool:
    return head.startswith(SPHERE_MARK) and b"embedded-shorten" in blob.read(0, 1024)


_RECOGNISED = (
    (_begins(rb"....(ftyp|moov)|\0\0\0\x08(wide|free)....mdat"), Format("mp4", "M4A or MP4")),
    (_begins(re.escape(matroska_walk.MARK)), Format("matroska", "WebM or Matroska")),
    (_is_shorten, Format("nistsphere", "shorten-compressed SPHERE")),
    (is_adts, Format("aac", "AAC")),
    (_begins(_AMR_MARK + rb"(-WB)?\n"), Format("amr", "AMR")),
    (_begins(re.escape(ASF_MARK)), Format("asf", "WMA")),
    (_begins(rb"\x0b\x77...[\x00-\x57]"), Format("ac3", "AC-3")),  # the sixth byte begins with a version
    (_begins(rb"\x0b\x77...[\x58-\x87]"), Format("eac3", "E-AC-3")),
    (_begins(rb"wvpk"), Format("wv", "WavPack")),
    (_begins(rb"RIFF....AVI "), Format("avi", "AVI")),
    (_begins(rb"\xff[\xf4-\xf7\xfc-\xff][\x10-\xef]"), Format("mp3", "MPEG audio")),  # layers I and II
    (is_mpegts, Format("mpegts", "MPEG-TS")),
)
_FILES_IN: dict[str, Callable[[Blob], Spans]] = {
    "mp4": mp4_files,
    "matroska": matroska_walk.matroska_files,
    "nistsphere": partial(files_by_mark, mark=SPHERE_MARK),
    "aac": adts_files,
    "amr": partial(files_by_mark, mark=_AMR_MARK),
    "asf": asf_files,
    "avi": avi_files,
    "mpegts": mpegts_files,
}


def open_container(blob: Blob, head: bytes) -> "ContainerDecoder | None":
    """A decoder for `blob`, which begins with `head`, or None unless it is one of these."""
    for recognises, form in _RECOGNISED:
        if recognises(blob, head):
            return ContainerDecoder(blob, form.kind, form.title)
    return None


class ContainerDecoder(Decoder):
    """The first audio track of a container that FFmpeg calls `kind`, or of each of several that were joined."""

    slack_seconds = TrackDecoder.slack_seconds

    def __init__(self, blob: Blob, kind: str, title: str) -> None:
        self._tracks = joined(blob, _tracks_in(blob, Format(kind, title)))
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


def _tracks_in(blob: Blob, form: Format) -> list[TrackDecoder]:
    if form.kind not in _FILES_IN:
        return [TrackDecoder(blob, form)]
    outline = seek_table(blob, f"{form.kind} outline", partial(_outline, form=form)).facts
    if outline["summary"]:
        return [TrackDecoder(blob, form, Summary.from_json(outline["summary"]))]
    tracks = [TrackDecoder(BlobPart(blob, start, size), form) for start, size in outline["files"]]
    for track in tracks[:-1]:
        track.drop_slack()
    return tracks


def _outline(blob: Blob, form: Format) -> SeekTable:
    """The files in `blob`, and a lone MP4's summary. That comes from its header, so probing it reads little else."""
    files = _FILES_IN[form.kind](blob) or [(0, blob.size)]
    check_count(blob, files)
    summary = stated_summary(blob, form) if form.kind == "mp4" and len(files) == 1 else None
    return Points().table({"files": files, "summary": summary})
