"""AIFF, AU, CAF, SPHERE and whatever else libsndfile reads."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import soundfile

from wavefeed.audio.decoders.aiff import aiff_header
from wavefeed.audio.decoders.au import au_header
from wavefeed.audio.decoders.caf import caf_header
from wavefeed.audio.decoders.containers import ContainerDecoder
from wavefeed.audio.decoders.decoder import Decoder, check_size, cut_short
from wavefeed.audio.decoders.extent import open_whole
from wavefeed.audio.decoders.header import Header
from wavefeed.audio.decoders.sphere import sphere_header
from wavefeed.audio.samples import Samples
from wavefeed.storage.blobs import Blob, BlobPart, FileBlob, GuardedFile, MemoryBlob

_UNKNOWN_LENGTH = 2**62  # libsndfile reports 2**63 - 1 for a stream that declares no length, as FLAC may
_INT16_STEP = np.float32(1 / 32768)
_SMALL_BYTES = 1 << 22  # such a part of a file is read at once, rather than by a call into Python for each buffer
_BLOCK = 2**22  # so that a false header cannot ask for a vast allocation
_UNRECOGNISED = 1  # libsndfile's number for that error
_MPEG = re.compile(rb"\xff[\xe0-\xff]")
# Each sample of these codings depends on all before it. libsndfile refuses to seek in them, or lands wrongly.
_READ_FROM_THE_TOP = ("GSM", "G72", "DWVW", "NMS", "VOX", "DPCM")
# libsndfile reads as much of a cut file as there is, and says so only in its log.
_WRONG_SIZE_IN_LOG = re.compile(r"^ *(?:data|SSND|BODY) *: (\d+) \(should be (\d+)\)", re.MULTILINE)
_CUT_IN_LOG = re.compile(r"seems to be (?:a )?truncated", re.IGNORECASE)

_FORMATS = (  # the reader of its header, FFmpeg's name for it, and ours
    (aiff_header, "aiff", "AIFF"),
    (au_header, "au", "AU"),
    (caf_header, "caf", "CAF"),
    (sphere_header, "nistsphere", "SPHERE"),
)


def open_sndfile(blob: Blob, head: bytes) -> Decoder | None:
    """A decoder for `blob`, which begins with `head`, or None if it is MPEG or libsndfile does not recognise it."""
    for read_header, kind, title in _FORMATS:
        header = read_header(blob, head)
        if header:
            return open_whole(blob, header, read_header, partial(_open_compressed, kind=kind, title=title))
    if _MPEG.match(head):
        return None
    if blob.path and blob.path.lower().endswith(".mp3"):  # libsndfile would believe the name, so it is not told
        blob = BlobPart(blob, 0)
    try:
        decoder = SndfileDecoder(blob)
    except soundfile.LibsndfileError as error:
        if error.code == _UNRECOGNISED:
            return None
        raise
    if decoder.is_cut():
        decoder.close()
        raise cut_short(blob, "its header declares more audio than it holds")
    return decoder


def sndfile_or_ffmpeg(blob: Blob, kind: str, title: str) -> Decoder:
    """libsndfile's decoder for `blob` if it has one, or else that of the format that FFmpeg calls `kind`."""
    try:
        return SndfileDecoder(blob)
    except soundfile.LibsndfileError:
        return ContainerDecoder(blob, kind, title)


def _open_compressed(blob: Blob, header: Header, size: int, kind: str, title: str) -> Decoder:
    if header.chunking is None:  # a decoder would take tags after the audio for more of it
        blob = BlobPart(blob, 0, header.start + size)
    return sndfile_or_ffmpeg(blob, kind, title)


class _Stream(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        # soundfile seeks after every read of a seekable file. That is slow, fails at the end of a FLAC of unknown
        # length, and makes the MP3 decoder forget its bit reservoir. An explicit seek() works all the same.
        return False


class SndfileDecoder(Decoder):
    """A file that libsndfile decodes. One that declares no length is decoded once to find it, and never seeks."""

    _stream: _Stream

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._open()
        self.rate = self._stream.samplerate
        self.channels = self._stream.channels
        self.length = self._stream.frames
        self.integers = self._stream.subtype == "PCM_16"  # NumPy converts these faster than libsndfile does
        self.bits = 16 if self.integers else None
        self._counted = self.length >= _UNKNOWN_LENGTH
        self._seeks = not self._counted and not self._stream.subtype.startswith(_READ_FROM_THE_TOP)
        if self._counted:
            self._at_top = False
            self.length = self._skip(self.length)

    def read(self, first: int, count: int) -> Samples:
        point = first if self._seeks else 0
        if not point and not self._at_top:
            self.close()
            self._open()
        self._at_top = False
        with self._checked():
            if point:
                self._stream.seek(point)
            odd = (first - point) % 2  # some codings keep two samples in a byte, and cannot stop between them
            self._skip(first - point - odd)
            return self._decode(odd + count)[odd:]

    def reaches(self, end: int) -> bool:
        try:
            return self._counted or super().reaches(end)
        except soundfile.LibsndfileError:
            return False

    def is_cut(self) -> bool:
        """Whether libsndfile found less audio than the header declares."""
        log = self._stream.extra_info
        if _CUT_IN_LOG.search(log):
            return True
        return any(int(declared) > int(present) + 1 for declared, present in _WRONG_SIZE_IN_LOG.findall(log))

    def close(self) -> None:
        self._stream.close()

    def _open(self) -> None:
        self._file = GuardedFile(self._blob)
        self._at_top = True
        with self._checked():
            self._stream = _Stream(self._source())

    def _source(self) -> str | io.BytesIO | GuardedFile:
        """The fastest form in which libsndfile can be given the bytes."""
        blob = self._blob
        if blob.path:
            return blob.path
        at_hand = isinstance(blob, MemoryBlob) or (isinstance(blob, FileBlob) and blob.size <= _SMALL_BYTES)
        return io.BytesIO(blob.read(0, blob.size)) if at_hand else self._file

    @contextmanager
    def _checked(self) -> Iterator[None]:
        """A fault in fetching the bytes comes before whatever libsndfile made of their absence."""
        try:
            yield
        finally:
            self._file.check()

    def _skip(self, count: int) -> int:
        """Decode up to `count` samples without keeping them, and say how many there were."""
        most = _BLOCK // self.channels
        done = 0
        with self._checked():
            while done < count:
                got = len(self._stream.read(min(count - done, most), "int16"))
                if not got:
                    break
                done += got
                check_size(self._blob.name, done * self.channels)
        return done

    def _decode(self, count: int) -> Samples:
        dtype = "int16" if self.integers else "float32"
        blocks = []
        while True:
            blocks.append(self._stream.read(min(count, _BLOCK), dtype, always_2d=True))
            count -= _BLOCK
            if count <= 0 or len(blocks[-1]) < _BLOCK:
                break
        samples: Samples = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
        return samples * _INT16_STEP if self.integers else samples
