"""WAV in every coding. Uncompressed samples are read directly, and compressed audio goes to its codec's decoder."""

import struct

from wavefeed.audio.decoders.containers import ContainerDecoder
from wavefeed.audio.decoders.decoder import Decoder
from wavefeed.audio.decoders.extent import open_whole
from wavefeed.audio.decoders.header import HEAD_BYTES, Header
from wavefeed.audio.decoders.mp3 import open_mp3
from wavefeed.audio.decoders.pcm import ByteOrder, PcmDecoder
from wavefeed.audio.decoders.riff import codec_tag, wav_header
from wavefeed.audio.decoders.sndfile import sndfile_or_ffmpeg
from wavefeed.errors import Error
from wavefeed.storage.blobs import Blob, BlobPart

_MPEG_TAGS = (0x50, 0x55)
_GSM_TAG = 0x31
_GSM_BLOCK_BYTES = 65
_GSM_BLOCK_SAMPLES = 320
_MAX_RIFF_BYTES = 0xFFFF_FFFF


def open_wav(blob: Blob, head: bytes) -> Decoder | None:
    """Return a decoder for `blob`, which starts with `head`, or None if it is not WAV."""
    header = wav_header(blob, head)
    if header is None:
        return None
    if header.pcm and header.size == blob.size - header.start:  # as in nearly every file
        return PcmDecoder(blob, header.start, header.size, header.pcm)
    return open_whole(blob, header, wav_header, _open_compressed)


def _open_compressed(blob: Blob, header: Header, size: int) -> Decoder:
    audio = BlobPart(blob, header.start, size)
    order: ByteOrder = ">" if blob.read(0, 4) == b"RIFX" else "<"
    tag = codec_tag(header.codec, order)
    if tag in _MPEG_TAGS:
        return open_mp3(audio, audio.read(0, HEAD_BYTES)) or ContainerDecoder(audio, "mp3", "MPEG audio in a WAV")
    decoder = sndfile_or_ffmpeg(_Rewrapped(audio, header.codec, order), "wav", "a compressed WAV")
    if tag == _GSM_TAG:  # libsndfile 1.2 decodes the padding byte of an odd size as one more block, of noise
        decoder.length = min(decoder.length, size // _GSM_BLOCK_BYTES * _GSM_BLOCK_SAMPLES)
    return decoder


class _Rewrapped(Blob):
    """A WAV file of only this audio, with correct sizes, so that other decoders read exactly the audio."""

    def __init__(self, audio: Blob, format_chunk: bytes, order: ByteOrder) -> None:
        fields = struct.Struct(f"{order}4sI")
        padding = bytes(len(format_chunk) % 2)
        chunks = b"WAVE" + fields.pack(b"fmt ", len(format_chunk)) + format_chunk + padding
        size_of_rest = len(chunks) + fields.size + audio.size
        if size_of_rest > _MAX_RIFF_BYTES:
            raise Error(f"{audio.name} holds more than 4 GB of compressed audio. Convert it to FLAC.")
        mark = b"RIFF" if order == "<" else b"RIFX"
        self._head = fields.pack(mark, size_of_rest) + chunks + fields.pack(b"data", audio.size)
        self._audio = audio
        self.name = audio.name
        self.size = len(self._head) + audio.size

    def read(self, offset: int, count: int) -> bytes:
        from_head = self._head[offset : offset + count]
        return from_head + self._audio.read(max(0, offset - len(self._head)), count - len(from_head))

    def identity(self) -> str | None:
        audio = self._audio.identity()
        return audio and f"{audio} rewrapped"
