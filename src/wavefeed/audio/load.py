"""Reading a file as float samples, and checking them against the file's header and the caller's times."""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np

from wavefeed.audio.decoders.decoder import REPLACE_FIX, Declined, Decoder, check_size
from wavefeed.audio.decoders.detect import decoding
from wavefeed.audio.resample import SampleRange, needed_for, resampled_length, resampled_range
from wavefeed.audio.samples import Samples
from wavefeed.errors import Error, one_of, real_number, whole_number
from wavefeed.storage.access import Access, Location
from wavefeed.storage.ark import FRAME_SECONDS, matrix_at
from wavefeed.storage.pipes import as_pipe
from wavefeed.timing import count_audio, stage

TOLERANCE_SECONDS = 0.1  # manifests round their times
ALL_CHANNELS = "all"
_SKETCH_BYTES = 512
_MAX_SAMPLE = 2.0**32  # some programs write floats on the scale of 32-bit integers
_MARGIN_SECONDS = 0.05  # more than the resampler reads around a segment, at the usual sample rates
_MIN_COMPARED_SAMPLES = 1024  # over this many samples, two channels do not cancel by chance
_COMPARED_STEP = 61

Channel = int | Literal["all"] | None
"""One channel, counted from 0; all of them; or None for their average."""


class Span(NamedTuple):
    """A time span of a file. Without `start` it is the whole file, which must then last `seconds`."""

    start: float | None = None
    seconds: float | None = None
    """The duration. None means up to the end of the file."""
    file_seconds: float | None = None
    """The expected duration of the whole file, if the span is a part of a clip that gave one."""
    in_step: bool = False
    """Whether other files of the row were cut at the same times, so that all must have the same duration."""
    overshoot: float = 0.0
    """The seconds by which the span may end past the file, if the manifest's format allows more than usual."""
    has_timed_text: bool = False
    """Whether the times come from subtitles or similar text, which may follow the file's timestamps."""


class Excerpt(NamedTuple):
    """A part of a span with a given duration, at any position."""

    position: float
    """The position as a fraction: 0 is the start of the span, and 1 is its end."""
    seconds: float


WHOLE_FILE = Span()


def load_audio(
    path: str | os.PathLike[str],
    *,
    rate: int | None = None,
    start: float = 0.0,
    duration: float | None = None,
    channel: Channel = None,
    storage_options: Mapping[str, Any] | None = None,
) -> tuple[Samples, int]:
    """Read an audio file, or a segment of it, as float32 samples.

    The format is detected from the file's content, not from its name. A segment has the same samples as that slice of
    the whole file at the same sample rate.

    Args:
        path: A path, a URL, or any other location that a manifest can hold.
        rate: Sample rate to resample to, in Hz. None keeps the file's rate.
        start: Start of the segment, in seconds.
        duration: Duration of the segment, in seconds. None reads to the end. A segment that ends up to 0.1 s past the
            file is clamped.
        channel: Index of the channel to read, from 0. None averages the channels, and "all" returns them separately. If
            two channels would cancel, because one has its polarity reversed, None subtracts them instead.
        storage_options: Options for the remote file system, as in `wavefeed.open`.

    Returns:
        The samples, with full scale at 1.0, and their sample rate in Hz. The samples are 1-D, or shaped (channels,
            samples) with `channel="all"`.

    Raises:
        Error: The file is missing, empty, truncated or damaged, holds NaN, or does not have this segment or channel.

    Examples:
        >>> samples, rate = wf.load_audio("demo/talks/a.flac", rate=16_000, start=0.5, duration=1.0)
        >>> samples.shape, samples.dtype, rate
        ((16000,), dtype('float32'), 16000)
    """
    location = as_pipe(os.fspath(path))
    if storage_options is not None:
        location = Location(location, Access(storage_options))
    start = real_number("start", start, minimum=0)
    if duration is not None:
        span = Span(start, real_number("duration", duration, above=0))
    else:
        span = Span(start) if start else WHOLE_FILE
    return load_span(location, span, rate, channel)


def checked_channel(channel: Channel) -> Channel:
    """Check the option `channel`, and return it."""
    if isinstance(channel, str):
        one_of("a channel that is not a number", channel, [ALL_CHANNELS])
        return channel
    return None if channel is None else whole_number("channel", channel, minimum=0)


