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
from wavefeed.audio.decoders.decoder import Decoder, check_size, truncated
from wavefeed.audio.decoders.extent import open_whole
from wavefeed.audio.decoders.header import Header
from wavefeed.audio.decoders.sphere import sphere_header
from wavefeed.audio.samples import Samples
from wavefeed.storage.blobs import Blob, BlobPart, FileBlob, GuardedFile, MemoryBlob

_UNKNOWN_LENGTH = 2**62  # libsndfile reports 2**63 - 1 for a stream that declares no length, as FLAC may
_INT16_STEP = np.float32(1 / 32768)
_SMALL_BYTES = 1 << 22  # a file part up to this size is read at once, to avoid a Python call for each buffer
_BLOCK = 2**22  # limits each read, so that a wrong header cannot cause a huge allocation
_UNRECOGNISED = 1  # libsndfile's number for that error
_MPEG = re.compile(rb"\xff[\xe0-\xff]")
# In these codings, each sample depends on all earlier ones. In them, libsndfile's seek fails or is wrong.
_UNSEEKABLE_CODINGS = ("GSM", "G72", "DWVW", "NMS", "VOX", "DPCM")
# libsndfile reads what is left of a truncated file, and reports the truncation only in its log.
_WRONG_SIZE_IN_LOG = re.compile(r"^ *(?:data|SSND|BODY) *: (\d+) \(should be (\d+)\)", re.MULTILINE)
_TRUNCATED_IN_LOG = re.compile(r"seems to be (?:a )?truncated", re.IGNORECASE)

_FORMATS = (  # the reader of its header, FFmpeg's name for it, and ours
    (aiff_header, "aiff", "AIFF"),
    (au_header, "au", "AU"),
    (caf_header, "caf", "CAF"),
    (sphere_header, "nistsphere", "SPHERE"),
)


def open_sndfile(blob: Blob, head: bytes) -> Decoder | None:
    """Return a decoder for `blob`, which starts with `head`, or None if it is MPEG or unknown to libsndfile."""
    for read_header, kind, title in _FORMATS:
        header = read_header(blob, head)
        if header:
            return open_whole(blob, header, read_header, partial(_open_compressed, kind=kind, title=title))
    if _MPEG.match(head):
        return None
    if blob.path and blob.path.lower().endswith(".mp3"):  # hide the name, because libsndfile would trust the suffix
        blob = BlobPart(blob, 0)
    try:
        decoder = SndfileDecoder(blob)
    except soundfile.LibsndfileError as error:
        if error.code == _UNRECOGNISED:
            return None
        raise
    if decoder.is_truncated():
        decoder.close()
        raise truncated(blob, "its header declares more audio than it holds")
    return decoder


def sndfile_or_ffmpeg(blob: Blob, kind: str, title: str) -> Decoder:
    """Return libsndfile's decoder for `blob` if it has one, or else FFmpeg's for the format `kind`."""
    try:
        return SndfileDecoder(blob)
    except soundfile.LibsndfileError:
        return ContainerDecoder(blob, kind, title)


def _open_compressed(blob: Blob, header: Header, size: int, kind: str, title: str) -> Decoder:
    if header.chunk_format is None:  # a decoder would take tags after the audio for more of it
        blob = BlobPart(blob, 0, header.start + size)
    return sndfile_or_ffmpeg(blob, kind, title)


class _SoundFile(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        # soundfile seeks after every read of a seekable file. That is slow, fails at the end of a FLAC of unknown
        # length, and makes the MP3 decoder forget its bit reservoir. An explicit seek() works all the same.
        return False


class SndfileDecoder(Decoder):
    """A file that libsndfile decodes. A file that declares no length is decoded once to count it, and never seeks."""

    _stream: _SoundFile

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._open()
        self.rate = self._stream.samplerate
        self.channels = self._stream.channels
        self.length = self._stream.frames
        self.integers = self._stream.subtype == "PCM_16"  # NumPy converts these faster than libsndfile does
        self.bits = 16 if self.integers else None
        self._length_was_counted = self.length >= _UNKNOWN_LENGTH
        self._can_seek = not self._length_was_counted and not self._stream.subtype.startswith(_UNSEEKABLE_CODINGS)
        if self._length_was_counted:
            self._at_start = False
            self.length = self._skip(self.length)

    def read(self, first: int, count: int) -> Samples:
        point = first if self._can_seek else 0
        if not point and not self._at_start:
            self.close()
            self._open()
        self._at_start = False
        with self._checked():
            if point:
                self._stream.seek(point)
            odd = (first - point) % 2  # some codings store two samples per byte, and cannot stop between them
            self._skip(first - point - odd)
            return self._decode(odd + count)[odd:]

    def reaches(self, end: int) -> bool:
        try:
            return self._length_was_counted or super().reaches(end)
        except soundfile.LibsndfileError:
            return False

    def is_truncated(self) -> bool:
        """Return whether libsndfile found less audio than the header declares."""
        log = self._stream.extra_info
        if _TRUNCATED_IN_LOG.search(log):
            return True
        return any(int(declared) > int(present) + 1 for declared, present in _WRONG_SIZE_IN_LOG.findall(log))

    def close(self) -> None:
        self._stream.close()

    def _open(self) -> None:
        self._file = GuardedFile(self._blob)
        self._at_start = True
        with self._checked():
            self._stream = _SoundFile(self._source())

    def _source(self) -> str | io.BytesIO | GuardedFile:
        """Return the bytes in the form that libsndfile reads fastest."""
        blob = self._blob
        if blob.path:
            return blob.path
        is_cheap_to_read = isinstance(blob, MemoryBlob) or (isinstance(blob, FileBlob) and blob.size <= _SMALL_BYTES)
        return io.BytesIO(blob.read(0, blob.size)) if is_cheap_to_read else self._file

    @contextmanager
    def _checked(self) -> Iterator[None]:
        """Report a failed read of the blob, not the error that the missing bytes caused in libsndfile."""
        try:
            yield
        finally:
            self._file.check()

    def _skip(self, count: int) -> int:
        """Decode and discard up to `count` samples, and return how many there were."""
        max_count = _BLOCK // self.channels
        done = 0
        with self._checked():
            while done < count:
                got = len(self._stream.read(min(count - done, max_count), "int16"))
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
