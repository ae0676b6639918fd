"""The shapes: the forms in which the big speech corpora ship their audio."""

from typing import NamedTuple

from benchmarks.loaders import BATCH_SECONDS

LHOTSE = "Lhotse 1.33"
LHOTSE_2 = "Lhotse 2.0"
DALI = "DALI"
SPDL = "SPDL"


class Codec(NamedTuple):
    suffix: str
    command: str
    """The encoder's command, from the WAV file `{source}` to `{target}`."""


class Shape(NamedTuple):
    title: str
    codec: Codec
    rate: int
    peers: tuple[str, ...]
    """Those that can read it. DALI has no MP3, and only SPDL can seek in WebM."""
    file_minutes: int | None = None
    """The length of the files that the rows are segments of, or None if each row is a whole file."""
    channels: int = 1
    in_tar: bool = False
    hours: float = 1.5
    """The audio of one epoch, which fills at least 30 batches."""
    batch_seconds: float = BATCH_SECONDS


def _ffmpeg(suffix: str, options: str) -> Codec:
    return Codec(suffix, f"ffmpeg -nostdin -loglevel error -y -i {{source}} {options} {{target}}")


_WAV = _ffmpeg("wav", "-c:a pcm_s16le")
_FLAC = Codec("flac", "flac --silent --force --output-name {target} {source}")
_VORBIS = _ffmpeg("ogg", "-c:a libvorbis")
_OPUS = _ffmpeg("opus", "-c:a libopus -b:a 32k")
_WEBM = _ffmpeg("webm", "-c:a libopus -b:a 96k")
_MP3_32 = _ffmpeg("mp3", "-c:a libmp3lame -b:a 32k")
_MP3_64 = _ffmpeg("mp3", "-c:a libmp3lame -b:a 64k")
_MP3_128 = _ffmpeg("mp3", "-c:a libmp3lame -b:a 128k")

_ALL = (LHOTSE, DALI, SPDL)
_NOT_DALI = (LHOTSE, SPDL)

# Lhotse reads a long MP3 so slowly that 30 batches of the usual size would take it up to minutes.
_PODCAST = Shape(
    "44.1 kHz MP3 segments", _MP3_128, 44_100, _NOT_DALI, file_minutes=20, channels=2, hours=0.3, batch_seconds=40
)

COMMON_SHAPES = {
    "opus-segments": Shape("Ogg Opus segments", _OPUS, 16_000, _ALL, file_minutes=20),
    "opus-clips": Shape("Ogg Opus clips", _OPUS, 16_000, _ALL),
    "flac-segments": Shape("FLAC segments", _FLAC, 16_000, _ALL, file_minutes=20),
    "vorbis-segments": Shape("Vorbis segments", _VORBIS, 16_000, _ALL, file_minutes=20),
    "mp3-24k-clips": Shape("24 kHz MP3 clips", _MP3_32, 24_000, _NOT_DALI),
    "mp3-48k-clips": Shape("48 kHz MP3 clips", _MP3_64, 48_000, _NOT_DALI),
    "mp3-segments": _PODCAST,
    # Lhotse 2.0 decodes, resamples and extracts with the code of 1.33, so it runs where the rest counts most.
    "wav-segments": Shape("24 kHz WAV segments", _WAV, 24_000, (*_ALL, LHOTSE_2), file_minutes=20),
}
"""The eight over which the mean ratio to Lhotse is taken."""

HOUR_SHAPES = {
    "webm-hour": Shape("Segments of a 1 h WebM in a tar", _WEBM, 48_000, (SPDL,), 60, channels=2, in_tar=True),
    "mp3-hour": _PODCAST._replace(title="Segments of a 1 h MP3", file_minutes=60),
}

SHAPES = COMMON_SHAPES | HOUR_SHAPES