def load_span(
    location: str, span: Span, rate: int | None, channel: Channel, excerpt: Excerpt | None = None
) -> tuple[Samples, int]:
    """Return the samples of `span`, or of an excerpt from it, and their sample rate.

    The samples equal that slice of the whole file at that rate. Only a small margin around them is decoded too, for the
    resampling filter.
    """
    if rate is not None:
        rate = whole_number("rate", rate, minimum=1)
    channel = checked_channel(channel)

    with stage("decode"), decoding(location, whole=span.start is None and not excerpt) as decoder:
        _check_channel(decoder, channel)
        first, count = _first_and_count(decoder, span)
        start = span.start or 0
        if excerpt:
            excess = max(0, count - math.ceil(excerpt.seconds * decoder.rate))
            first += int(excerpt.position * (excess + 1))
            count -= excess
            start = first / decoder.rate
        rate = rate or decoder.converted_rate or decoder.rate
        channels_out = decoder.channels if channel == ALL_CHANNELS else 1
        check_size(decoder.name, max(count * decoder.channels, count * channels_out * rate // decoder.rate))
        lowest_rate = min(rate, decoder.converted_rate or rate)  # a pipe's lower rate limits the bandwidth too
        lowest_count = resampled_length(count, decoder.rate, lowest_rate)
        wanted = SampleRange(rate, round(start * rate), resampled_length(lowest_count, lowest_rate, rate))
        if span.start is not None and span.seconds and not excerpt:
            is_complete = count >= round(span.seconds * decoder.rate) - 1
            wanted = wanted._replace(count=round(span.seconds * rate)) if is_complete else wanted
        if not wanted.count:
            raise Error(f"{decoder.name} is too short to give one sample at {rate} Hz. {REPLACE_FIX}")

        at_lowest_rate = needed_for(wanted, lowest_rate)
        is_average = channel is None or decoder.channels == 1
        decoded, needed, present = _decoded_for(decoder, at_lowest_rate, is_average)

    missing_seconds = (present - len(decoded)) / needed.rate
    if missing_seconds:
        wanted = _shortened(wanted, (needed.first + len(decoded)) / needed.rate)
    if missing_seconds > decoder.slack_seconds or wanted.count <= 0:
        raise Error(
            f"{decoder.name} is damaged or truncated: only {max(0, wanted.count) / rate:.2f} s could be decoded "
            f"of {count / decoder.rate:.2f} s. {REPLACE_FIX}",
            kind="cut_audio",
        )
    samples = decoded if isinstance(channel, str) else to_mono(decoded, channel)
    if not decoder.integers:
        _check_values(decoder.name, samples)
    count_audio(wanted.count / rate)

    with stage("resample"):
        samples = resampled_range(resampled_range(samples, needed, at_lowest_rate), at_lowest_rate, wanted)
    return np.ascontiguousarray(samples.T), rate


def _decoded_for(decoder: Decoder, wanted: SampleRange, is_average: bool) -> tuple[Samples, SampleRange, int]:
    """Decode what resampling to `wanted` needs. Return the samples, their range, and how many the file should hold."""

    def read(source: Decoder) -> tuple[Samples, SampleRange, int]:
        needed = needed_for(wanted, source.rate)
        present = max(0, min(needed.count, source.length - needed.first))
        samples = source.read(needed.first, present) if present else np.zeros((0, source.channels), np.float32)
        return samples, needed, present

    if is_average and (shortcut := decoder.mono_for(wanted.rate)):
        with suppress(Declined):
            return read(shortcut)
    return read(decoder.at_rate(wanted.rate))


def _check_values(name: str, samples: Samples) -> None:
    """Raise an error for NaN, and for samples so large that they would overflow in the resampler or the features."""
    with np.errstate(all="ignore"):
        if samples.ndim == 1 and samples @ samples < _MAX_SAMPLE:  # several times faster than finding the peak
            return
    peak = np.maximum(samples.max(initial=0), -samples.min(initial=0))
    if not np.isfinite(peak):
        raise Error(f"{name} holds NaN or infinite samples. {REPLACE_FIX}", kind="nan_samples")
    if peak > _MAX_SAMPLE:
        raise Error(f"{name} holds a sample of {peak:.1e}, which is too large. {REPLACE_FIX}", kind="nan_samples")


def _shortened(sample_range: SampleRange, end_seconds: float) -> SampleRange:
    """Return the part of `sample_range` before the time `end_seconds` of the file."""
    return sample_range._replace(
        count=min(sample_range.count, round(end_seconds * sample_range.rate) - sample_range.first)
    )


def fetch_span(location: str, span: Span) -> None:
    """Read the bytes that `load_span` will need for `span`, and decode as little as its format allows."""
    with decoding(location, whole=False) as decoder:
        first, count = _first_and_count(decoder, span)
        margin = round(_MARGIN_SECONDS * decoder.rate)
        start = max(0, first - margin)
        decoder.fetch(start, min(first + count + margin, decoder.length) - start)


class Inspection(NamedTuple):
    """What a file's header says about a span of it."""

    seconds: float
    rate: int
    channels: int
    sketch: bytes
    """A few identifying bytes. They are equal for the same span of identical files, and rarely otherwise."""


def inspect_span(location: str, span: Span, channel: int | None) -> Inspection:
    """Return what the header says. Raise any error of `load_span` that the header or the file's end can show."""
    with decoding(location, whole=False) as decoder:
        _check_channel(decoder, channel)
        first, count = _first_and_count(decoder, span)
        if not decoder.reaches(first + count):
            raise Error(f"{decoder.name} is truncated: its end cannot be decoded. {REPLACE_FIX}", kind="cut_audio")
        sketch = ascii((first, count, channel, decoder.length)).encode()
        blob = decoder.blob
        if blob.open_ended:
            sketch += ascii(location).encode()
        else:
            sketch += b"".join(blob.read(blob.size * third // 3, _SKETCH_BYTES) for third in (1, 2))
        return Inspection(count / decoder.rate, decoder.converted_rate or decoder.rate, decoder.channels, sketch)


def probe_seconds(location: str, start: float | None = None) -> float:
    """Return the duration of a file or a feature matrix from `start` on, from its header if it has one."""
    if matrix := matrix_at(location):
        return matrix.rows * FRAME_SECONDS
    with decoding(location, whole=False) as decoder:
        _, count = _first_and_count(decoder, Span(start))
        return count / decoder.rate


def _check_channel(decoder: Decoder, channel: Channel) -> None:
    if isinstance(channel, int) and channel >= decoder.channels:
        raise Error(
            f"there is no channel {channel} in {decoder.name}, which has {decoder.channels}. Channels count from 0.",
            kind="segment_out_of_range",
        )


def _first_and_count(decoder: Decoder, span: Span) -> tuple[int, int]:
    """Check `span` against the file, and return the index of its first sample and its number of samples."""
    if not decoder.length:
        raise Error(f"{decoder.name} holds no samples. {REPLACE_FIX}")
    start, duration, stated, in_step, overshoot, has_timed_text = span
    seconds = decoder.length / decoder.rate
    tolerance = max(TOLERANCE_SECONDS, decoder.slack_seconds)
    if start is None:
        stated = duration
    if stated is not None and abs(seconds - stated) > tolerance:
        if in_step and start is not None:
            raise Error(
                f"{decoder.name} lasts {seconds:.2f} s, and the row's recording {stated:.2f} s, so the two cannot be "
                "cut at the same times. If they are not aligned, name its column in whole= when you cut the corpus.",
                kind="wrong_duration",
            )
        raise Error(
            f"the duration is {stated:g} s, but {decoder.name} lasts {seconds:.2f} s. If the file is complete, "
            "correct the manifest, give the row an offset to make it a segment, or open with "
            "columns={'duration': None}.",
            kind="wrong_duration",
        )
    if start is None:
        return 0, decoder.length
    if has_timed_text and (gap := decoder.first_gap()) is not None and start + (duration or seconds) > gap:
        raise Error(
            f"{decoder.name} has a gap in its timestamps after {gap:.1f} s, so later times are ambiguous. For times as "
            "a player shows them, convert it with `ffmpeg -i FILE -af aresample=async=1 NEW.flac`. For times from a "
            "model such as Whisper, convert it without -af."
        )
    first = round(min(start, seconds) * decoder.rate)
    if first >= decoder.length:
        raise Error(
            f"the segment starts at {start:g} s, but {decoder.name} lasts {seconds:.2f} s. Correct its times.",
            kind="segment_out_of_range",
        )
    if duration is None:
        return first, decoder.length - first
    if start + duration > seconds + max(tolerance, overshoot):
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


def to_mono(channels: Samples, channel: int | None = None) -> Samples:
    """Return one channel of (samples, channels), or their average. Two channels that would cancel are subtracted."""
    if channel is not None or channels.shape[1] == 1:
        return np.ascontiguousarray(channels[:, channel or 0])
    if (
        channels.shape[1] == 2
        and len(channels) >= _MIN_COMPARED_SAMPLES
        and _channels_cancel(channels[::_COMPARED_STEP])
        and _channels_cancel(channels)
    ):
        return (channels[:, 0] - channels[:, 1]) / 2
    total = channels[:, 0] + channels[:, 1]  # NumPy's mean() is many times slower along such a short axis
    for column in channels.T[2:]:
        total += column
    total /= channels.shape[1]
    return total


def _channels_cancel(pair: Samples) -> bool:
    """Return whether the sum of two channels is 20 dB below their difference, as when one's polarity is reversed."""
    left, right = pair.T.astype(np.float64)
    with np.errstate(invalid="ignore"):
        return bool(100 * np.square(left + right).sum() < np.square(left - right).sum())
