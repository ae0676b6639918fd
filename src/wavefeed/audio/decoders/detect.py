"""Detecting the format of the file at a location, and opening its decoder."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import soundfile

from wavefeed import limits
from wavefeed.audio.decoders import id3
from wavefeed.audio.decoders.containers import open_container
from wavefeed.audio.decoders.decoder import REPLACE_FIX, Decoder, Unsupported
from wavefeed.audio.decoders.flac import open_flac
from wavefeed.audio.decoders.matroska import open_matroska
from wavefeed.audio.decoders.mp3 import open_mp3, open_mp3_after_other_bytes
from wavefeed.audio.decoders.ogg import open_ogg
from wavefeed.audio.decoders.piped import PipedDecoder
from wavefeed.audio.decoders.sndfile import SndfileDecoder, open_sndfile
from wavefeed.audio.decoders.wav import open_wav
from wavefeed.errors import Error
from wavefeed.storage.access import Location, located
from wavefeed.storage.addresses import is_command, shown
from wavefeed.storage.ark import BINARY_MARK, NUMPY_MARK
from wavefeed.storage.blobs import Blob, BlobPart
from wavefeed.storage.files import open_blob
from wavefeed.storage.pipes import parse_pipe

_HEAD_BYTES = 512
_KALDIIO_MAGIC = b"AUDIO"
_FORMATS = (open_flac, open_mp3, open_ogg, open_matroska, open_container, open_sndfile)


@contextmanager
def decoding(location: str, *, whole: bool) -> Iterator[Decoder]:
    """Open the decoder for `location`, as a context manager. `whole` says that the whole file will be read."""
    try:
        with ExitStack() as stack:
            piped = _piped(stack, located(location), whole) if is_command(location) else None
            yield piped or _opened(stack, location, whole)
    except soundfile.LibsndfileError as error:
        cause = error.error_string.removeprefix("Error : ").rstrip(".")
        raise Error(f"{shown(location)} cannot be decoded: {cause}. {REPLACE_FIX}") from None
    except OSError as error:
        raise Error(f"{shown(location)} cannot be read: {error.strerror}.") from None


def _piped(stack: ExitStack, command: Location, whole: bool) -> Decoder | None:
    """Return a decoder that gives the output of `command` without running it, or None if the command must run."""
    pipe = parse_pipe(command)
    if pipe is None:
        return None
    file = pipe.file_of(command)
    is_uncut = not pipe.start and pipe.seconds is None and pipe.samples is None
    try:
        return PipedDecoder(_opened(stack, file, whole and is_uncut), pipe)
    except (Unsupported, soundfile.LibsndfileError):
        if command.access.allow_commands:
            return None
        raise


def _opened(stack: ExitStack, location: str, whole: bool) -> Decoder:
    blob = stack.enter_context(open_blob(location, whole=whole))
    decoder = stack.enter_context(closing(_decoder(blob)))
    decoder.name = blob.name
    decoder.blob = blob
    _check_declared(blob, decoder.channels, limits.CHANNELS, "channels")
    _check_declared(blob, decoder.rate, limits.RATE, "Hz")
    return decoder


def _check_declared(blob: Blob, declared: int, limit: int, unit: str) -> None:
    if declared > limit:
        raise Error(f"{blob.name} declares {declared:,} {unit}, past the limit of {limit:,}. {REPLACE_FIX}")


def _in_kaldiio_entry(blob: Blob, head: bytes) -> Blob:
    """Return the file in an entry of ESPnet's flac.ark or wav.ark.

    The entry has the magic bytes, one byte with the width of the size field, the size, and then the file.
    """
    size_offset = len(_KALDIIO_MAGIC) + 1
    start = size_offset + int.from_bytes(head[size_offset - 1 : size_offset])
    size = int.from_bytes(head[size_offset:start], "little")
    if not size or start + size > blob.size:
        raise Error(f"{blob.name}: the ark ends within this audio. Copy it again.", kind="cut_audio")
    return BlobPart(blob, start, size)


def _decoder(blob: Blob) -> Decoder:
    """Return the decoder for the format that the first bytes of `blob` show."""
    head = blob.read(0, _HEAD_BYTES)
    if not head:
        raise Error(f"{blob.name} is an empty file. {REPLACE_FIX}")
    if blob.open_ended and head.startswith(_KALDIIO_MAGIC):
        blob = _in_kaldiio_entry(blob, head)
        head = blob.read(0, _HEAD_BYTES)
    while tag_bytes := id3.tag_size(head):
        blob = BlobPart(blob, tag_bytes)
        head = blob.read(0, _HEAD_BYTES)
    wav = open_wav(blob, head)
    if wav:
        return wav
    if head.startswith(NUMPY_MARK) or (blob.open_ended and head.startswith(BINARY_MARK)):
        raise Error(f"{blob.name} holds a matrix of features, not audio. Give the audio that it was made from.")
    if blob.open_ended:
        raise Error(f"{blob.name} is neither an uncompressed WAV nor a binary matrix. Check the offset.")
    for open_format in _FORMATS:
        decoder = open_format(blob, head)
        if decoder:
            return decoder
    return open_mp3_after_other_bytes(blob) or SndfileDecoder(blob)
