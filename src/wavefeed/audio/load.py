"""From a file to mono float samples, checked against what the file and the caller say they should be."""

import math
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from wavefeed.audio.decoders.decoder import REPLACE, Decoder, check_size
from wavefeed.audio.decoders.detect import decoding
from wavefeed.audio.resample import resample
from wavefeed.audio.samples import Samples
from wavefeed.errors import Error, real_number, whole_number
from wavefeed.storage.access import Access, Location
from wavefeed.storage.ark import FRAME_SECONDS, matrix_at
from wavefeed.timing import count_audio, stage

TOLERANCE_SECONDS = 0.1  # manifests round their times
_SKETCH_BYTES = 512


def load_audio(
    path: str | os.PathLike[str],
    *,
    rate: int | None = None,
    start: float = 0.0,
    duration: float | None = None,
    channel: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> tuple[Samples, int]:
    """Read an audio file, or a segment of it.

    Args:
        path: A path, a URL, or any other location that a manifest may give.
        rate: The rate to resample to, in Hz. None keeps the file's.
        start: Where the segment starts, in seconds.
        duration: How long the segment lasts, in seconds. None reads to the end.
        channel: The channel to take, from 0. None averages all of them.
        storage_options: As for `wavefeed.open`.

    Returns:
        One-dimensional float32 samples whose full scale is 1.0, and their rate.
    """
    location, start = os.fspath(path), real_number("start", start, least=0)
    return load_clip(
        location if storage_options is None else Location(location, Access(storage_options)),
        rate,
        start if start or duration is not None else None,
        None if duration is None else real_number("duration", duration, above=0),
        channel,
    )


class Excerpt(NamedTuple):
    place: float
    """From 0, at the start of a clip, to 1, at its end."""
    seconds: float


def load_clip(
    location: str,
    rate: int | None,
    start: float | None,
    duration: float | None,
    channel: int | None,
    excerpt: Excerpt | None = None,
) -> tuple[Samples, int]:
    """As `load_audio`, except that without `start` the whole file is read, and must last `duration`."""
    rate = None if rate is None else whole_number("rate", rate, least=1)
    channel = None if channel is None else whole_number("channel", channel, least=0)
    with stage("decode"), decoding(location, whole=start is None and not excerpt) as decoder:
        _check_channel(decoder, channel)
        first, count = _span(decoder, start, duration)
        if excerpt and (spare := count - math.ceil(excerpt.seconds * decoder.rate)) > 0:
            first, count = first + int(excerpt.place * (spare + 1)), count - spare
        rate = rate or decoder.converted_rate or decoder.rate
        check_size(decoder.name, max(count * decoder.channels, count * rate // decoder.rate))
        channels = decoder.read(first, count)
    if not len(channels) or count - len(channels) > decoder.slack_seconds * decoder.rate:
        raise Error(
            f"{decoder.name} is damaged or cut short: {len(channels) / decoder.rate:.2f} s could be decoded "
            f"of {count / decoder.rate:.2f} s. {REPLACE}",
            kind="cut_audio",
        )
    samples = _mono(channels, channel)
    if not (decoder.integers or np.isfinite(samples).all()):
        raise Error(f"{decoder.name} holds NaN or infinite samples. {REPLACE}", kind="nan_samples")
    narrowest = min(rate, decoder.converted_rate or rate)  # what a pipe's lower rate has lost stays lost
    count_audio(len(samples) / decoder.rate)
    with stage("resample"):
        samples = resample(resample(samples, decoder.rate, narrowest), narrowest, rate)
    if not len(samples):
        raise Error(f"{decoder.name} is too short to give one sample at {rate} Hz. {REPLACE}")
    return samples, rate


class Inspection(NamedTuple):
    seconds: float
    rate: int
    channels: int
    sketch: bytes
    """Equal for equal parts of equal files, and seldom otherwise."""


def inspect_clip(location: str, start: float | None, duration: float | None, channel: int | None) -> Inspection:
    """Raise whatever `load_clip` would that a file's header and its end can show."""
    with decoding(location, whole=False) as decoder:
        _check_channel(decoder, channel)
        (first, count), blob = _span(decoder, start, duration), decoder.blob
        if not decoder.reaches(first + count):
            raise Error(f"{decoder.name} is cut short: its end cannot be decoded. {REPLACE}", kind="cut_audio")
        spots = [] if blob.open_ended else [blob.read(blob.size * share // 3, _SKETCH_BYTES) for share in (1, 2)]
        sketch = ascii((first, count, channel, decoder.length, location if blob.open_ended else None)).encode()
        return Inspection(
            count / decoder.rate, decoder.converted_rate or decoder.rate, decoder.channels, b"".join([sketch, *spots])
        )


def probe_seconds(location: str, start: float | None = None) -> float:
    """How long a file, or a matrix of features, lasts from `start` on, by its header where it has one."""
    if matrix := matrix_at(location):
        return matrix.rows * FRAME_SECONDS
    with decoding(location, whole=False) as decoder:
        return _span(decoder, start, None)[1] / decoder.rate


def _check_channel(decoder: Decoder, channel: int | None) -> None:
    if channel is not None and channel >= decoder.channels:
        raise Error(
            f"there is no channel {channel} in {decoder.name}, which has {decoder.channels}. They count from 0.",
            kind="segment_out_of_range",
        )


def _span(decoder: Decoder, start: float | None, duration: float | None) -> tuple[int, int]:
    """The first sample to read, and how many."""
    if not decoder.length:
        raise Error(f"{decoder.name} holds no samples. {REPLACE}")
    seconds, tolerance = decoder.length / decoder.rate, max(TOLERANCE_SECONDS, decoder.slack_seconds)
    if start is None:
        if duration is not None and abs(seconds - duration) > tolerance:
            raise Error(
                f"the duration is {duration:g} s, but {decoder.name} lasts {seconds:.2f} s. If the file is whole, "
                "correct the manifest, give the row an offset to make it a segment, or open with "
                "columns={'duration': None}.",
                kind="wrong_duration",
            )
        return 0, decoder.length
    first = round(min(start, seconds) * decoder.rate)
    if first >= decoder.length:
        raise Error(
            f"the segment starts at {start:g} s, but {decoder.name} lasts {seconds:.2f} s. Correct its times.",
            kind="segment_out_of_range",
        )
    if duration is None:
        return first, decoder.length - first
    if start + duration > seconds + tolerance:
        raise Error(
            f"the segment ends at {start + duration:g} s, but {decoder.name} lasts {seconds:.2f} s. Correct its times.",
            kind="segment_out_of_range",
        )
    count = min(round(duration * decoder.rate), decoder.length - first)
    if not count:
        raise Error(
            f"the segment lasts {duration:g} s, less than one sample of {decoder.name}. Correct its times.",
            kind="segment_out_of_range",
        )
    return first, count


def _mono(channels: Samples, channel: int | None) -> Samples:
    if channel is not None or channels.shape[1] == 1:
        return np.ascontiguousarray(channels[:, channel or 0])
    total = channels[:, 0] + channels[:, 1]  # NumPy's mean() is many times slower along so short an axis
    for column in channels.T[2:]:
        total += column
    total /= channels.shape[1]
    return total
