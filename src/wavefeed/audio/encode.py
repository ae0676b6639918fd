"""Encoding samples as a file, and guessing a file's suffix from its first bytes."""

import io

import numpy as np
import soundfile

from wavefeed.audio.samples import Samples
from wavefeed.errors import Error

CODECS = {"flac": ("FLAC", None), "wav": ("WAV", None), "opus": ("OGG", "OPUS"), "mp3": ("MP3", None)}
_SUFFIX_BY_MAGIC = {
    b"RIFF": "wav",
    b"RF64": "wav",
    b"fLaC": "flac",
    b"OggS": "ogg",
    b"NIST": "sph",
    b"FORM": "aiff",
    b".snd": "au",
    b"\x1aE\xdf\xa3": "webm",
}
_MAX_PEAK = 1.5  # resampling and lossy decoding of loud audio reach about this multiple of full scale
_BLOCK = 1 << 16  # libsndfile's Ogg encoders can overflow the stack on a long write


def encoded(samples: Samples, rate: int, codec: str, *, exact: bool = False) -> bytes:
    """Encode `samples`, shaped (samples) or (channels, samples), and return the bytes of the file.

    FLAC and WAV get 16 bits. With `exact`, if 16 bits would lose precision, FLAC gets 24 bits and WAV gets floats.
    """
    if np.abs(samples).max() > _MAX_PEAK:
        raise Error(f"its samples exceed {_MAX_PEAK:g} times full scale, and would be clipped. Scale them down.")
    file_format, subtype = CODECS[codec]
    channels = len(samples) if samples.ndim == 2 else 1
    samples = np.ascontiguousarray(samples.T)
    values = samples
    if codec in ("flac", "wav"):
        rounded = np.clip(np.rint(samples * 32768), -32768, 32767)
        if exact and (rounded != samples * 32768).any():
            subtype = "PCM_24" if codec == "flac" else "FLOAT"
        else:
            values = rounded.astype(np.int16)
    file = io.BytesIO()
    try:
        with soundfile.SoundFile(file, "w", rate, channels, subtype, format=file_format) as sound:
            for first in range(0, len(values), _BLOCK):
                sound.write(values[first : first + _BLOCK])
    except soundfile.LibsndfileError as error:
        what, options = ("it", "rate") if channels == 1 else (f"{channels} channels", "rate or codec")
        raise Error(
            f"{codec} cannot hold {what} at {rate} Hz ({error.error_string}) Choose another {options}."
        ) from None
    return file.getvalue()


def suffix_of(head: bytes) -> str | None:
    """Return the usual suffix of a file that begins with these 64 bytes."""
    if b"OpusHead" in head:
        return "opus"
    if head[4:8] == b"ftyp":
        return "m4a"
    is_layer_3_frame = len(head) >= 2 and head[0] == 0xFF and head[1] & 0xE6 == 0xE2
    if head.startswith(b"ID3") or is_layer_3_frame:
        return "mp3"
    return _SUFFIX_BY_MAGIC.get(head[:4])
