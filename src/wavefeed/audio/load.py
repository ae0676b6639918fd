"""From a file to mono float samples, checked against what the file and the caller say they should be."""

import io
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np
import soundfile

from wavefeed.audio.decoder import Decoder, Samples
from wavefeed.audio.mp3 import open_mp3
from wavefeed.audio.ogg import open_ogg
from wavefeed.audio.resample import resample
from wavefeed.audio.sndfile import SndfileDecoder
from wavefeed.audio.wav import open_wav
from wavefeed.errors import Error, real_number, whole_number
from wavefeed.storage.ark import BINARY_MARK, FRAME_SECONDS, matrix_at
from wavefeed.storage.files import open_bytes

TOLERANCE_SECONDS = 0.1  # manifests round their times
_REPLACE = "Replace the file, or remove the row."


def load_audio(
    path: str | os.PathLike[str],
    *,
    rate: int | None = None,
    start: float = 0.0,
    duration: float | None = None,
    channel: int | None = None,
) -> tuple[Samples, int]:
    """Read a WAV, FLAC, MP3, Ogg Vorbis or Opus file, or a segment of it.

    Args:
        path: The file, or `file.ark:offset` for a WAV in a Kaldi archive.
        rate: The rate to resample to, in Hz. None keeps the file's.
        start: Where the segment starts, in seconds.
        duration: How long the segment lasts, in seconds. None reads to the end.
        channel: The channel to take, from 0. None averages all of them.

    Returns:
        One-dimensional float32 samples whose full scale is 1.0, and their rate.
    """
    return load_clip(
        os.fspath(path),
        rate,
        real_number("start", start, least=0),
        None if duration is None else real_number("duration", duration, above=0),
        channel,
    )


def load_clip(
    location: str, rate: int | None, start: float | None, duration: float | None, channel: int | None
) -> tuple[Samples, int]:
    """As `load_audio`, except that without `start` the whole file is read, and must last `duration`."""
    rate = None if rate is None else whole_number("rate", rate, least=1)
    channel = None if channel is None else whole_number("channel", channel, least=0)
    with _decoding(location) as decoder:
        if channel is not None and channel >= decoder.channels:
            raise Error(
                f"there is no channel {channel} in {location}, which has {decoder.channels}. They count from 0."
            )
        first, count = _span(location, decoder, start, duration)
        channels = decoder.read(first, count)
    if not len(channels) or count - len(channels) > decoder.slack_seconds * decoder.rate:
        raise Error(
            f"{location} is damaged or cut short: {len(channels) / decoder.rate:.2f} s could be decoded "
            f"of {count / decoder.rate:.2f} s. {_REPLACE}"
        )
    samples = _mono(channels, channel)
    if not (decoder.integers or np.isfinite(samples).all()):
        raise Error(f"{location} holds NaN or infinite samples. {_REPLACE}")
    samples = resample(samples, decoder.rate, rate or decoder.rate)
    if not len(samples):
        raise Error(f"{location} is too short to give one sample at {rate} Hz. {_REPLACE}")
    return samples, rate or decoder.rate


def probe_seconds(location: str, start: float | None = None) -> float:
    """How long a file, or a matrix of features, lasts from `start` on, by its header where it has one."""
    if matrix := matrix_at(location):
        return matrix.rows * FRAME_SECONDS
    with _decoding(location) as decoder:
        return _span(location, decoder, start, None)[1] / decoder.rate


@contextmanager
def _decoding(location: str) -> Iterator[Decoder]:
    with open_bytes(location) as file:
        try:
            with closing(_decoder(location, file)) as decoder:
                yield decoder
        except soundfile.LibsndfileError as error:
            cause = error.error_string.removeprefix("Error : ").rstrip(".")
            raise Error(f"{location} cannot be decoded: {cause}. {_REPLACE}") from None
        except OSError as error:
            raise Error(f"{location} cannot be read: {error.strerror}.") from None


def _decoder(location: str, file: io.FileIO) -> Decoder:
    head = file.read(512)
    if not head:
        raise Error(f"{location} is an empty file. {_REPLACE}")
    if wav := open_wav(file, head):
        return wav
    if file.name == location:
        return open_mp3(file, head) or open_ogg(file, head) or SndfileDecoder(location)
    if head.startswith(BINARY_MARK):
        raise Error(f"{location} holds a matrix of features, not sound. Give the audio that it was made from.")
    raise Error(f"{location} is neither an uncompressed WAV nor a binary matrix. Check the offset.")


def _span(location: str, decoder: Decoder, start: float | None, duration: float | None) -> tuple[int, int]:
    """The first sample to read, and how many."""
    if not decoder.length:
        raise Error(f"{location} holds no samples. {_REPLACE}")
    seconds, tolerance = decoder.length / decoder.rate, max(TOLERANCE_SECONDS, decoder.slack_seconds)
    if start is None:
        if duration is not None and abs(seconds - duration) > tolerance:
            raise Error(
                f"the duration is {duration:g} s, but {location} lasts {seconds:.2f} s. If the file is whole, correct "
                "the manifest, give the row an offset to make it a segment, or open with columns={'duration': None}."
            )
        return 0, decoder.length
    first = round(min(start, seconds) * decoder.rate)
    if first >= decoder.length:
        raise Error(f"the segment starts at {start:g} s, but {location} lasts {seconds:.2f} s. Correct its times.")
    if duration is None:
        return first, decoder.length - first
    if start + duration > seconds + tolerance:
        raise Error(
            f"the segment ends at {start + duration:g} s, but {location} lasts {seconds:.2f} s. Correct its times."
        )
    count = min(round(duration * decoder.rate), decoder.length - first)
    if not count:
        raise Error(f"the segment lasts {duration:g} s, less than one sample of {location}. Correct its times.")
    return first, count


def _mono(channels: Samples, channel: int | None) -> Samples:
    if channel is not None or channels.shape[1] == 1:
        return np.ascontiguousarray(channels[:, channel or 0])
    total = channels[:, 0] + channels[:, 1]  # NumPy's mean() is many times slower along so short an axis
    for column in channels.T[2:]:
        total += column
    total /= channels.shape[1]
    return total
